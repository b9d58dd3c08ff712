"""Nests rows by their margin, so that a sweep meets only those near a border.

Level 0 is every row. Level t + 1 holds the rows of level t whose margin, under the centres references[t], may be below
cuts[t]. While no two centres have together moved as far as the cut from there, every row that the level left out keeps
its label. The discard set is a cache: dropping it changes no answer.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from evermeans.kernels.distance import LANES, quick_distance
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Flags, Indices, Longs, Singles
from evermeans.kernels.runtime.jit import inline, kernel

MOST_LEVELS = 16
SHRINK = 4  # a level passes on the quarter of its rows that lie nearest to a border
SMALLEST = 128  # rows; sweeping fewer saves nothing
SAMPLE = 32  # margins looked at to choose a cut
UNDERFLOW = 1e-150  # a move too small for its square to show


class Level(NamedTuple):
    """This is one level below level 0, as a state keeps it."""

    members: Iterable[Indices]  # in parts
    cut: float
    reference: Doubles | None  # None if it is that of the level above


class DiscardSet:
    """Tells which rows may change their label when the centres move, so that a sweep can skip the rest."""

    def __init__(self, clusters: int, width: int, new_members: Callable[[int], Callable[[], Indices]]) -> None:
        """`new_members` makes room for that many rows, and returns a function that gives a view of it."""
        self._new_members = new_members
        self._depth = 0  # levels below level 0
        self._cuts = np.zeros(MOST_LEVELS)
        self._references = np.empty((0, clusters, width))
        self._is_shared = np.zeros(MOST_LEVELS, bool)  # whether a level's reference is that of the one above
        self._starts = np.zeros(MOST_LEVELS + 1, np.int64)
        self._sizes = np.zeros(MOST_LEVELS, np.int64)
        self._capacity = 0
        self._members = new_members(0)  # each level has a region, half the size of the one before

    @property
    def nbytes(self) -> int:
        """Return the bytes that the levels and their reference centres take."""
        return 4 * self._capacity + self._references.nbytes

    def reserve(self, rows: int) -> None:
        """Make room for the levels of that many rows in all."""
        if rows <= self._capacity:
            return
        capacity = rows + rows // 4
        starts = capacity - (capacity >> np.arange(MOST_LEVELS + 1))
        members = self._new_members(capacity)
        for level in range(self._depth):
            members()[starts[level] :][: self._sizes[level]] = self._level(level)
        self._starts, self._members, self._capacity = starts, members, capacity
        levels = min(MOST_LEVELS, 1 + (capacity // SMALLEST).bit_length() * 2 // 3)
        if levels > len(self._references):
            references = np.empty((levels, *self._references.shape[1:]))
            references[: self._depth] = self._references[: self._depth]
            self._references = references

    def suspects(self, centers: Doubles) -> Indices | None:
        """Return the rows whose label may differ under these centres, or None for all rows. Follow it with `nest`."""
        self._depth = _valid_depth(centers, self._references, self._is_shared, self._cuts, self._depth)
        return self._level(self._depth - 1) if self._depth else None

    def nest(self, suspects: Indices, margins: Singles, scale: float, centers: Doubles) -> None:
        """Build deeper levels from the suspects' new margins, which it overwrites."""
        if len(suspects) > SMALLEST:
            self._depth = _nest(suspects, margins, scale, centers, *self._state())

    def nest_like(self, some: Indices, margins: Singles, scale: float, centers: Doubles) -> int:
        """Build deeper levels that suit just some of the suspects. Return the first, from which to `admit` them all."""
        first = self._depth
        self.nest(some, margins, scale, centers)
        self._sizes[first:] = 0
        return first

    def admit(self, rows: Indices, margins: Singles, scale: float, centers: Doubles, first_level: int = 0) -> None:
        """Put new rows into the levels that cannot rule them out. It overwrites the margins."""
        self._depth = _admit(rows, margins, scale, centers, first_level, *self._state())

    def levels(self) -> list[Level]:
        """Return views of the levels, outermost first."""
        return [
            Level([self._level(level)], float(self._cuts[level]), None if is_shared else self._references[level])
            for level, is_shared in enumerate(self._is_shared[: self._depth])
        ]

    def take_levels(self, levels: Iterable[Level]) -> None:
        """Start from the levels of another set of the same rows, as far as there is room for them."""
        for level, (parts, cut, reference) in zip(range(len(self._references)), levels, strict=False):
            end = self._starts[level]
            for part in parts:
                if end + len(part) > self._starts[level + 1]:
                    return
                self._members()[end : end + len(part)] = part
                end += len(part)
            self._sizes[level] = end - self._starts[level]
            self._cuts[level] = cut
            self._is_shared[level] = reference is None
            self._references[level] = np.nan if reference is None else reference
            self._depth = level + 1

    def innermost(self, centers: Doubles, most: int) -> tuple[Indices, float]:
        """Return the largest level of at most that many rows, and the slack from these centres for which it holds."""
        room = math.inf
        used = 0.0
        for level in range(self._depth):
            used = used if self._is_shared[level] else slack(centers, self._references[level])
            room = min(room, (self._cuts[level] - used) * (1 - 2.0**-20))
            if self._sizes[level] <= most:
                return self._level(level), float(room)
        return self._members()[:0], 0.0

    def _level(self, level: int) -> Indices:
        start = self._starts[level]
        return self._members()[start : start + self._sizes[level]]

    def _state(self) -> tuple[Doubles, Flags, Doubles, Indices, Longs, Longs, int]:
        return self._references, self._is_shared, self._cuts, self._members(), self._starts, self._sizes, self._depth


