"""Chooses how many clusters there are, by the BIC of a spherical mixture with mixing weights, as X-means does.

The score can be flat or falling for a long way on either side of the right count. So a thorough look doubles the
clusters up to the most allowed, and scores every count on the way back down by joins, which needs only sizes and
errors. Single splits and joins then close in on the best.
"""

import math

import numpy as np

from evermeans.kernels.draws import derive_seed
from evermeans.kernels.joins import join_cheapest
from evermeans.kernels.runtime.arrays import Doubles, Points
from evermeans.solver.lloyd import Clustering
from evermeans.solver.split_join import QUICK, THOROUGH, Search
from evermeans.solver.trials import Trial, Trials, trial_limits

TRIFLE = 0.002  # of the score, over the count: no cause to add or drop a cluster
LEAST_STEPS = 4  # between a column's values, for it to be a rounded measure and not a choice
ROUGH_ITERATIONS = 2  # on the way up


def count_of(clustering: Clustering) -> int:
    """Return how many clusters have any mass."""
    return int(np.count_nonzero(clustering.masses))


def _score(count: int, entropy: float, mean_error: float, rows: float, width: int) -> float:
    freedom = max(1 - count / rows, 1 / rows)
    variance = max(mean_error / freedom / width, 1e-300)
    penalty = count * (width + 1) / 2 * math.log(rows) / rows
    return -entropy - width / 2 * (math.log(2 * math.pi * variance) + freedom) - penalty


def _entropy_of(clustering: Clustering) -> float:
    return math.fsum(map(_entropy, (clustering.masses / clustering.mass).tolist()))


def _entropy(share: float) -> float:
    return -share * math.log(share) if share else 0.0


class CountSearch:
    """This search finds the number of clusters that scores best on a sample.

    `hidden_error` is the scatter within summaries, which a sample does not carry.
    """

    def __init__(self, trials: Trials, rows: float, most: int, hidden_error: float, seed: int) -> None:
        points = trials.sample.points
        self._width = max(int(np.count_nonzero((points != points[0]).any(axis=0))) - trials.sample.is_spherical, 1)
        # The sample's own size sets the penalty, which then also covers fitting to its noise.
        self._trials = trials
        self._rows = max(min(rows, len(points)), 1)
        self.hidden_error = hidden_error
        self.hidden_error += _rounding_error(points) * float(trials.sample.weights.sum())
        self._most = int(min(most, max(self._rows // 2, 1)))
        self._seed = seed
        self.scores: dict[int, float] = {}

    def best(self, start: Trial, is_thorough: bool) -> Trial:
        """Return the trial that scores best of those it finds, which may be `start` itself."""
        top = start
        while is_thorough and (grown := self._grown(top, count_of(top.clustering), ROUGH_ITERATIONS)):
            top = grown
        best = self._close_in(start)
        for above in [top] if top is start else [best, top]:
            if len(centers := self._best_below(above.clustering)) != count_of(best.clustering):
                found = self._close_in(self._settled(centers, above))
                best = found if self._beats(found, best) else best
        if count_of(best.clustering) > 1:
            search = Search(self._trials, _live(best.clustering.centers, best.clustering.masses), self._next_seed())
            search.run(THOROUGH if is_thorough else QUICK)
            if self._beats(search.best, best):
                best = self._close_in(search.best)
        return best

    def score(self, clustering: Clustering, rows: float, hidden_error: float) -> float:
        """Return the log-likelihood less the BIC's penalty, for each row. Higher is better."""
        error = (self._about_means(clustering).inertia + hidden_error) / clustering.mass
        return _score(count_of(clustering), _entropy_of(clustering), error, rows, self._width)

    def _about_means(self, clustering: Clustering) -> Clustering:
        """Return the clusters about their means, which are the mixture's centres.

        Under the cosine metric, those lie inside the sphere.
        """
        if not self._trials.sample.is_spherical:
            return clustering
        masses, errors = clustering.masses, clustering.errors
        lengths = 1 - np.divide(errors, 2 * masses, np.zeros(len(masses)), where=masses > 0)
        return Clustering(clustering.centers * lengths[:, None], masses, errors * (1 + lengths) / 2, clustering.exact)

    def _best_below(self, clustering: Clustering) -> Doubles:
        """Return the centres of the count that scores best when the cheapest pair is joined again and again."""
        count = count_of(clustering)
        entropy = _entropy_of(clustering)
        mixture = self._about_means(clustering)
        error = (mixture.inertia + self.hidden_error) / mixture.mass
        joins = np.empty((count - 1, 3))
        join_cheapest(mixture.centers.copy(), mixture.masses / mixture.mass, joins)
        scores = [_score(count, entropy, error, self._rows, self._width)]
        for cost, one, other in joins.tolist():
            entropy = entropy + _entropy(one + other) - _entropy(one) - _entropy(other)
            error += cost
            scores.append(_score(count - len(scores), entropy, error, self._rows, self._width))
        return self._joined(clustering, scores.index(max(scores)))

    def _close_in(self, best: Trial) -> Trial:
        change = 1
        failures = 0
        while failures < 2:
            count = count_of(best.clustering)
            if change > 0:
                trial = self._grown(best, change)
            else:
                trial = self._settled(self._joined(best.clustering, 1), best) if count > 1 else None
            if trial and self._beats(trial, best):
                best = trial
                failures = 0
                change = 2 * change if change > 0 else -1
            else:
                change, failures = (1, 0) if change > 1 else (-change, failures + 1)
        return best

    def _grown(self, trial: Trial, more: int, iterations: float = math.inf) -> Trial | None:
        if (count := count_of(trial.clustering)) >= self._most:
            return None
        centers = self._trials.cuts(trial, self._next_seed()).made(trial.clustering, min(more, self._most - count))[0]
        grown = self._settled(_live(centers, ~np.isnan(centers[:, 0])), trial, iterations)
        return grown if count_of(grown.clustering) > count else None

    def _joined(self, clustering: Clustering, joins: int) -> Doubles:
        centers = self._about_means(clustering).centers.copy()
        masses = clustering.masses / clustering.mass
        join_cheapest(centers, masses, np.empty((joins, 3)))
        return _live(centers, masses)

    def _settled(self, centers: Doubles, like: Trial, iterations: float = math.inf) -> Trial:
        limits = trial_limits(like.clustering)
        self._trials.limits = limits._replace(iterations=min(iterations, limits.iterations))
        trial = self._trials.keep(self._trials.settle(centers))
        self._trials.limits = limits
        self._note(trial)
        return trial

    def _beats(self, one: Trial, other: Trial) -> bool:
        return self._note(one) > self._note(other) + TRIFLE / count_of(other.clustering)

    def _note(self, trial: Trial) -> float:
        value = self.score(trial.clustering, self._rows, self.hidden_error)
        count = count_of(trial.clustering)
        self.scores[count] = max(value, self.scores.get(count, value))
        return value

    def _next_seed(self) -> int:
        self._seed = derive_seed(self._seed, "count")
        return self._seed


def _rounding_error(points: Points) -> float:
    """Return what rounding has taken off a row's squared error.

    Without it, each whole number would be a perfect cluster.
    """
    gaps = np.diff(np.sort(points[:: -(-len(points) // 256)].astype(np.float64), axis=0), axis=0)
    steps = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
    return float((steps[np.count_nonzero(gaps, axis=0) >= LEAST_STEPS] ** 2).sum() / 12)


def _live(centers: Doubles, masses: np.typing.NDArray[np.generic]) -> Doubles:
    return centers[np.flatnonzero(masses)]
