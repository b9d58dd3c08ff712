"""Finds nearest centres by screening tiles of rows, and uses float64 for whatever the screens cannot prove."""

import numpy as np

from evermeans.kernels.nearest.bounds import Bounds, Meeting, record_own, record_tile
from evermeans.kernels.nearest.few_rows import assign_each
from evermeans.kernels.nearest.float32 import (
    SIDE,
    TILE,
    UNDERFLOW,
    WIDEST_MARGIN,
    load_tile,
    no_leaders,
    score_tile,
    squared_norms,
)
from evermeans.kernels.nearest.int8 import Codes, bound_tile, refine_tile
from evermeans.kernels.nearest.packing import PackedCenters
from evermeans.kernels.nearest.sections import are_many, assign_in_sections, sections_of
from evermeans.kernels.nearest.verify import precision, settle_row
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Indices, Points, Singles
from evermeans.kernels.runtime.jit import kernel
from evermeans.kernels.runtime.lazy_rows import Rows, gathered
from evermeans.kernels.runtime.threads import LEAST_SHARE_NS, run_chunks

FIRST_ROWS = np.arange(2**16, dtype=np.int32)
NO_MARGINS = np.empty(0, np.float32)
FEW_ROWS = 20 if TILE == 64 else 12  # very wide rows that take as long one by one as in a tile
TWO_TILES = 2 * TILE
ALL_LANES = -1 if TILE == 64 else 2**TILE - 1


def nearest_centers(points: Rows, packed: PackedCenters, threads: int) -> Indices:
    """Return each point's nearest centre: the lowest id on a tie, and -1 if no distance is finite."""
    if not isinstance(points, np.ndarray) or (are_many(packed) and not are_few(points, packed)):
        return assign(points, np.arange(len(points), dtype=np.int32), packed, NO_MARGINS, threads)
    labels = np.empty(len(points), np.int32)
    if are_few(points, packed):
        assign_each(points, *packed, labels)
        return labels
    if len(points) * (row_ns := row_ns_for(packed)) < LEAST_SHARE_NS:
        assign_rows(points, FIRST_ROWS[: len(points)], *packed, labels, NO_MARGINS, None)
        return labels

    def label_part(part: slice) -> None:
        for start in range(part.start, part.stop, len(FIRST_ROWS)):
            some = slice(start, min(start + len(FIRST_ROWS), part.stop))
            assign_rows(points[some], FIRST_ROWS[: some.stop - start], *packed, labels[some], NO_MARGINS, None)

    run_chunks(label_part, len(points), row_ns, threads, least_rows_for(packed))
    return labels


def assign(
    points: Rows,
    rows: Indices,
    packed: PackedCenters,
    margins: Singles,
    threads: int,
    bounds: Bounds | None = None,
    among: tuple[Indices, Indices] | None = None,
) -> Indices:
    """Return the nearest centres of points[rows].

    `margins` (len(rows),) gets a lower bound on how much farther the next centre is, times `packed.scale`. The rows'
    `bounds`, if given, are written too. If only some centres are packed, `among` is their ids and the rows' labels.
    """
    nearest = np.empty(len(rows), np.int32)
    row_ns = row_ns_for(packed)
    if not bounds and isinstance(points, np.ndarray) and len(rows) * row_ns < 2 * LEAST_SHARE_NS:
        assign_rows(points, rows, *packed, nearest, margins, None)  # what follows would take longer than the work
        return nearest
    ids, labels = among or (np.arange(len(packed.centers) if bounds else 0, dtype=np.int32), nearest)
    sections = sections_of(packed)

    def label_part(part: slice) -> None:
        for some, floats, places in gathered(points, rows[part]):
            found, own_margins = nearest[part][some], margins[part][some]
            reaches = np.empty(len(found) if bounds else 0, np.float32)
            meeting = bounds and Meeting(bounds, rows[part][some], ids, not among, labels[part][some], reaches)
            if sections:
                assign_in_sections(assign_rows, floats, places, packed, sections, found, own_margins, meeting)
            else:
                assign_rows(floats, places, *packed, found, own_margins, meeting)
            if meeting:
                record_own(meeting, found)

    run_chunks(label_part, len(rows), row_ns, threads, least_rows_for(packed))
    return nearest


