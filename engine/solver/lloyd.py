"""Runs the one Lloyd loop: sweep, take the means, refill what is empty, and stop when nothing changes."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from evermeans import heartbeat
from evermeans.data.directions import without_twins
from evermeans.kernels.distance import are_same, errors_about, total_shift
from evermeans.kernels.runtime.arrays import Doubles, Flags
from evermeans.kernels.sphere import unit_centers
from evermeans.settings import Settings
from evermeans.shard.protocol import Shard
from evermeans.solver.momentum import LEAST_WIDTH, Momentum

SAME_DIRECTION = 2.0**-96  # a mean squared distance between unit rows that is only their rounding in float64


class Limits(NamedTuple):
    """These limits say when a run may stop short of a fixed point."""

    iterations: float = math.inf
    shift: float = 0.0  # the centres' squared moves in one iteration, summed


@dataclass
class Clustering:
    """A clustering is centres (NaN where dead), with the mass and squared error of the points nearest to each."""

    centers: Doubles
    masses: Doubles
    errors: Doubles
    exact: bool  # each centre is the mean of its points

    @property
    def live(self) -> Flags:
        """Return which ids have a centre."""
        return ~np.isnan(self.centers[:, 0])

    def __post_init__(self) -> None:
        self.inertia = math.fsum(self.errors.tolist())
        self.mass = math.fsum(self.masses.tolist())

    def without(self, ids: set[int]) -> "Clustering":
        """Return the same clusters, with no centre for those ids."""
        is_left_out = np.isin(np.arange(len(self.centers)), list(ids))
        return replace(self, centers=np.where(is_left_out[:, None], np.nan, self.centers))


@dataclass
class Solver:
    """A solver runs Lloyd's method on a shard, and keeps a tally of the work."""

    shard: Shard
    is_spherical: bool  # centres have unit length
    refills: bool = True
    hurries: bool = False  # whether centres may go ahead of their means, which the published method does not do
    iterations: int = 0
    examined: int = 0
    renewed: set[int] = field(default_factory=set)  # ids that were given a new place

    def settle(self, centers: Doubles, limits: Limits, are_new: bool = True) -> Clustering:
        """Run from these centres. However it ends, every point is labelled by its nearest centre.

        Of centres that `are_new` and have one direction, only the first is kept, or rounding would part their rows.
        """
        if self.is_spherical and are_new:
            centers = without_twins(centers)
        updates = 0
        landmark = centers
        is_last = False
        momentum = Momentum() if self.hurries and centers.shape[1] >= LEAST_WIDTH else None
        while True:
            masses, means, empty = self.sweep(centers)
            self.iterations += 1
            if empty == len(centers):
                self.shard.unlabel()
                return Clustering(means, masses, np.zeros(empty), exact=True)
            refilled = self._refill(masses, means) if empty and self.refills else means
            following = self.centers_of(refilled)
            if are_same(following, centers):
                return self._clustering(centers, masses, means, exact=True)
            # A limit never leaves a centre without rows, or an id empty that could be filled.
            is_whole = not empty or (refilled is means and (np.isnan(centers[:, 0]) == (masses == 0)).all())
            if (is_last and is_whole) or are_same(following, landmark):
                return self._clustering(centers, masses, means, exact=False)
            updates += 1
            if updates & (updates - 1) == 0:  # Brent's method finds a cycle of any length
                landmark = following
            is_last = updates >= limits.iterations or (
                limits.shift > 0 and refilled is means and total_shift(centers, following) <= limits.shift
            )
            centers = following
            if momentum and not is_last:
                if (ahead := momentum.ahead(masses, refilled, updates)) is not refilled:
                    centers = landmark = self.centers_of(ahead)  # only plain passes can make a cycle
                momentum = None if momentum.is_spent else momentum

    def converge(self, centers: Doubles, settings: Settings, are_new: bool = True) -> Clustering:
        """Run from these centres to a fixed point, or as far as `max_iter` and `tol` allow."""
        return self.settle(centers, self.limits(centers, settings), are_new)

    def limits(self, centers: Doubles, settings: Settings) -> Limits:
        """Return the limits that `max_iter` and `tol` set on a run from these centres."""
        if not settings.tol:
            return Limits(settings.max_iter or math.inf)
        self.sweep(centers)
        return Limits(settings.max_iter or math.inf, settings.tol * self._mean_variance())

    def measure(self, centers: Doubles) -> Clustering:
        """Label every point by these centres, and leave them where they are."""
        masses, means, _ = self.sweep(centers)
        return self._clustering(centers, masses, means, exact=False)

    def as_labelled(self, centers: Doubles | None = None) -> Clustering:
        """Return the clusters that the labels make, with no sweep, about these centres or else their own."""
        masses, means, _ = self.shard.moments.means()
        return self._clustering(self.centers_of(means) if centers is None else centers, masses, means, exact=False)

    def centers_of(self, means: Doubles) -> Doubles:
        """Return the centres that these means give: the means themselves or, for the cosine, their directions."""
        return unit_centers(means) if self.is_spherical else means

    def sweep(self, centers: Doubles) -> tuple[Doubles, Doubles, int]:
        """Label every point by these centres. Return each cluster's mass and mean, and how many have no mass."""
        self.examined += self.shard.sweep(centers)
        heartbeat.beat(passes=1)
        return self.shard.moments.means()

    def _mean_variance(self) -> float:
        """Return the variance of the labelled points, averaged over the columns."""
        masses, means, _ = self.shard.moments.means()
        if not masses.any():
            return 0.0
        spread = self.shard.moments.scatters().sum() + spread_between(masses, means)
        return float(spread / masses.sum()) / len(means[0])

    def _refill(self, masses: Doubles, means: Doubles) -> Doubles:
        """Give the empty ids, lowest first, the farthest points: one from each cluster, so that none is emptied."""
        can_give = self.shard.moments.scatters() > masses * (SAME_DIRECTION * self.is_spherical)
        if not can_give.any():  # fewer distinct points than ids: spare the pass
            return means
        empty = np.flatnonzero(masses == 0)
        centers = np.where(can_give[:, None], self.centers_of(means), np.nan)
        points = self.shard.farthest(centers, len(empty), self.is_spherical)
        if not len(points):
            return means
        refilled = means.copy()
        refilled[empty[: len(points)]] = points
        self.renewed.update(empty[: len(points)].tolist())
        return refilled

    def _clustering(self, centers: Doubles, masses: Doubles, means: Doubles, exact: bool) -> Clustering:
        errors = self.shard.moments.scatters()
        if self.is_spherical or not exact:
            errors = errors_about(centers, means, masses, errors)
        return Clustering(centers, masses, errors, exact)


def spread_between(masses: Doubles, means: Doubles) -> float:
    """Return the weighted squared distance of the clusters' means from the mean of all."""
    live = masses > 0
    weights, means = masses[live, None], means[live]
    return float((weights * (means - (weights / masses.sum() * means).sum(axis=0)) ** 2).sum())
