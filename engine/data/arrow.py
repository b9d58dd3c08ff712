"""Converts between Arrow and NumPy, by the routes that do not make pyarrow import pandas."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evermeans.kernels.runtime.arrays import Bytes, Longs, read_only


def decoded(array: pa.Array) -> pa.Array:
    """Return the values of a dictionary array, and any other array as it is."""
    if not pa.types.is_dictionary(array.type):
        return array
    is_view = pa.types.is_string_view(array.type.value_type)  # as from Polars; pyarrow cannot pick from those
    return (array.dictionary.cast(pa.large_string()) if is_view else array.dictionary).take(array.indices)


def to_matrix(arrays: list[pa.Array]) -> NDArray[Any]:
    """Return numeric arrays as the columns of a floating-point matrix, with NaN for null."""
    batch = pa.Table.from_arrays(arrays, [""] * len(arrays))
    matrix: NDArray[Any] = batch.to_tensor(null_to_nan=True).to_numpy()
    return matrix


def to_numpy(array: pa.Array, null: float) -> NDArray[Any]:
    """Return a read-only view of the numbers or, if any is missing, a copy with `null` in its place."""
    validity, data = array.buffers()
    dtype = np.dtype(array.type.to_pandas_dtype())
    values = np.frombuffer(data or b"", dtype, len(array), array.offset * dtype.itemsize)
    if not array.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[array.offset :][: len(array)]
    return np.where(valid, values, dtype.type(null))


def to_flags(booleans: pa.Array) -> NDArray[np.bool_]:
    """Return Arrow's booleans as NumPy's, with False for null."""
    return to_numpy(booleans.cast(pa.uint8()), 0).view(bool)


def from_numpy(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Return the numbers as an Arrow array, which is null where `valid` is False."""
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def strings_of(keys: pa.Array) -> tuple[Bytes, Longs]:
    """Return views of a large_string array's bytes, and of the offsets at which its strings start and end."""
    _, offsets, data = keys.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(keys) + 1, 8 * keys.offset) if len(keys) else np.zeros(1, np.int64)
    return read_only(np.frombuffer(data or b"", np.uint8)), read_only(bounds)
