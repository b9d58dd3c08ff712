"""Turns the caller's arrays and Arrow data into checked blocks of points."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import decoded, is_arrow, read_batches, to_matrix
from evermeans.data.columns import Columns, find_columns
from evermeans.errors import InputError, NotANumberError, printable, quote
from evermeans.kernels.runtime.arrays import Flags, Points, read_only
from evermeans.kernels.sums.value_range import ValueRange, value_range
from evermeans.parameters import LARGEST_VALUE, MOST_COLUMNS

BLOCK_VALUES = 2**20  # converted at a time, so that no copy of a whole batch is ever made
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


class NamedPoints(NamedTuple):
    """Input that a reader has already made matrices of."""

    columns: Columns
    parts: Sequence[Points]  # one after another
    tags: Mapping[str, pa.Array] = {}  # the key and time columns


class ArrowColumns(NamedTuple):
    """Input whose feature columns a reader has already picked out."""

    names: tuple[str, ...]
    arrays: list[pa.Array]


class Features:
    """One call's input. `columns` is known from the first matrix on, if it was not already."""

    def __init__(
        self,
        data: Any,
        columns: Columns | None,
        wanted: Sequence[str] | None,
        tags: Sequence[str] = (),
        owner: str = "the model",
    ) -> None:
        self._data, self.columns, self._tag_names, self._owner = data, columns, tags, owner
        self._tags: Mapping[str, pa.Array] = data.tags if isinstance(data, NamedPoints) else {}
        self._part = slice(0)  # of the tags, that goes with the last matrix
        self._wanted = () if wanted is None else tuple(map(str, wanted))

    def matrices(self) -> Iterator[tuple[int, Points]]:
        """The points a block at a time, each with its first row. Their values are not checked yet."""
        first_row = 0
        try:
            for points in (
                self._from_arrow()
                if is_arrow(self._data) or isinstance(self._data, ArrowColumns)
                else self._from_array()
            ):
                yield first_row, read_only(points)
                first_row += len(points)
        except InputError as error:
            raise error.after(first_row) from None

    def tag(self, name: str) -> pa.Array:
        """That column, for the rows of the last matrix."""
        if name not in self._tags:
            raise InputError(f"an array has no column {quote(name)}. Pass a dataframe or an Arrow table that has it.")
        return _validated(self._tags[name][self._part])

    def check(self, points: Points, first_row: int, allows_missing: bool, threads: int) -> ValueRange | None:
        """The points' survey, or None if they have missing values."""
        found = value_range(points, threads)
        if found.largest <= LARGEST_VALUE:
            return found
        if (bad := are_bad_values(points, allows_missing)).any():
            assert self.columns
            row, column = divmod(int(bad.argmax()), points.shape[1])
            raise InputError(describe_fault(points[row, column]), first_row + row, self.columns.feature_names[column])
        return None

    def _from_array(self) -> Iterator[Points]:
        if self.columns and is_ready(self._data, self.columns.width) and self._data.size <= BLOCK_VALUES:
            yield self._data
            return
        if isinstance(self._data, NamedPoints):
            for part in filter(len, self._data.parts):
                self._expect(self._data.columns, self.columns)
                self._part = slice(self._part.stop, self._part.stop + len(part))
                yield self._as_floats(part, part.dtype.type)
            return
        if not len(array := _as_array(self._data)):
            return
        if array.ndim != 2:
            raise InputError(
                f"expected rows and columns, found an array of shape {array.shape}. "
                "Reshape your data: reshape(-1, 1) for one column, or reshape(1, -1) for one row."
            )
        if not array.shape[1]:
            raise InputError(f"found 0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
        named = Columns(len(self._wanted), self._wanted, (None,) * len(self._wanted))
        self._expect(Columns(array.shape[1]), self.columns or (named if self._wanted else None))
        dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
        # Rows that need no conversion cost nothing to hand over, and threads gain from longer blocks.
        step = _block_rows(array.shape[1]) * (32 if array.dtype == dtype and array.flags.c_contiguous else 1)
        for start in range(0, len(array), step):
            yield self._as_floats(array[start : start + step], dtype)

    def _as_floats(self, array: Any, dtype: type) -> Points:
        try:
            return np.require(array, dtype, ["C", "A", "E"])
        except (TypeError, ValueError, OverflowError) as error:
            assert self.columns
            (row, column), value = next(cell for cell in np.ndenumerate(array) if not _is_number(cell[1]))
            cause, name = f"expected a number, found {quote(str(value))}.", self.columns.feature_names[column]
            if isinstance(error, TypeError):
                raise NotANumberError(f"{cause} ({error})", row, name) from None
            raise InputError(cause, row, name) from None

    def _from_arrow(self) -> Iterator[Points]:
        for names, arrays in [self._data] if isinstance(self._data, ArrowColumns) else self._pick_columns():
            known = self.columns.lengths if self.columns and self.columns.names else (None,) * len(arrays)
            lengths = tuple(_vector_length(*column) for column in zip(arrays, known, strict=True))
            width = sum(1 if length is None else length for length in lengths)
            self._expect(Columns(width, names, lengths), self.columns)
            for start in range(0, rows := len(arrays[0]), step := _block_rows(width)):
                parts = arrays if rows <= step else [array.slice(start, step) for array in arrays]
                self._part = slice(start, start + step)
                yield _arrow_matrix(parts, names, lengths)

    def _pick_columns(self) -> Iterator[ArrowColumns]:
        for batch in read_batches(self._data, (self.columns and self.columns.names) or self._wanted, self._tag_names):
            if batch.num_rows and (available := batch.schema.names):
                tagged = [find_columns([name], available)[0] for name in self._tag_names]
                self._tags = {name: batch.column(place) for name, place in zip(self._tag_names, tagged, strict=True)}
                names = (self.columns and self.columns.names) or self._wanted
                names = names or tuple(name for place, name in enumerate(available) if place not in tagged)
                yield ArrowColumns(names, [_validated(batch.column(place)) for place in find_columns(names, available)])

    def _expect(self, found: Columns, known: Columns | None) -> None:
        if known and known.names and found.names:
            for name, length, expected in zip(found.names, found.lengths, known.lengths, strict=True):
                if length != expected:
                    raise InputError(f"expected {_cell(expected)}, found {_cell(length)}.", 0, name)
        if known and found.width != known.width:
            raise InputError(
                f"X has {found.width} features, but {self._owner} is expecting {known.width} features as input."
            )
        if not 0 < found.width <= MOST_COLUMNS:
            raise InputError(f"expected from 1 to {MOST_COLUMNS:,} columns, found {found.width:,}.")
        self.columns = known or found


def is_ready(data: Any, width: int) -> bool:
    """Whether kernels can take it as it is."""
    is_matrix = type(data) is np.ndarray and data.ndim == 2 and data.shape[1] == width and len(data) > 0
    return is_matrix and data.dtype in _FLOATS and (flags := data.flags).c_contiguous and bool(flags.aligned)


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
        data = np.ma.filled(data.astype(np.float64), np.nan)
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError("expected rows of equal length.") from None
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported. Give the real and imaginary parts as columns.")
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
    if isinstance(array, pa.ExtensionArray) and "tensor" in array.type.extension_name:  # Ray's vectors, and Arrow's
        array = array.storage
    if not pa.types.is_primitive(array.type):
        try:
            array.validate(full=True)
        except pa.ArrowException as error:
            raise InputError(f"the Arrow data is damaged: {error}") from error
    return array


def _vector_length(array: pa.Array, known: int | None) -> int | None:
    if not _is_list(array.type):
        return known if pa.types.is_null(array.type) else None
    return known or len((array.drop_null() if array.null_count else array).slice(0, 1).flatten())


def _cell(length: int | None) -> str:
    return "a number" if length is None else f"a list of {length:,} numbers" if length else "an empty list"


def _arrow_matrix(arrays: list[pa.Array], names: Sequence[str], lengths: Sequence[int | None]) -> Points:
    if all(length is None for length in lengths):
        return to_matrix([as_numbers(*column) for column in zip(arrays, names, strict=True)])
    parts = [
        to_matrix([as_numbers(array, name)]) if length is None else _vectors(array, name, length)
        for array, name, length in zip(arrays, names, lengths, strict=True)
    ]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _vectors(array: pa.Array, name: str, length: int) -> Points:
    """A null cell is a vector whose every value is missing."""
    if array.null_count == len(array):
        return np.full((len(array), length), np.nan, np.float32)
    sizes = to_matrix([array.value_lengths()])[:, 0]
    known = ~np.isnan(sizes)
    if len(odd := np.flatnonzero(known & (sizes != length))):
        raise InputError(f"expected {_cell(length)}, found {_cell(int(sizes[odd[0]]))}.", int(odd[0]), name)
    values = to_matrix([as_numbers(array.flatten(), name)]).reshape(int(known.sum()), length)
    if not array.null_count:
        return values
    vectors = np.full((len(array), length), np.nan, values.dtype)
    vectors[known] = values
    return vectors


def as_numbers(array: pa.Array, name: str) -> pa.Array:
    array = decoded(array)
    kind = array.type
    if pa.types.is_decimal(kind):
        return array.cast(pa.string()).cast(pa.float64())  # the direct cast can be off in the last bit
    if pa.types.is_float16(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return array.cast(pa.float32())
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        raise InputError(f"expected numbers, found {printable(str(kind))}. Name the features in `columns`.", None, name)
    return array


def are_bad_values(points: Points, allows_missing: bool) -> Flags:
    sizes, limit = np.abs(points), np.float64(LARGEST_VALUE)
    return np.asarray(sizes > limit if allows_missing else ~(sizes <= limit))


def describe_fault(value: float) -> str:
    if math.isnan(value):
        return "expected a finite number, found a missing value (NaN or null). Fill it in, or set `missing`."
    if math.isinf(value):
        return f"expected a finite number, found {value}. Correct it, or drop the row."
    return f"{value:g} is beyond ±{LARGEST_VALUE:g}, where sums of squares could overflow. Rescale the column."
