"""The moves that searches try on a sample: split clusters, join them, and settle."""

from typing import NamedTuple

import numpy as np

from evermeans.continuity import Proposal, Trend, match_ids
from evermeans.kernels.arrays import Doubles, Indices, Longs
from evermeans.kernels.distance import own_errors
from evermeans.kernels.merges import cheapest_merges
from evermeans.kernels.splits import best_splits
from evermeans.kernels.summaries import Grouped, by_group
from evermeans.sample import Sample
from evermeans.solver import Clustering, Limits, Solver

MOST_ITERATIONS = 30  # in one trial
TOLERANCE = 5e-4


class Trial(NamedTuple):
    clustering: Clustering
    labels: Indices
    members: Grouped
    errors: Doubles  # of each point


class Cuts(NamedTuple):
    """The best way found to cut each cluster in two."""

    gains: Doubles
    halves: Doubles

    def made(self, clustering: Clustering, count: int, jitter: Doubles | float = 1.0) -> tuple[Doubles, Longs, Longs]:
        """Centres with up to `count` more, in the gaps and then at the end; the ids that were cut; and the new ids."""
        parents = (-self.gains * jitter).argsort(kind="stable")[: min(count, np.count_nonzero(self.gains))]
        added = np.concatenate([clustering.masses == 0, np.ones(len(parents), bool)]).nonzero()[0][: len(parents)]
        centers = with_ids(clustering.centers, int(added[-1]) + 1 if len(added) else 0)
        centers[added] = self.halves[parents]
        return centers, parents, added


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
        labels, centers = self._shard.labels.copy(), clustering.centers
        rows = np.arange(len(labels), dtype=np.int32)
        errors = own_errors(self._shard.table.cloud, rows, labels, centers, self.sample.threads)
        return Trial(clustering, labels, by_group(rows, labels, len(centers)), errors)

    def cuts(self, trial: Trial, key: int) -> Cuts:
        points, weights, _, threads = self.sample
        return Cuts(*best_splits(points, weights, trial.errors, trial.members, trial.clustering.centers, key, threads))

    def cheapest_join(self, clustering: Clustering) -> float:
        """The error that it would add."""
        families = np.arange(len(clustering.masses), dtype=np.int32)
        return float(cheapest_merges(clustering.centers, clustering.masses, families, self.sample.threads)[1].min())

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
    return (
        np.vstack([centers, np.full((ids - len(centers), centers.shape[1]), np.nan)])
        if ids > len(centers)
        else centers.copy()
    )
