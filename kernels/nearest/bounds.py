"""Keeps bounds for wide rows, so that most keep their label without being read, or after meeting a few centres.

Each row has an upper bound on the distance to its own centre, a lower bound for each group of the others, and the
least of those (after Elkan, Hamerly, and Ding's Yinyang). A bound is stored with the travel of its centres up to then
added in, so it stays true as they move on and is never rewritten for that. Distances are in the units of the packed
centres. The bounds are a cache: dropping them changes no answer.
"""

import math
from typing import NamedTuple

import numpy as np

from evermeans.kernels.distance import quick_distance
from evermeans.kernels.nearest.float32 import SIDE, TILE, UNDERFLOW, WIDEST_MARGIN, shift_row
from evermeans.kernels.nearest.packing import PackedCenters
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Indices, Points, Singles
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.kernels.runtime.lazy_rows import Rows, gathered
from evermeans.kernels.runtime.simd import Vector
from evermeans.kernels.runtime.threads import run_chunks

LEAST_WIDTH, LEAST_VALUES = 64, 16_000  # of the centres; below these, scoring a tile is as quick as keeping bounds
UP, DOWN = 1 + 2.0**-21, 1 - 2.0**-21  # past the rounding of a few float32 steps
OWN, RIVAL = 0, 1
AHEAD = 4  # rows whose memory is fetched early


class Bounds(NamedTuple):
    """Holds each row's distance bounds, and how far the centres have travelled."""

    outer: Singles  # (slots, 2): OWN, and the least for any RIVAL. An OWN that is not finite means no bounds.
    lower: Singles  # (slots, groups)
    center_travel: Singles
    group_travel: Singles  # the longest move in each group, summed over the sweeps; and last, the longest of all
    group_size: int


class Meeting(NamedTuple):
    """Says which rows are scored against which centres, so that their bounds can be written."""

    bounds: Bounds
    slots: Indices
    ids: Indices  # rising
    is_whole: bool  # the bounds are written afresh; otherwise they already hold for the other centres
    labels: Indices  # that the lower bounds leave out; in a whole meeting, the array that gets the nearest centres
    reaches: Singles  # gets an upper bound on the distance to the nearest of these centres


