"""Turns the caller's arrays and Arrow data into matrices of floats, or of narrow rows that read as floats."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evermeans.data.arrow import decoded, to_matrix
from evermeans.data.columns import Columns, find_columns
from evermeans.data.frames import is_arrow, read_batches
from evermeans.data.narrow_input import are_narrow_columns, is_bfloat16_tensor, narrow_values, plain_arrow_values
from evermeans.data.row_types import KeptRows, joined_rows, kept_rows
from evermeans.errors import InputError, NotANumberError, printable, quote
from evermeans.kernels.runtime.arrays import Points, read_only
from evermeans.parameters import MOST_COLUMNS

BLOCK_VALUES = 2**20  # converted at a time, so that no copy of a whole batch is ever made
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


class Matrix(NamedTuple):
    """A matrix is some consecutive rows of the input, whose values are not checked yet."""

    first_row: int  # counted in the input
    columns: Columns
    points: KeptRows
    extras: Mapping[str, pa.Array]  # the columns that are not features, such as the key

    def extra(self, name: str, advice: str = "Pass a dataframe or an Arrow table that has it.") -> pa.Array:
        """Return one of the columns that are not features. An array has none, and its error ends with the advice."""
        if name not in self.extras:
            raise InputError(f"an array has no column {quote(name)}. {advice}")
        return validated(self.extras[name])


type _Parts = Iterator[tuple[Columns, NDArray[Any], Mapping[str, pa.Array]]]


def read_matrices(
    data: Any,
    known: Columns | None,
    owner: str,
    wanted: tuple[str, ...] = (),
    extras: Sequence[str] = (),
    given_key: str | None = None,
) -> Iterator[Matrix]:
    """Read an array or any Arrow data, a matrix at a time.

    The features are the `known` columns, or else the `wanted` ones, or else all but the `extras`. `owner` is what
    messages call the model. A table may not have the column `given_key`, whose values come beside it.
    """
    if known and is_ready(data, known.width) and data.size <= BLOCK_VALUES:  # for a few rows, the rest takes longer
        return iter([Matrix(0, known, read_only(data), {})])
    if is_arrow(data):
        return _numbered(_from_arrow(data, known, owner, wanted, extras, given_key))
    return _numbered(_from_array(data, known, owner, wanted))


def matrix_of(names: tuple[str, ...], arrays: list[pa.Array], known: Columns | None) -> tuple[Columns, KeptRows]:
    """Return the layout and the values of feature columns that a reader has picked out."""
    matrices = list(_numbered(_from_columns(names, arrays, known, "the model", {})))
    parts = [matrix.points for matrix in matrices]
    return matrices[0].columns, parts[0] if len(parts) == 1 else joined_rows(parts)


def agreed_columns(found: Columns, known: Columns | None, owner: str) -> Columns:
    """Return the known layout if the found one fits it, or the found one if none is known."""
    if known and known.names and found.names:
        for name, length, expected in zip(found.names, found.lengths, known.lengths, strict=True):
            if length != expected:
                raise InputError(f"expected {_cell(expected)}, found {_cell(length)}.", 0, name)
    if known and found.width != known.width:
        raise InputError(f"X has {found.width} features, but {owner} is expecting {known.width} features as input.")
    if not 0 < found.width <= MOST_COLUMNS:
        raise InputError(f"expected from 1 to {MOST_COLUMNS:,} columns, found {found.width:,}.")
    return known or found


def is_ready(data: Any, width: int) -> bool:
    """Return whether kernels can take the data as it is."""
    is_matrix = type(data) is np.ndarray and data.ndim == 2 and data.shape[1] == width and len(data) > 0
    return is_matrix and data.dtype in _FLOATS and (flags := data.flags).c_contiguous and bool(flags.aligned)


def is_numeric(kind: pa.DataType) -> bool:
    """Return whether a column of this type can be a feature: numbers, or lists of numbers."""
    if _is_list(kind) or pa.types.is_dictionary(kind):
        kind = kind.value_type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _numbered(parts: _Parts) -> Iterator[Matrix]:
    first_row = 0
    try:
        for columns, points, extras in parts:
            yield Matrix(first_row, columns, kept_rows(points), extras)
            first_row += len(points)
    except InputError as error:
        raise error.after(first_row) from None


def _from_array(data: Any, known: Columns | None, owner: str, wanted: tuple[str, ...]) -> _Parts:
    array, dtype = _as_array(data)
    if not len(array):
        return
    if array.ndim != 2:
        raise InputError(
            f"expected rows and columns, found an array of shape {array.shape}. "
            "Reshape your data: reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    if not array.shape[1]:
        raise InputError(f"found 0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
    named = Columns(len(wanted), wanted, (None,) * len(wanted)) if wanted else None
    columns = agreed_columns(Columns(array.shape[1]), known or named, owner)
    # Floats that need no conversion cost nothing to hand over, and threads gain from longer blocks.
    is_free = array.dtype in _FLOATS and array.flags.c_contiguous
    step = _block_rows(array.shape[1]) * (32 if is_free else 1)
    for start in range(0, len(array), step):
        yield columns, _converted(array[start : start + step], dtype, columns), {}


def _converted(array: Any, dtype: np.dtype[Any], columns: Columns) -> NDArray[Any]:
    try:
        return np.require(array, dtype, ["C", "A", "E"])
    except (TypeError, ValueError, OverflowError) as error:
        (row, column), value = next(cell for cell in np.ndenumerate(array) if not _is_number(cell[1]))
        cause = f"expected a number, found {quote(str(value))}."
        if isinstance(error, TypeError):
            raise NotANumberError(f"{cause} ({error})", row, columns.feature_names[column]) from None
        raise InputError(cause, row, columns.feature_names[column]) from None


def _from_arrow(
    data: Any,
    known: Columns | None,
    owner: str,
    wanted: tuple[str, ...],
    extra_names: Sequence[str],
    given_key: str | None,
) -> _Parts:
    for batch in read_batches(data, (known and known.names) or wanted, extra_names, given_key):
        if batch.num_rows and (available := batch.schema.names):
            places = {name: find_columns([name], available)[0] for name in extra_names}
            extras = {name: batch.column(place) for name, place in places.items()}
            names = (known and known.names) or wanted
            names = names or tuple(name for place, name in enumerate(available) if place not in places.values())
            arrays = [validated(batch.column(place)) for place in find_columns(names, available)]
            for part in _from_columns(names, arrays, known, owner, extras):
                known = part[0]
                yield part


def _from_columns(
    names: tuple[str, ...], arrays: list[pa.Array], known: Columns | None, owner: str, extras: dict[str, pa.Array]
) -> _Parts:
    known_lengths = known.lengths if known and known.names else (None,) * len(arrays)
    lengths = tuple(_vector_length(*column) for column in zip(arrays, known_lengths, strict=True))
    width = sum(1 if length is None else length for length in lengths)
    columns = agreed_columns(Columns(width, names, lengths), known, owner)
    rows = len(arrays[0])
    step = _block_rows(width)
    for start in range(0, rows, step):
        parts = arrays if rows <= step else [array.slice(start, step) for array in arrays]
        own_extras = {name: column.slice(start, step) for name, column in extras.items()}
        yield columns, _arrow_values(parts, names, lengths, width), own_extras


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _block_rows(width: int) -> int:
    return max(BLOCK_VALUES // max(width, 8), 1)


def _as_array(data: Any) -> tuple[Any, np.dtype[Any]]:
    """Return the data as an array, and the dtype in which to take its rows."""
    if hasattr(data, "tocsr"):
        raise InputError("sparse matrices are not supported. Pass X.toarray(), in batches if it is large.")
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    try:
        array = data if is_bfloat16_tensor(data) else np.asarray(data)
    except ValueError:
        raise InputError("expected rows of equal length.") from None
    if (values := narrow_values(array)) is not None:
        array = values
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported. Give the real and imaginary parts as columns.")
    if not array.ndim or array.dtype.kind not in "biufOUS":
        found = f"values of type {array.dtype}" if array.ndim else type(data).__name__
        raise InputError(f"expected a 2-D array of real numbers, or Arrow data, found {found}.")
    if values is not None:
        return array, array.dtype
    return array, np.dtype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def validated(array: pa.Array) -> pa.Array:
    """Return the caller's column, with tensors as lists, or raise an InputError if it is damaged."""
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


