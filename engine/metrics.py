"""Measures how well clusters match known classes, as Singh, Sheth and Pandya do. It needs the `metrics` extra."""

import math
from typing import Any, NamedTuple

import numpy as np

from evermeans.errors import InputError, MissingExtraError
from evermeans.kernels.runtime.arrays import Longs

MOST_CLASSES = 10_000


class Agreement(NamedTuple):
    """An agreement says how well clusters match classes, under the best one-to-one matching of the two.

    Attributes:
        precision: The share of the rows that are right.
        mismatches: How many rows are wrong.
        rmse: The square root of `1 - precision`.
    """

    precision: float
    mismatches: int
    rmse: float


def agreement(truth: Any, labels: Any) -> Agreement:
    """Compare each row's class with its cluster.

    Args:
        truth: Each row's class. A row whose class is None or NaN is left out.
        labels: Each row's cluster. A row whose label is -1 is left out.

    Returns:
        The `Agreement` of the other rows.

    Raises:
        InputError: There is not one class for each label, or there are more than 10,000 classes.

    Example:
        >>> from evermeans.metrics import agreement
        >>> agreement(["cat", "cat", "dog", "dog"], [1, 1, 0, 1])
        Agreement(precision=0.75, mismatches=1, rmse=0.5)
    """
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
    """Compare classes with clusters, given only how many rows each pair of them shares.

    Args:
        counts: The numbers of rows, in an array of shape (clusters, classes).

    Returns:
        Their `Agreement`. With no rows, its `precision` and `rmse` are NaN.
    """
    try:
        from scipy.optimize import linear_sum_assignment
    except ImportError:
        raise MissingExtraError("metrics") from None
    right, rows = int(counts[linear_sum_assignment(counts, maximize=True)].sum()), int(counts.sum())
    precision = right / rows if rows else math.nan
    return Agreement(precision, rows - right, math.sqrt(1 - precision))


def speedup(static_iterations: float, incremental_iterations: float) -> float:
    """Measure how much work an increment saves over a fresh fit.

    Args:
        static_iterations: The iterations of a fresh fit on all the rows.
        incremental_iterations: The iterations of the increment.

    Returns:
        The share of the fresh fit's iterations that is saved. It is negative if the increment took more.

    Example:
        >>> from evermeans.metrics import speedup
        >>> speedup(20, 5)
        0.75
    """
    return (static_iterations - incremental_iterations) / static_iterations
