"""The one Lloyd loop: sweep, take the means, refill what is empty, and stop when nothing changes."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from evermeans.kernels.arrays import Doubles, Flags
from evermeans.kernels.moments import Moments
from evermeans.shard import Shard


class Limits(NamedTuple):
    """When a run may stop short of a fixed point."""

    iterations: float = math.inf
    shift: float = 0.0  # the centres' squared moves in one iteration, summed


class Clustering(NamedTuple):
    """Centres (NaN where dead), and the mass and squared error of the points nearest to each."""

    centers: Doubles
    masses: Doubles
    errors: Doubles
    exact: bool  # each centre is the mean of its points

    @property
    def live(self) -> Flags:
        return ~np.isnan(self.centers[:, 0])

    @property
    def inertia(self) -> float:
        return math.fsum(self.errors.tolist())


@dataclass
class Solver:
    """A shard, the moments of its clusters, and a tally of the work done on them."""

    shard: Shard
    moments: Moments
    refills: bool = True
    iterations: int = 0
    examined: int = 0
    renewed: set[int] = field(default_factory=set)  # ids that were given a new place

    def settle(self, centers: Doubles, limits: Limits) -> Clustering:
        """Run from these centres. However it ends, every point is labelled by its nearest centre."""
        updates, landmark, is_last = 0, b"", False
        while True:
            masses, means, empty = self._sweep(centers)
            self.iterations += 1
            following = self._refill(masses, means) if empty and self.refills else means
            fingerprint = following.tobytes()
            if fingerprint == centers.tobytes():
                return Clustering(centers, masses, self.moments.scatters(), exact=True)
            # A limit never leaves a centre without rows, or an id empty that could be filled.
            is_whole = not empty or (following is means and (np.isnan(centers[:, 0]) == (masses == 0)).all())
            if (is_last and is_whole) or fingerprint == landmark:
                return self._cut_short(centers, masses, means)
            updates += 1
            if updates & (updates - 1) == 0:  # Brent's method finds a cycle of any length
                landmark = fingerprint
            is_last = updates >= limits.iterations or (
                limits.shift > 0
                and following is means
                and float(np.fmax((means - centers) ** 2, 0).sum()) <= limits.shift
            )
            centers = following

    def measure(self, centers: Doubles) -> Clustering:
        """Label every point by these centres, and leave them where they are."""
        masses, means, _ = self._sweep(centers)
        return self._cut_short(centers, masses, means)

    def mean_variance(self) -> float:
        """The variance of the labelled points, averaged over the columns."""
        masses, means, _ = self.moments.means()
        if not (live := masses > 0).any():
            return 0.0
        weights, means = masses[live, None] / masses.sum(), means[live]
        between = (weights * (means - (weights * means).sum(axis=0)) ** 2).sum()
        return float(self.moments.scatters().sum() / masses.sum() + between) / len(means[0])

    def _sweep(self, centers: Doubles) -> tuple[Doubles, Doubles, int]:
        self.examined += self.shard.sweep(centers, self.moments)
        return self.moments.means()

    def _refill(self, masses: Doubles, means: Doubles) -> Doubles:
        """The empty ids, lowest first, take the farthest points: one from each cluster, so that none is emptied."""
        if not self.moments.scatters().any():  # fewer distinct points than ids: spare the pass
            return means
        empty = np.flatnonzero(masses == 0)
        points = self.shard.farthest(means, len(empty))
        if not len(points):
            return means
        refilled = means.copy()
        refilled[empty[: len(points)]] = points
        self.renewed.update(empty[: len(points)].tolist())
        return refilled

    def _cut_short(self, centers: Doubles, masses: Doubles, means: Doubles) -> Clustering:
        offsets = np.where(masses > 0, ((means - centers) ** 2).sum(axis=1), 0)
        return Clustering(centers, masses, self.moments.scatters() + masses * offsets, exact=False)
