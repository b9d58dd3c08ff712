"""Scales rows to unit length, for the cosine metric."""

import math

import numpy as np

from evermeans.kernels.narrow import times_factor
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Points, read_only
from evermeans.kernels.runtime.jit import kernel
from evermeans.kernels.runtime.threads import run_chunks

LANES = 8  # the same on every CPU, since it fixes the order of a sum
NUDGES = 0.0, 2.0**-49, -(2.0**-49), 2.0**-45, -(2.0**-45)  # of a factor


def unit_rows(points: Points, threads: int) -> Doubles:
    """Return each row divided by its length. A row of zeros, or of NaN, stays as it is."""
    units = np.empty(points.shape)
    points = read_only(points)
    run_chunks(lambda part: _fill_units(points[part], units[part]), len(points), 8 + points.shape[1] / 2, threads)
    return units


def unit_centers(means: Doubles) -> Doubles:
    """Return the means at unit length.

    Where a cluster's rows cancel out, every direction is as good, and it takes the first column's.
    """
    centers = unit_rows(means, threads=1)
    centers[~means.any(axis=1), 0] = 1
    return centers


@kernel
def fit_factors(points: Points, units: Doubles, factors: Doubles) -> bool:
    """Write the factor that takes each float32 row to its unit row, as that rounds to float32, in every bit.

    One over the length does, but for about one value in a billion that lies at the edge of a rounding. A nudge mends
    that. It returns False if a row has no such factor.
    """
    width = points.shape[1]
    for row in range(len(points)):
        products = simd.splat(0.0, LANES)
        for column in range(0, width, LANES):
            values = simd.convert(simd.load_first(points, (row, column), width - column, LANES), np.float64)
            products += values * simd.load_first(units, (row, column), width - column, LANES)
        length = simd.add_lanes(products) or 1.0
        for nudge in NUDGES:
            factors[row] = factor = (1 + nudge) / length
            misses = 0
            for column in range(0, width, LANES):
                found = times_factor(simd.load_first(points, (row, column), width - column, LANES), factor)
                wanted = simd.convert(simd.load_first(units, (row, column), width - column, LANES), np.float32)
                misses |= simd.lane_bits(found != wanted)
            if not misses:
                break
        else:
            return False
    return True


@kernel
def _fill_units(points: Points, units: Doubles) -> None:
    width = points.shape[1]
    for row in range(len(points)):
        sizes = simd.splat(0.0, LANES)
        largest = 0.0
        for column in range(0, width, LANES):
            size = simd.absolute(
                simd.convert(simd.load_first(points, (row, column), width - column, LANES), np.float64)
            )
            sizes = simd.where(size > sizes, size, sizes)
        for lane in range(LANES):
            largest = max(largest, simd.lane(sizes, lane))
        # Dividing by the largest first gives a row's exact multiples the same bits, and no square can underflow.
        squares = simd.splat(0.0, LANES)
        for column in range(0, width, LANES):
            values = simd.convert(simd.load_first(points, (row, column), width - column, LANES), np.float64)
            values = values / (largest or 1.0)
            simd.store_first(units, (row, column), width - column, values)
            squares += values * values
        length = math.sqrt(simd.add_lanes(squares)) or 1.0
        for column in range(0, width, LANES):
            values = simd.load_first(units, (row, column), width - column, LANES)
            simd.store_first(units, (row, column), width - column, values / length)
