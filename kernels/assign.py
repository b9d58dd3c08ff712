"""Nearest centres: a float32 screen over tiles of rows, and float64 for whatever it cannot prove.

The screen shifts rows and centres to a nearby origin, scales them by a power of two, and scores each pair as
|c|²/2 - x·c, with one row in each lane. With g = (d + 16) / 2²⁴, rounding leaves s = |x|² + 2·score within
g·(6|x|² + 3D) of the squared distance D. That bound does not grow with centres that lie far away.
"""

import math
from typing import NamedTuple

import numpy as np

from evermeans.kernels import simd
from evermeans.kernels.arrays import Doubles, Indices, Points, Singles
from evermeans.kernels.distance import squared_distance
from evermeans.kernels.jit import inline, kernel
from evermeans.kernels.simd import Vector
from evermeans.kernels.threads import run_chunks

SIDE = simd.REGISTER_LANES
GROUP = 4  # centres scored at once
TILE = SIDE * simd.REGISTER_COUNT // (2 * GROUP)  # rows scored at once: their scores fill half the registers

UNDERFLOW = 2.0**-100  # above all that float32 can lose near zero, in scaled units
WIDEST_MARGIN = 1e30


class PackedCenters(NamedTuple):
    """Centres, laid out for screening rows of one dtype. A dead centre is NaN and never wins."""

    centers: Doubles  # (k, d), as given
    groups: Singles  # (k / GROUP, d, GROUP): shifted, scaled and negated
    half_norms: Singles  # infinite for dead centres and padding
    origin: Points  # in the rows' dtype, padded with zeros
    scale: float  # margins come in distances times this


