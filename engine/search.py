"""Looks, on a sample, for centres that do better than the ones that Lloyd's method is stuck at.

Each round splits the few clusters that gain most by it, settles, joins as many pairs where that is
cheapest, and settles again. It is kept if the error fell. Adding before removing follows Fritzke's breathing
k-means: the new centres show what they are worth before any old one has to go.
"""

from typing import NamedTuple

import numpy as np

from evermeans.kernels.arrays import Doubles, Indices
from evermeans.kernels.draws import derive_key, uniforms
from evermeans.kernels.merges import cheapest_merges
from evermeans.kernels.splits import best_splits
from evermeans.sample import Sample
from evermeans.solver import Clustering, Limits

MOST_ITERATIONS = 30  # in one trial
TOLERANCE = 5e-4
LEAST_PATIENCE, MOST_PATIENCE = 3, 12  # failed rounds in a row; a far miss counts twice
# The most that a bold round multiplies a gain or a cost by, at random, before it ranks them.
SPLIT_JITTER, JOIN_JITTER = 16, 4
HOPELESS = 6  # joins that cost this many times what the splits gained are not tried


class Proposal(NamedTuple):
    centers: Doubles
    renewed: set[int]  # the ids that continue no old cluster
    error_ratio: float  # new to old, on the sample


def worthwhile(before: Clustering, after: Clustering, clusters: int, share: float = 1.0) -> bool:
    """Whether the error fell by more than a trifle: a thousandth of it, or a twentieth of one cluster's."""
    return after.inertia < before.inertia * (1 - share * min(0.001, 0.05 / clusters))


def trial_limits(clustering: Clustering, clusters: int, tolerance: float) -> Limits:
    """Stop once the centres' squared moves average this share of a row's squared error."""
    return Limits(MOST_ITERATIONS, tolerance * clusters * clustering.inertia / clustering.masses.sum())


def _jitter(most: float, key: int, count: int) -> Doubles:
    return 1 + (most - 1) * uniforms(key, count) ** 2


class Search:
    def __init__(self, sample: Sample, centers: Doubles, key: int) -> None:
        self._sample, self._key, self._clusters = sample, key, len(centers)
        self._spare = min(max(4, len(centers) // 16), (len(centers) + 1) // 2)
        self._solver = sample.solver(len(centers) + self._spare)
        centers = np.vstack([centers, np.full((self._spare, centers.shape[1]), np.nan)])
        self._limits = trial_limits(self._solver.measure(centers), self._clusters, TOLERANCE)
        self._first_labels = self._solver.shard.labels(0)
        self.start = self._solver.settle(centers, self._limits)
        self._keep(self.start)

    def run(self, is_thorough: bool) -> None:
        """Go on until enough rounds in a row have failed: a few, unless it is thorough or has found something."""
        # With many clusters, one misplaced centre matters less and a round costs more.
        patience = min(max(320 // self._clusters, LEAST_PATIENCE), MOST_PATIENCE)
        rounds, failures, moves = 0, 0, self._spare
        while failures < (patience if is_thorough else LEAST_PATIENCE) and self.best.inertia:
            rounds += 1
            trial = self._try(moves, failures > 0, derive_key(self._key, rounds))
            if trial and worthwhile(self.best, trial, self._clusters, share=0.5):
                self._keep(trial)
                failures, is_thorough = 0, True
                continue
            is_near = trial and trial.inertia < self.best.inertia * (1 + 0.5 / self._clusters)
            failures += 1 if is_near or moves > 1 else 2
            moves = (moves // 2 if moves > 4 else moves - 1) or min(self._spare, 1 + rounds % 3)

    def proposal(self) -> Proposal:
        """The best centres, each under the id of the cluster that it continues."""
        slots, weights = len(self.best.centers), self._sample.weights
        pairs, pair_of_row = np.unique(self._first_labels * np.int64(slots) + self._labels, return_inverse=True)
        shared, old_masses = np.bincount(pair_of_row, weights), np.bincount(self._first_labels, weights)
        slot_of: dict[int, int] = {}
        unplaced = set(np.flatnonzero(self.best.masses).tolist())
        for pair in np.argsort(-shared, kind="stable").tolist():
            old, slot = divmod(int(pairs[pair]), slots)
            continues = 4 * shared[pair] >= max(old_masses[old], self.best.masses[slot])
            if continues and slot in unplaced and old not in slot_of:
                slot_of[old] = slot
                unplaced.remove(slot)
        renewed = [cluster for cluster in range(self._clusters) if cluster not in slot_of]
        slot_of.update(zip(renewed, sorted(unplaced), strict=False))
        centers = np.full((self._clusters, self.best.centers.shape[1]), np.nan)
        centers[list(slot_of)] = self.best.centers[list(slot_of.values())]
        return Proposal(centers, set(renewed), self.best.inertia / self.start.inertia if self.start.inertia else 1)

    def _keep(self, clustering: Clustering) -> None:
        self.best, shard = clustering, self._solver.shard
        self._labels, self._distances = shard.labels(0), shard.distances(clustering.centers)

    def _try(self, moves: int, is_bold: bool, key: int) -> Clustering | None:
        """One round; None if it is hopeless. A bold one may not undo its own splits, and is less greedy."""
        points, weights, _ = self._sample
        gains, halves = best_splits(
            points, weights, self._labels, self._distances, self.best.centers, self.best.masses, key
        )
        if is_bold:
            gains *= _jitter(SPLIT_JITTER, derive_key(key, "splits"), len(gains))
        parents = np.argsort(-gains, kind="stable")[: min(moves, np.count_nonzero(gains))]
        added = np.flatnonzero(self.best.masses == 0)[: len(parents)]
        centers = self.best.centers.copy()
        centers[added] = halves[parents]
        grown = self._solver.settle(centers, self._limits)

        families, jitter = np.arange(len(centers), dtype=np.int32), np.ones(len(centers))
        if is_bold:
            families[added], jitter = parents, _jitter(JOIN_JITTER, derive_key(key, "joins"), len(centers))
        centers, cost = self._join(grown, families, jitter)
        if cost > HOPELESS * (self.best.inertia - grown.inertia):
            return None
        return self._solver.settle(centers, self._limits)

    def _join(self, grown: Clustering, families: Indices, jitter: Doubles) -> tuple[Doubles, float]:
        """Join pairs, cheapest first, until the spare centres are gone; and give the error that this adds."""
        masses = grown.masses
        centers = np.where(masses[:, None] > 0, grown.centers, np.nan)
        partners, costs = cheapest_merges(centers, masses, families, self._sample.threads)
        surplus, total, joined = np.count_nonzero(masses) - self._clusters, 0.0, set[int]()
        for one in np.argsort(costs * jitter, kind="stable").tolist():
            if surplus <= 0 or costs[one] == np.inf:
                break
            if joined.isdisjoint(pair := (one, other := int(partners[one]))):
                centers[one] += (centers[other] - centers[one]) * (masses[other] / (masses[one] + masses[other]))
                centers[other] = np.nan
                joined.update(pair)
                surplus, total = surplus - 1, total + costs[one]
        return centers, np.inf if surplus > 0 else total
