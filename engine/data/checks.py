"""Holds the one check of a row's values, weight, key and time, which the library and the command line share."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from evermeans.data.columns import Columns
from evermeans.data.keys import NO_KEY, are_missing, pick, read_keys
from evermeans.data.missing import ColumnMeans, zero_rows
from evermeans.data.row_types import KeptRows, joined_rows, picked
from evermeans.data.times import NO_TIME, describe_time, read_times
from evermeans.errors import InputError
from evermeans.kernels.runtime.arrays import Doubles, Flags, Longs, Points
from evermeans.kernels.runtime.lazy_rows import as_floats
from evermeans.kernels.sums.value_range import ValueRange, value_range
from evermeans.parameters import LARGEST_VALUE, LARGEST_WEIGHT, SMALLEST_WEIGHT
from evermeans.settings import Settings

NO_DIRECTION = "every feature is 0, so the row has no direction for the cosine metric. Drop it, or set missing to skip."


class RowRules(NamedTuple):
    """These rules say what a model asks of each row. Predicting asks for no weight, key or time."""

    missing: str
    is_spherical: bool
    weight_column: str | None = None
    key: str | None = None
    time_column: str | None = None  # only where the times count
    time_unit: str | None = None
    time_format: str | None = None

    @classmethod
    def for_learning(cls, settings: Settings, weight_column: str | None) -> "RowRules":
        """Return the rules for rows that a model with these settings is to learn."""
        time = (settings.time_column, settings.time_unit, settings.time_format) if settings.is_timed else ()
        return cls(settings.missing, settings.is_spherical, weight_column, settings.key, *time)


class Fault(NamedTuple):
    """A fault is one reason why a row cannot be taken."""

    row: int
    cause: str
    column: str | None
    is_missing: bool = False  # the cell is NaN or null


class CheckedRows(NamedTuple):
    """These are consecutive rows that have been through `check_rows`. A model takes them once none has a fault."""

    rules: RowRules
    columns: Columns
    points: KeptRows  # NaN where a value is missing
    known_range: ValueRange | None  # of the points, if that is known and they are whole
    has_gaps: bool  # some row may lack a usable value or, under the cosine metric, a direction
    weights: Doubles | None = None
    keys: pa.Array | None = None  # as large_string
    key_type: str = "string"  # the type in which the keys are given back
    times: Longs | None = None

    @classmethod
    def joined(cls, parts: Sequence["CheckedRows"]) -> "CheckedRows":
        """Return these parts, which have one key type, end to end."""
        first = parts[0]
        if len(parts) == 1:
            return first
        return first._replace(
            points=joined_rows([part.points for part in parts]),
            known_range=None,
            has_gaps=any(part.has_gaps for part in parts),
            weights=_end_to_end([part.weights for part in parts]),
            keys=None if first.keys is None else pa.concat_arrays([part.keys for part in parts]),
            times=_end_to_end([part.times for part in parts]),
        )

    def take(self, rows: slice | Flags) -> "CheckedRows":
        """Return a run of the rows, or the flagged ones."""
        points = picked(self.points, rows)
        keys = self.keys
        if keys is not None:
            keys = keys[rows] if isinstance(rows, slice) else pick(keys, rows)
        return self._replace(
            points=points,
            known_range=self.known_range if len(points) == len(self.points) else None,
            weights=None if self.weights is None else self.weights[rows],
            keys=keys,
            times=None if self.times is None else self.times[rows],
        )

    def are_skipped(self) -> Flags:
        """Return which rows the model would pass over for what they lack."""
        return _are_skipped(np.isnan(self._with_gaps()), are_filled=self.rules.missing == "mean")

    def column_means(self) -> ColumnMeans:
        """Return the means of the values that these rows have."""
        return ColumnMeans.of(self._with_gaps(), np.empty(0) if self.weights is None else self.weights)

    def mended(self, means: ColumnMeans | None) -> tuple["CheckedRows", Flags]:
        """Return the rows that are not skipped, with any gaps filled by these means, and which rows those are."""
        points = self.points
        gaps = np.isnan(self._with_gaps())
        kept = ~_are_skipped(gaps, are_filled=means is not None)
        if means and gaps[kept].any():
            fill = means.values()
            if len(unfilled := np.argwhere(gaps & np.isnan(fill) & kept[:, None])):
                row, column = unfilled[0].tolist()
                cause = (
                    "the value is missing, and its column has had no number to take a mean of. Skip such rows instead."
                )
                raise InputError(cause, row, self.columns.feature_names[column])
            points = np.where(gaps, fill, as_floats(points))
        return self._replace(points=points, has_gaps=False).take(kept), kept

    def _with_gaps(self) -> Points:
        """Return the points with NaN for all that is missing. To the cosine metric, a row of zeros is missing."""
        points = as_floats(self.points)
        if not (self.has_gaps and self.rules.is_spherical and len(rows := zero_rows(points))):
            return points
        points = points.copy()
        points[rows] = np.nan
        return points


def check_rows(
    rules: RowRules,
    columns: Columns,
    points: KeptRows,
    threads: int,
    weights: Doubles | None = None,
    keys: pa.Array | None = None,
    times: pa.Array | None = None,
) -> tuple[CheckedRows, Iterator[Fault]]:
    """Return the rows in the form that a model takes, and their faults in order of row.

    A row's faults come in this order: values, direction, key, time, weight. They are worded only as they are read.
    A column that is wrong as a whole raises an InputError.
    """
    faults: list[Iterator[Fault]] = []
    found = value_range(points, threads)
    has_gaps = not found.largest <= LARGEST_VALUE
    if has_gaps:
        faults.append(_value_faults(as_floats(points), columns, allows_missing=rules.missing != "error"))
    if rules.is_spherical and len(zeros := zero_rows(points)):
        has_gaps = True
        if rules.missing == "error":
            faults.append(Fault(int(row), NO_DIRECTION, None) for row in zeros)
    rows = CheckedRows(rules, columns, points, None if has_gaps else found, has_gaps, weights)

    if keys is not None and rules.key is not None:
        texts, key_type = read_keys(keys, rules.key)
        rows = rows._replace(keys=texts, key_type=key_type)
        faults.append(Fault(int(row), NO_KEY, rules.key) for row in np.flatnonzero(are_missing(texts)))
    if times is not None and rules.time_column is not None:
        style = rules.time_unit, rules.time_format
        rows = rows._replace(times=read_times(times, rules.time_column, *style))
        unread = np.flatnonzero(rows.times == NO_TIME)
        faults.append(Fault(int(row), describe_time(times[row], *style), rules.time_column) for row in unread)
    if weights is not None:
        faults.append(weight_faults(weights, rules.weight_column))
    return rows, heapq.merge(*faults, key=lambda fault: fault.row) if faults else iter(())


def raise_first(faults: Iterator[Fault]) -> None:
    """Raise the first fault, if there is one, as an InputError."""
    for fault in faults:
        raise InputError(fault.cause, fault.row, fault.column)


def weight_faults(weights: Doubles, column: str | None = None) -> Iterator[Fault]:
    """Yield a fault for each weight that is out of range."""
    are_fine = (weights == 0) | ((weights >= SMALLEST_WEIGHT) & (weights <= LARGEST_WEIGHT))
    for row in np.flatnonzero(~are_fine):
        cause = f"expected a weight of 0, or from {SMALLEST_WEIGHT:g} to {LARGEST_WEIGHT:g}, found {weights[row]}."
        yield Fault(int(row), cause, column, math.isnan(weights[row]))


def _value_faults(points: Points, columns: Columns, allows_missing: bool) -> Iterator[Fault]:
    limit = np.float64(LARGEST_VALUE)
    are_bad = np.abs(points) > limit if allows_missing else ~(np.abs(points) <= limit)
    if not are_bad.any():
        return
    names = columns.feature_names
    for row in np.flatnonzero(are_bad.any(axis=1)):
        column = int(are_bad[row].argmax())
        yield Fault(int(row), _describe_value(points[row, column]), names[column], math.isnan(points[row, column]))


def _describe_value(value: float) -> str:
    if math.isnan(value):
        return "expected a finite number, found a missing value (NaN or null). Fill it in, or set `missing`."
    if math.isinf(value):
        return f"expected a finite number, found {value}. Correct it, or drop the row."
    return f"{value:g} is beyond ±{LARGEST_VALUE:g}, where sums of squares could overflow. Rescale the column."


def _are_skipped(gaps: Flags, are_filled: bool) -> Flags:
    """Return which rows have a gap or, where gaps are filled, have nothing else."""
    return np.asarray(gaps.all(axis=1) if are_filled else gaps.any(axis=1))


def _end_to_end(parts: list[Any]) -> Any:
    return None if parts[0] is None else np.concatenate(parts)