def are_few(points: Points, packed: PackedCenters) -> bool:
    """Return whether a tile would be so empty that it is quicker to screen these points one at a time."""
    width: float = points.shape[1] / 4 if packed.codes else points.shape[1]
    return len(points) * (width + 100) < FEW_ROWS * (width + 8)


def least_rows_for(packed: PackedCenters) -> int:
    """Return how many rows a chunk needs, to be worth the fresh memory for a tile's scores."""
    return 1 + len(packed.centers) // 128


def row_ns_for(packed: PackedCenters) -> float:
    """Return about how many nanoseconds it takes to screen one row."""
    count = len(packed.centers)
    width = int(packed.centers.shape[1])
    return 2 + width / 8 + count * ((width / 4 if packed.codes else width) + 4) / 120


@kernel
def assign_rows(
    points: Points,
    rows: Indices,
    centers: Doubles,
    negated: Singles,
    half_norms: Singles,
    origin: Points,
    scale: float,
    codes: Codes | None,
    labels: Indices,
    margins: Singles,
    meeting: Meeting | None,
) -> None:
    """Write the nearest centres of points[rows] to `labels`, a tile at a time.

    It also writes `margins`, unless that is empty, and the bounds of the `meeting`, unless that is None. The arguments
    from `centers` to `codes` are the fields of `PackedCenters`.
    """
    width = points.shape[1]
    height = negated.shape[1]
    scratch = np.empty((2 * height + len(negated) + 2) * TILE, np.float32)
    aligned = -np.int64(scratch.ctypes.data) // 4 % SIDE
    scratch = scratch[aligned : aligned + len(scratch) - TILE].reshape(-1, TILE)
    tile = scratch[:height]
    scores = scratch[2 * height + 1 :]
    upcoming = np.empty(TWO_TILES, np.int32)
    contenders = np.empty(0 if codes is None else len(negated), np.int32)
    rounding, row_scale = precision(width, origin, scale)
    leaders = no_leaders()
    int8_pays = codes is not None
    for start in range(0, len(rows), TILE):
        filled = min(TILE, len(rows) - start)
        simd.store(upcoming, 0, simd.load_first(rows, start, len(rows) - start, TWO_TILES))  # row 0 fills the end
        load_tile(points, upcoming, origin, row_scale, tile)
        if codes is not None:  # noqa: SIM102, as Numba drops this branch only if the test stands alone
            if int8_pays:
                words = scratch[height : height + (width + 3) // 4].view(np.int32)
                limits = scratch[2 * height]
                likeliest, error = bound_tile(tile, words, codes, half_norms, scores)
                room = error * min(len(margins), 1)  # the discard set wants the narrow margins to be accurate
                some = rows[start : start + filled]
                leaders, int8_pays = refine_tile(
                    points,
                    some,
                    origin,
                    row_scale,
                    negated,
                    half_norms,
                    codes,
                    likeliest,
                    room,
                    scores,
                    limits,
                    contenders,
                )
        if not int8_pays:
            leaders = score_tile(tile, width, negated, half_norms, scores)
        label, best, second = leaders
        norm = squared_norms(tile, width)
        error = simd.multiply_add(norm, 6 * rounding, UNDERFLOW)
        nearest_at_most = simd.sqrt((best + best + norm + error) * (1 / (1 - 3 * rounding)))
        second_at_least = simd.sqrt((second + second + norm - error) * (1 / (1 + 3 * rounding)))
        margin = second_at_least - nearest_at_most
        simd.store_first(labels, start, filled, label)
        if len(margins):
            simd.store_first(margins, start, filled, simd.smaller(margin, WIDEST_MARGIN))
        unproven = simd.lane_bits(margin > 0) ^ ALL_LANES
        for lane in range(filled if unproven else 0):
            if unproven >> lane & 1:
                base = np.float64(simd.lane(norm, lane)) - simd.lane(error, lane)
                reach = simd.lane(nearest_at_most, lane)
                labels[start + lane], exact_margin = settle_row(
                    points, rows[start + lane], centers, scale, scores, lane, base, reach, rounding
                )
                if len(margins):
                    margins[start + lane] = exact_margin
        if meeting is not None:
            record_tile(meeting, start, nearest_at_most, scores, norm - error, 1 / (1 + 3 * rounding), tile)