def group_shape(clusters: int, width: int, itemsize: int) -> tuple[int, int]:
    """Return how many groups of centres to keep bounds for, and their size, or zeros if bounds would not pay.

    The bounds then take up to a quarter of the memory that float32 or float64 rows do, and a third of narrow rows'.
    """
    most_groups = width * itemsize // (16 if itemsize > 2 else 12) // SIDE * SIDE
    if width < LEAST_WIDTH or clusters * width < LEAST_VALUES or clusters < 2 * SIDE or not most_groups:
        return 0, 0
    size = -(-clusters // most_groups)
    # Groups come SIDE at a time, so make them larger where the last of those would be mostly padding.
    size = -(-clusters // (max(round(clusters / size / SIDE), 1) * SIDE))
    return -(-clusters // (size * SIDE)) * SIDE, size


@kernel
def center_moves(before: Doubles, after: Doubles, scale: float) -> Doubles:
    """Return how far each centre has moved: infinity if it is new, and NaN if it is dead.

    No real move overflows, since values past LARGEST_VALUE are refused.
    """
    moves = np.empty(len(after))
    for center in range(len(after)):
        is_new = math.isnan(before[center, 0]) and not math.isnan(after[center, 0])
        moves[center] = np.inf if is_new else math.sqrt(quick_distance(after, center, before, center)) * scale
    return moves


@kernel
def add_travel(bounds: Bounds, moves: Doubles, limit: float) -> None:
    """Add the centres' moves to their travel in `bounds`. Every row must then meet those beyond the `limit`."""
    outer, lower, center_travel, group_travel, size = bounds
    longest = 0.0
    for group in range(lower.shape[1]):
        group_move = 0.0
        for center in range(group * size, min((group + 1) * size, len(moves))):
            move = moves[center]
            if math.isnan(move):
                center_travel[center] = np.inf  # which voids the bounds of all its rows
            elif move > 0:
                center_travel[center] = (center_travel[center] + move + UNDERFLOW) * UP if move < np.inf else 0
                group_move = max(group_move, move + UNDERFLOW if move <= limit else 0.0)
        if group_move == np.inf:  # a new centre may be near any row
            for row in range(len(lower)):
                lower[row, group] = 0
                outer[row, RIVAL] = 0
        elif group_move:
            group_travel[group] = (group_travel[group] + group_move) * UP
            longest = max(longest, group_move)
    group_travel[-1] = (group_travel[-1] + longest) * UP


def unproven(
    points: Rows, rows: Indices, labels: Indices, packed: PackedCenters, bounds: Bounds, margins: Singles, threads: int
) -> Indices:
    """Return the places among `rows` of those whose label may not hold, and write the others' `margins`."""
    places = np.empty(len(rows), np.int32)
    most_groups = len(packed.centers) // (8 if packed.codes else 3)
    frame = packed.negated, packed.origin, packed.scale, most_groups // bounds.group_size

    def prove_part(part: slice) -> Indices:
        doubted = places[part][: _prove(rows, part.start, part.stop, labels, bounds, margins, places[part])]
        bounded = doubted[margins[doubted] > -np.inf]
        for some, floats, float_rows in gathered(points, rows[bounded]):
            _prove_by_reading(floats, float_rows, rows, bounded[some], labels, bounds, *frame, margins)
        return doubted[~(margins[doubted] > 0)]

    parts = run_chunks(prove_part, len(rows), 10 + points.shape[1] / 16 + bounds.lower.shape[1] / 16, threads)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@inline
def record_tile(
    meeting: Meeting, start: int, reach: Vector, scores: Singles, base: Vector, shrink: float, spare: Singles
) -> None:
    """Write the lower bounds and reaches of the meeting's tile of rows from `start` on, using `spare` as scratch.

    (base + 2·score)·shrink must be at most the squared distance.
    """
    (outer, lower, _, group_travel, size), slots, ids, is_whole, labels, reaches = meeting
    rows = slots[start : start + TILE]
    label = simd.load_first(labels, start, len(rows), TILE)
    overall = far = simd.splat(np.float32(WIDEST_MARGIN), TILE)
    place = 0
    for first in range(0, lower.shape[1], SIDE):
        for lane in range(len(rows)):
            simd.prefetch(lower, (rows[lane], first))
        for group in range(first, first + SIDE):
            least = far
            while place < len(ids) and ids[place] < (group + 1) * size:
                least = simd.smaller(simd.where(label == ids[place], far, simd.load(scores, (place, 0), TILE)), least)
                place += 1
            least = simd.sqrt(simd.larger((base + least + least) * shrink, 0))
            overall = simd.smaller(least, overall)
            simd.store(spare, (group - first, 0), (least + group_travel[group]) * DOWN)
        for first_lane in range(0, len(rows), SIDE):
            simd.transpose_square(spare, (0, first_lane))
            for lane in range(first_lane, min(first_lane + SIDE, len(rows))):
                line = simd.load(spare, (lane - first_lane, first_lane), SIDE)
                line = line if is_whole else simd.smaller(simd.load(lower, (rows[lane], first), SIDE), line)
                simd.store(lower, (rows[lane], first), line)
    simd.store_first(reaches, start, len(rows), reach)
    simd.store(spare, (0, 0), (overall + group_travel[-1]) * DOWN)
    for lane in range(len(rows)):
        outer[rows[lane], RIVAL] = spare[0, lane] if is_whole else min(outer[rows[lane], RIVAL], spare[0, lane])


@kernel
def record_own(meeting: Meeting, nearest: Indices) -> None:
    """End a meeting by writing its rows' OWN bounds. `nearest` indexes its ids."""
    (outer, _, center_travel, _, _), slots, ids, is_whole, labels, reaches = meeting
    for place in range(len(slots)):
        row, label, center = slots[place], labels[place], ids[nearest[place]]
        if is_whole or (center == label and outer[row, OWN] < np.inf):
            outer[row, OWN] = reaches[place] * UP - center_travel[center] * DOWN
        elif label >= 0 and reaches[place] < outer[row, OWN] + center_travel[label]:
            outer[row, OWN] = np.inf  # its label is likely to change, and a proof would be wasted


@kernel
def _prove(
    rows: Indices, start: int, stop: int, labels: Indices, bounds: Bounds, margins: Singles, places: Indices
) -> int:
    """List in `places` those of rows[start:stop] whose label the bounds cannot prove, and return how many.

    It makes two passes, the second over what the first could not prove, so that it can fetch its memory ahead.
    """
    outer, lower, center_travel, group_travel, _ = bounds
    count = 0
    for place in range(start, stop):
        row = rows[place]
        own = (outer[row, OWN] + center_travel[labels[row]]) * UP if labels[row] >= 0 else np.inf
        margins[place] = (outer[row, RIVAL] - group_travel[-1]) * DOWN - own
        places[count] = place
        count += not margins[place] > 0

    waiting, count = count, 0
    for turn in range(waiting):
        place = places[turn]
        row, later = rows[place], rows[places[min(turn + AHEAD, waiting - 1)]]
        if margins[place] > -np.inf:
            for group in range(0, lower.shape[1], 16):
                simd.prefetch(lower, (later, group))
            margins[place] = _margin(bounds, row, labels[row])
        places[count] = place
        count += not margins[place] > 0
    return count


@kernel
def _prove_by_reading(
    floats: Points,
    float_rows: Indices,
    rows: Indices,
    places: Indices,
    labels: Indices,
    bounds: Bounds,
    negated: Singles,
    origin: Points,
    scale: float,
    most_groups: int,
    margins: Singles,
) -> None:
    """Tighten the bounds of rows[places], whose values are floats[float_rows], and write their `margins`."""
    shifted = np.empty((1, negated.shape[1]), np.float32)
    groups = np.empty(bounds.lower.shape[1], np.int32)
    for turn in range(len(places)):
        row, later = rows[places[turn]], float_rows[min(turn + 1, len(places) - 1)]
        norm = shift_row(floats, float_rows[turn], origin, scale, shifted, later)
        error = math.sqrt(norm) * 2.0**-21 + UNDERFLOW**0.5
        margins[places[turn]] = _tighten(bounds, row, labels[row], shifted, error, negated, groups, most_groups)


@inline
def _margin(bounds: Bounds, row: int, label: int) -> float:
    """Return the margin that the row's group bounds prove, and note the least of them as its RIVAL."""
    outer, lower, center_travel, group_travel, _ = bounds
    least = simd.splat(np.float32(WIDEST_MARGIN), SIDE)
    for group in range(0, lower.shape[1], SIDE):
        least = simd.smaller(simd.load(lower, (row, group), SIDE) - simd.load(group_travel, group, SIDE), least)
    rival = max(simd.least_lane(least), 0) * DOWN
    outer[row, RIVAL] = (rival + group_travel[-1]) * DOWN
    margin: float = rival - (outer[row, OWN] + center_travel[label]) * UP
    return margin


@inline
def _tighten(
    bounds: Bounds, row: int, label: int, shifted: Singles, error: float, negated: Singles, groups: Indices, most: int
) -> float:
    """Measure the row against its own centre and the groups that may be as near, and return its margin then.

    Rounding the row and a centre to float32 moves their distance by at most `error`, beside a share of itself.
    """
    outer, lower, center_travel, group_travel, size = bounds
    rounding = (shifted.size / SIDE + 24) * 2.0**-24
    own = _distance(shifted, negated, label) * (1 + rounding) + error
    # With the row at hand, it pays to renew bounds that are soon to fail too.
    reach = own + (own - min(outer[row, RIVAL] - group_travel[-1], own)) + own * 2.0**-8
    outer[row, OWN] = own * UP - center_travel[label] * DOWN
    count = 0
    for first in range(0, lower.shape[1], SIDE):
        lanes = simd.lane_bits(simd.load(lower, (row, first), SIDE) - simd.load(group_travel, first, SIDE) <= reach)
        while lanes:
            groups[count] = first + simd.lowest_bit(lanes)
            lanes &= lanes - 1
            count += 1
    if count > most or not own < WIDEST_MARGIN:
        return 0.0
    for group in groups[:count]:
        least = WIDEST_MARGIN
        for center in range(group * size, min((group + 1) * size, len(center_travel))):
            if center != label and center_travel[center] < np.inf:
                least = min(least, _distance(shifted, negated, center) * (1 - rounding) - error)
        lower[row, group] = (max(least, 0) + group_travel[group]) * DOWN
    return _margin(bounds, row, label)


@inline
def _distance(shifted: Singles, negated: Singles, center: int) -> float:
    total = simd.splat(np.float32(0), SIDE)
    for column in range(0, shifted.size, SIDE):
        difference = simd.load(shifted, (0, column), SIDE) + simd.load(negated, (center, column), SIDE)
        total = simd.multiply_add(difference, difference, total)
    return math.sqrt(simd.add_lanes(total))
