"""Turns a piece's columns into points, and deals with its missing values and bad rows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from evermeans.data.batch import are_weights, describe_weight
from evermeans.data.columns import Columns
from evermeans.data.features import ArrowColumns, Features, are_bad_values, describe_fault
from evermeans.data.missing import NO_DIRECTION, zero_rows
from evermeans.errors import InputError
from evermeans.kernels.runtime.arrays import Doubles, Flags, Points
from evermeans.kernels.sums.value_range import value_range
from evermeans.parameters import LARGEST_VALUE, Parameters
from evermeans.streams.pipeline.keys_and_times import KeysAndTimes, read_tags
from evermeans.streams.readers.csv import TOTALS
from evermeans.streams.readers.piece import Faults, Piece, Rows

MISSING_CAUSE = "the value is missing. Fill it in, or say what to do with --missing skip or --missing mean."


@dataclass(frozen=True)
class Screened:
    """A piece that the model will take."""

    rows: Rows | None  # only where something needs them
    source: str
    columns: Columns
    points: Points  # NaN where missing
    weights: Doubles | None
    tags: KeysAndTimes
    usable: Flags  # False for the rows that must not reach the model
    is_batch: bool
    arrived: float

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, part: slice) -> "Screened":
        return replace(
            self,
            rows=None if self.rows is None else self.rows[part],
            points=self.points[part],
            weights=None if self.weights is None else self.weights[part],
            tags=self.tags.sliced(part),
            usable=self.usable[part],
        )


@dataclass
class Screen:
    """`reject` takes each bad row's error and text. Without it, a bad row stops the reading."""

    columns: Columns | None
    missing: str
    missing_values: Doubles
    weight_name: str | None
    tagged: Parameters | None  # where the key and the time are read
    is_spherical: bool
    reject: Callable[[InputError, str], None] | None = None
    missing_cells: Counter[str] = field(default_factory=Counter)
    rejected: int = 0
    keyless_row: InputError | None = None  # the first bad row whose key cannot be told

    def screen(self, piece: Piece, source: str, arrived: float, known_rows: int = 0) -> Screened:
        """The first `known_rows` were judged by an earlier run, and stop nothing now."""
        count, weights = len(piece.choice.features), None
        try:
            self.columns, points = self._matrix(piece.choice.names, piece.numbers[:count], self.columns)
            if self.weight_name is not None:
                one_number = Columns(1, (self.weight_name,), (None,))
                weights = self._matrix(one_number.names, piece.numbers[count:], one_number)[1][:, 0].astype(float)
        except InputError as error:
            raise piece.rows.error(error.cause, error.row or 0, error.column) from None

        is_finite = value_range(points).largest <= LARGEST_VALUE
        usable = np.ones(len(points), bool) if weights is None else are_weights(weights)
        faults = {} if weights is None else self._weight_faults(weights, ~usable)
        tags, tag_faults = read_tags(piece, self.tagged) if self.tagged else (KeysAndTimes(), {})
        faults |= tag_faults
        if self.is_spherical and self.missing == "error":
            faults |= dict.fromkeys(zero_rows(points).tolist(), (NO_DIRECTION, None))
        faults |= {} if is_finite else self._value_faults(points, self.columns.feature_names, known_rows)
        for row, (cause, column) in sorted((faults := faults | piece.faults).items()):
            if self.reject or row >= known_rows:
                self.refuse(piece.rows, row, cause, column, source)
            usable[row] = False
        if faults and self.tagged and self.tagged.key is not None and not self.keyless_row:
            self.keyless_row = _keyless_row(piece, tag_faults, self.tagged.key, source)

        if not is_finite:
            gaps = np.isnan(points[usable]).sum(axis=0).tolist()
            self.missing_cells += Counter(dict(zip(self.columns.feature_names, gaps, strict=True)))
        if self.weight_name is not None:
            self.missing_cells += Counter({self.weight_name: int((~usable).sum()) - len(faults)})
        return Screened(piece.rows, source, self.columns, points, weights, tags, usable, piece.is_batch, arrived)

    def are_skipped(self, points: Points) -> Flags:
        """Which of these rows the model would pass over for what they lack."""
        if self.missing == "error":
            return np.zeros(len(points), bool)
        gaps = np.isnan(points)
        skipped = np.asarray(gaps.any(axis=1) if self.missing == "skip" else gaps.all(axis=1))
        if self.is_spherical:
            skipped[zero_rows(points)] = True
        return skipped

    def refuse(self, rows: Rows, row: int, cause: str, column: str | None, source: str) -> None:
        fault = rows.error(cause, row, column)
        if not self.reject:
            raise fault
        self.reject(fault.within(source), rows.text(row))
        self.rejected += 1

    def _weight_faults(self, weights: Doubles, odd: Flags) -> Faults:
        rows = np.flatnonzero(odd if self.missing == "error" else odd & ~np.isnan(weights)).tolist()
        return {
            row: (MISSING_CAUSE if np.isnan(weights[row]) else describe_weight(weights[row]), self.weight_name)
            for row in rows
        }

    def _value_faults(self, points: Points, names: list[str], known_rows: int) -> Faults:
        bad = are_bad_values(points, allows_missing=self.missing != "error")
        faults: Faults = {}
        for row in np.flatnonzero(bad.any(axis=1))[: None if self.reject else known_rows + 1].tolist():
            value = points[row, column := int(bad[row].argmax())]
            faults[row] = MISSING_CAUSE if np.isnan(value) else describe_fault(value), names[column]
        return faults

    def _matrix(self, names: tuple[str, ...], arrays: list[pa.Array], known: Columns | None) -> tuple[Columns, Points]:
        features = Features(ArrowColumns(names, arrays), known, None)
        parts = [points for _, points in features.matrices()]
        points = parts[0] if len(parts) == 1 else np.concatenate(parts)
        assert features.columns
        if len(self.missing_values):
            points = np.where(self._are_named_missing(points, arrays, features.columns), np.nan, points)
        return features.columns, points

    def _are_named_missing(self, points: Points, arrays: list[pa.Array], columns: Columns) -> Flags:
        """Which cells hold a value given with --na, rounded as their own column would have rounded it."""
        bits = np.array([_float_bits(array.type) for array in arrays])
        if len(arrays) != columns.width:
            bits = bits.repeat([length or 1 for length in columns.lengths])
        found = np.zeros(points.shape, bool)
        for size in set(bits.tolist()):
            with np.errstate(over="ignore"):
                values = self.missing_values.astype(f"float{size}").astype(points.dtype)
            found |= np.isin(points, values) & (bits == size)
        return found


def _keyless_row(piece: Piece, tag_faults: Faults, key: str, source: str) -> InputError | None:
    """The first row whose key is bad, or whose cells cannot be told apart. A row of totals stands for no key."""
    rows = [row for row, (_, column) in tag_faults.items() if column == key]
    rows += [row for row, (_, column) in piece.faults.items() if column is None]
    row = next((row for row in sorted(rows) if not TOTALS.match(piece.rows.text(row))), None)
    return None if row is None else piece.rows.error("the key of this bad row is unknown", row, None).within(source)


def _float_bits(kind: pa.DataType) -> int:
    """The size of the floats in a column of this type, however they are wrapped; 64 for other numbers."""
    while (inner := getattr(kind, "storage_type", getattr(kind, "value_type", None))) is not None:
        kind = inner
    return int(kind.bit_width) if pa.types.is_floating(kind) else 64
