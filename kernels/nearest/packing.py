"""Lays centres out for the screens: about a nearby origin, scaled by a power of two, in float32 and int8."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evermeans.kernels.nearest.float32 import GROUP, SIDE
from evermeans.kernels.nearest.int8 import Codes, encode_centers
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Indices, Points, Singles, aligned_zeros
from evermeans.kernels.runtime.jit import inline, kernel

LANES = 8


class PackedCenters(NamedTuple):
    """Holds centres ready for rows of one dtype. A dead centre is NaN and never wins."""

    centers: Doubles  # (k, d), as given
    negated: Singles  # (origin - centre) * scale, padded with zeros both ways
    half_norms: Singles  # infinite for dead centres and padding
    origin: Points  # in the rows' dtype, padded with zeros
    scale: float  # margins come in distances times this
    codes: Codes | None  # where the int8 screen pays


def pack_centers(centers: Doubles, dtype: np.dtype[np.floating]) -> PackedCenters:
    """Lay centres (k, d) out for screening rows of that dtype."""
    count, width = centers.shape
    negated = aligned_zeros((count + -count % GROUP, width + -width % SIDE), np.float32)
    half_norms = np.empty(len(negated), np.float32)
    origin = np.zeros(negated.shape[1], dtype)
    scale = pack(centers, negated, half_norms, origin)
    return PackedCenters(centers, negated, half_norms, origin, scale, encode_centers(negated, width))


def repacked(packed: PackedCenters, centers: Doubles) -> PackedCenters:
    """Pack the same centres in their new places, rounding only those that moved to float32 again.

    It overwrites the arrays of `packed`, which must not be used afterwards.
    """
    before, negated, half_norms, origin, scale, codes = packed
    if not _repack(before, centers, origin, scale, negated, half_norms):
        return pack_centers(centers, origin.dtype)
    return PackedCenters(
        centers, negated, half_norms, origin, scale, codes and encode_centers(negated, len(centers[0]))
    )


def subset(packed: PackedCenters, ids: Indices) -> PackedCenters:
    """Return just these centres, packed as they were."""
    centers, negated, half_norms, origin, scale, codes = packed
    padded = np.concatenate([ids, ids[:1].repeat(-len(ids) % GROUP)])
    half_norms = half_norms[padded]
    half_norms[len(ids) :] = np.inf
    if codes:
        words, starts = _lines(codes.words, padded), codes.starts.take(padded, axis=1)
        codes = Codes(words, starts, codes.steps[padded], codes.norms[padded], codes.relative_error)
    return PackedCenters(centers[ids], _lines(negated, padded), half_norms, origin, scale, codes)


def slice_of(packed: PackedCenters, first: int, count: int) -> PackedCenters:
    """Return a view of up to that many centres from the `first` on. Both are multiples of GROUP."""
    centers, negated, half_norms, origin, scale, codes = packed
    run = slice(first, first + count)
    if codes:
        starts = np.ascontiguousarray(codes.starts[:, run])
        codes = Codes(codes.words[run], starts, codes.steps[run], codes.norms[run], codes.relative_error)
    return PackedCenters(centers[run], negated[run], half_norms[run], origin, scale, codes)


def _lines(matrix: NDArray[Any], ids: Indices) -> NDArray[Any]:
    lines = aligned_zeros((len(ids), matrix.shape[1]), matrix.dtype.type)
    return matrix.take(ids, axis=0, out=lines, mode="clip")  # the default mode would copy twice


@kernel
def pack(centers: Doubles, negated: Singles, half_norms: Singles, origin: Points) -> float:
    """Fill in `negated`, `half_norms` and `origin` for `PackedCenters`, and return the scale.

    `negated` and `origin` must start as zeros.
    """
    count, width = centers.shape
    middle = np.zeros(len(origin))
    spans = np.empty(count)
    for center in range(count):
        spans[center] = centers[center, 0] * 0
    # The mean of the centres that are no farther than most from the mean, which a few cannot drag off the data.
    _average(centers, spans, 0.0, middle)
    _average(centers, spans, _measure(centers, middle, spans)[0], middle)
    for column in range(width):
        origin[column] = middle[column]
        middle[column] = origin[column]
    # The cap keeps the scale within the rows' dtype, and proven gaps far above float64's own underflow.
    exponent = min(-math.frexp(_measure(centers, middle, spans)[1])[1], 120 if origin.itemsize == 4 else 400)
    scale = math.ldexp(1.0, exponent)
    for center in range(len(half_norms)):
        half_norms[center] = np.inf
    for center in range(count):
        _pack_one(centers, center, origin, scale, negated, half_norms)
    return scale


@kernel
def _repack(
    before: Doubles, centers: Doubles, origin: Points, scale: float, negated: Singles, half_norms: Singles
) -> bool:
    """Pack again the centres that moved. Return False if one has gone too far for this scale."""
    for center in range(len(centers)):
        for column in range(0, centers.shape[1], LANES):
            if simd.lane_bits(_load(before, center, column) == _load(centers, center, column)) != 2**LANES - 1:
                if _pack_one(centers, center, origin, scale, negated, half_norms) > 4:
                    return False
                break
    return True


@inline
def _pack_one(
    centers: Doubles, center: int, origin: Points, scale: float, negated: Singles, half_norms: Singles
) -> float:
    """Pack one centre, and return its squared length, or 0 if it is dead."""
    width = centers.shape[1]
    norm = simd.splat(0.0, LANES)
    is_dead = math.isnan(centers[center, 0])
    for column in range(0, width, LANES):
        middle = simd.convert(simd.load_first(origin, column, width - column, LANES), np.float64)
        rounded = simd.convert(((middle if is_dead else _load(centers, center, column)) - middle) * -scale, np.float32)
        simd.store_first(negated, (center, column), width - column, rounded)
        norm += simd.convert(rounded, np.float64) * simd.convert(rounded, np.float64)
    length: float = simd.add_lanes(norm)
    half_norms[center] = np.inf if is_dead else length / 2
    return length


@inline
def _load(centers: Doubles, center: int, column: int) -> simd.Vector:
    return simd.load_first(centers, (center, column), centers.shape[1] - column, LANES)


@inline
def _average(centers: Doubles, spans: Doubles, limit: float, mean: Doubles) -> None:
    """Write to `mean` the mean of the centres whose span is within the limit."""
    for column in range(0, centers.shape[1], LANES):
        total = simd.splat(0.0, LANES)
        count = 0
        for center in range(len(centers)):
            if spans[center] <= limit:
                total += _load(centers, center, column)
                count += 1
        simd.store_first(mean, column, centers.shape[1] - column, total / count)


@inline
def _measure(centers: Doubles, point: Doubles, spans: Doubles) -> tuple[float, float]:
    """Fill `spans` with each centre's city-block distance to the point.

    Return their mean, rounded up, and the largest.
    """
    width = centers.shape[1]
    total = 0.0
    largest = 0.0
    live = 0
    for center in range(len(centers)):
        span = simd.splat(0.0, LANES)
        for column in range(0, width, LANES):
            span += simd.absolute(
                _load(centers, center, column) - simd.load_first(point, column, width - column, LANES)
            )
        spans[center] = simd.add_lanes(span)
        if not math.isnan(spans[center]):
            total += spans[center]
            largest = max(largest, spans[center])
            live += 1
    return min(total / live * 1.1 + 1e-300, largest), largest
