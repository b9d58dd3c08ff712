"""Makes the moves that searches try on a sample: split clusters, join them, and settle."""

from typing import NamedTuple

import numpy as np

from evermeans.kernels.distance import own_errors, pairwise_distances
from evermeans.kernels.hartigan import move_rows
from evermeans.kernels.joins import cheapest_merges
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, read_only
from evermeans.kernels.splits import best_splits
from evermeans.kernels.summaries import Grouped, by_group
from evermeans.solver.lloyd import Clustering, Limits, Solver
from evermeans.solver.sample import Sample
from evermeans.solver.stable_ids import Proposal, Trend, match_ids

MOST_ITERATIONS = 30  # in one trial
TOLERANCE = 5e-4
TRIFLE = 1e-4  # of the error; a round of Hartigan's moves that saves less is the last
PROBED_ROWS, PROBED_DISTANCES = 256, 2**22


class Trial(NamedTuple):
    """A trial is a clustering of the sample, with what it takes to split its clusters."""

    clustering: Clustering
    labels: Indices
    members: Grouped
    means: Doubles  # which are the centres, but for their length under the cosine metric
    errors: Doubles  # of each point, about its mean


class Cuts(NamedTuple):
    """These are the best ways found to cut each cluster in two."""

    gains: Doubles
    halves: Doubles

    def made(self, clustering: Clustering, count: int, jitter: Doubles | float = 1.0) -> tuple[Doubles, Longs, Longs]:
        """Make up to `count` of the cuts, and return the centres, the ids that were cut, and the new ids.

        New centres go in the gaps, and then at the end.
        """
        parents = (-self.gains * jitter).argsort(kind="stable")[: min(count, np.count_nonzero(self.gains))]
        added = np.concatenate([clustering.masses == 0, np.ones(len(parents), bool)]).nonzero()[0][: len(parents)]
        centers = with_ids(clustering.centers, int(added[-1]) + 1 if len(added) else 0)
        centers[added] = self.halves[parents]
        return centers, parents, added


def trial_limits(clustering: Clustering, tolerance: float = TOLERANCE) -> Limits:
    """Return limits that stop a run once the centres' squared moves average this share of a row's squared error."""
    clusters = np.count_nonzero(clustering.masses)
    return Limits(MOST_ITERATIONS, float(tolerance * clusters * clustering.inertia / clustering.mass))


