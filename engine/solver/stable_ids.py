"""Which new cluster continues which old one, and so keeps its id."""

import math
from typing import NamedTuple

import numpy as np

from evermeans.kernels.nearest.assign import nearest_centers
from evermeans.kernels.nearest.packing import pack_centers
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs
from evermeans.solver.lloyd import Clustering
from evermeans.solver.sample import Sample

LEAST_SHARED = 1 / 4  # of the weight of each
LEAST_STEADY = 6  # of the latest rows


class Proposal(NamedTuple):
    centers: Doubles
    renewed: set[int]  # the ids that continue no old cluster
    is_hasty: bool  # while the rows are changing, it takes the id of a cluster that is not


class Trend(NamedTuple):
    """For a model that forgets."""

    latest: Sample
    old_centers: Doubles
    is_in_order: bool  # whether the points lie in order of arrival


class IdAnchors(NamedTuple):
    """Where each id stood before this increment, or when the stream was last calm."""

    centers: Doubles
    radii: Doubles
    noted_at: int  # the turnover

    def kept_by(self, centers: Doubles) -> set[int]:
        """The ids that are at home."""
        ids = min(len(centers), len(self.centers))
        return set(
            np.flatnonzero(((self.centers[:ids] - centers[:ids]) ** 2).sum(axis=1) < self.radii[:ids] ** 2 / 4).tolist()
        )

    def welcome(self, proposal: Proposal) -> Proposal:
        """A cluster that new rows had robbed of its centre gets its id back, from whichever strayed off with it."""
        centers, waiting = proposal.centers.copy(), sorted(proposal.renewed)
        ids, renewed = min(len(centers), len(self.centers)), set(waiting)
        while waiting:
            new = waiting.pop()
            squared = np.nan_to_num(((self.centers[:ids] - centers[new]) ** 2).sum(axis=1), nan=np.inf)
            home = int(squared.argmin())
            has_strayed = ((self.centers[home] - centers[home]) ** 2).sum() > self.radii[home] ** 2
            if squared[home] < self.radii[home] ** 2 / 4 and has_strayed:
                centers[[home, new]] = centers[[new, home]]
                renewed.add(home)
                waiting.append(new)
        return proposal._replace(centers=centers, renewed=renewed)


def match_ids(
    sample: Sample, old_labels: Indices, new: Clustering, labels: Indices, ids: int, trend: Trend | None
) -> Proposal:
    """The new centres under that many ids. A part is the rows that one old cluster and one new cluster share.

    The heaviest parts keep their ids but, under a trend, first those that both older and latest rows lie in.
    """
    places = np.int64(len(new.centers))
    parts, part_of_row = np.unique(old_labels * places + labels, return_inverse=True)
    shared, old_masses = np.bincount(part_of_row, sample.weights), np.bincount(old_labels, sample.weights)
    steady, is_changing = _steadiness(sample, parts, part_of_row, new, trend) if trend else (0 * shared, False)
    place_of: dict[int, int] = {}
    unplaced, has_steady_part, is_hasty = set(np.flatnonzero(new.masses).tolist()), set[int](), False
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
    """How many of the latest rows each part has, up to its share of the older ones; and whether those differ."""
    points, weights = trend.latest.points, sample.weights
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
    chi_square, count = ((latest - older)[telling] ** 2 / (latest + older)[telling]).sum(), int(telling.sum())
    steady = np.minimum(latest, older)
    return np.where(steady >= LEAST_STEADY, steady, 0), bool(chi_square > count + 3 * math.sqrt(2 * count))
