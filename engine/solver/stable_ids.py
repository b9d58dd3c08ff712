"""Decides which new cluster continues which old one, and so keeps its id."""

import math
from typing import NamedTuple

import numpy as np

from evermeans.kernels.nearest.assign import nearest_centers
from evermeans.kernels.nearest.packing import pack_centers
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, read_only
from evermeans.solver.lloyd import Clustering
from evermeans.solver.sample import Sample

LEAST_SHARED = 1 / 4  # of the weight of each
LEAST_STEADY = 6  # of the latest rows


class Proposal(NamedTuple):
    """A proposal is new centres, each under the id that it would have."""

    centers: Doubles
    renewed: set[int]  # the ids that continue no old cluster
    is_hasty: bool  # while the rows are changing, it takes the id of a cluster that is not


class Trend(NamedTuple):
    """A trend shows where the stream of a model that forgets is going."""

    latest: Sample
    old_centers: Doubles
    is_in_order: bool  # whether the points lie in order of arrival


class IdAnchors(NamedTuple):
    """These anchors say where each id stood before this increment, or when the stream was last calm."""

    centers: Doubles
    radii: Doubles
    noted_at: int  # the turnover

    def kept_by(self, centers: Doubles) -> set[int]:
        """Return the ids whose centres lie within half a radius of their anchors."""
        ids = min(len(centers), len(self.centers))
        return set(
            np.flatnonzero(((self.centers[:ids] - centers[:ids]) ** 2).sum(axis=1) < self.radii[:ids] ** 2 / 4).tolist()
        )

    def welcome(self, proposal: Proposal, threads: int) -> Proposal:
        """Give a cluster that new rows had robbed of its centre its id back, from whichever strayed off with it."""
        centers = proposal.centers.copy()
        waiting = sorted(proposal.renewed)
        anchors = self.centers[: len(centers)]
        nearest = nearest_centers(read_only(np.nan_to_num(centers)), pack_centers(anchors, centers.dtype), threads)
        renewed = set(waiting)
        while waiting:
            new = waiting.pop()
            old = int(nearest[new])
            to_new, to_old = ((anchors[old] - centers[[new, old]]) ** 2).sum(axis=1)
            if to_new < self.radii[old] ** 2 / 4 and to_old > self.radii[old] ** 2:
                centers[[old, new]] = centers[[new, old]]
                nearest[[old, new]] = nearest[[new, old]]
                renewed.add(old)
                waiting.append(new)
        return proposal._replace(centers=centers, renewed=renewed)


def match_ids(
    sample: Sample, old_labels: Indices, new: Clustering, labels: Indices, ids: int, trend: Trend | None
) -> Proposal:
    """Return the new centres under that many ids.

    A part is the rows that one old cluster and one new cluster share. The heaviest parts keep their ids but, under a
    trend, first those that both older and latest rows lie in.
    """
    places = np.int64(len(new.centers))
    parts, part_of_row = np.unique(old_labels * places + labels, return_inverse=True)
    shared = np.bincount(part_of_row, sample.weights)
    old_masses = np.bincount(old_labels, sample.weights)
    steady, is_changing = _steadiness(sample, parts, part_of_row, new, trend) if trend else (0 * shared, False)
    place_of: dict[int, int] = {}
    unplaced = set(np.flatnonzero(new.masses).tolist())
    has_steady_part = set[int]()
    is_hasty = False
    for part in np.lexsort((-shared, -steady)).tolist():
        old, place = divmod(int(parts[part]), int(places))
        is_heart = steady[part] > 0 and old not in has_steady_part
        has_steady_part.add(old)
        continues = is_heart or shared[part] >= LEAST_SHARED * max(old_masses[old], new.masses[place])
        if continues and place in unplaced and old not in place_of:
            place_of[old] = place
            unplaced.remove(place)
        elif is_heart:
            is_hasty = is_changing
    renewed = [cluster for cluster in range(ids) if cluster not in place_of]
    place_of.update(zip(renewed, sorted(unplaced), strict=False))
    centers = np.full((ids, new.centers.shape[1]), np.nan)
    centers[list(place_of)] = new.centers[list(place_of.values())]
    return Proposal(centers, set(renewed), is_hasty)


def _steadiness(
    sample: Sample, parts: Longs, part_of_row: Longs, new: Clustering, trend: Trend
) -> tuple[Doubles, bool]:
    """Return how many of the latest rows each part has, up to its share of the older ones, and whether those differ."""
    points = trend.latest.points
    weights = sample.weights
    old, place = (
        nearest_centers(points, pack_centers(centers, points.dtype), sample.threads)
        for centers in (trend.old_centers, new.centers)
    )
    found = old * np.int64(len(new.centers)) + place
    is_known = np.isin(found, parts)
    latest = np.bincount(np.searchsorted(parts, found[is_known]), trend.latest.weights[is_known], len(parts))
    latest = latest / trend.latest.weights.sum() * len(points)
    if trend.is_in_order:
        weights = weights * (np.cumsum(weights) - weights < weights.sum() / 4)
    older = np.bincount(part_of_row, weights / weights.sum()) * len(points)
    telling = latest + older >= LEAST_STEADY
    chi_square = ((latest - older)[telling] ** 2 / (latest + older)[telling]).sum()
    count = int(telling.sum())
    steady = np.minimum(latest, older)
    return np.where(steady >= LEAST_STEADY, steady, 0), bool(chi_square > count + 3 * math.sqrt(2 * count))