def _arrow_values(
    arrays: list[pa.Array], names: Sequence[str], lengths: Sequence[int | None], width: int
) -> NDArray[Any]:
    """Return the columns as a matrix, which is narrow if they all are."""
    is_narrow = are_narrow_columns(arrays)
    if is_narrow and (values := plain_arrow_values(arrays, width)) is not None:
        return values
    matrix = _arrow_matrix(arrays, names, lengths)
    return matrix.astype(np.float16) if is_narrow else matrix  # which holds every byte, and NaN


def _arrow_matrix(arrays: list[pa.Array], names: Sequence[str], lengths: Sequence[int | None]) -> Points:
    if all(length is None for length in lengths):
        return to_matrix([as_numbers(*column) for column in zip(arrays, names, strict=True)])
    parts = [
        to_matrix([as_numbers(array, name)]) if length is None else _vectors(array, name, length)
        for array, name, length in zip(arrays, names, lengths, strict=True)
    ]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _vectors(array: pa.Array, name: str, length: int) -> Points:
    """Return a column of lists as a matrix. A null cell is a vector whose every value is missing."""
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
    """Return the column as integers or floats, or raise an InputError if it holds no numbers."""
    array = decoded(array)
    kind = array.type
    if pa.types.is_decimal(kind):
        return array.cast(pa.string()).cast(pa.float64())  # the direct cast can be off in the last bit
    if pa.types.is_float16(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return array.cast(pa.float32())
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        raise InputError(f"expected numbers, found {printable(str(kind))}. Name the features in `columns`.", None, name)
    return array
