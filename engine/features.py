"""Turns the caller's arrays and Arrow data into checked blocks of points."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from evermeans.arrow import is_arrow, read_batches, to_matrix
from evermeans.columns import Columns, find_columns
from evermeans.errors import InputError, printable, quote
from evermeans.kernels.arrays import Doubles, Points, read_only
from evermeans.kernels.survey import Survey, survey
from evermeans.parameters import LARGEST_VALUE, LARGEST_WEIGHT, MOST_COLUMNS
from evermeans.shard import Block

BLOCK_VALUES = 2**20  # converted at a time, so that no copy of a whole batch is ever made
UNWEIGHTED = np.empty(0), Survey(largest=1.0, finest=1.0, fits_float32=True)


class Features:
    """One call's input. `columns` is known from the first block on, if it was not already."""

    def __init__(self, data: Any, columns: Columns | None, wanted: Sequence[str] | None) -> None:
        self._data, self.columns = data, columns
        self._wanted = () if wanted is None else tuple(map(str, wanted))

    def matrices(self) -> Iterator[tuple[int, Points]]:
        """Each block's first row and its points, whose values are not checked yet."""
        first_row = 0
        try:
            for points in self._from_arrow() if is_arrow(self._data) else self._from_array():
                yield first_row, read_only(points)
                first_row += len(points)
        except InputError as error:
            if error.row is None:
                raise
            raise InputError(error.cause, first_row + error.row, error.column) from None

    def blocks(self, sample_weight: Any) -> Iterator[Block]:
        weights, weight_survey = UNWEIGHTED if sample_weight is None else _checked_weights(sample_weight)
        rows = 0
        for first_row, points in self.matrices():
            rows = first_row + len(points)
            if sample_weight is None or rows <= len(weights):
                yield Block(points, weights[first_row:rows], self.check(points, first_row), weight_survey)
        if sample_weight is not None and rows != len(weights):
            raise InputError(f"there are {rows:,} rows, but sample_weight has {len(weights):,} values.")

    def check(self, points: Points, first_row: int) -> Survey:
        found = survey(points)
        if not found.largest <= LARGEST_VALUE:
            assert self.columns
            row, column = np.argwhere(~(np.abs(points) <= np.float64(LARGEST_VALUE)))[0].tolist()
            raise InputError(_fault(points[row, column]), first_row + row, self.columns.feature_names[column])
        return found

    def _from_array(self) -> Iterator[Points]:
        array = _as_array(self._data)
        if not len(array):
            return
        if array.ndim != 2:
            raise InputError(
                f"expected rows and columns, found an array of shape {array.shape}. "
                "Use reshape(-1, 1) for one column, or reshape(1, -1) for one row."
            )
        named = Columns(len(self._wanted), self._wanted, (None,) * len(self._wanted))
        self._expect(Columns(array.shape[1]), self.columns or (named if self._wanted else None))
        dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
        # Rows that need no conversion cost nothing to hand over, and threads gain from longer blocks.
        step = _block_rows(array.shape[1]) * (8 if array.dtype == dtype and array.flags.c_contiguous else 1)
        for start in range(0, len(array), step):
            yield self._as_floats(array[start : start + step], dtype)

    def _as_floats(self, array: Any, dtype: type) -> Points:
        try:
            return np.require(array, dtype, ["C", "A", "E"])
        except (TypeError, ValueError, OverflowError):
            assert self.columns
            (row, column), value = next(cell for cell in np.ndenumerate(array) if not _is_number(cell[1]))
            cause = f"expected a number, found {quote(str(value))}."
            raise InputError(cause, row, self.columns.feature_names[column]) from None

    def _from_arrow(self) -> Iterator[Points]:
        for batch in read_batches(self._data):
            if not batch.num_rows:
                continue
            available = batch.schema.names
            names = (self.columns and self.columns.names) or self._wanted or tuple(available)
            arrays = [_validated(batch.column(position)) for position in find_columns(names, available)]
            lengths = tuple(_vector_length(array) for array in arrays)
            width = sum(1 if length is None else length for length in lengths)
            self._expect(Columns(width, names, lengths), self.columns)
            for start in range(0, batch.num_rows, step := _block_rows(width)):
                parts = arrays if batch.num_rows <= step else [array.slice(start, step) for array in arrays]
                yield _arrow_matrix(parts, names, lengths)

    def _expect(self, found: Columns, known: Columns | None) -> None:
        if known and known.names and found.names:
            for name, length, expected in zip(found.names, found.lengths, known.lengths, strict=True):
                if length != expected:
                    raise InputError(f"expected {_cell(expected)}, found {_cell(length)}.", 0, name)
        if known and found.width != known.width:
            raise InputError(f"expected {known.width:,} columns, found {found.width:,}.")
        if not 0 < found.width <= MOST_COLUMNS:
            raise InputError(f"expected from 1 to {MOST_COLUMNS:,} columns, found {found.width:,}.")
        self.columns = known or found