def pack_centers(centers: Doubles, dtype: np.dtype[np.floating]) -> PackedCenters:
    count, width = centers.shape
    groups = np.zeros((-(-count // GROUP), width, GROUP), np.float32)
    half_norms, origin = np.empty(len(groups) * GROUP, np.float32), np.zeros(width + SIDE, dtype)
    return PackedCenters(centers, groups, half_norms, origin, _pack(centers, groups, half_norms, origin))


def nearest_centers(points: Points, packed: PackedCenters, threads: int) -> Indices:
    """Each point's nearest centre, lowest id on a tie; -1 if no distance is finite."""
    labels, no_margins = np.empty(len(points), np.int32), np.empty(0, np.float32)

    def label_part(part: slice) -> None:
        rows = np.arange(part.start, part.stop, dtype=np.int32)
        _assign(points, rows, *packed, labels[part], no_margins)

    run_chunks(label_part, len(points), _row_ns(packed), threads)
    return labels


def assign(points: Points, rows: Indices, packed: PackedCenters, margins: Singles, threads: int) -> Indices:
    """The nearest centres of points[rows]. `margins` gets a lower bound on how much farther the next one is."""
    labels = np.empty(len(rows), np.int32)
    run_chunks(
        lambda part: _assign(points, rows[part], *packed, labels[part], margins[part]),
        len(rows),
        _row_ns(packed),
        threads,
    )
    return labels


def _row_ns(packed: PackedCenters) -> float:
    count, width = packed.centers.shape
    return 2 + width / 8 + count * (width + 4) / 120


@kernel
def _pack(centers: Doubles, groups: Singles, half_norms: Singles, origin: Points) -> float:
    count, width = centers.shape
    middle = _most_central(centers, np.empty((1, width)))
    for column in range(width):
        origin[column] = centers[middle, column]
    reach = 0.0
    for center in range(count):
        if not math.isnan(centers[center, 0]):
            for column in range(width):
                reach = max(reach, abs(centers[center, column] - origin[column]))
    # The cap keeps the scale within the rows' dtype, and proven gaps far above float64's own underflow.
    scale = math.ldexp(1.0, min(-math.frexp(reach)[1], 120 if origin.itemsize == 4 else 400))
    for center in range(len(half_norms)):
        half_norms[center] = np.inf
        if center < count and not math.isnan(centers[center, 0]):
            norm = 0.0
            for column in range(width):
                negated = np.float32((origin[column] - centers[center, column]) * scale)
                groups[center // GROUP, column, center % GROUP] = negated
                norm += np.float64(negated) * np.float64(negated)
            half_norms[center] = norm / 2
    return scale


@inline
def _most_central(centers: Doubles, mean: Doubles) -> int:
    """The live centre nearest to the mean of them all, which a few far ones cannot drag out of the data."""
    count, width = centers.shape
    live = 0
    for column in range(width):
        mean[0, column] = 0.0
    for center in range(count):
        if not math.isnan(centers[center, 0]):
            live += 1
            for column in range(width):
                mean[0, column] += centers[center, column]
    for column in range(width):
        mean[0, column] /= live
    middle, least = 0, np.inf
    for center in range(count):
        distance = squared_distance(mean, 0, centers, center)
        if distance < least:
            middle, least = center, distance
    return middle


@kernel
def _assign(
    points: Points,
    rows: Indices,
    centers: Doubles,
    groups: Singles,
    half_norms: Singles,
    origin: Points,
    scale: float,
    labels: Indices,
    margins: Singles,
) -> None:
    width = points.shape[1]
    height = -(-width // SIDE) * SIDE
    scratch = np.empty((height + len(half_norms) + 1) * TILE, np.float32)
    aligned = -np.int64(scratch.ctypes.data) // 4 % SIDE
    scratch = scratch[aligned : aligned + len(scratch) - TILE].reshape(-1, TILE)
    tile, scores = scratch[:height], scratch[height:]
    rounding = (width + 16) * 2.0**-24
    # A scale that float32 cannot hold would void the bound; NaN sends every row to float64 instead.
    row_scale = scale if origin.itemsize == 8 or scale > 2.0**-126 else np.nan
    for start in range(0, len(rows), TILE):
        filled = min(TILE, len(rows) - start)
        _load_tile(points, rows, start, origin, row_scale, tile)
        label, best, second = _score_tile(tile, groups, half_norms, scores)
        norm = _squared_norms(tile, width)
        error = simd.multiply_add(norm, 6 * rounding, UNDERFLOW)
        nearest_at_most = simd.sqrt((best + best + norm + error) * (1 / (1 - 3 * rounding)))
        second_at_least = simd.sqrt((second + second + norm - error) * (1 / (1 + 3 * rounding)))
        margin = second_at_least - nearest_at_most
        simd.store_first(labels, start, filled, label)
        if len(margins):
            simd.store_first(
                margins, start, filled, simd.where(margin < WIDEST_MARGIN, margin, WIDEST_MARGIN)
            )
        proven = simd.lane_bits(margin > 0)
        if proven == simd.lane_bits(label == label):
            continue
        for lane in range(filled):
            if not proven >> lane & 1:
                base = np.float64(simd.lane(norm, lane)) - simd.lane(error, lane)
                reach = simd.lane(nearest_at_most, lane)
                labels[start + lane], exact_margin = _settle_row(
                    points, rows[start + lane], centers, scale, scores, lane, base, reach, rounding
                )
                if len(margins):
                    margins[start + lane] = exact_margin


@inline
def _load_tile(
    points: Points, rows: Indices, start: int, origin: Points, scale: float, tile: Singles
) -> None:
    """Fill tile[column, lane] from the next TILE rows; past the end, the last row stands in."""
    width, last = points.shape[1], len(rows) - 1
    for first_lane in range(0, TILE, SIDE):
        for column in range(0, width, SIDE):
            shift = simd.load(origin, column, SIDE)
            for offset in range(SIDE):
                position = start + first_lane + offset
                simd.prefetch(points, (rows[min(position + TILE, last)], column))
                values = simd.load_first(points, (rows[min(position, last)], column), width - column, SIDE)
                simd.store(
                    tile, (column + offset, first_lane), simd.convert((values - shift) * scale, np.float32)
                )
            simd.transpose_square(tile, (column, first_lane))


@inline
def _squared_norms(tile: Singles, width: int) -> Vector:
    norm = simd.splat(np.float32(0), TILE)
    for column in range(width):
        values = simd.load(tile, (column, 0), TILE)
        norm = simd.multiply_add(values, values, norm)
    return norm


@inline
def _score_tile(tile: Singles, groups: Singles, half_norms: Singles, scores: Singles) -> tuple[Vector, ...]:
    """Fill scores[centre, lane], and return each lane's best centre and its two lowest scores."""
    infinite = simd.splat(np.float32(np.inf), TILE)
    leaders = simd.splat(np.int32(0), TILE), infinite, infinite
    for group in range(len(groups)):
        first = group * GROUP
        a, b = simd.splat(half_norms[first], TILE), simd.splat(half_norms[first + 1], TILE)
        c, d = simd.splat(half_norms[first + 2], TILE), simd.splat(half_norms[first + 3], TILE)
        for column in range(groups.shape[1]):
            values = simd.load(tile, (column, 0), TILE)
            a = simd.multiply_add(values, groups[group, column, 0], a)
            b = simd.multiply_add(values, groups[group, column, 1], b)
            c = simd.multiply_add(values, groups[group, column, 2], c)
            d = simd.multiply_add(values, groups[group, column, 3], d)
        leaders = _rank(leaders, a, first, scores)
        leaders = _rank(leaders, b, first + 1, scores)
        leaders = _rank(leaders, c, first + 2, scores)
        leaders = _rank(leaders, d, first + 3, scores)
    return leaders


@inline
def _rank(
    leaders: tuple[Vector, ...], score: Vector, center: int, scores: Singles
) -> tuple[Vector, Vector, Vector]:
    label, best, second = leaders
    simd.store(scores, (center, 0), score)
    wins = score < best
    loser = simd.where(wins, best, score)
    return (
        simd.where(wins, center, label),
        simd.where(wins, score, best),
        simd.where(loser < second, loser, second),
    )


@inline
def _settle_row(
    points: Points,
    row: int,
    centers: Doubles,
    scale: float,
    scores: Singles,
    lane: int,
    base: float,
    reach: float,
    rounding: float,
) -> tuple[int, float]:
    """A row's label and margin, from float64 distances to the centres that may lie within `reach` of it."""
    label, nearest, second, ruled_out = -1, np.inf, np.inf, np.inf
    limit = np.float64(reach) ** 2 * (1 + 3 * rounding)
    for center in range(len(centers)):
        at_least = base + 2.0 * scores[center, lane]
        if at_least > limit:  # never true after an overflow in float32, which leaves NaN
            ruled_out = min(ruled_out, at_least)
            continue
        distance = squared_distance(points, row, centers, center)
        if distance < nearest:
            label, nearest, second = center, distance, nearest
        elif distance < second:
            second = distance
    rival = min(math.sqrt(second) * scale, math.sqrt(ruled_out / (1 + 3 * rounding)))
    # Leave room for the rounding of later float64 distances, and of the margin itself.
    margin = rival * (1 - rounding * 2.0**-26) - math.sqrt(nearest) * scale
    return label, min(margin * (1 - 2.0**-20) - UNDERFLOW, WIDEST_MARGIN)
