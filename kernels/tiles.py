"""The float32 screen: a tile of rows, one in each lane, scored against every centre as |c|²/2 - x·c."""

import numpy as np

from evermeans.kernels import simd
from evermeans.kernels.arrays import Indices, Points, Singles
from evermeans.kernels.jit import inline
from evermeans.kernels.simd import Vector

SIDE = simd.REGISTER_LANES
GROUP = 4  # centres scored at once
TILE = SIDE * simd.REGISTER_COUNT // (2 * GROUP)  # rows scored at once: their scores fill half the registers

Leaders = tuple[Vector, Vector, Vector]  # each lane's best centre, its score, and the next-lowest score


@inline
def shifted_values(points: Points, row: int, column: int, origin: Points, scale: float) -> Vector:
    values = simd.load_first(points, (row, column), points.shape[1] - column, SIDE)
    return simd.convert((values - simd.load(origin, column, SIDE)) * scale, np.float32)


@inline
def load_tile(points: Points, rows: Indices, start: int, origin: Points, scale: float, tile: Singles) -> None:
    """Fill tile[column, lane] from the next TILE rows; past the end, the last row stands in."""
    width, last = points.shape[1], len(rows) - 1
    for first_lane in range(0, TILE, SIDE):
        for column in range(0, width, SIDE):
            for offset in range(SIDE):
                position = start + first_lane + offset
                simd.prefetch(points, (rows[np.uint64(min(position + TILE, last))], column))
                row = rows[np.uint64(min(position, last))]
                simd.store(tile, (column + offset, first_lane), shifted_values(points, row, column, origin, scale))
            simd.transpose_square(tile, (column, first_lane))


@inline
def squared_norms(tile: Singles, width: int) -> Vector:
    norm = simd.splat(np.float32(0), TILE)
    for column in range(width):
        values = simd.load(tile, (column, 0), TILE)
        norm = simd.multiply_add(values, values, norm)
    return norm


@inline
def no_leaders() -> Leaders:
    infinite = simd.splat(np.float32(np.inf), TILE)
    return simd.splat(np.int32(0), TILE), infinite, infinite


@inline
def rank(leaders: Leaders, score: Vector, center: int, scores: Singles) -> Leaders:
    """Take one more centre's scores into account, and keep them in scores[centre, lane]."""
    label, best, second = leaders
    simd.store(scores, (center, 0), score)
    wins = score < best
    loser = simd.where(best > score, best, score)
    return (simd.where(wins, center, label), simd.where(wins, score, best), simd.where(loser < second, loser, second))


@inline
def score_tile(tile: Singles, width: int, negated: Singles, half_norms: Singles, scores: Singles) -> Leaders:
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
