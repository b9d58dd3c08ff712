"""Puts a piece's rows through the model's own check, and stops at the bad ones or sets them aside."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter

import numpy as np
import pyarrow as pa

from evermeans.data.checks import CheckedRows, Fault, RowRules, check_rows
from evermeans.data.columns import Columns
from evermeans.data.features import matrix_of
from evermeans.data.row_types import KeptRows
from evermeans.errors import InputError
from evermeans.kernels.runtime.arrays import Doubles, Flags, Points, read_only
from evermeans.kernels.runtime.lazy_rows import as_floats
from evermeans.streams.pipeline.text_columns import as_given, is_text, type_of_keys
from evermeans.streams.readers.csv import TOTALS
from evermeans.streams.readers.piece import Piece, Rows

MISSING_CAUSE = "the value is missing. Fill it in, or say what to do with --missing skip or --missing mean."


@dataclass(frozen=True)
class Screened:
    """This is a piece whose rows have been checked."""

    rows: Rows | None  # as they came; only where something needs them
    source: str
    checked: CheckedRows
    usable: Flags  # False for the rows that must not reach the model
    is_batch: bool
    arrived: float

    def __len__(self) -> int:
        return len(self.usable)

    def __getitem__(self, part: slice) -> "Screened":
        rows = None if self.rows is None else self.rows[part]
        return replace(self, rows=rows, checked=self.checked.take(part), usable=self.usable[part])


@dataclass
class Screen:
    """A screen checks pieces by the model's rules, and counts what it finds.

    `reject` takes each bad row's error and text. Without it, a bad row stops the reading.
    """

    rules: RowRules
    columns: Columns | None
    missing_values: Doubles  # the numbers that --na names
    reject: Callable[[InputError, str], None] | None = None
    missing_cells: Counter[str] = field(default_factory=Counter)
    rejected: int = 0
    keyless_row: InputError | None = None  # the first bad row whose key cannot be told

    def screen(self, piece: Piece, source: str, arrived: float, known_rows: int = 0) -> Screened:
        """Check a piece. The first `known_rows` were judged by an earlier run, and stop nothing now."""
        try:
            checked, faults = self._check(piece)
        except InputError as error:
            raise piece.rows.error(error.cause, error.row or 0, error.column) from None

        usable = np.ones(len(checked.points), bool)
        lack_weights = 0
        for row, group in groupby(faults, attrgetter("row")):
            first, *others = group
            usable[row] = False
            if first.is_missing and self.rules.missing != "error":  # a weight, which cannot be filled in
                lack_weights += 1
                continue
            if self.reject or row >= known_rows:
                self.refuse(piece.rows, row, MISSING_CAUSE if first.is_missing else first.cause, first.column, source)
            if self.rules.key is not None and not self.keyless_row:
                self.keyless_row = _if_keyless(piece, [first, *others], self.rules.key, source)

        if checked.has_gaps:
            gaps = np.isnan(as_floats(checked.points)[usable]).sum(axis=0).tolist()
            self.missing_cells += Counter(dict(zip(checked.columns.feature_names, gaps, strict=True)))
        if self.rules.weight_column is not None:
            self.missing_cells += Counter({self.rules.weight_column: lack_weights})
        return Screened(piece.rows, source, checked, usable, piece.is_batch, arrived)

    def refuse(self, rows: Rows, row: int, cause: str, column: str | None, source: str) -> None:
        """Raise an error for a bad row, or hand it to `reject`."""
        fault = rows.error(cause, row, column)
        if not self.reject:
            raise fault
        self.reject(fault.within(source), rows.text(row))
        self.rejected += 1

    def _check(self, piece: Piece) -> tuple[CheckedRows, Iterator[Fault]]:
        """Return the piece's rows and their faults in order of row. A row's faults as text come first."""
        rules = self.rules
        features = len(piece.choice.features)
        self.columns, points = self._matrix(piece.choice.names, piece.numbers[:features], self.columns)
        weights = None
        if (name := rules.weight_column) is not None:
            one_number = Columns(1, (name,), (None,))
            _, column = self._matrix(one_number.names, piece.numbers[features:], one_number)
            weights = as_floats(column)[:, 0].astype(float)
        keys = None if rules.key is None else as_given(piece, piece.key_and_time[0], rules.key)
        times = None if rules.time_column is None else as_given(piece, piece.key_and_time[-1], rules.time_column)
        checked, faults = check_rows(rules, self.columns, points, 1, weights, keys, times)

        unparsed = [Fault(row, *fault) for row, fault in sorted(piece.faults.items())]
        rounded: list[Fault] = []
        if rules.key is not None and is_text(piece):
            key_type, rounded = type_of_keys(checked.keys, rules.key)
            checked = checked._replace(key_type=key_type)
        return checked, heapq.merge(unparsed, rounded, faults, key=attrgetter("row"))

    def _matrix(
        self, names: tuple[str, ...], arrays: list[pa.Array], known: Columns | None
    ) -> tuple[Columns, KeptRows]:
        columns, points = matrix_of(names, arrays, known)
        if len(self.missing_values):
            floats = as_floats(points)
            if (gaps := self._are_named_missing(floats, arrays, columns)).any():
                points = read_only(np.where(gaps, np.nan, floats))
        return columns, points

    def _are_named_missing(self, points: Points, arrays: list[pa.Array], columns: Columns) -> Flags:
        """Return which cells hold a value given with --na, rounded as their own column would have rounded it."""
        bits = np.array([_float_bits(array.type) for array in arrays])
        if len(arrays) != columns.width:
            bits = bits.repeat([length or 1 for length in columns.lengths])
        found = np.zeros(points.shape, bool)
        for size in set(bits.tolist()):
            with np.errstate(over="ignore"):
                values = self.missing_values.astype(f"float{size}").astype(points.dtype)
            found |= np.isin(points, values) & (bits == size)
        return found


def _if_keyless(piece: Piece, faults: list[Fault], key: str, source: str) -> InputError | None:
    """Return an error for a bad row if its key is bad, or its cells cannot be told apart. Totals stand for no key."""
    row = faults[0].row
    is_garbled = row in piece.faults and piece.faults[row][1] is None
    if (is_garbled or any(fault.column == key for fault in faults)) and not TOTALS.match(piece.rows.text(row)):
        return piece.rows.error("the key of this bad row is unknown", row, None).within(source)
    return None


def _float_bits(kind: pa.DataType) -> int:
    """Return the size of the floats in a column of this type, however they are wrapped, or 64 for other numbers."""
    while (inner := getattr(kind, "storage_type", getattr(kind, "value_type", None))) is not None:
        kind = inner
    return int(kind.bit_width) if pa.types.is_floating(kind) else 64
