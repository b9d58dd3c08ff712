"""Screens wide rows in int8: it bounds all scores from below, then scores the contenders in float32.

A row x and a centre c are each rounded to whole steps of their own, giving X and C. By Cauchy-Schwarz, x·c is within
N·(|x - X| + w·|x|) of X·C, where w is a typical |c - C| / |C|, and the centre's norm N is |C|, or |c - C| / w if that
is more.

X·C is exact. A CPU with short sums adds it up in 16 bits, over a stretch of columns at a time, with one sum for each
half: the first two columns of every four, and the last two. There the steps are made so large that no half of X or C
is longer than 181 of them. By Cauchy-Schwarz again, a sum ends within 181² < 2¹⁵, even if it wraps on the way.
"""

import math
from typing import NamedTuple

import numpy as np

from evermeans.kernels.nearest.float32 import GROUP, SIDE, TILE, UNDERFLOW, Leaders, no_leaders, product, rank
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import CACHE_LINE, Doubles, Indices, Points, Singles, aligned_zeros
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.kernels.runtime.simd import Vector

# Rounding and rescoring a row cost about as much as 16 centres in float32, and a bound as much as 14 columns.
# The screen pays once the centres have enough values besides, which takes more where float32 has AVX-512.
ROW_COST, BOUND_COST = 16, 14
LEAST_VALUES = 4000 if SIDE == 16 else 2000
MOST_WIDTH = 2**17  # beyond it, X·C might not fit in 32 bits
CACHED_WORDS = 2**20  # of all the centres; more may have to come from memory for each tile
LEVELS, BIAS = simd.BYTE_LIMIT, simd.BYTE_BIAS
STRETCH = 64 if simd.HAS_SHORT_SUMS else MOST_WIDTH  # columns; longer ones are widened less often, but round coarsely
LONGEST_HALF = 181 - math.sqrt(STRETCH / 2) / 2  # in steps, before rounding adds up to half a step to each column
NEGLIGIBLE = 2.0**-115  # within what the float32 bound allows for underflow
ROUNDER = 1.5 * 2.0**23  # adding it to a float32 rounds that, and leaves the whole number in the low bits


class Codes(NamedTuple):
    """Holds the centres rounded to int8, and what is needed to bound the error of that rounding."""

    words: Indices  # (k, d / 4): four signed bytes in each
    starts: Indices  # (stretches, k): the sums that cancel the rows' bias
    steps: Singles
    norms: Singles  # N
    relative_error: float  # w


