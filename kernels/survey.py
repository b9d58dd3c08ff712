"""One pass over new numbers that finds what storing and summing them will take."""

from typing import NamedTuple

import numpy as np

from evermeans.kernels import simd
from evermeans.kernels.arrays import Doubles, Points, read_only
from evermeans.kernels.jit import kernel
from evermeans.kernels.threads import run_chunks

LANES = simd.REGISTER_LANES
MANTISSA = 2**52 - 1


class Survey(NamedTuple):
    largest: float  # magnitude; NaN or infinite if any number is
    finest: float  # every number is a whole multiple of this power of two; infinite if all are zero
    fits_float32: bool

    def joined(self, other: "Survey") -> "Survey":
        fits = self.fits_float32 and other.fits_float32
        return Survey(max(self.largest, other.largest), min(self.finest, other.finest), fits)


ONES = Survey(largest=1.0, finest=1.0, fits_float32=True)


def survey(values: Points, threads: int = 1) -> Survey:
    flat = read_only(values.reshape(-1))
    if threads == 1 or len(flat) < 2**18:
        return Survey(*_survey(flat))
    largest, finest, fits = zip(*run_chunks(lambda part: _survey(flat[part]), len(flat), 0.35, threads), strict=True)
    return Survey(float(np.max(largest)), min(finest), all(fits))


def survey_weights(weights: Doubles) -> Survey:
    """No weights means that all are 1."""
    return survey(weights) if len(weights) else ONES


@kernel
def _survey(values: Points) -> tuple[float, float, bool]:
    largest_bits, finest, lossy = simd.splat(np.int64(0), LANES), simd.splat(np.inf, LANES), 0
    for start in range(0, len(values), LANES):
        simd.prefetch(values, start + 512)
        size = simd.absolute(simd.convert(simd.load_first(values, start, len(values) - start, LANES), np.float64))
        bits = simd.reinterpret(size, np.int64)
        largest_bits = simd.where(bits > largest_bits, bits, largest_bits)  # as integers, NaN is the largest
        lowest_bit = size - simd.reinterpret(simd.where(bits & MANTISSA == 0, 0, bits & (bits - 1)), np.float64)
        finest = simd.where((lowest_bit > 0) & (lowest_bit < finest), lowest_bit, finest)
        lossy |= simd.lane_bits(simd.convert(simd.convert(size, np.float32), np.float64) != size)
    top, bottom = 0, np.inf
    for lane in range(LANES):
        top, bottom = max(top, simd.lane(largest_bits, lane)), min(bottom, simd.lane(finest, lane))
    return np.int64(top).view(np.float64), bottom, lossy == 0
