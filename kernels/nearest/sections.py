"""Screens very many centres a section at a time, so that a tile's scores stay in the cache."""

import math
from collections.abc import Callable

import numpy as np

from evermeans.kernels.distance import squared_distance
from evermeans.kernels.nearest.bounds import DOWN, RIVAL, Meeting
from evermeans.kernels.nearest.float32 import TILE, WIDEST_MARGIN
from evermeans.kernels.nearest.labels import UNLABELLED
from evermeans.kernels.nearest.packing import PackedCenters, slice_of
from evermeans.kernels.nearest.verify import precision, safe_margin
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, Points, Singles
from evermeans.kernels.runtime.jit import kernel

SECTION = 2**21 // (4 * TILE)  # centres, whose scores for a tile take 2 MB


def are_many(packed: PackedCenters) -> bool:
    """Return whether these centres are screened in sections."""
    return len(packed.centers) > 2 * SECTION


def sections_of(packed: PackedCenters) -> dict[int, PackedCenters]:
    """Return the sections that have a live centre, by the place of their first, or none if the centres are not many."""
    firsts = range(0, len(packed.centers) if are_many(packed) else 0, SECTION)
    return {
        first: slice_of(packed, first, SECTION)
        for first in firsts
        if packed.half_norms[first:][:SECTION].min() < np.inf
    }


def assign_in_sections(
    assign_rows: Callable[..., None],
    points: Points,
    rows: Indices,
    packed: PackedCenters,
    sections: dict[int, PackedCenters],
    nearest: Indices,
    margins: Singles,
    meeting: Meeting | None,
) -> None:
    """Do what `assign_rows` would do with all the centres, by calling it for each section."""
    found = np.empty((len(sections), len(rows)), np.int32)
    found_margins = np.empty((len(sections), len(margins)), np.float32)
    reaches = np.empty(found.shape, np.float32)
    partial = meeting and meeting._replace(is_whole=False)
    if meeting and partial and meeting.is_whole:  # no row's own centre is known yet, so it counts as a rival
        meeting.bounds.lower[meeting.slots] = np.inf
        partial = partial._replace(labels=np.full(len(rows), UNLABELLED, np.int32))
    for place, (first, section) in enumerate(sections.items()):
        its_meeting = partial and partial._replace(ids=partial.ids[first:][:SECTION], reaches=reaches[place])
        assign_rows(points, rows, *section, found[place], found_margins[place], its_meeting)
    rivals = _pick(
        points,
        rows,
        packed.centers,
        packed.origin,
        packed.scale,
        np.array(list(sections)),
        found,
        found_margins,
        nearest,
        margins,
    )
    if meeting:
        reaches.min(axis=0, out=meeting.reaches)
    if meeting and meeting.is_whole:  # now mend the bounds that this spoilt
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
    found_margins: Singles,
    nearest: Indices,
    margins: Singles,
) -> Doubles:
    """Write each row's `nearest` and margin, by float64, from each section's. Return how near its rivals may be."""
    rounding = precision(points.shape[1], origin, scale)[0]
    rivals = np.empty(len(rows))
    for place in range(len(rows)):
        label, least, rival = -1, np.inf, WIDEST_MARGIN
        for section in range(len(found)):
            if found[section, place] >= 0:
                center = firsts[section] + found[section, place]
                distance = squared_distance(points, rows[place], centers, center)
                rival = min(rival, math.sqrt(max(distance, least)) * scale)
                if distance < least:
                    label, least = center, distance
                    rival = min(
                        rival, math.sqrt(distance) * scale + (found_margins[section, place] if len(margins) else 0)
                    )
        nearest[place], rivals[place] = label, rival
        if len(margins):
            margins[place] = safe_margin(math.sqrt(least) * scale, rival, rounding)
    return rivals
