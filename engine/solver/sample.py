"""Draws a small weighted stand-in for all the points, on which seeding and relocation do their trials."""

import math
from typing import NamedTuple

import numpy as np

from evermeans.kernels.runtime.arrays import Doubles, Points, WeightedPoints, read_only
from evermeans.kernels.seeding import GreedySeeder
from evermeans.shard.local import LocalShard
from evermeans.solver.lloyd import Clustering, Solver

LEAST_ROWS = 4096
SMALL_VALUES = 2**21


class Sample(NamedTuple):
    """A sample is some points in feature space, with weights that make them stand for all."""

    points: Points
    weights: Doubles
    is_spherical: bool
    threads: int

    @classmethod
    def draw(cls, solver: Solver, clustering: Clustering, size: int, seed: int) -> "Sample":
        """Draw about `size` of a solver's points, which `clustering` has labelled, or all if it has no more.

        Half are shared evenly among the clusters and half go by squared error, so that neither small clusters
        nor far rows are missed.
        """
        shard = solver.shard
        live = clustering.masses > 0
        inertia = clustering.inertia
        share = np.inf if shard.counts.points <= size else size / 2
        with np.errstate(over="ignore"):
            per_weight = np.divide(share / live.sum(), clustering.masses, np.zeros(len(live)), where=live)
        per_error = size / 2 / max(inertia, np.finfo(float).tiny * size)
        _, points, weights = shard.sample(clustering.centers, per_weight, float(per_error), seed)
        return cls(read_only(points), weights, solver.is_spherical, shard.threads)

    def spread_out_rows(self, count: int, seed: int) -> Doubles:
        """Return up to that many of the points, drawn by greedy k-means++."""
        seeder = GreedySeeder(self.points, self.weights, self.threads)
        return self.points[seeder.choose(count, trials=2 + int(math.log(count)), seed=seed)].astype(np.float64)

    def shard(self) -> LocalShard:
        """Return a new shard of these points, which it does not copy."""
        return LocalShard.around(WeightedPoints(self.points, self.weights), self.threads)

    def solver(self) -> Solver:
        """Return a solver on a new shard of these points. It leaves empty ids empty."""
        return Solver(self.shard(), self.is_spherical, refills=False)


def sample_size(per_cluster: int, clusters: int, width: int, points: int) -> int:
    """Return a size with that many points for each cluster, or fewer if those would be much of the model's memory."""
    return max(LEAST_ROWS, min(per_cluster * clusters, max(16 * clusters, points // 8, SMALL_VALUES // width)))
