"""Screens a few rows, for which a tile would be mostly empty: one row at a time, with its columns in the lanes."""

import math

import numpy as np

from evermeans.kernels.nearest.float32 import SIDE, UNDERFLOW, WIDEST_MARGIN, product, shift_row
from evermeans.kernels.nearest.int8 import BIAS, Codes, encode
from evermeans.kernels.nearest.verify import precision, settle_row
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Indices, Points, Singles
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.kernels.runtime.simd import Vector

REGISTER_BYTES = 4 * SIDE


@kernel
def assign_each(
    points: Points,
    centers: Doubles,
    negated: Singles,
    half_norms: Singles,
    origin: Points,
    scale: float,
    codes: Codes | None,
    labels: Indices,
) -> None:
    """Write each point's nearest centre to `labels`, a row at a time.

    The arguments from `centers` to `codes` are the fields of `PackedCenters`.
    """
    count = len(negated)
    rounding, row_scale = precision(points.shape[1], origin, scale)
    shifted = np.empty((1, negated.shape[1]), np.float32)
    scores = np.empty((count + SIDE, 1), np.float32)
    square = np.empty((SIDE, SIDE), np.float32)
    beyond = simd.splat(np.float32(np.inf), SIDE)
    for row in range(len(points)):
        norm = np.float64(shift_row(points, row, origin, row_scale, shifted, row))
        screen_row(shifted, negated, half_norms, codes, square, scores)
        simd.store(scores, (count, 0), beyond)
        label = _lowest(scores, count)
        best = half_norms[label] + product(points, row, origin, row_scale, negated, label)
        error = norm * 6 * rounding + UNDERFLOW
        reach = math.sqrt((2 * best + norm + error) / (1 - 3 * rounding)) if norm < WIDEST_MARGIN else np.nan
        limit = (reach * reach * (1 + 4 * rounding) - norm + 2 * error) / 2  # a little past settle_row's
        rivals = 0
        for first in range(0, count, SIDE):
            lanes = simd.lane_bits(simd.load(scores, (first, 0), SIDE) <= limit)
            while lanes:
                center = first + simd.lowest_bit(lanes)
                lanes &= lanes - 1
                scores[center, 0] = half_norms[center] + product(points, row, origin, row_scale, negated, center)
                rivals += center != label and scores[center, 0] <= limit
        if rivals or not limit < WIDEST_MARGIN:
            label = settle_row(points, row, centers, scale, scores, 0, norm - error, reach, rounding)[0]
        labels[row] = label


@kernel
def screen_row(
    shifted: Singles, negated: Singles, half_norms: Singles, codes: Codes | None, square: Singles, scores: Singles
) -> None:
    """Fill scores[:, 0] with one row's scores or, given `codes`, with lower bounds on them. `square` is scratch."""
    if codes is None:
        _score(shifted, negated, half_norms, square, scores)
    else:
        _bound(shifted, codes, half_norms, square.view(np.int32), scores)


@inline
def _score(shifted: Singles, negated: Singles, half_norms: Singles, square: Singles, scores: Singles) -> None:
    for first in range(0, len(negated), SIDE):
        left = len(negated) - first
        for offset in range(min(SIDE, left)):
            total = simd.splat(np.float32(0), SIDE)
            for column in range(0, shifted.size, SIDE):
                values = simd.load(shifted, (0, column), SIDE)
                total = simd.multiply_add(values, simd.load(negated, (first + offset, column), SIDE), total)
            simd.store(square, (offset, 0), total)
        simd.store(scores, (first, 0), simd.load_first(half_norms, first, left, SIDE) + _line_sums(square))


@kernel
def _bound(shifted: Singles, codes: Codes, half_norms: Singles, square: Indices, scores: Singles) -> None:
    """Fill `scores` with lower bounds for one row, by the method of the `int8` module."""
    octets = np.zeros((1, 4 * codes.words.shape[1]), np.int8)
    figures = np.zeros((2, 1), np.float32)
    lost = encode(shifted, octets, np.zeros((len(codes.starts), 1), np.int32), figures[0], figures[1])
    step = figures[0, 0]
    error = figures[1, 0] * (lost + codes.relative_error * (1 + lost)) * 1.01
    words = octets.view(np.int32)
    centers = codes.words.view(np.int8)
    # A lane's columns span the stretches here, so `starts` does not fit, and the centres take the bias instead.
    start = zeros = simd.splat(np.int32(0), SIDE)
    biases = simd.reinterpret(simd.splat(np.uint8(BIAS), REGISTER_BYTES), np.int32)
    for word in range(0, words.size, SIDE):
        start -= simd.widen(simd.add_byte_products(zeros, biases, simd.load(words, (0, word), SIDE)))
    for first in range(0, len(half_norms), SIDE):
        left = len(half_norms) - first
        for offset in range(min(SIDE, left)):
            total = start
            for word in range(0, words.size, SIDE):
                theirs = simd.load(centers, (first + offset, 4 * word), REGISTER_BYTES)
                biased = simd.reinterpret(theirs + BIAS, np.int32)
                total += simd.widen(simd.add_byte_products(zeros, biased, simd.load(words, (0, word), SIDE)))
            simd.store(square, (offset, 0), total)
        products = simd.convert(_line_sums(square), np.float32)
        least = simd.load_first(half_norms, first, left, SIDE) - simd.load_first(codes.norms, first, left, SIDE) * error
        simd.store(scores, (first, 0), products * step * simd.load_first(codes.steps, first, left, SIDE) + least)


@inline
def _line_sums(square: Singles | Indices) -> Vector:
    simd.transpose_square(square, (0, 0))
    total = simd.load(square, (0, 0), SIDE)
    for line in range(1, SIDE):
        total += simd.load(square, (line, 0), SIDE)
    return total


@inline
def _lowest(scores: Singles, count: int) -> int:
    least = simd.splat(np.float32(np.inf), SIDE)
    for first in range(0, count, SIDE):
        least = simd.smaller(simd.load(scores, (first, 0), SIDE), least)
    lowest = simd.least_lane(least)
    for first in range(0, count, SIDE):
        lanes = simd.lane_bits(simd.load(scores, (first, 0), SIDE) == lowest)
        if lanes:
            return min(first + int(simd.lowest_bit(lanes)), count - 1)
    return 0
