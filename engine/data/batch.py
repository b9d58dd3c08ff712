"""Turns what one call brings into blocks that a shard can take: checked, numbered, and with no missing values."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from evermeans import heartbeat
from evermeans.data.arrow import to_matrix
from evermeans.data.block import ABSENT, Block
from evermeans.data.checks import CheckedRows, RowRules, check_rows, raise_first, weight_faults
from evermeans.data.columns import Columns
from evermeans.data.features import Matrix, agreed_columns, as_numbers, read_matrices, validated
from evermeans.data.keys import joint_type
from evermeans.data.missing import ColumnMeans
from evermeans.errors import InputError
from evermeans.kernels.runtime.arrays import Doubles, Longs
from evermeans.settings import Settings


class Known(NamedTuple):
    """This is what a model has learnt of its input from earlier batches."""

    columns: Columns | None = None
    means: ColumnMeans | None = None  # to fill gaps with
    key_type: str | None = None


class CheckedBatch(NamedTuple):
    """This is input that a reader has checked and rid of its faulty rows. `partial_fit` takes it as it is."""

    parts: Sequence[CheckedRows]


@dataclass
class Batch:
    """A batch is what one call brings: rows, or keys to remove. This base class brings no rows.

    Its blocks are made only as they are read, which spares a copy of a large batch. So its fields describe the whole
    batch only once `blocks` has run out.
    """

    columns: Columns | None
    means: ColumnMeans | None
    key_type: str | None = None
    is_weighted: bool = False
    rows: int = 0  # given
    skipped: Longs = field(default_factory=lambda: np.empty(0, np.int64))  # counted in the batch
    keys: list[pa.Array] = field(default_factory=list)  # of the rows given, in parts
    removals: pa.Array | None = None  # keys
    taken_back: int | None = None  # the number of a row that should not have been learnt
    are_images: bool = False  # whether the points are in feature space already
    rounds_directions: bool = True  # the rule of `Snapshot` that a model takes on if this is its first batch
    is_merge: bool = False
    is_listed: bool = True  # whether the driver has room for a label for each row
    latest_time: int | None = None  # that another model has seen, perhaps on a row that it no longer has

    def blocks(self, first_row: int) -> Iterator[Block]:
        """Yield the rows to learn, numbered from that one."""
        return iter(())


class DataBatch(Batch):
    """This batch is an array, any Arrow data, or a `CheckedBatch`. Its `keys` stand in for the key column."""

    def __init__(
        self,
        settings: Settings,
        data: Any,
        sample_weight: Any,
        threads: int,
        known: Known,
        keys: pa.ChunkedArray | None = None,
    ) -> None:
        super().__init__(*known, is_weighted=sample_weight is not None)
        weight_column = sample_weight if isinstance(sample_weight, str) else None
        self._settings = settings
        self._rules = RowRules.for_learning(settings, weight_column)
        self._data = data
        self._weights = None if sample_weight is None or weight_column is not None else _as_weights(sample_weight)
        self._given_keys = keys
        self._threads = threads

    def blocks(self, first_row: int, has_all_means: bool = False) -> Iterator[Block]:
        """Yield the rows to learn. The means take in the whole batch before they fill a gap, unless they have."""
        parts: Iterable[tuple[int, CheckedRows]] = self.checked_rows()
        if self._rules.missing == "mean" and not has_all_means:
            parts = list(parts)
            for _, rows in parts:
                self.means = rows.column_means().joined(self.means)

        skipped = [self.skipped]
        for start, rows in parts:
            numbers: Longs | range = range(first_row + start, first_row + start + len(rows.points))
            if rows.has_gaps:
                try:
                    rows, kept = rows.mended(self.means)
                except InputError as error:
                    raise error.after(start) from None
                numbers = first_row + start + np.flatnonzero(kept)
                skipped.append(start + np.flatnonzero(~kept))
            if len(rows.points):
                weights = ABSENT if rows.weights is None else rows.weights
                metadata = {} if rows.times is None else {"times": rows.times}
                yield Block(rows.points, rows.known_range, weights, numbers, metadata, rows.keys)
        if len(skipped) > 1:
            self.skipped = np.concatenate(skipped)

    def checked_rows(self) -> Iterator[tuple[int, CheckedRows]]:
        """Yield the rows a part at a time, each with the place of its first row, and raise the first fault."""
        for rows in self._vouched_for() if isinstance(self._data, CheckedBatch) else self._checked():
            start = self.rows
            self.rows += len(rows.points)
            if rows.keys is not None and rows.rules.key is not None:
                try:
                    self.key_type = joint_type(self.key_type, rows.keys, rows.key_type, rows.rules.key)
                except InputError as error:
                    raise error.after(start) from None
                self.keys.append(rows.keys)
            heartbeat.beat()
            yield start, rows

    def _vouched_for(self) -> Iterator[CheckedRows]:
        for rows in self._data.parts:
            if len(rows.points):
                self.columns = agreed_columns(rows.columns, self.columns, self._settings.owner)
                self.is_weighted = rows.weights is not None
                if rows.rules.missing != self._rules.missing:  # it has been changed since they were read
                    rows = rows._replace(rules=self._rules)
                    faults = check_rows(self._rules, rows.columns, rows.points, self._threads)[1]
                    raise_first(fault._replace(row=self.rows + fault.row) for fault in faults)
                yield rows

    def _checked(self) -> Iterator[CheckedRows]:
        settings = self._settings
        extras = settings.key_and_time_columns
        if self._rules.weight_column is not None:
            extras.append(self._rules.weight_column)
        counts = {} if self._weights is None else {"sample_weight": len(self._weights)}  # of what is beside the rows
        given_key = None
        if self._given_keys is not None and settings.key is not None:
            given_key = settings.key
            extras.remove(given_key)
            counts["keys"] = len(self._given_keys)
        end = 0
        wanted = settings.columns or ()
        for matrix in read_matrices(self._data, self.columns, settings.owner, wanted, extras, given_key):
            self.columns = matrix.columns
            end = matrix.first_row + len(matrix.points)
            if not counts or end <= min(counts.values()):  # else just count the rows, for the message
                try:
                    yield self._check(matrix)
                except InputError as error:
                    raise error.after(matrix.first_row) from None
        for name, count in counts.items():
            _check_count(name, count, end)

    def _check(self, matrix: Matrix) -> CheckedRows:
        rules = self._rules
        weights = None
        if self._weights is not None:
            weights = self._weights[matrix.first_row : matrix.first_row + len(matrix.points)]
        elif (name := rules.weight_column) is not None:
            weights = _as_weights(to_matrix([as_numbers(matrix.extra(name), name)])[:, 0])
        times = None if rules.time_column is None else matrix.extra(rules.time_column)
        keys = None if rules.key is None else self._keys_of(matrix, rules.key)
        rows, faults = check_rows(rules, matrix.columns, matrix.points, self._threads, weights, keys, times)
        raise_first(faults)
        return rows

    def _keys_of(self, matrix: Matrix, name: str) -> pa.Array:
        if self._given_keys is None:
            return matrix.extra(name, "Pass the rows' keys as keys=, or a table that has the column.")
        return validated(self._given_keys.slice(matrix.first_row, len(matrix.points)).combine_chunks())


def checked_weights(sample_weight: Any, rows: int) -> Doubles:
    """Return the weights of that many rows as an array, or raise an InputError."""
    weights = _as_weights(sample_weight)
    _check_count("sample_weight", len(weights), rows)
    raise_first(weight_faults(weights))
    return weights


def _as_weights(sample_weight: Any) -> Doubles:
    try:
        weights = np.require(np.ma.filled(np.asanyarray(sample_weight, np.float64), np.nan), None, ["C", "A", "E", "W"])
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}") from None
    if weights.ndim != 1:
        raise InputError(f"sample_weight needs one number for each row, but has shape {weights.shape}.")
    return weights


def _check_count(name: str, count: int, rows: int) -> None:
    if rows != count:
        raise InputError(f"there are {rows:,} rows, but {name} has {count:,} values.")