def encode_centers(negated: Singles, width: int) -> Codes | None:
    """Return the packed centres rounded to int8, or None if the CPU cannot run this screen or it would not pay."""
    pays = max(len(negated) - ROW_COST, 0) * (width - BOUND_COST) >= LEAST_VALUES
    if not (simd.HAS_BYTE_PRODUCTS and pays and width <= MOST_WIDTH):
        return None
    codes = aligned_zeros((len(negated), width + -width % (4 * SIDE)), np.int8)
    starts = np.zeros((-(-width // STRETCH), len(negated)), np.int32)
    steps, norms = np.zeros((2, len(negated)), np.float32)
    return Codes(codes.view(np.int32), starts, steps, norms, encode(negated, codes, starts, steps, norms))


@kernel
def encode(
    negated: Singles, codes: np.typing.NDArray[np.int8], starts: Indices, steps: Singles, norms: Singles
) -> float:
    """Round each line of `negated` to int8, and return w.

    It writes `codes`, `starts`, `steps` and `norms`, which must start as zeros.
    """
    errors = np.zeros(len(negated))
    for center in range(len(negated)):
        sizes = simd.splat(np.float32(0), SIDE)
        largest = 0.0
        for column in range(0, negated.shape[1], SIDE):
            sizes = simd.larger(sizes, simd.absolute(simd.load(negated, (center, column), SIDE)))
        for lane in range(SIDE):
            largest = max(largest, simd.lane(sizes, lane))
        if largest < NEGLIGIBLE:
            continue
        if simd.HAS_SHORT_SUMS:
            largest *= max(1, _longest_half(negated, center, 1 / largest) * (LEVELS / LONGEST_HALF))
        norm = error = simd.splat(np.float32(0), SIDE)
        for start in range(0, negated.shape[1], STRETCH):
            total = simd.splat(np.float32(0), SIDE)
            for column in range(start, min(start + STRETCH, negated.shape[1]), SIDE):
                levels = simd.load(negated, (center, column), SIDE) * (LEVELS / largest)
                whole = (levels + ROUNDER) - ROUNDER
                simd.store(codes, (center, column), simd.convert(whole, np.int8))
                total += whole
                norm += whole * whole
                error += (levels - whole) * (levels - whole)
            first_two, last_two = _half_sums(total)
            starts[start // STRETCH, center] = simd.starting_sums(-BIAS * int(first_two), -BIAS * int(last_two))
        steps[center] = largest / LEVELS
        norms[center] = math.sqrt(simd.add_lanes(norm)) * steps[center]
        errors[center] = math.sqrt(simd.add_lanes(error) / simd.add_lanes(norm))
    return _cover_errors(errors, norms)


@inline
def _cover_errors(errors: Doubles, norms: Singles) -> float:
    """Return w for these relative errors, and raise the `norms` of the centres whose error is greater."""
    total = worst = 0.0
    for error in errors:
        total += error
        worst = max(worst, error)
    typical = max(total / len(errors), worst / 3)  # a norm raised much further would make its centre every row's rival
    for center in range(len(errors)):
        if errors[center] > typical:
            norms[center] *= errors[center] / typical
    return typical


@inline
def _longest_half(lines: Singles, line: int, scale: float) -> float:
    """Return the length of the longest half of any stretch of a line, times the scale."""
    longest = 0.0
    for start in range(0, lines.shape[1], STRETCH):
        squares = simd.splat(np.float32(0), SIDE)
        for column in range(start, min(start + STRETCH, lines.shape[1]), SIDE):
            values = simd.load(lines, (line, column), SIDE) * scale
            squares = simd.multiply_add(values, values, squares)
        first_two, last_two = _half_sums(squares)
        longest = max(longest, first_two, last_two)
    return math.sqrt(longest)


@inline
def _half_sums(columns: Vector) -> tuple[float, float]:
    pairs = simd.every(columns, 2, 0) + simd.every(columns, 2, 1)
    return simd.add_lanes(simd.every(pairs, 2, 0)), simd.add_lanes(simd.every(pairs, 2, 1))


@inline
def bound_tile(
    tile: Singles, words: Indices, codes: Codes, half_norms: Singles, scores: Singles
) -> tuple[Vector, Vector]:
    """Fill scores[centre, lane] with lower bounds, and `words` with the tile's bytes.

    Return, for each lane, the centre with the lowest bound, and the error per N.
    """
    step, error = _encode_tile(tile, words, codes.relative_error)
    leaders = no_leaders()
    for first in range(0, len(codes.words), GROUP):
        if codes.words.size > CACHED_WORDS:  # the CPU does not foresee reads that go down several short lines at once
            for word in range(0, GROUP * codes.words.shape[1], CACHE_LINE // 4):
                simd.prefetch(codes.words, (first + 2 * GROUP, word))
        a, b, c, d = _stretch_products(words, codes, first, 0)
        # A constant here spares other CPUs the registers for a second set of sums.
        for stretch in range(1, len(codes.starts) if simd.HAS_SHORT_SUMS else 1):
            more = _stretch_products(words, codes, first, stretch)
            a, b, c, d = a + more[0], b + more[1], c + more[2], d + more[3]
        leaders = rank(leaders, _lower_bound(a, step, error, codes, half_norms, first), first, scores)
        leaders = rank(leaders, _lower_bound(b, step, error, codes, half_norms, first + 1), first + 1, scores)
        leaders = rank(leaders, _lower_bound(c, step, error, codes, half_norms, first + 2), first + 2, scores)
        leaders = rank(leaders, _lower_bound(d, step, error, codes, half_norms, first + 3), first + 3, scores)
    return leaders[0], error


@inline
def _stretch_products(words: Indices, codes: Codes, first: int, stretch: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Return X·C over one stretch, for the GROUP of centres from `first` on."""
    centers, starts = codes.words, codes.starts
    a, b = simd.broadcast(starts, (stretch, first), TILE), simd.broadcast(starts, (stretch, first + 1), TILE)
    c, d = simd.broadcast(starts, (stretch, first + 2), TILE), simd.broadcast(starts, (stretch, first + 3), TILE)
    for word in range(stretch * STRETCH // 4, min((stretch + 1) * STRETCH // 4, len(words))):
        values = simd.load(words, (word, 0), TILE)
        a = simd.add_byte_products(a, values, simd.broadcast(centers, (first, word), TILE))
        b = simd.add_byte_products(b, values, simd.broadcast(centers, (first + 1, word), TILE))
        c = simd.add_byte_products(c, values, simd.broadcast(centers, (first + 2, word), TILE))
        d = simd.add_byte_products(d, values, simd.broadcast(centers, (first + 3, word), TILE))
    return simd.widen(a), simd.widen(b), simd.widen(c), simd.widen(d)


@inline
def _top_levels(tile: Singles, width: int) -> Vector:
    """Return, for each lane, the value that is to be LEVELS steps."""
    largest = simd.splat(np.float32(NEGLIGIBLE), TILE)
    longest = simd.splat(np.float32(0), TILE)
    for start in range(0, width, STRETCH):
        first_two = last_two = simd.splat(np.float32(UNDERFLOW), TILE)
        for column in range(start, min(start + STRETCH, width), 4):
            a, b = simd.load(tile, (column, 0), TILE), simd.load(tile, (column + 1, 0), TILE)
            c, d = simd.load(tile, (column + 2, 0), TILE), simd.load(tile, (column + 3, 0), TILE)
            largest = simd.larger(simd.larger(simd.absolute(a), simd.absolute(b)), largest)
            largest = simd.larger(simd.larger(simd.absolute(c), simd.absolute(d)), largest)
            first_two += simd.multiply_add(a, a, b * b)
            last_two += simd.multiply_add(c, c, d * d)
        longest = simd.larger(simd.larger(first_two, last_two), longest)
    return simd.larger(simd.sqrt(longest) * (LEVELS / LONGEST_HALF), largest) if simd.HAS_SHORT_SUMS else largest


@inline
def _encode_tile(tile: Singles, words: Indices, relative_error: float) -> tuple[Vector, Vector]:
    largest = _top_levels(tile, 4 * len(words))
    inverse = LEVELS / largest
    norm = error = simd.splat(np.float32(0), TILE)
    for word in range(len(words)):
        packed = simd.splat(np.int32(0), TILE)
        for byte in range(4):
            levels = simd.load(tile, (4 * word + byte, 0), TILE) * inverse
            rounded = levels + (ROUNDER + BIAS)
            lost = levels - (rounded - (ROUNDER + BIAS))
            norm = simd.multiply_add(levels, levels, norm)
            error = simd.multiply_add(lost, lost, error)
            packed = packed | (simd.reinterpret(rounded, np.int32) & 255) << 8 * byte
        simd.store(words, (word, 0), packed)
    step = largest * (1 / LEVELS)
    error = simd.sqrt(error) + simd.sqrt(norm) * relative_error
    return step, error * step * 1.01  # with room for these sums' rounding


@inline
def _lower_bound(
    products: Vector, step: Vector, error: Vector, codes: Codes, half_norms: Singles, center: int
) -> Vector:
    least = simd.broadcast(half_norms, center, TILE) - error * simd.broadcast(codes.norms, center, TILE)
    return simd.multiply_add(
        simd.convert(products, np.float32) * step, simd.broadcast(codes.steps, center, TILE), least
    )


@inline
def refine_tile(
    points: Points,
    rows: Indices,
    origin: Points,
    scale: float,
    negated: Singles,
    half_norms: Singles,
    codes: Codes,
    likeliest: Vector,
    room: Vector,
    scores: Singles,
    limits: Singles,
    contenders: Indices,
) -> tuple[Leaders, bool]:
    """Put float32 scores in place of the bounds that might win, or come within `room` times N of it.

    Return the leaders and True. It gives up, and returns False with them, if there are so many such bounds that scoring
    the whole tile would be quicker. `limits` (TILE,) and `contenders` (k,) are scratch.
    """
    simd.store(limits, 0, simd.splat(np.float32(-np.inf), TILE))
    for lane in range(len(rows)):
        center = simd.lane(likeliest, lane)
        score = half_norms[center] + product(points, rows[lane], origin, scale, negated, center)
        scores[center, lane] = score
        limits[lane] = score + simd.lane(room, lane) * codes.norms[center]
    limit = simd.load(limits, 0, TILE)
    leaders = no_leaders()
    others = far = leaders[2]
    count = 0
    for center in range(len(negated)):  # with no branch, since few centres contend and none can be foreseen
        bound = simd.load(scores, (center, 0), TILE)
        others = simd.smaller(simd.where(bound <= limit, far, bound), others)
        contenders[count] = center
        count += simd.lane_bits(bound <= limit) != 0
    budget = TILE * negated.size // (4 * negated.shape[1] + 1500)
    for center in contenders[:count]:
        lanes = simd.lane_bits((simd.load(scores, (center, 0), TILE) <= limit) & (likeliest != center))
        while lanes:
            lane = simd.lowest_bit(lanes)
            scores[center, lane] = half_norms[center] + product(points, rows[lane], origin, scale, negated, center)
            lanes &= lanes - 1
            budget -= 1
        if budget < 0:
            return leaders, False
    for center in contenders[:count]:
        leaders = rank(leaders, simd.load(scores, (center, 0), TILE), center, scores)
    return (leaders[0], leaders[1], simd.smaller(others, leaders[2])), True
