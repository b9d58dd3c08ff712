"""Keeps rows of 8-bit and 16-bit numbers as they are, and widens them to float32 as they are read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Bytes, Doubles, Indices, Points, read_only
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.kernels.runtime.lazy_rows import LazyRows, part_of
from evermeans.kernels.runtime.simd import Vector

# NumPy has no bfloat16, so its bits are kept as uint16.
NARROW_DTYPES: dict[str, np.dtype[Any]] = {
    "uint8": np.dtype(np.uint8),
    "int8": np.dtype(np.int8),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(np.uint16),
}
UINT8, INT8, FLOAT16, BFLOAT16 = range(4)
_CODES = {dtype: code for code, dtype in enumerate(NARROW_DTYPES.values())}
NO_FACTORS = np.empty(0)

LANES = simd.REGISTER_LANES
PAIR_BYTES = 2 * LANES
AHEAD = 8  # rows whose memory is fetched early
EXPONENT_UNIT = 2**23  # of a float32's bits
HALF_BIAS = (127 - 15) * EXPONENT_UNIT  # what a float16's exponent gains as a float32's


class NarrowRows(LazyRows):
    """Stands for float32 rows. Each is its narrow values or, given factors, their products with its own, rounded."""

    dtype = np.dtype(np.float32)

    def __init__(self, values: NDArray[Any], factors: Doubles = NO_FACTORS) -> None:
        self.values = values
        self.factors = factors
        self.shape = values.shape
        self.itemsize = values.itemsize

    @property
    def nbytes(self) -> int:
        """Return the memory that the rows take as they are kept."""
        return self.values.nbytes + self.factors.nbytes

    def fill(self, rows: Indices, floats: Points) -> None:
        data = read_only(self.values.view(np.uint8))
        _widen(data, _CODES[self.values.dtype], read_only(self.factors), rows, floats)

    def take(self, rows: slice | NDArray[Any]) -> "NarrowRows":
        """Return these rows, still narrow."""
        return NarrowRows(self.values[rows], part_of(self.factors, rows))

    def copy(self) -> "NarrowRows":
        """Return the same rows in memory of their own."""
        return NarrowRows(self.values.copy(), self.factors.copy())


@inline
def times_factor(values: Vector, factor: float) -> Vector:
    """Return float32 values times a float64 factor, rounded to float32."""
    return simd.convert(simd.convert(values, np.float64) * factor, np.float32)


@kernel
def _widen(data: Bytes, code: int, factors: Doubles, rows: Indices, floats: Points) -> None:
    """Write those rows of `data`, which are the bytes of the type with that code, to `floats`."""
    for place in range(len(rows)):
        row, later = rows[place], rows[min(place + AHEAD, len(rows) - 1)]
        # With the type as a constant, each call compiles to a loop that does only that type's work.
        if code == UINT8:
            _widen_row(data, UINT8, row, later, floats, place)
        elif code == INT8:
            _widen_row(data, INT8, row, later, floats, place)
        elif code == FLOAT16:
            _widen_row(data, FLOAT16, row, later, floats, place)
        else:
            _widen_row(data, BFLOAT16, row, later, floats, place)
        if len(factors):
            simd.prefetch(factors, later)
            _scale_row(floats, place, factors[row])


@inline
def _widen_row(data: Bytes, code: int, row: int, later: int, floats: Points, place: int) -> None:
    width = floats.shape[1]
    rest = width % LANES
    for column in range(0, width - rest, LANES):
        simd.prefetch(data, (later, column if code <= INT8 else 2 * column))
        simd.store(floats, (place, column), _load(data, code, row, column, LANES))
    if rest:  # apart, since only AVX-512 is quick to load part of a vector of bytes
        simd.prefetch(data, (later, data.shape[1] - 1))
        simd.store_first(floats, (place, width - rest), rest, _load(data, code, row, width - rest, rest))


@inline
def _scale_row(floats: Points, place: int, factor: float) -> None:
    width = floats.shape[1]
    rest = width % LANES
    for column in range(0, width - rest, LANES):
        simd.store(floats, (place, column), times_factor(simd.load(floats, (place, column), LANES), factor))
    last = simd.load_first(floats, (place, width - rest), rest, LANES)
    simd.store_first(floats, (place, width - rest), rest, times_factor(last, factor))


@inline
def _load(data: Bytes, code: int, row: int, column: int, count: int) -> Vector:
    if code <= INT8:
        whole = simd.convert(simd.load_first(data, (row, column), count, LANES), np.int32)
        return simd.convert(whole if code == INT8 else whole & 0xFF, np.float32)
    pairs = simd.reinterpret(simd.load_first(data, (row, 2 * column), 2 * count, PAIR_BYTES), np.int16)
    bits = simd.convert(pairs, np.int32)
    return _from_float16(bits) if code == FLOAT16 else simd.reinterpret(bits << 16, np.float32)


@inline
def _from_float16(bits: Vector) -> Vector:
    """Return the numbers that have these bits. Not every CPU has an instruction for that."""
    size = bits & 0x7FFF
    normal = (size << 13) + HALF_BIAS
    subnormal = simd.reinterpret(simd.convert(size, np.float32) * 2.0**-24, np.int32)
    unsigned = simd.where(size < 0x0400, subnormal, simd.where(size < 0x7C00, normal, normal + HALF_BIAS))
    return simd.reinterpret(unsigned | (bits ^ size) << 16, np.float32)
