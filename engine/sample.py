"""A small weighted stand-in for all the points, on which seeding and relocation do their trials."""

from typing import NamedTuple

import numpy as np

from evermeans.kernels.arrays import Doubles, Points, read_only
from evermeans.kernels.moments import Moments
from evermeans.kernels.survey import survey
from evermeans.local_shard import LocalShard
from evermeans.shard import Shard
from evermeans.solver import Clustering, Solver

LEAST_ROWS = 4096
SMALL_VALUES = 2**21


class Sample(NamedTuple):
    points: Points
    weights: Doubles
    threads: int

    @classmethod
    def draw(cls, shard: Shard, clustering: Clustering, size: int, key: int, threads: int) -> "Sample":
        """About `size` of a shard's points, which `clustering` has labelled; all of them, if that is all.

        Half are shared evenly among the clusters and half go by squared error, so that neither small clusters
        nor far rows are missed.
        """
        live, inertia = clustering.masses > 0, clustering.inertia
        share = np.inf if len(shard) <= size else size / 2
        with np.errstate(over="ignore"):
            per_weight = np.divide(share / live.sum(), clustering.masses, np.zeros(len(live)), where=live)
        per_error = size / 2 / max(inertia, np.finfo(float).tiny * size)
        points, weights = shard.sample(clustering.centers, per_weight, float(per_error), key)
        return cls(read_only(points), weights, threads)

    def solver(self, clusters: int) -> Solver:
        moments = Moments(clusters, self.points.shape[1])
        moments.cover(survey(self.points), survey(self.weights))
        return Solver(LocalShard.around(self.points, self.weights, clusters, self.threads), moments, refills=False)


def sample_size(per_cluster: int, centers: Doubles, rows: int) -> int:
    """That many rows for each cluster, or fewer where those would be much of the model's memory."""
    clusters, width = len(centers), len(centers[0])
    return max(LEAST_ROWS, min(per_cluster * clusters, max(16 * clusters, rows // 8, SMALL_VALUES // width)))
