"""The moves that searches try on a sample: split clusters, join them, and settle."""

from typing import NamedTuple

import numpy as np

from evermeans.continuity import Proposal, Trend, match_ids
from evermeans.kernels.arrays import Doubles, Indices, Longs
from evermeans.kernels.merges import cheapest_merges
from evermeans.kernels.splits import best_splits
from evermeans.sample import Sample
from evermeans.solver import Clustering, Limits, Solver

MOST_ITERATIONS = 30  # in one trial
TOLERANCE = 5e-4


class Trial(NamedTuple):
    clustering: Clustering
    labels: Indices
    distances: Doubles  # squared


def trial_limits(clustering: Clustering, tolerance: float = TOLERANCE) -> Limits:
    """Stop once the centres' squared moves average this share of a row's squared error."""
    clusters = np.count_nonzero(clustering.masses)
    return Limits(MOST_ITERATIONS, float(tolerance * clusters * clustering.inertia / clustering.mass))


class Trials:
    def __init__(self, sample: Sample, centers: Doubles) -> None:
        self.sample, self._shard = sample, sample.shard()
        self._solver = Solver(self._shard, sample.is_spherical, refills=False)
        self.limits = trial_limits(self._solver.measure(centers))
        self._first_labels = self._shard.labels.copy()

    def settle(self, centers: Doubles) -> Clustering:
        return self._solver.settle(centers, self.limits)

    def keep(self, clustering: Clustering) -> Trial:
        """Of the last clustering that was settled."""
        return Trial(clustering, self._shard.labels.copy(), self._shard.distances(clustering.centers))

    def split(self, trial: Trial, count: int, key: int, jitter: Doubles | float = 1.0) -> tuple[Doubles, Longs, Longs]:
        """Centres with up to `count` more, in the gaps and then at the end; the ids that were cut; and the new ids."""
        centers, masses, (points, weights, *_) = trial.clustering.centers, trial.clustering.masses, self.sample
        gains, halves = best_splits(points, weights, trial.labels, trial.distances, centers, masses, key)
        parents = np.argsort(-gains * jitter, kind="stable")[: min(count, np.count_nonzero(gains))]
        added = np.append(np.flatnonzero(masses == 0), len(centers) + np.arange(len(parents)))[: len(parents)]
        centers = with_ids(centers, int(added.max(initial=0)) + 1)
        centers[added] = halves[parents]
        return centers, parents, added

    def join(
        self, clustering: Clustering, surplus: int, families: Indices, jitter: Doubles | float
    ) -> tuple[Doubles, float]:
        """Join that many pairs from different families, cheapest first; and give the error that this adds."""
        masses, total, joined = clustering.masses, 0.0, set[int]()
        centers = np.where(masses[:, None] > 0, clustering.centers, np.nan)
        partners, costs = cheapest_merges(centers, masses, families, self.sample.threads)
        for one in np.argsort(costs * jitter, kind="stable").tolist():
            if surplus <= 0 or (cost := costs[one]) == np.inf:
                break
            if joined.isdisjoint(pair := (one, other := int(partners[one]))):
                centers[one] += (centers[other] - centers[one]) * (masses[other] / (masses[one] + masses[other]))
                centers[other] = np.nan
                joined.update(pair)
                surplus, total = surplus - 1, total + cost
        return centers, np.inf if surplus > 0 else total

    def proposal(self, trial: Trial, ids: int, trend: Trend | None = None) -> Proposal:
        return match_ids(self.sample, self._first_labels, trial.clustering, trial.labels, ids, trend)


def with_ids(centers: Doubles, ids: int) -> Doubles:
    """A copy, with dead centres added until there are at least that many."""
    return np.vstack([centers, np.full((max(ids - len(centers), 0), centers.shape[1]), np.nan)])
