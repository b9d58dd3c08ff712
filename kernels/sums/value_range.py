"""Finds, in one pass over new numbers, what storing and summing them will take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Points, read_only
from evermeans.kernels.runtime.jit import kernel
from evermeans.kernels.runtime.lazy_rows import Rows, runs
from evermeans.kernels.runtime.threads import run_chunks

LANES = simd.REGISTER_LANES
MANTISSA = 2**52 - 1


class ValueRange(NamedTuple):
    """Says how large and how fine some numbers are, and whether float32 holds them all exactly."""

    largest: float  # magnitude; NaN or infinite if any number is
    finest: float  # every number is a whole multiple of this power of two; infinite if all are zero
    fits_float32: bool

    def joined(self, other: "ValueRange") -> "ValueRange":
        """Return the range of both sets of numbers together."""
        fits = self.fits_float32 and other.fits_float32
        return ValueRange(max(self.largest, other.largest), min(self.finest, other.finest), fits)


ZEROS = ValueRange(largest=0.0, finest=np.inf, fits_float32=True)
ONES = ValueRange(largest=1.0, finest=1.0, fits_float32=True)


def value_range(values: Rows, threads: int = 1) -> ValueRange:
    """Return the range of all the numbers in lazy rows, or in an array of any shape."""
    if not isinstance(values, np.ndarray):

        def part_range(part: slice) -> ValueRange:
            return _overall([value_range(floats) for _, floats in runs(values, part)])

        return _overall(run_chunks(part_range, len(values), 0.4 * values.shape[1], threads))
    flat = read_only(values.reshape(-1))
    if threads == 1 or len(flat) < 2**18:
        return ValueRange(*_value_range(flat))
    return _overall(run_chunks(lambda part: _value_range(flat[part]), len(flat), 0.35, threads))


def weight_range(weights: Doubles) -> ValueRange:
    """Return the range of the weights. An empty array means that all are 1."""
    return value_range(weights) if len(weights) else ONES


def _overall(ranges: Sequence[tuple[float, float, bool]]) -> ValueRange:
    largest, finest, fits = zip(ZEROS, *ranges, strict=True)
    return ValueRange(float(np.max(largest)), min(finest), all(fits))


@kernel
def _value_range(values: Points) -> tuple[float, float, bool]:
    largest_bits = simd.splat(np.int64(0), LANES)
    finest = simd.splat(np.inf, LANES)
    lossy = 0
    for start in range(0, len(values), LANES):
        simd.prefetch(values, start + 512)
        size = simd.absolute(simd.convert(simd.load_first(values, start, len(values) - start, LANES), np.float64))
        bits = simd.reinterpret(size, np.int64)
        largest_bits = simd.where(bits > largest_bits, bits, largest_bits)  # as integers, NaN is the largest
        lowest_bit = size - simd.reinterpret(simd.where(bits & MANTISSA == 0, 0, bits & (bits - 1)), np.float64)
        finest = simd.where((lowest_bit > 0) & (lowest_bit < finest), lowest_bit, finest)
        lossy |= simd.lane_bits(simd.convert(simd.convert(size, np.float32), np.float64) != size)
    top = 0
    bottom = np.inf
    for lane in range(LANES):
        top = max(top, simd.lane(largest_bits, lane))
        bottom = min(bottom, simd.lane(finest, lane))
    return np.int64(top).view(np.float64), bottom, lossy == 0
