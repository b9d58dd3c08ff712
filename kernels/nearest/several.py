"""Finds each row's few nearest centres, in order. The screens rule most centres out, and float64 ranks the rest."""

import numpy as np

from evermeans.kernels.distance import LANES
from evermeans.kernels.nearest.assign import ALL_LANES, TWO_TILES, are_few, least_rows_for, row_ns_for
from evermeans.kernels.nearest.few_rows import screen_row
from evermeans.kernels.nearest.float32 import SIDE, TILE, UNDERFLOW, load_tile, score_tile, shift_row, squared_norms
from evermeans.kernels.nearest.int8 import Codes, bound_tile
from evermeans.kernels.nearest.packing import PackedCenters
from evermeans.kernels.nearest.verify import precision
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Indices, Points, Singles, aligned_zeros
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.kernels.runtime.simd import Vector
from evermeans.kernels.runtime.threads import run_chunks

GROUPS = 4  # for each centre that is wanted; with fewer, the nearest would often share one and loosen the limit


def nearest_several(points: Points, packed: PackedCenters, count: int, threads: int) -> tuple[Indices, Doubles]:
    """Return the ids (n, count) of each point's nearest centres, and their `squared_distance`.

    The nearest comes first, and the lowest id on a tie. Places that no centre with a finite distance fills have -1 and
    infinity.
    """
    labels = np.empty((len(points), count), np.int32)
    distances = np.empty((len(points), count))
    if are_few(points, packed):
        _rank_each(points, *packed, labels, distances)
        return labels, distances
    padded, height = packed.negated.shape

    def rank_part(part: slice) -> None:
        scratch = aligned_zeros((2 * height + (GROUPS + 1) * count + padded, TILE), np.float32)
        _rank_rows(points[part], *packed, scratch, labels[part], distances[part])

    row_ns = row_ns_for(packed) + count * (10 + height / 8)
    run_chunks(rank_part, len(points), row_ns, threads, max(4 * TILE, least_rows_for(packed)))
    return labels, distances


