"""Keeps the means that fill missing values, and finds the rows that the cosine metric takes for missing."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evermeans.data.row_types import KeptRows
from evermeans.kernels.narrow import NarrowRows
from evermeans.kernels.runtime.arrays import Doubles, Longs, Points, WeightedPoints, read_only
from evermeans.kernels.runtime.lazy_rows import as_floats
from evermeans.kernels.sums.moments import Moments
from evermeans.kernels.sums.value_range import value_range, weight_range


class ColumnMeans(NamedTuple):
    """These are the exact weighted means of the values that each column has had."""

    totals: tuple[int, ...]  # each column's weighted sum, and then each one's weight, in units of 2**exponent
    exponent: int = 0

    @classmethod
    def of(cls, points: Points, weights: Doubles) -> "ColumnMeans":
        """Return the means of these points, in which NaN is a missing value."""
        known = ~np.isnan(points)
        both = read_only(np.hstack([np.where(known, points, 0), known], dtype=np.float64))
        moments = Moments(1, both.shape[1])
        rows = np.arange(len(both), dtype=np.int32)
        moments.cover(value_range(both), weight_range(weights))
        moments.move(WeightedPoints(both, weights), rows, np.full_like(rows, -1), np.zeros_like(rows), threads=1)
        totals, exponent = moments.exact_sums(0)
        return cls(tuple(totals), exponent)

    def joined(self, other: "ColumnMeans | None") -> "ColumnMeans":
        """Return the means of these values and the other's together."""
        if other is None:
            return self
        fine, coarse = sorted([self, other], key=lambda means: means.exponent)
        pairs = zip(fine.totals, coarse.totals, strict=True)
        shift = coarse.exponent - fine.exponent
        return ColumnMeans(tuple(left + (right << shift) for left, right in pairs), fine.exponent)

    def reordered(self, order: Longs | None) -> "ColumnMeans":
        """Return the means with their columns in that order. None leaves the order as it is."""
        places = range(len(self.totals)) if order is None else [*order, *(order + len(order))]
        return self._replace(totals=tuple(self.totals[place] for place in places))

    def values(self) -> Doubles:
        """Return the means as floats, with NaN for a column that has had no value."""
        pairs = zip(self.totals[: len(self.totals) // 2], self.totals[len(self.totals) // 2 :], strict=True)
        return np.array([total / weight if weight else np.nan for total, weight in pairs])


def zero_rows(points: KeptRows) -> Longs:
    """Return the places of the rows whose every value is 0."""
    first_column = as_floats(NarrowRows(points.values[:, :1].copy())) if isinstance(points, NarrowRows) else points
    rows = np.flatnonzero(first_column[:, 0] == 0)
    return rows[~points[rows].any(axis=1)] if len(rows) else rows


def with_skipped(values: NDArray[Any], skipped: Longs, filler: float) -> NDArray[Any]:
    """Return the kept rows' values, with `filler` put in at the skipped ones."""
    return np.insert(values, skipped - np.arange(len(skipped)), filler, axis=0) if len(skipped) else values
