"""Looks, on a sample, for centres that do better than the ones that Lloyd's method is stuck at.

Each round splits the few clusters that gain most by it, settles, joins as many pairs where that is
cheapest, and settles again. It is kept if the error fell. Adding before removing follows Fritzke's breathing
k-means: the new centres show what they are worth before any old one has to go. A small table is also shaken, as in
Fränti's random swap.
"""

import numpy as np

from evermeans.kernels.draws import derive_seed, uniforms
from evermeans.kernels.runtime.arrays import Doubles
from evermeans.solver.lloyd import Clustering, spread_between
from evermeans.solver.momentum import LEAST_WIDTH
from evermeans.solver.trials import Cuts, Trials, with_ids

QUICK, THOROUGH, FIRST = 3, 8, 12  # failed rounds in a row that end a search; a far miss counts more than once
# The most that a bold round multiplies a gain or a cost by, at random, before it ranks them.
SPLIT_JITTER, JOIN_JITTER = 16, 4

UNPROMISING = 3  # a round is not begun if the cheapest join costs this many times the best cut's gain
HOPELESS = 6  # joins that cost this many times what the splits gained are not tried
COSTLY_WORK, COSTLY_NARROW_WORK = 2**26, 2**30  # points times the centres' values, in one pass over a sample
FAINT = 2  # clusters are faint if the error is over this many times what they explain
LEAST_COSTLY_GAIN = 0.001  # of the stake; on real data, costly rounds would go on finding less than this for long
POLISH_DECAY = 3  # a round of Hartigan's moves saves at least this many times what the next would
BOLD_CLUSTERS = 512  # from here on a round moves twice the share of them, since few rounds are run
COSTLY_UPDATES = 2  # after each move of a costly search, since the next rounds go on settling
ROUNDING = 1 - 2.0**-30  # an error must fall below this share of itself to be another's


def worthwhile(before: Clustering, after: Clustering, clusters: int, share: float = 1.0) -> bool:
    """Return whether the error fell by more than a trifle: a thousandth of it, or a twentieth of one cluster's."""
    return after.inertia < before.inertia * (1 - share * min(0.001, 0.05 / clusters))


def is_costly(points: int, centers: Doubles) -> bool:
    """Return whether searching for these centres, on a sample of that many points, takes a time that matters."""
    return points * centers.size >= (COSTLY_WORK if centers.shape[1] >= LEAST_WIDTH else COSTLY_NARROW_WORK)


def with_spares(centers: Doubles) -> Doubles:
    """Return a copy of the centres, with dead ones as room for those that a round adds."""
    return with_ids(centers, len(centers) + _spares(len(centers)))


def _spares(clusters: int) -> int:
    return min(max(4, clusters // (16 if clusters < BOLD_CLUSTERS else 8)), (clusters + 1) // 2)


def _jitter(most: float, seed: int, count: int) -> Doubles:
    return 1 + (most - 1) * uniforms(seed, count) ** 2


class Search:
    """A search tries moves on a sample, and keeps the `best` clustering that it has found since its `start`."""

    def __init__(self, trials: Trials, centers: Doubles, seed: int) -> None:
        self._trials = trials
        self._seed = seed
        self._clusters = len(centers)
        self.is_costly = is_costly(len(trials.sample.points), centers)
        self.start = trials.settle(with_spares(centers))
        self.best = trials.keep(self.start)
        if self.is_costly:
            trials.limits = trials.limits._replace(iterations=COSTLY_UPDATES)
        # Faint clusters explain little of the spread, so there a slight share of the error is many rows' labels.
        self.stake = min(self.start.inertia, FAINT * spread_between(self.start.masses, self.start.centers))

    def run(self, patience: int) -> None:
        """Go on until that many rounds in a row have failed. A search that finds something becomes thorough.

        A costly search also ends once a few rounds have gained little.
        """
        # With many clusters, one misplaced centre matters less and a round costs more.
        most = max(320 // self._clusters, QUICK)
        spares = _spares(self._clusters)
        rounds = 0
        failures = 0
        slight_gains = 2 if patience > QUICK else 1  # that a costly search may yet make
        moves = spares
        least_cost = 0.0
        while failures < min(patience, most) and slight_gains and (best := self.best.clustering).inertia:
            rounds += 1
            seed = derive_seed(self._seed, rounds)
            cuts = self._trials.cuts(self.best, seed)
            least_cost = least_cost if failures else self._trials.cheapest_join(best)
            if least_cost > UNPROMISING * cuts.gains.max():
                failures += QUICK
                continue
            trial = self._try(cuts, moves, failures > 0, seed)
            if trial and worthwhile(best, trial, self._clusters, share=0.5):
                self.best = self._trials.keep(trial)
                slight_gains -= self.is_costly and best.inertia - trial.inertia < LEAST_COSTLY_GAIN * self.stake
                failures = 0
                patience = max(patience, THOROUGH)
                continue
            is_near = trial and trial.inertia < best.inertia * (1 + 0.5 / self._clusters)
            failures += 1 if is_near or moves > 1 else 2
            moves = (moves // 2 if moves > 4 else moves - 1) or min(spares, 1 + rounds % 3)

    def shake(self, patience: int) -> None:
        """Move one to three centres to random rows, and keep what lowers the error, until that many in a row fail."""
        points = self._trials.sample.points
        best = self.best.clustering
        shakes = failures = 0
        while failures < patience:
            shakes += 1
            draws = uniforms(derive_seed(self._seed, "shake", shakes), 2 * (1 + shakes % 3))
            centers = best.centers.copy()
            live = np.flatnonzero(best.masses)
            centers[live[(draws[::2] * len(live)).astype(int)]] = points[(draws[1::2] * len(points)).astype(int)]
            failures += 1
            if self._keep_if_better(self._trials.polish(centers)):
                best = self.best.clustering
                failures = 0

    def polish(self) -> None:
        """Go on from the best clustering by Hartigan's rule."""
        enough = POLISH_DECAY * LEAST_COSTLY_GAIN * self.stake * self.is_costly
        self._keep_if_better(self._trials.polish(self.best.clustering.centers, enough))

    def _keep_if_better(self, found: Clustering) -> bool:
        if is_better := found.inertia < self.best.clustering.inertia * ROUNDING:
            self.best = self._trials.keep(found)
        return is_better

    def _try(self, cuts: Cuts, moves: int, is_bold: bool, seed: int) -> Clustering | None:
        """Run one round, or return None if it is hopeless. A bold one may not undo its splits, and is less greedy."""
        trials = self._trials
        ids = len(self.start.centers)
        jitter = _jitter(SPLIT_JITTER, derive_seed(seed, "splits"), ids) if is_bold else 1.0
        centers, parents, added = cuts.made(self.best.clustering, moves, jitter)
        grown = trials.settle(centers)
        families = np.arange(ids, dtype=np.int32)
        if is_bold:
            families[added] = parents
            jitter = _jitter(JOIN_JITTER, derive_seed(seed, "joins"), ids)
        centers, cost = trials.join(grown, int(np.count_nonzero(grown.masses)) - self._clusters, families, jitter)
        if cost > HOPELESS * (self.best.clustering.inertia - grown.inertia):
            return None
        return trials.settle(centers)
