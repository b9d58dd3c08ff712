"""Screens very many centres a share at a time, so that a tile's scores stay in the cache."""

import math
from collections.abc import Callable

import numpy as np

from evermeans.kernels.distance import squared_distance
from evermeans.kernels.nearest.bounds import DOWN, RIVAL, Meeting
from evermeans.kernels.nearest.float32 import TILE, WIDEST_MARGIN
from evermeans.kernels.nearest.labels import UNLABELLED
from evermeans.kernels.nearest.packing import PackedCenters, run_of
from evermeans.kernels.nearest.verify import precision, safe_margin
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, Points, Singles
from evermeans.kernels.runtime.jit import kernel

SHARE = 2**21 // (4 * TILE)  # centres, whose scores for a tile take 2 MB


def are_many(packed: PackedCenters) -> bool:
    """Return whether these centres are screened in shares."""
    return len(packed.centers) > 2 * SHARE


def shares_of(packed: PackedCenters) -> dict[int, PackedCenters]:
    """Return the shares that have a live centre, by the place of their first, or none if the centres are not many."""
    firsts = range(0, len(packed.centers) if are_many(packed) else 0, SHARE)
    return {first: run_of(packed, first, SHARE) for first in firsts if packed.half_norms[first:][:SHARE].min() < np.inf}


def assign_in_shares(
    assign_rows: Callable[..., None],
    points: Points,
    rows: Indices,
    packed: PackedCenters,
    shares: dict[int, PackedCenters],
    nearest: Indices,
    margins: Singles,
    meeting: Meeting | None,
) -> None:
    """Do what `assign_rows` would do with all the centres, by calling it for each share."""
    found = np.empty((len(shares), len(rows)), np.int32)
    gaps = np.empty((len(shares), len(margins)), np.float32)
    reaches = np.empty(found.shape, np.float32)
    meets_all = meeting is not None and len(meeting.ids) == len(meeting.bounds.center_travel)
    if meeting and meets_all:  # no row's own centre is known yet, so the bounds will count it as a rival at first
        meeting.bounds.lower[meeting.slots] = np.inf
        meeting = meeting._replace(labels=np.full(len(rows), UNLABELLED, np.int32))
    for place, (first, share) in enumerate(shares.items()):
        own = meeting and meeting._replace(ids=meeting.ids[first:][:SHARE], reaches=reaches[place])
        assign_rows(points, rows, *share, found[place], gaps[place], own)
    rivals = _pick(
        points, rows, packed.centers, packed.origin, packed.scale, np.array(list(shares)), found, gaps, nearest, margins
    )
    if meeting:
        reaches.min(axis=0, out=meeting.reaches)
    if meeting and meets_all:
        outer, lower, _, group_travel, size = meeting.bounds
        lower[meeting.slots, nearest // size] = (rivals + group_travel[nearest // size]) * DOWN
        outer[meeting.slots, RIVAL] = (rivals + group_travel[-1]) * DOWN


@kernel
def _pick(
    points: Points,
    rows: Indices,
    centers: Doubles,
    origin: Points,
    scale: float,
    firsts: Longs,
    found: Indices,
    gaps: Singles,
    nearest: Indices,
    margins: Singles,
) -> Doubles:
    """Write each row's `nearest` and margin, by float64, from each share's. Return how near its rivals may be."""
    rounding = precision(points.shape[1], origin, scale)[0]
    rivals = np.empty(len(rows))
    for place in range(len(rows)):
        label, least, rival = -1, np.inf, WIDEST_MARGIN
        for share in range(len(found)):
            if found[share, place] >= 0:
                center = firsts[share] + found[share, place]
                distance = squared_distance(points, rows[place], centers, center)
                rival = min(rival, math.sqrt(max(distance, least)) * scale)
                if distance < least:
                    label, least = center, distance
                    rival = min(rival, math.sqrt(distance) * scale + (gaps[share, place] if len(margins) else 0))
        nearest[place], rivals[place] = label, rival
        if len(margins):
            margins[place] = safe_margin(math.sqrt(least) * scale, rival, rounding)
    return rivals
