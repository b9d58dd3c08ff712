"""One increment's input as blocks that a shard can take: checked, weighted, and with no missing values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evermeans.errors import InputError
from evermeans.features import Features
from evermeans.kernels.arrays import Doubles, Flags, Longs, Points
from evermeans.kernels.survey import Survey, survey, survey_weights
from evermeans.missing import ColumnMeans, mend
from evermeans.parameters import LARGEST_WEIGHT, SMALLEST_WEIGHT
from evermeans.shard import Block


class Intake:
    """Once `blocks` has run out, `rows`, `skipped` and `means` tell of the whole input."""

    def __init__(self, features: Features, sample_weight: Any, missing: str, means: ColumnMeans | None) -> None:
        self.features, self._missing, self.is_weighted = features, missing, sample_weight is not None
        self._weights = _checked(sample_weight) if self.is_weighted else np.empty(0)
        self._weight_survey = survey_weights(self._weights)
        self.rows, self.means = 0, means and means.copy()
        self._skipped = [np.empty(0, np.int64)]

    @property
    def skipped(self) -> Longs:
        return np.concatenate(self._skipped)

    def blocks(self) -> Iterator[Block]:
        checked, fill = self._checked_blocks(), None
        if self._missing == "mean" and (whole := list(checked)):  # the means take in the whole increment first
            self.means = self.means or ColumnMeans(whole[0][1].shape[1])
            for _, points, weights, _ in whole:
                self.means.add(points, weights)
            checked, fill = iter(whole), self.means.values()
        for first_row, points, weights, found in checked:
            if found is None:
                assert self.features.columns
                points, kept = mend(points, fill, self.features.columns.feature_names, first_row)
                weights, found = weights[kept] if len(weights) else weights, survey(points)
                self._skipped.append(first_row + np.flatnonzero(~kept))
            if len(points):
                yield Block(points, weights, found, self._weight_survey)

    def _checked_blocks(self) -> Iterator[tuple[int, Points, Doubles, Survey | None]]:
        for first_row, points in self.features.matrices():
            self.rows = first_row + len(points)
            if not self.is_weighted or self.rows <= len(self._weights):
                found = self.features.check(points, first_row, allows_missing=self._missing != "error")
                yield first_row, points, self._weights[first_row : self.rows], found
        if self.is_weighted and self.rows != len(self._weights):
            raise InputError(f"there are {self.rows:,} rows, but sample_weight has {len(self._weights):,} values.")


def are_weights(weights: Doubles) -> Flags:
    return np.asarray((weights == 0) | ((weights >= SMALLEST_WEIGHT) & (weights <= LARGEST_WEIGHT)))


def describe_weight(weight: float) -> str:
    return f"expected a weight of 0, or from {SMALLEST_WEIGHT:g} to {LARGEST_WEIGHT:g}, found {weight}."


def _checked(sample_weight: Any) -> Doubles:
    try:
        weights = np.require(np.ma.filled(np.asanyarray(sample_weight, np.float64), np.nan), None, ["C", "A", "E", "W"])
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}") from None
    if weights.ndim != 1:
        raise InputError(f"sample_weight needs one number for each row, but has shape {weights.shape}.")
    if len(odd := np.flatnonzero(~are_weights(weights))):
        raise InputError(describe_weight(weights[odd[0]]), int(odd[0]))
    return weights
