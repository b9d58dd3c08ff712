"""Adds points to their clusters' exact sums of w, w·x and w·x², and takes them out again."""

import math

import numpy as np

from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Bytes, Doubles, Indices, Longs, Points
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.kernels.runtime.simd import Vector
from evermeans.kernels.sums import limbs
from evermeans.kernels.sums.limbs import LANES

STALE_MEAN, STALE_SCATTER = 1, 2
SUM_LIMBS, SQUARE_LIMBS = 3, 5  # that nearly every term fits in, and that a table must have
RUN = 64  # points of one cluster whose digits are added up in registers
DOWN = 2.0**-limbs.BITS
SIZE_BITS = 2**63 - 1  # of a float64: all but the sign

Digits = tuple[Longs, ...]  # of the three tables: w, w·x and w·x²
Tops = tuple[int, int, int]  # the exponent of each one's first limb


@kernel
def move_points(
    points: Points,
    weights: Doubles,
    scatters: Doubles,
    rows: Indices,
    old: Indices,
    new: Indices,
    digits: Digits,
    tops: Tops,
    value_high: int,
    stale: Bytes,
) -> None:
    """Move points[rows] out of the sums of clusters `old`, and into those of clusters `new`.

    It writes `digits`, and marks those clusters in `stale` (k,). Points wait by cluster until there is a run of them.
    Every value must be below 2**value_high.
    """
    masses, sums, squares = digits
    mass_top, sum_top, square_top = tops
    rounders = limbs.rounder_for(mass_top), limbs.rounder_for(sum_top), limbs.rounder_for(square_top)
    # Below these weights, a point has nothing for a table's first limb, which is there for heavier ones.
    light = (
        math.ldexp(1.0, sum_top - limbs.BITS - 2 - value_high) if sums.shape[1] > SUM_LIMBS + 1 else 0.0,
        math.ldexp(1.0, square_top - limbs.BITS - 2 - 2 * value_high) if squares.shape[1] > SQUARE_LIMBS + 1 else 0.0,
    )
    length = min(RUN, 4 + 4 * len(rows) // len(stale))
    waiting = np.empty((len(stale), length), np.int32)
    counts = np.zeros(len(stale), np.int32)
    signed = np.empty(RUN)
    turns = 2 * len(rows)
    for turn in range(turns + len(stale)):
        if turn < turns:
            row = rows[turn >> 1]
            cluster, entry = (old[turn >> 1], ~row) if turn & 1 else (new[turn >> 1], row)
            if cluster < 0:
                continue
            simd.prefetch(points, (row, 0))
            waiting[cluster, counts[cluster]] = entry
            counts[cluster] += 1
            if counts[cluster] < length:
                continue
        else:
            cluster = turn - turns
            if not counts[cluster]:
                continue
        run = waiting[cluster, : counts[cluster]]
        counts[cluster] = 0
        stale[cluster] = STALE_MEAN | STALE_SCATTER
        heaviest = _add_masses(weights, scatters, run, signed, cluster, masses, squares, rounders)
        at = 1 + (heaviest < light[0]), 1 + (heaviest < light[1])
        _add_values(points, run, signed, cluster, sums, squares, rounders, at)
        limbs.carry(squares, cluster)  # all the columns add to these, so they cannot wait


@inline
def _add_masses(
    weights: Doubles,
    scatters: Doubles,
    run: Indices,
    signed: Doubles,
    cluster: int,
    masses: Longs,
    squares: Longs,
    rounders: tuple[float, float, float],
) -> float:
    """Add a run's weights and scatters to its cluster, fill in `signed`, and return the largest weight.

    A point that leaves is ~row in the run, and becomes row.
    """
    heaviest = 0.0 if len(weights) else 1.0
    count = 0.0
    for place in range(len(run)):
        row, sign = (run[place], 1.0) if run[place] >= 0 else (~run[place], -1.0)
        run[place] = row
        signed[place] = sign
        if len(weights):
            signed[place] = sign * weights[row]
            heaviest = max(heaviest, weights[row])
            limbs.deposit(masses, cluster, 0, rounders[0], simd.splat(signed[place], LANES), 1)
        else:
            count += sign
        if len(scatters):
            limbs.deposit(squares, cluster, 0, rounders[2], simd.load_first(scatters, row, 1, LANES) * sign, 1)
    limbs.deposit(masses, cluster, 0, rounders[0], simd.splat(count, LANES), 1)
    return heaviest


@inline
def _add_values(
    points: Points,
    run: Indices,
    signed: Doubles,
    cluster: int,
    sums: Longs,
    squares: Longs,
    rounders: tuple[float, float, float],
    at: tuple[int, int],
) -> None:
    """Add a run's w·x to its cluster's `sums`, and its w·x² to `squares`.

    `at` has the first limb that each of the two tables needs. Float32 values mostly take no branch.
    """
    first = rounders[1] * (DOWN if at[0] > 1 else 1.0)
    square_first = rounders[2] * (DOWN if at[1] > 1 else 1.0)
    square_1 = square_2 = square_3 = square_4 = square_5 = zero = simd.splat(np.int64(0), LANES)
    for column in range(0, points.shape[1], LANES):
        sum_1 = sum_2 = sum_3 = zero
        for place in range(len(run)):
            simd.prefetch(points, (run[place], column + 4 * LANES))
            values = simd.load_first(points, (run[place], column), points.shape[1] - column, LANES)
            values = simd.convert(values, np.float64)
            term, term_low = limbs.exact_product(simd.splat(signed[place], LANES), values)
            square, square_low = limbs.exact_product(term, values)
            sum_1, term = _take(sum_1, term, first)
            sum_2, term = _take(sum_2, term, first * DOWN)
            square_1, square = _take(square_1, square, square_first)
            square_2, square = _take(square_2, square, square_first * DOWN)
            square_3, square = _take(square_3, square, square_first * DOWN**2)
            if not _any_left(term, square, square_low, term_low):
                continue
            sum_3, term = _take(sum_3, term, first * DOWN**2)
            square_4, square = _take(square_4, square, square_first * DOWN**3)
            square_3, square_low = _take(square_3, square_low, square_first * DOWN**2)  # a digit of up to 42 bits
            square_4, square_low = _take(square_4, square_low, square_first * DOWN**3)
            square_5, square_low = _take(square_5, square_low, square_first * DOWN**4)
            if _any_left(term, square, square_low, term_low):
                for part in term, term_low:
                    limbs.deposit(sums, cluster, column, first * DOWN, part, at[0] + 1)
                # Not a starred tuple: Python 3.14 builds that from a list, and inlined code cannot allocate.
                low_square, low_square_low = limbs.exact_product(term_low, values)
                for part in square, square_low, low_square, low_square_low:
                    limbs.deposit(squares, cluster, 0, square_first * DOWN, part, at[1] + 1)
        for limb, total in enumerate((sum_1, sum_2, sum_3)):
            limbs.add_digits(sums, cluster, at[0] + limb, column, total)
    for limb, total in enumerate((square_1, square_2, square_3, square_4, square_5)):
        limbs.add_digits(squares, cluster, at[1] + limb, 0, total)


@inline
def _take(total: Vector, term: Vector, rounder: float) -> tuple[Vector, Vector]:
    digit, rest = limbs.peel(term, rounder)
    return total + digit, rest


@inline
def _any_left(a: Vector, b: Vector, c: Vector, d: Vector) -> bool:
    bits = simd.reinterpret(a, np.int64) | simd.reinterpret(b, np.int64)
    bits = bits | simd.reinterpret(c, np.int64) | simd.reinterpret(d, np.int64)
    return bool(simd.lane_bits(bits & SIZE_BITS != 0))
