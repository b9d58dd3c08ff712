"""Moves centres out of a poor fixed point: when there is cause, and only if all the rows are the better for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from evermeans.kernels.draws import derive_seed
from evermeans.kernels.runtime.arrays import Doubles, Longs, read_only
from evermeans.solver import split_join
from evermeans.solver.auto_k import CountSearch, count_of
from evermeans.solver.lloyd import Clustering, Limits, Solver
from evermeans.solver.radii import own_radii
from evermeans.solver.sample import Sample, sample_size
from evermeans.solver.split_join import FIRST, QUICK, THOROUGH, Search, with_spares, worthwhile
from evermeans.solver.stable_ids import IdAnchors, Proposal, Trend
from evermeans.solver.trials import TOLERANCE, Trials, self_held_share, trial_limits

SURPRISE = 0.01  # of the squared error
COSTLY_SURPRISE = 0.04  # where a search is costly, since real rows pass the other with nothing to find
THOROUGH_TURNOVER = 0.2  # of the rows, between thorough searches
LARGE_SAMPLE = 2**17  # points; the more a try on all of them costs, the surer the sample should be, up to here
SECOND_SAMPLE = 4  # times as large as the first
ANCHOR_TURNOVER = 6  # times the rows, after which an id's old place is forgotten
SMALL_ROWS, SMALL_WORK = 512, 2**16  # points, and those times the centres' values: searching costs next to nothing
SMALL_WIDE_WORK = 2**22  # up to here, wide rows are shaken too, if less
SHAKES, WIDE_SHAKES = 48, 12  # failed ones in a row that end the shaking
NARROW = 16  # rows in a cluster for each column, past which a row's pull on its own centre is of no account
NOISY_SHARE = 0.12  # of the rows, that lean on this pull; from here on, searches go by Hartigan's rule
MOST_POLISHED = 2**27  # values
LEAST_NOISY, WIDE = 32, 128  # columns; between the two, a model soon has enough rows to outgrow this
FEW_CLUSTERS, MODEST_WORK = 32, 2**26  # up to here, every trial of such a search is worth going by that rule
SOON = 1 / 12  # of the rows, after which a small or noisy model searches again
DUE_GAIN = 0.004  # of its stake; a costly search waits longer, until it may gain about this
LATEST_ROWS = 64  # for each cluster, that show where the stream is going


class Baseline(NamedTuple):
    """A baseline is the clusters as they were after the last search. Its counts are of the turnover."""

    errors: Doubles
    inertia: float
    mass: float
    searched_at: int
    thorough_at: int
    due_at: int  # when turnover alone is cause for another
    only_grown: bool = True  # no row has left or lost weight since

    def reordered(self, order: Longs) -> "Baseline":
        """Return the baseline with its ids in that order, or as it is if their number has changed."""
        return self._replace(errors=self.errors[order]) if len(order) == len(self.errors) else self


@dataclass
class Relocator:
    """A relocator decides whether one increment calls for a search, runs it, and tries its result on all the rows."""

    solver: Solver
    limits: Limits
    seed: int
    rows: float  # in scope, or as many as count under a half-life
    turnover: int  # rows that have come or gone
    forgets: bool
    most_clusters: int | None  # where their number is free
    prior: Clustering | None  # that the new rows met
    anchors: IdAnchors | None  # kept by models that forget
    has_searched: bool  # for a start, in this increment
    scores: dict[int, float] = field(default_factory=dict)
    early_wait: float = math.inf  # as a share of the rows, where the next search should not wait for them to double

    def has_cause(self, clustering: Clustering, baseline: Baseline | None) -> bool:
        """Return whether the rows have changed a lot, or the clusters' errors have grown out of step with them."""
        clusters = len(clustering.masses)
        inertia = clustering.inertia
        if (self.most_clusters or clusters) == 1 or not inertia:
            return False
        if baseline is None or self.turnover >= baseline.due_at or len(baseline.errors) != clusters:
            return True
        # More rows never lower the best error, so while ours has barely risen it is as good as it was.
        if baseline.only_grown and inertia < baseline.inertia * (1 + SURPRISE / 2):
            return False
        expected = baseline.errors * (clustering.mass / baseline.mass)
        changed = min((self.turnover - baseline.searched_at) * (1 if baseline.only_grown else 2), 2 * self.rows)
        chance = 2 * inertia / self.rows * math.sqrt(changed / clusters)
        surprise = np.maximum(np.abs(clustering.errors - expected), chance).sum() - clusters * chance
        is_costly = is_search_costly(self.solver, clustering.centers)
        return bool(surprise > (COSTLY_SURPRISE if is_costly else SURPRISE) * inertia)

    def relocate(self, settled: Clustering, baseline: Baseline | None) -> tuple[Clustering, Baseline]:
        """Return a better clustering, or else `settled` itself, and a new baseline. The labels match it."""
        is_thorough = not baseline or self.turnover - baseline.thorough_at >= THOROUGH_TURNOVER * self.rows
        patience = THOROUGH if is_thorough and not self.has_searched else QUICK
        is_grown = not baseline or self.turnover >= baseline.due_at
        if self.most_clusters:
            best = self._recount(settled, is_grown)
        else:
            waited = (self.turnover - baseline.searched_at) / self.rows if baseline else 0.0
            best = self._move(settled, patience, is_thorough, waited)
        if not best.exact and self.limits == Limits():  # a rough start
            best = self.solver.settle(best.centers, self.limits, are_new=False)
        thorough_at = self.turnover if is_thorough or not baseline else baseline.thorough_at
        wait = min(3 if best is settled else 1, math.inf if self.forgets else self.early_wait)
        due_at = self.turnover + math.ceil(self.rows * wait)
        if baseline and self.most_clusters and not is_grown:
            due_at = baseline.due_at
        is_stale = not self.anchors or self.turnover - self.anchors.noted_at > ANCHOR_TURNOVER * self.rows
        if self.forgets and (is_grown or is_stale or self.turnover <= self.rows):
            self.anchors = IdAnchors(best.centers, own_radii(best), self.turnover)
        return best, Baseline(best.errors, best.inertia, best.mass, self.turnover, thorough_at, due_at)

    def _move(self, settled: Clustering, patience: int, is_thorough: bool, waited: float) -> Clustering:
        if self.has_searched and not (
            settled.exact or self.limits == Limits()
        ):  # all it would find is that the run was cut short
            return settled
        clusters = len(settled.centers)
        size = _sample_size(self.solver, settled.centers)
        trend = self._trend(settled)
        sample = self._sample(settled, size)
        points = self.solver.shard.counts.points
        work = points * settled.centers.size
        is_small = points <= SMALL_ROWS and work <= SMALL_WORK
        is_noisy = not is_small and self._is_noisy(sample, settled)
        if is_noisy and points > size:  # a sample's rows would pull harder than the real ones
            sample = self._sample(settled, size := max(MOST_POLISHED // settled.centers.shape[1], size))
        trials = Trials(sample, with_spares(settled.centers))
        search = Search(trials, settled.centers, self.seed)
        if is_small or is_noisy:
            search.polish()
        stays_noisy = is_noisy and settled.centers.shape[1] >= WIDE
        trials.polishes = stays_noisy and is_thorough and clusters <= FEW_CLUSTERS and work <= MODEST_WORK
        search.run(THOROUGH if trials.polishes else patience)
        if is_small and (is_thorough or not self.forgets):
            search.shake(SHAKES)
        elif is_thorough and settled.centers.shape[1] >= WIDE and work <= SMALL_WIDE_WORK:
            search.shake(WIDE_SHAKES)
        if is_small or stays_noisy:
            self.early_wait = _early_wait(search, waited)
        if not worthwhile(search.start, search.best.clustering, clusters):
            if not (is_small or stays_noisy) or search.best.clustering is search.start:
                return settled
            # Here a slight gain can be many rows' labels. It is taken, but not at the price of an id.
            proposal = trials.proposal(search.best, clusters, trend)
            return settled if proposal.renewed and self.prior else self._try(settled, proposal, _merit)
        proposal = trials.proposal(search.best, clusters, trend)
        size = SECOND_SAMPLE * size
        if trend and proposal.is_hasty:
            # What suits the latest rows will last. It is taken once it suits them all.
            ahead = _search(trend.latest, settled.centers, patience, self.seed)[1].best.clustering
            trial = trials.keep(trials.settle(ahead.centers))
            if not worthwhile(search.start, trial.clustering, clusters):
                return settled
            proposal = trials.proposal(trial, clusters, trend)
        # A small gain may be the sample's own noise, and a fresh sample is cheaper to ask than all the rows.
        if self.solver.shard.counts.points > 3 * size and search.best.clustering.inertia >= 0.95 * search.start.inertia:
            judge = Sample.draw(self.solver, settled, size, derive_seed(self.seed, "judge")).solver()
            close = trial_limits(settled, TOLERANCE / 10)
            current, proposed = judge.settle(settled.centers, close), judge.settle(proposal.centers, close)
            if not worthwhile(current, proposed, clusters):
                return settled
            proposal = proposal._replace(centers=proposed.centers)
        return self._try(settled, proposal, _merit)

    def _sample(self, settled: Clustering, size: int) -> Sample:
        return Sample.draw(self.solver, settled, size, derive_seed(self.seed, "sample"))

    def _is_noisy(self, sample: Sample, settled: Clustering) -> bool:
        if settled.centers.shape[1] < LEAST_NOISY or self.rows > NARROW * settled.centers.size:
            return False
        return self_held_share(sample, settled, settled.mass / self.rows) >= NOISY_SHARE

    def _recount(self, settled: Clustering, is_thorough: bool) -> Clustering:
        assert self.most_clusters
        size = max(
            _sample_size(self.solver, settled.centers), 32 * min(self.most_clusters, 4 * count_of(settled) + 128)
        )
        trials = Trials(self._sample(settled, size), settled.centers)
        hidden_error = self.solver.shard.hidden_error() if self.solver.shard.counts.summaries else 0.0
        count = CountSearch(trials, self.rows, self.most_clusters, hidden_error, self.seed)
        start = trials.keep(trials.settle(settled.centers))
        best = count.best(start, is_thorough)
        self.scores = dict(sorted(count.scores.items()))
        if best is start:
            return settled
        proposal = trials.proposal(best, max(len(settled.centers), count_of(best.clustering)), self._trend(settled))
        return self._try(
            settled, proposal, lambda found: count.score(found, max(self.rows, 1), count.hidden_error - hidden_error)
        )

    def _try(self, settled: Clustering, proposal: Proposal, merit: Callable[[Clustering], float]) -> Clustering:
        renewed = self.solver.renewed
        prior = IdAnchors(self.prior.centers, own_radii(self.prior), self.turnover) if self.prior else None
        for anchors in filter(None, [prior, self.anchors]):
            proposal = anchors.welcome(proposal, self.solver.shard.threads)
        self.solver.renewed = (renewed | proposal.renewed) - (prior.kept_by(proposal.centers) if prior else set())
        if merit(found := self.solver.settle(proposal.centers, self.limits)) > merit(settled):
            return found
        self.solver.sweep(settled.centers)
        self.solver.renewed = renewed
        return settled

    def _trend(self, clustering: Clustering) -> Trend | None:
        if not self.forgets:
            return None
        shard = self.solver.shard
        count = LATEST_ROWS * len(clustering.masses)
        _, points, weights = shard.latest(count)
        if len(points) < count // 2:
            return None
        sample = Sample(read_only(points), weights, self.solver.is_spherical, shard.threads)
        return Trend(sample, clustering.centers, is_in_order=not shard.counts.summaries)


def improve_start(solver: Solver, centers: Doubles, seed: int) -> Doubles:
    """Return better centres for a first increment, found before any time goes into settling all its rows."""
    clustering = solver.measure(centers)
    seed = derive_seed(seed, "first")
    sample = Sample.draw(solver, clustering, _sample_size(solver, clustering.centers), derive_seed(seed, "sample"))
    trials, search = _search(sample, centers, FIRST, seed)
    return trials.proposal(search.best, len(centers)).centers


def _early_wait(search: Search, waited: float) -> float:
    """Return the share of new rows to search again after, given that this search came after that share."""
    if not search.is_costly:
        return SOON
    gain = search.start.inertia - search.best.clustering.inertia
    return max(SOON, waited * DUE_GAIN * search.stake / gain) if gain > 0 else math.inf


def _merit(clustering: Clustering) -> float:
    return -clustering.inertia


def _search(sample: Sample, centers: Doubles, patience: int, seed: int) -> tuple[Trials, Search]:
    trials = Trials(sample, with_spares(centers))
    search = Search(trials, centers, seed)
    search.run(patience)
    return trials, search


def is_search_costly(solver: Solver, centers: Doubles) -> bool:
    """Return whether a search from these centres, on the solver's points, takes a time that matters."""
    return split_join.is_costly(min(_sample_size(solver, centers), solver.shard.counts.points), centers)


def _sample_size(solver: Solver, centers: Doubles) -> int:
    points = solver.shard.counts.points
    return max(sample_size(64, len(centers), len(centers[0]), points), min(points // 64, LARGE_SAMPLE))
