"""Screens in float32: a tile of rows, one in each lane, is scored against every centre as |c|²/2 - x·c."""

import numpy as np

from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Indices, Points, Singles
from evermeans.kernels.runtime.jit import inline
from evermeans.kernels.runtime.simd import Vector

SIDE = simd.REGISTER_LANES
GROUP = 4  # centres scored at once
TILE = SIDE * simd.REGISTER_COUNT // (2 * GROUP)  # rows scored at once: their scores fill half the registers
SPAN = 4 * SIDE  # columns of one row taken at once, so that no sum waits for the last
NARROW = 4  # columns, up to which a whole transpose would mostly move padding
NARROW_SPAN = NARROW * SIDE
UNDERFLOW = 2.0**-100  # above all that float32 can lose near zero, in scaled units
WIDEST_MARGIN = 1e30

Leaders = tuple[Vector, Vector, Vector]  # each lane's best centre, its score, and the next-lowest score


@inline
def shifted_values(points: Points, row: int, column: int, origin: Points, scale: float) -> Vector:
    """Return SIDE columns of (point - origin) * scale as float32, with zeros past the row's end."""
    values = simd.load_first(points, (row, column), points.shape[1] - column, SIDE)
    return simd.convert((values - simd.load(origin, column, SIDE)) * scale, np.float32)


@inline
def shift_row(points: Points, row: int, origin: Points, scale: float, shifted: Singles, later_row: int) -> float:
    """Write a row's shifted values to shifted[0] and return their squared norm. It also prefetches `later_row`."""
    squares = simd.splat(np.float32(0), SIDE)
    for column in range(0, points.shape[1], SIDE):
        simd.prefetch(points, (later_row, column))
        values = shifted_values(points, row, column, origin, scale)
        simd.store(shifted, (0, column), values)
        squares = simd.multiply_add(values, values, squares)
    norm: float = simd.add_lanes(squares)
    return norm


@inline
def product(points: Points, row: int, origin: Points, scale: float, negated: Singles, center: int) -> float:
    """Return -x·c for one row and one centre."""
    rest = points.shape[1] // SPAN * SPAN
    spans = simd.splat(np.float32(0), SPAN)
    for column in range(0, rest, SPAN):
        offsets = simd.load(points, (row, column), SPAN) - simd.load(origin, column, SPAN)
        theirs = simd.load(negated, (center, column), SPAN)
        spans = simd.multiply_add(simd.convert(offsets * scale, np.float32), theirs, spans)
    products = simd.splat(np.float32(0), SIDE)
    for column in range(rest, points.shape[1], SIDE):
        values = shifted_values(points, row, column, origin, scale)
        products = simd.multiply_add(values, simd.load(negated, (center, column), SIDE), products)
    total: float = simd.add_lanes(spans) + simd.add_lanes(products)
    return total


@inline
def load_tile(points: Points, rows: Indices, origin: Points, scale: float, tile: Singles) -> None:
    """Fill tile[column, lane] from the first TILE rows, and fetch the next TILE into the cache."""
    width = points.shape[1]
    if width <= NARROW < SIDE:
        _load_narrow_tile(points, rows, origin, scale, tile)
        return
    for first_lane in range(0, TILE, SIDE):
        for column in range(0, width, SIDE):
            for offset in range(SIDE):
                row = rows[np.uint64(first_lane + offset)]
                later_row = rows[np.uint64(TILE + first_lane + offset)]
                simd.prefetch(points, (later_row, column))
                simd.store(tile, (column + offset, first_lane), shifted_values(points, row, column, origin, scale))
            simd.transpose_square(tile, (column, first_lane))


@inline
def _load_narrow_tile(points: Points, rows: Indices, origin: Points, scale: float, tile: Singles) -> None:
    """Line the rows up end to end in the tile's spare lines, then pick each column out."""
    shift = simd.load(origin, 0, NARROW)
    for lane in range(TILE):
        simd.prefetch(points, (rows[TILE + lane], 0))
        values = simd.load_first(points, (rows[lane], 0), points.shape[1], NARROW)
        simd.store(tile, (NARROW, NARROW * lane), simd.convert((values - shift) * scale, np.float32))
    for first_lane in range(0, TILE, SIDE):
        lined_up = simd.load(tile, (NARROW, NARROW * first_lane), NARROW_SPAN)
        simd.store(tile, (0, first_lane), simd.every(lined_up, NARROW, 0))
        simd.store(tile, (1, first_lane), simd.every(lined_up, NARROW, 1))
        simd.store(tile, (2, first_lane), simd.every(lined_up, NARROW, 2))
        simd.store(tile, (3, first_lane), simd.every(lined_up, NARROW, 3))


@inline
def squared_norms(tile: Singles, width: int) -> Vector:
    """Return the squared norm of the row in each lane of a tile."""
    norm = simd.splat(np.float32(0), TILE)
    rest = width // 4 * 4
    for column in range(0, rest, 4):  # four at a time, so that few sums wait for the last
        a, b = simd.load(tile, (column, 0), TILE), simd.load(tile, (column + 1, 0), TILE)
        c, d = simd.load(tile, (column + 2, 0), TILE), simd.load(tile, (column + 3, 0), TILE)
        norm += simd.multiply_add(a, a, b * b) + simd.multiply_add(c, c, d * d)
    for column in range(rest, width):
        values = simd.load(tile, (column, 0), TILE)
        norm = simd.multiply_add(values, values, norm)
    return norm


@inline
def no_leaders() -> Leaders:
    """Return the leaders before any centre is ranked: centre 0, with infinite scores."""
    infinite = simd.splat(np.float32(np.inf), TILE)
    return simd.splat(np.int32(0), TILE), infinite, infinite


@inline
def rank(leaders: Leaders, score: Vector, center: int, scores: Singles) -> Leaders:
    """Return the leaders after one more centre, and keep its scores in scores[centre, lane]."""
    label, best, second = leaders
    simd.store(scores, (center, 0), score)
    wins = score < best
    return (
        simd.where(wins, center, label),
        simd.where(wins, score, best),
        simd.smaller(simd.larger(best, score), second),
    )


@inline
def score_tile(tile: Singles, width: int, negated: Singles, half_norms: Singles, scores: Singles) -> Leaders:
    """Score a tile against every centre, write scores[centre, lane], and return the leaders."""
    leaders = no_leaders()
    for first in range(0, len(negated), GROUP):
        a, b = simd.broadcast(half_norms, first, TILE), simd.broadcast(half_norms, first + 1, TILE)
        c, d = simd.broadcast(half_norms, first + 2, TILE), simd.broadcast(half_norms, first + 3, TILE)
        for column in range(width):
            values = simd.load(tile, (column, 0), TILE)
            a = simd.multiply_add(values, simd.broadcast(negated, (first, column), TILE), a)
            b = simd.multiply_add(values, simd.broadcast(negated, (first + 1, column), TILE), b)
            c = simd.multiply_add(values, simd.broadcast(negated, (first + 2, column), TILE), c)
            d = simd.multiply_add(values, simd.broadcast(negated, (first + 3, column), TILE), d)
        leaders = rank(leaders, a, first, scores)
        leaders = rank(leaders, b, first + 1, scores)
        leaders = rank(leaders, c, first + 2, scores)
        leaders = rank(leaders, d, first + 3, scores)
    return leaders
