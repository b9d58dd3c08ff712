"""How well clusters match known classes, by the measures of Singh, Sheth and Pandya. Needs the `metrics` extra."""

import math
from typing import Any, NamedTuple

import numpy as np

from evermeans.errors import InputError, MissingExtraError
from evermeans.kernels.runtime.arrays import Longs

MOST_CLASSES = 10_000


class Agreement(NamedTuple):
    precision: float  # the share of rows that are right under the best one-to-one matching of clusters to classes
    mismatches: int
    rmse: float  # sqrt(1 - precision)


def agreement(truth: Any, labels: Any) -> Agreement:
    """Compare each row's class with its cluster. Rows with the label -1, or a class of None or NaN, are left out."""
    truth, labels = np.asarray(truth), np.asarray(labels)
    if truth.ndim != 1 or truth.shape != labels.shape:
        raise InputError(f"expected a class for each label, found shapes {truth.shape} and {labels.shape}.")
    counted = (labels >= 0) & (truth == truth) & (truth != np.array(None))
    classes, clusters = (np.unique(values[counted], return_inverse=True)[1] for values in (truth, labels))
    if classes.max(initial=0) >= MOST_CLASSES:
        raise InputError(f"there are more than {MOST_CLASSES:,} classes.")
    counts = np.zeros((clusters.max(initial=0) + 1, classes.max(initial=0) + 1), np.int64)
    np.add.at(counts, (clusters, classes), 1)
    return agreement_of_counts(counts)


def agreement_of_counts(counts: Longs) -> Agreement:
    """The same, from the number of rows in each cluster and class. With no rows, the shares are NaN."""
    try:
        from scipy.optimize import linear_sum_assignment
    except ImportError:
        raise MissingExtraError("metrics") from None
    right, rows = int(counts[linear_sum_assignment(counts, maximize=True)].sum()), int(counts.sum())
    precision = right / rows if rows else math.nan
    return Agreement(precision, rows - right, math.sqrt(1 - precision))


def speedup(static_iterations: float, incremental_iterations: float) -> float:
    """The share of a fresh fit's iterations that an increment saves."""
    return (static_iterations - incremental_iterations) / static_iterations
