"""What becomes of rows with missing values: they are skipped, or filled with their columns' means."""

from typing import NamedTuple

import numpy as np

from evermeans.errors import InputError
from evermeans.kernels.arrays import Doubles, Flags, Points, read_only
from evermeans.kernels.moments import Moments
from evermeans.kernels.survey import survey, survey_weights


class ColumnMeans:
    """The exact weighted mean of the values that each column has had."""

    def __init__(self, width: int) -> None:
        self._totals = Moments(1, 2 * width)  # of the values, and then of ones where there is a value

    def copy(self) -> "ColumnMeans":
        twin = ColumnMeans(0)
        twin._totals = self._totals.copy()
        return twin

    def add(self, points: Points, weights: Doubles) -> None:
        known = ~np.isnan(points)
        both = read_only(np.hstack([np.where(known, points, 0), known], dtype=np.float64))
        self._totals.cover(survey(both), survey_weights(weights))
        rows = np.arange(len(both), dtype=np.int32)
        self._totals.move(both, weights, rows, np.full_like(rows, -1), np.zeros_like(rows), threads=1)

    def values(self) -> Doubles:
        """NaN for a column that has had none."""
        sums = self._totals.exact_sums(0)
        pairs = zip(sums[: len(sums) // 2], sums[len(sums) // 2 :], strict=True)
        return np.array([total / weight if weight else np.nan for total, weight in pairs])


class Mended(NamedTuple):
    points: Points  # of the rows that are kept
    kept: Flags


def mend(points: Points, means: Doubles | None, names: list[str], first_row: int) -> Mended:
    """Without `means`, keep the whole rows. With them, keep the rows that have any number, and fill their gaps."""
    gaps = np.isnan(points)
    kept = np.asarray(~(gaps.any(axis=1) if means is None else gaps.all(axis=1)))
    if means is None:
        return Mended(read_only(points[kept]), kept)
    if len(unfilled := np.argwhere(gaps & np.isnan(means) & kept[:, None])):
        row, column = unfilled[0].tolist()
        cause = "the value is missing, and its column has had no number to take a mean of. Skip such rows instead."
        raise InputError(cause, first_row + row, names[column])
    return Mended(read_only(np.where(gaps, means, points)[kept]), kept)