@kernel
def _rank_rows(
    points: Points,
    centers: Doubles,
    negated: Singles,
    half_norms: Singles,
    origin: Points,
    scale: float,
    codes: Codes | None,
    scratch: Singles,
    labels: Indices,
    distances: Doubles,
) -> None:
    """Fill `labels` and `distances`, a tile at a time. From `centers` to `codes` are the fields of `PackedCenters`."""
    width, height = points.shape[1], negated.shape[1]
    count = labels.shape[1]
    tile = scratch[:height]
    lowest = scratch[2 * height : len(scratch) - len(negated)]
    scores = scratch[len(scratch) - len(negated) :]
    upcoming = np.empty(TWO_TILES, np.int32)
    contenders = np.empty((len(centers), TILE), np.int32)
    totals = np.empty(TILE, np.int32)
    survivors = np.empty(len(centers) + LANES, np.int32)
    shifted = np.empty((1, height), np.float32)
    best = np.empty(count, np.float32)
    rounding, row_scale = precision(width, origin, scale)
    int8_pays = codes is not None
    for start in range(0, len(points), TILE):
        filled = min(TILE, len(points) - start)
        for lane in range(TWO_TILES):
            upcoming[lane] = min(start + lane, len(points) - 1)
        load_tile(points, upcoming, origin, row_scale, tile)
        doubt, sizes = simd.splat(np.float32(0), TILE), shifted[0, :0]
        are_bounds = int8_pays
        if codes is not None:  # noqa: SIM102, as Numba drops this branch only if the test stands alone
            if are_bounds:
                words = scratch[height : height + (width + 3) // 4].view(np.int32)
                doubt, sizes = bound_tile(tile, words, codes, half_norms, scores)[1] * 2, codes.norms
        if not are_bounds:
            score_tile(tile, width, negated, half_norms, scores)
        norm = squared_norms(tile, width)
        limit = _limit(_score_to_beat(scores, doubt, sizes, count, lowest), norm, rounding)
        listed = _list_contenders(scores, limit, contenders, totals)
        int8_pays = are_bounds and listed < TILE * (2 * count + len(centers) // 8)

        for lane in range(filled):
            row = start + lane
            own = contenders[: totals[lane], lane]
            if are_bounds:
                shift_row(points, row, origin, row_scale, shifted, row)
                _score_exactly(shifted, negated, half_norms, own, scores, lane)
            own_limit = _limit(_ranked_score(scores, own, lane, best), simd.lane(norm, lane), rounding)
            left = 0
            for center in own:
                survivors[left] = center
                left += not scores[center, lane] > own_limit
            _rank_exactly(points, row, centers, survivors, left, labels, distances)


@kernel
def _rank_each(
    points: Points,
    centers: Doubles,
    negated: Singles,
    half_norms: Singles,
    origin: Points,
    scale: float,
    codes: Codes | None,
    labels: Indices,
    distances: Doubles,
) -> None:
    """Do as `_rank_rows` does, one row at a time."""
    rounding, row_scale = precision(points.shape[1], origin, scale)
    shifted = np.empty((1, negated.shape[1]), np.float32)
    scores = np.empty((len(negated) + SIDE, 1), np.float32)
    square = np.empty((SIDE, SIDE), np.float32)
    ids = np.empty(len(centers) + LANES, np.int32)
    best = np.empty(labels.shape[1], np.float32)
    for row in range(len(points)):
        norm = shift_row(points, row, origin, row_scale, shifted, row)
        screen_row(shifted, negated, half_norms, codes, square, scores)
        likeliest = ids[: _list_lowest(scores[: len(centers), 0], len(best), ids)]
        _score_exactly(shifted, negated, half_norms, likeliest, scores, 0)
        limit = _limit(_ranked_score(scores, likeliest, 0, best), norm, rounding)
        left = 0
        for center in range(len(centers)):
            ids[left] = center
            left += not scores[center, 0] > limit
        _rank_exactly(points, row, centers, ids, left, labels, distances)


@inline
def _list_lowest(scores: Singles, count: int, ids: Indices) -> int:
    """List the places of up to that many of the lowest finite scores, and return how many."""
    listed = 0
    to_beat = np.float32(np.inf)
    for center in range(len(scores)):
        if scores[center] < to_beat:
            place = min(listed, count - 1)
            while place and scores[center] < scores[ids[place - 1]]:
                ids[place] = ids[place - 1]
                place -= 1
            ids[place] = center
            listed = min(listed + 1, count)
            to_beat = scores[ids[count - 1]] if listed == count else to_beat
    return listed


@inline
def _limit(score: Vector, norm: Vector, rounding: float) -> Vector:
    """Return the score above which a centre is surely farther than one with this score, as `verify` reckons.

    It takes vectors or numbers. After an overflow it is NaN, which no score is above.
    """
    error = norm * (6 * rounding) + UNDERFLOW
    at_most = (score + score + norm + error) * (1 / (1 - 3 * rounding))
    return (at_most * (1 + 4 * rounding) - norm + error + error) * 0.5


@inline
def _score_to_beat(scores: Singles, doubt: Vector, sizes: Singles, count: int, lowest: Singles) -> Vector:
    """Return, for each lane, a score that `count` centres are sure to reach.

    It ranks only the best centre of each group, which takes one step for each centre. A true score is at most its
    bound plus `doubt` times the centre's size; without `sizes`, the scores are true.
    """
    groups = len(lowest) - count
    far = simd.splat(np.float32(np.inf), TILE)
    for line in range(len(lowest)):
        simd.store(lowest, (line, 0), far)
    for first in range(0, len(scores), groups):
        for group in range(min(groups, len(scores) - first)):
            score = simd.load(scores, (first + group, 0), TILE)
            if len(sizes):
                score = simd.multiply_add(doubt, simd.broadcast(sizes, first + group, TILE), score)
            simd.store(lowest, (group, 0), simd.smaller(score, simd.load(lowest, (group, 0), TILE)))
    for group in range(groups):
        score = simd.load(lowest, (group, 0), TILE)
        for line in range(groups, len(lowest)):
            kept = simd.load(lowest, (line, 0), TILE)
            simd.store(lowest, (line, 0), simd.smaller(score, kept))
            score = simd.larger(score, kept)
    return simd.load(lowest, (len(lowest) - 1, 0), TILE)


@inline
def _list_contenders(scores: Singles, limit: Vector, contenders: Indices, totals: Indices) -> int:
    """List, for each lane, the centres whose score is not above its limit, and return how many there are in all."""
    simd.store(totals, 0, simd.splat(np.int32(0), TILE))
    listed = 0
    for center in range(len(contenders)):
        lanes = simd.lane_bits(simd.load(scores, (center, 0), TILE) > limit) ^ ALL_LANES
        while lanes:
            lane = np.uint64(simd.lowest_bit(lanes))
            contenders[np.uint64(totals[lane]), lane] = center
            totals[lane] += 1
            lanes &= lanes - 1
            listed += 1
    return listed


@inline
def _score_exactly(
    shifted: Singles, negated: Singles, half_norms: Singles, own: Indices, scores: Singles, lane: int
) -> None:
    """Put float32 scores in place of these centres' bounds, four at a time so that no sum waits for its last step."""
    for first in range(0, len(own), 4):
        last = len(own) - 1
        p, q, r, s = own[first], own[min(first + 1, last)], own[min(first + 2, last)], own[min(first + 3, last)]
        a = b = c = d = simd.splat(np.float32(0), SIDE)
        for column in range(0, shifted.size, SIDE):
            values = simd.load(shifted, (0, column), SIDE)
            a = simd.multiply_add(values, simd.load(negated, (p, column), SIDE), a)
            b = simd.multiply_add(values, simd.load(negated, (q, column), SIDE), b)
            c = simd.multiply_add(values, simd.load(negated, (r, column), SIDE), c)
            d = simd.multiply_add(values, simd.load(negated, (s, column), SIDE), d)
        scores[p, lane] = half_norms[p] + simd.add_lanes(a)
        scores[q, lane] = half_norms[q] + simd.add_lanes(b)
        scores[r, lane] = half_norms[r] + simd.add_lanes(c)
        scores[s, lane] = half_norms[s] + simd.add_lanes(d)


@inline
def _ranked_score(scores: Singles, centers: Indices, lane: int, best: Singles) -> float:
    """Return the score that len(best) of these centres reach."""
    for place in range(len(best)):
        best[place] = np.inf
    for center in centers:
        score = scores[center, lane]
        for place in range(len(best)):
            kept = best[place]
            best[place] = score if score < kept else kept
            score = kept if score < kept else score
    return np.float64(best[-1])


@inline
def _rank_exactly(
    points: Points, row: int, centers: Doubles, ids: Indices, total: int, labels: Indices, distances: Doubles
) -> None:
    """Fill in the row's labels and distances from the first `total` of these rising ids."""
    last = labels.shape[1] - 1
    for place in range(last + 1):
        labels[row, place] = -1
        distances[row, place] = np.inf
    simd.store(ids, total, simd.splat(np.int32(0), LANES))
    for first in range(0, total, LANES):
        found = _squared_distances(points, row, centers, ids, first)
        for lane in range(min(LANES, total - first)):
            distance = simd.lane(found, lane)
            if distance < distances[row, last]:
                place = min(first + lane, last)
                while place and distance < distances[row, place - 1]:
                    labels[row, place] = labels[row, place - 1]
                    distances[row, place] = distances[row, place - 1]
                    place -= 1
                labels[row, place] = ids[first + lane]
                distances[row, place] = distance


@inline
def _squared_distances(points: Points, row: int, centers: Doubles, ids: Indices, first: int) -> Vector:
    """Return the `squared_distance` to the LANES centres from ids[first] on, with the same bits.

    Each square of squared differences is transposed, so that a lane adds one centre's in column order.
    """
    total = simd.splat(0.0, LANES)
    for column in range(0, points.shape[1], LANES):
        left = points.shape[1] - column
        values = simd.convert(simd.load_first(points, (row, column), left, LANES), np.float64)
        a, b, c, d, e, f, g, h = simd.transposed(
            (
                values - simd.load_first(centers, (ids[first], column), left, LANES),
                values - simd.load_first(centers, (ids[first + 1], column), left, LANES),
                values - simd.load_first(centers, (ids[first + 2], column), left, LANES),
                values - simd.load_first(centers, (ids[first + 3], column), left, LANES),
                values - simd.load_first(centers, (ids[first + 4], column), left, LANES),
                values - simd.load_first(centers, (ids[first + 5], column), left, LANES),
                values - simd.load_first(centers, (ids[first + 6], column), left, LANES),
                values - simd.load_first(centers, (ids[first + 7], column), left, LANES),
            )
        )
        total = total + a * a + b * b + c * c + d * d + e * e + f * f + g * g + h * h
    return total