class Trials:
    """This runs trials on one sample, and remembers the labels that the first centres gave it."""

    def __init__(self, sample: Sample, centers: Doubles) -> None:
        self.sample = sample
        self._shard = sample.shard()
        self.polishes = False  # whether every trial goes by Hartigan's rule
        self._solver = Solver(self._shard, sample.is_spherical, refills=False)
        first = self._solver.measure(centers)
        self.limits = trial_limits(first)
        self._first_error = first.inertia
        self._first_labels = self._shard.labels.copy()

    def settle(self, centers: Doubles) -> Clustering:
        """Run from these centres as far as a trial's limits allow."""
        if self.polishes:
            return self.polish(centers)
        return self._solver.settle(self._solver.centers_of(centers), self.limits)

    def polish(self, centers: Doubles, enough: float = 0.0) -> Clustering:
        """Settle by Hartigan's rule, until a round of moves saves a trifle, or not `enough`."""
        points, weights, is_spherical, threads = self.sample
        masses, means, _ = self._solver.sweep(self._solver.centers_of(centers))
        labels, means, masses = self._shard.labels.copy(), means.copy(), masses.copy()
        row_error = self._first_error / len(points)
        for _ in range(MOST_ITERATIONS):
            saved = move_rows(points, weights, labels, means, masses, is_spherical, row_error, threads)
            if not saved > max(TRIFLE * self._first_error, enough):
                break
        return self._solver.settle(self._solver.centers_of(means), self.limits)

    def keep(self, clustering: Clustering) -> Trial:
        """Return the trial of this clustering, which must be the last that was settled."""
        labels = self._shard.labels.copy()
        means = self._shard.moments.means()[1] if self.sample.is_spherical else clustering.centers
        rows = np.arange(len(labels), dtype=np.int32)
        errors = own_errors(self._shard.table.weighted_points(), rows, labels, means, self.sample.threads)
        return Trial(clustering, labels, by_group(rows, labels, len(means)), means, errors)

    def cuts(self, trial: Trial, seed: int) -> Cuts:
        """Return the best cut that it finds for each cluster of the trial."""
        points, weights, is_spherical, threads = self.sample
        gains, halves = best_splits(points, weights, trial.errors, trial.members, trial.means, seed, threads)
        if is_spherical:  # bringing the halves' means to unit length moves them further apart
            squared_lengths = (trial.means**2).sum(axis=1)
            widths = np.divide(gains, trial.clustering.masses, np.zeros(len(gains)), where=gains > 0)
            np.divide(2 * gains, np.sqrt(squared_lengths) + np.sqrt(squared_lengths + widths), gains, where=widths > 0)
        return Cuts(gains, halves)

    def cheapest_join(self, clustering: Clustering) -> float:
        """Return the error that the cheapest join would add."""
        families = np.arange(len(clustering.masses), dtype=np.int32)
        costs = cheapest_merges(
            clustering.centers, _join_masses(clustering, self.sample.is_spherical), families, self.sample.threads
        )[1]
        return float(costs.min())

    def join(
        self, clustering: Clustering, surplus: int, families: Indices, jitter: Doubles | float
    ) -> tuple[Doubles, float]:
        """Join that many pairs from different families, cheapest first. Return the centres and the added error."""
        masses = _join_masses(clustering, self.sample.is_spherical)
        total = 0.0
        joined = set[int]()
        centers = np.where(masses[:, None] > 0, clustering.centers, np.nan)
        partners, costs = cheapest_merges(centers, masses, families, self.sample.threads)
        for one in np.argsort(costs * jitter, kind="stable").tolist():
            if surplus <= 0 or (cost := costs[one]) == np.inf:
                break
            if joined.isdisjoint(pair := (one, other := int(partners[one]))):
                centers[one] += (centers[other] - centers[one]) * (masses[other] / (masses[one] + masses[other]))
                centers[other] = np.nan
                joined.update(pair)
                surplus -= 1
                total += cost
        return centers, np.inf if surplus > 0 else total

    def proposal(self, trial: Trial, ids: int, trend: Trend | None = None) -> Proposal:
        """Return the trial's centres under that many ids, matched to the first centres' ids."""
        return match_ids(self.sample, self._first_labels, trial.clustering, trial.labels, ids, trend)


def self_held_share(sample: Sample, clustering: Clustering, row_weight: float) -> float:
    """Estimate the share of the rows whose margin is under twice what their pull on two centres accounts for.

    The clustering is of all the rows, and `row_weight` is what one of those weighs.
    """
    points, weights, is_spherical, threads = sample
    live = clustering.masses > 0
    step = -(-len(points) // min(PROBED_ROWS, PROBED_DISTANCES // len(live)))
    squared = pairwise_distances(read_only(points[::step].copy()), clustering.centers[live], threads)
    across = squared * (1 - squared / 4) if is_spherical else squared  # a unit centre can only turn
    sizes = np.maximum(_join_masses(clustering, is_spherical)[live] / row_weight, 1)
    own = np.arange(len(squared)), squared.argmin(axis=1)
    staying = squared[own] + 3 * across[own] / sizes[own[1]]
    # A cluster of one stray row draws every row. Among large clusters, that is for a split and a join to mend.
    least_size = sizes.mean() if 4 * sizes.mean() > points.shape[1] else 1
    leaving = squared - across / (np.maximum(sizes, least_size) + 1)
    leaving[own] = np.inf
    return float(np.average(leaving.min(axis=1) < staying, weights=weights[::step]))


def _join_masses(clustering: Clustering, is_spherical: bool) -> Doubles:
    """Return each cluster's weight in a join: its mass or, for the cosine, the length of its rows' sum."""
    masses = clustering.masses
    return np.maximum(masses - clustering.errors / 2, masses * 2.0**-30) if is_spherical else masses


def with_ids(centers: Doubles, ids: int) -> Doubles:
    """Return a copy of the centres, with dead ones added until there are at least that many."""
    return (
        np.vstack([centers, np.full((ids - len(centers), centers.shape[1]), np.nan)])
        if ids > len(centers)
        else centers.copy()
    )