@inline
def _slack(centers: Doubles, reference: Doubles) -> float:
    """Return the sum of the two longest moves, rounded up, or infinity if a centre was born or has died."""
    longest, next_longest = 0.0, 0.0
    for center in range(len(centers)):
        move = quick_distance(centers, center, reference, center)
        if move > next_longest:
            longest, next_longest = max(move, longest), min(move, longest)
        elif math.isnan(centers[center, 0]) != math.isnan(reference[center, 0]):
            return np.inf
    return (math.sqrt(longest) + math.sqrt(next_longest)) * (1 + 2.0**-20) + UNDERFLOW


@kernel
def slack(centers: Doubles, reference: Doubles) -> float:
    """Return the most that any margin can have shrunk since the centres were at `reference`."""
    return _slack(centers, reference)


@kernel
def _valid_depth(centers: Doubles, references: Doubles, is_shared: Flags, cuts: Doubles, depth: int) -> int:
    used = 0.0
    for level in range(depth):
        used = used if is_shared[level] else _slack(centers, references[level])
        if not used < cuts[level]:
            return level
    return depth


@inline
def _pass_on(rows: Indices, margins: Singles, cut: float, members: Indices, start: int, stop: int) -> int:
    """Copy the rows below the cut to members[start:stop], and their margins to the front of `margins`.

    Return how many there are, or -1 if they overflow.
    """
    kept = np.uint64(0)
    room = np.uint64(stop - start)
    first = np.uint64(start)
    for position in range(len(rows)):
        if kept == room:
            return -1
        margin = margins[position]
        members[first + kept] = rows[position]
        margins[kept] = margin
        kept += np.uint64(margin < cut)
    return np.int64(kept)  # type: ignore[return-value]


@inline
def _choose_cut(margins: Singles, count: int, lowest: Singles) -> float:
    """Return roughly the margin that one row in SHRINK is below."""
    for place in range(len(lowest)):
        lowest[place] = np.inf
    for draw in range(SAMPLE):
        margin = margins[draw * count // SAMPLE]
        for place in range(len(lowest)):
            lowest[place], margin = min(lowest[place], margin), max(lowest[place], margin)
    return np.float64(lowest[-1])


@kernel
def _nest(
    rows: Indices,
    margins: Singles,
    scale: float,
    centers: Doubles,
    references: Doubles,
    is_shared: Flags,
    cuts: Doubles,
    members: Indices,
    starts: Longs,
    sizes: Longs,
    depth: int,
) -> int:
    lowest = np.empty(SAMPLE // SHRINK + 1, np.float32)
    first = depth
    while len(rows) > SMALLEST and depth < len(references):
        cut = _choose_cut(margins, len(rows), lowest)
        kept = _pass_on(rows, margins, cut, members, starts[depth], starts[depth + 1]) if cut > 0 else -1
        if kept < 0:
            break
        is_shared[depth] = depth > first
        for start in range(0, 0 if is_shared[depth] else centers.size, LANES):
            values = simd.load_first(centers, (0, start), centers.size - start, LANES)
            simd.store_first(references, (depth, 0, start), centers.size - start, values)
        cuts[depth] = cut / scale
        sizes[depth] = kept
        rows = members[starts[depth] : starts[depth] + kept]
        depth += 1
    return depth


@kernel
def _admit(
    rows: Indices,
    margins: Singles,
    scale: float,
    centers: Doubles,
    first_level: int,
    references: Doubles,
    is_shared: Flags,
    cuts: Doubles,
    members: Indices,
    starts: Longs,
    sizes: Longs,
    depth: int,
) -> int:
    used = 0.0
    for level in range(first_level, depth):
        used = used if is_shared[level] else _slack(centers, references[level])
        cut = (cuts[level] + used) * scale
        end = starts[level] + sizes[level]
        kept = _pass_on(rows, margins, cut, members, end, starts[level + 1])
        if kept < 0:
            return level
        sizes[level] += kept
        rows = members[end : end + kept]
    return depth