def is_numeric(kind: pa.DataType) -> bool:
    """Whether a column of this type can be a feature: numbers, or lists of numbers."""
    if _is_list(kind) or pa.types.is_dictionary(kind):
        kind = kind.value_type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _block_rows(width: int) -> int:
    return max(BLOCK_VALUES // max(width, 8), 1)


def _as_array(data: Any) -> Any:
    if hasattr(data, "tocsr"):
        raise InputError("sparse matrices are not supported. Pass X.toarray(), in batches if it is large.")
    if np.ma.isMaskedArray(data):
        data = data.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError("expected rows of equal length.") from None
    if not array.ndim or array.dtype.kind not in "biufOUS":
        found = f"values of type {array.dtype}" if array.ndim else type(data).__name__
        raise InputError(f"expected a 2-D array of real numbers, or Arrow data, found {found}.")
    return array


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def _validated(array: pa.Array) -> pa.Array:
    if not pa.types.is_primitive(array.type):
        try:
            array.validate(full=True)
        except pa.ArrowException as error:
            raise InputError(f"the Arrow data is damaged: {error}") from error
    return array


def _vector_length(array: pa.Array) -> int | None:
    return len(array.slice(0, 1).flatten()) if _is_list(array.type) else None


def _cell(length: int | None) -> str:
    return "a number" if length is None else f"a list of {length:,} numbers" if length else "an empty list"


def _arrow_matrix(arrays: list[pa.Array], names: Sequence[str], lengths: Sequence[int | None]) -> Points:
    flat = [_flat_numbers(*column) for column in zip(arrays, names, lengths, strict=True)]
    if all(length is None for length in lengths):
        return to_matrix(flat)
    parts = [to_matrix([array]).reshape(len(arrays[0]), -1) for array in flat]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _flat_numbers(array: pa.Array, name: str, length: int | None) -> pa.Array:
    if length is not None:
        sizes = np.nan_to_num(to_matrix([array.value_lengths()])[:, 0])
        if len(odd := np.flatnonzero(sizes != length)):
            raise InputError(f"expected {_cell(length)}, found {_cell(int(sizes[odd[0]]))}.", int(odd[0]), name)
        array = array.flatten()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if pa.types.is_decimal(kind):
        return array.cast(pa.string()).cast(pa.float64())  # the direct cast can be off in the last bit
    if pa.types.is_float16(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return array.cast(pa.float32())
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        raise InputError(f"expected numbers, found {printable(str(kind))}. Name the features in `columns`.", None, name)
    return array


def _fault(value: float) -> str:
    if math.isnan(value):
        return "expected a finite number, found a missing value (NaN or null). Fill it in, or drop the row."
    if math.isinf(value):
        return f"expected a finite number, found {value}. Correct it, or drop the row."
    return f"{value:g} is beyond ±{LARGEST_VALUE:g}, where sums of squares could overflow. Rescale the column."


def _checked_weights(sample_weight: Any) -> tuple[Doubles, Survey]:
    try:
        weights = np.require(sample_weight, np.float64, ["C", "A", "E", "W"])
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}") from None
    if weights.ndim != 1:
        raise InputError(f"sample_weight needs one number for each row, but has shape {weights.shape}.")
    if len(odd := np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_WEIGHT)))):
        raise InputError(f"expected a weight from 0 to {LARGEST_WEIGHT:g}, found {weights[odd[0]]}.", int(odd[0]))
    return weights, survey(weights)
