"""Relabels points when the centres move, and keeps the caches that spare it most of them."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from evermeans.kernels.distance import are_same
from evermeans.kernels.nearest.assign import assign
from evermeans.kernels.nearest.bounds import OWN, Bounds, add_travel, center_moves, group_shape, unproven
from evermeans.kernels.nearest.discard_set import DiscardSet, Level
from evermeans.kernels.nearest.far_movers import far_limit
from evermeans.kernels.nearest.labels import GONE, relabel
from evermeans.kernels.nearest.packing import PackedCenters, pack_centers, repacked, subset
from evermeans.kernels.runtime.arrays import Doubles, Indices, Singles
from evermeans.kernels.runtime.lazy_rows import Rows, WeightedRows
from evermeans.shard.allowance import Allowance
from evermeans.shard.growable import GrowingArray

STEP = 2**18  # points relabelled at a time
MOST_AT_ONCE = 2**21  # points that are nested together
PROBED = 2**16  # of more points than that, to choose the levels by
FRAME_MOVES = 16  # of the centres, for which they are packed about one origin


class SweepArrays(NamedTuple):
    """This is all that a sweeper sees of a store. Between sweeps the arrays only grow at their end."""

    points: Rows  # which may be read only in slots that have been fetched
    labels: Indices  # which the sweeper writes, but for those that are HELD or GONE
    on_moved: Callable[[Indices, Indices, Indices], None]  # takes rising slots, and their old and new labels
    spare_bytes: Callable[[], float]  # that caches may yet take
    threads: int
    fetch: Callable[[Indices], None]  # takes slots
    gather: Callable[[Indices], tuple[WeightedRows, Indices]]  # gives rising slots as places among some points


class Sweeper(Protocol):
    """A sweeper labels one store's points, for one number of centres. All that it keeps is a cache."""

    @property
    def nbytes(self) -> int:
        """Return the memory that it takes."""

    def sweep(self, arrays: SweepArrays, centers: Doubles) -> int:
        """Give every point its nearest centre, the lowest on a tie, and return how many points were examined."""

    def forget(self, slots: Indices) -> None:
        """Note that these points have been given their labels some other way."""

    def levels(self) -> list[Level]:
        """Return what a state should keep of its discard set, if it has one."""

    def resume(self, arrays: SweepArrays, centers: Doubles, levels: Iterable[Level]) -> None:
        """Go on from a sweeper that had these `levels`, and left the points labelled by these centres."""

    def border(self, most: int) -> tuple[Indices, float]:
        """Return at most that many slots, and how far two centres must together move before another's label changes."""

    def shrink(self) -> bool:
        """Let go of the caches that it can best do without, and return whether there were any."""


class Suspects:
    """These are the slots that a sweep examines: those `listed`, or else all that are not gone.

    Where they are many, they come in steps, so that scratch space stays small. `probe` is all, or some evenly spaced.
    """

    def __init__(self, labels: Indices, listed: Indices | None) -> None:
        self._labels = labels
        self._listed = listed
        self._count = len(labels if listed is None else listed)
        self.are_few = self._count <= MOST_AT_ONCE
        self.probe = self._part(slice(0, self._count, 1 if self.are_few else -(-self._count // PROBED)))

    def __iter__(self) -> Iterator[Indices]:
        if self.are_few:
            return iter([self.probe])
        return (self._part(slice(at, min(at + STEP, self._count), 1)) for at in range(0, self._count, STEP))

    def _part(self, part: slice) -> Indices:
        if self._listed is not None:
            return np.ascontiguousarray(self._listed[part])
        labels, slots = self._labels[part], np.arange(part.start, part.stop, part.step, dtype=np.int32)
        if not len(labels) or labels[labels.argmin()] > GONE:  # for a few thousand, argmin is quicker than min
            return slots
        return slots.compress(labels != GONE)


class CpuSweeper:
    """This sweeper meets only the points that the discard set passes on, and keeps bounds for wide ones."""

    def __init__(self, clusters: int, width: int, allowance: Allowance) -> None:
        self._allowance = allowance
        self._discard_set = DiscardSet(
            clusters, width, lambda rows: GrowingArray.blank(np.int32, rows, allowance=allowance).view
        )
        self._swept = 0  # slots that the discard set knows
        self._packed: PackedCenters | None = None  # the centres of the last sweep
        self._moves = 0
        self._bound_store: BoundStore | None = None

    @property
    def nbytes(self) -> int:
        packed = 2 * self._packed.centers.nbytes if self._packed else 0
        return self._discard_set.nbytes + packed + (self._bound_store.nbytes if self._bound_store else 0)

    def sweep(self, arrays: SweepArrays, centers: Doubles) -> int:
        swept = self._swept
        slots = len(arrays.labels)
        packed = self._packed
        have_moved = not (packed and are_same(centers, packed.centers))
        if swept == slots and not have_moved:
            return 0
        self._moves += have_moved
        if not packed or packed.origin.dtype != arrays.points.dtype or (have_moved and not self._moves % FRAME_MOVES):
            packed = pack_centers(centers, arrays.points.dtype)
        elif have_moved:
            packed = repacked(packed, centers)

        discard_set = self._discard_set
        discard_set.reserve(slots)
        listed = discard_set.suspects(centers) if have_moved else None
        everyone = Suspects(arrays.labels, None) if have_moved and listed is None else None
        bounds = self._bounds(arrays, packed, everyone)
        examined = (
            self._examine(everyone or Suspects(arrays.labels, listed), arrays, packed, bounds) if have_moved else 0
        )
        for start in range(slots if everyone else swept, slots, MOST_AT_ONCE):
            rows = np.arange(start, min(start + MOST_AT_ONCE, slots), dtype=np.int32)
            discard_set.admit(rows, relabel_rows(arrays, rows, packed, bounds), packed.scale, centers)
            examined += len(rows)
        self._swept = slots
        self._packed = packed
        return examined

    def levels(self) -> list[Level]:
        return self._discard_set.levels()

    def resume(self, arrays: SweepArrays, centers: Doubles, levels: Iterable[Level]) -> None:
        self._discard_set.reserve(len(arrays.labels))
        self._discard_set.take_levels(levels)
        self._swept = len(arrays.labels)
        self._packed = pack_centers(centers, arrays.points.dtype)

    def forget(self, slots: Indices) -> None:
        if self._bound_store:
            self._bound_store.outer.view()[slots[slots < len(self._bound_store.outer)], OWN] = np.inf

    def border(self, most: int) -> tuple[Indices, float]:
        assert self._packed
        return self._discard_set.innermost(self._packed.centers, most)

    def shrink(self) -> bool:
        had_bounds = self._bound_store is not None
        self._bound_store = None
        return had_bounds

    def _examine(self, suspects: Suspects, arrays: SweepArrays, packed: PackedCenters, bounds: Bounds | None) -> int:
        """Relabel the suspects, nest them by their new margins, and return how many they were."""
        discard_set = self._discard_set
        frame = packed.scale, packed.centers
        margins = relabel_rows(arrays, suspects.probe, packed, bounds)
        if suspects.are_few:
            discard_set.nest(suspects.probe, margins, *frame)
            return len(suspects.probe)
        first_level = discard_set.nest_like(suspects.probe, margins, *frame)
        examined = 0
        for rows in suspects:
            discard_set.admit(rows, relabel_rows(arrays, rows, packed, bounds), *frame, first_level)
            examined += len(rows)
        return examined

    def _bounds(self, arrays: SweepArrays, packed: PackedCenters, everyone: Suspects | None) -> Bounds | None:
        groups, size = group_shape(len(packed.centers), len(packed.centers[0]), arrays.points.itemsize)
        if not groups:
            return None
        earlier = self._packed
        slots = len(arrays.labels)
        # Only a sweep of all the rows fills them, and the room must let them last a while.
        if everyone and not self._bound_store and arrays.spare_bytes() > 1.5 * slots * 4 * (groups + 2):
            self._bound_store = BoundStore(len(packed.centers), groups, size, self._allowance)
            earlier = None
        return self._bound_store.follow(packed, earlier, arrays, everyone) if self._bound_store else None


class BoundStore:
    """This holds the arrays behind `Bounds`, and grows them with the points."""

    def __init__(self, clusters: int, groups: int, group_size: int, allowance: Allowance) -> None:
        self.outer = GrowingArray(np.float32, 2, allowance=allowance, is_mutable=True)
        self._lower = GrowingArray(np.float32, groups, allowance=allowance, is_mutable=True)
        self._travel = np.zeros(clusters, np.float32), np.zeros(groups + 1, np.float32)
        self._group_size = group_size

    @property
    def nbytes(self) -> int:
        """Return the memory that it takes."""
        return self.outer.nbytes + self._lower.nbytes

    def follow(
        self, packed: PackedCenters, earlier: PackedCenters | None, arrays: SweepArrays, everyone: Suspects | None
    ) -> Bounds:
        """Bring the points' bounds up with the centres' moves from the earlier ones, and return them.

        A sweep that will examine `everyone` gives them, and they may then be scored against the centres that moved far.
        """
        if more := len(arrays.labels) - len(self.outer):
            self.outer.extend(more, (np.inf, 0))
            self._lower.extend(more, None)
        bounds = Bounds(self.outer.view(), self._lower.view(), *self._travel, self._group_size)
        if packed is earlier:
            return bounds
        if earlier and earlier.scale == packed.scale:
            moves = center_moves(earlier.centers, packed.centers, packed.scale)
            limit = np.inf if everyone is None else far_limit(bounds, everyone.probe, arrays.labels, moves)
            if limit is not None:
                add_travel(bounds, moves, limit)
                if everyone and len(ids := np.flatnonzero(moves > limit).astype(np.int32)):
                    far = subset(packed, ids)
                    for rows in everyone:
                        arrays.fetch(rows)
                        margins, among = np.empty(len(rows), np.float32), (ids, arrays.labels[rows])
                        assign(arrays.points, rows, far, margins, arrays.threads, bounds, among)
                return bounds
        bounds.outer[:, OWN] = np.inf  # start afresh, with a full pass
        bounds.group_travel[:] = 0
        bounds.center_travel[:] = np.where(np.isnan(packed.centers[:, 0]), np.inf, 0)
        return bounds


def relabel_rows(arrays: SweepArrays, rows: Indices, packed: PackedCenters, bounds: Bounds | None) -> Singles:
    """Give the points in these slots their nearest centre, and return their margins."""
    points, labels, on_moved, _, threads, fetch, gather = arrays
    margins = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), STEP):
        some, own_margins = rows[start : start + STEP], margins[start : start + STEP]
        if bounds:
            fetch(some)
            places = unproven(points, some, labels, packed, bounds, own_margins, threads)
            some, found_margins = some[places], np.empty(len(places), np.float32)
            found = assign(points, some, packed, found_margins, threads, bounds)
            own_margins[places] = found_margins
        else:
            gathered, places = gather(some)
            found = assign(gathered.points, places, packed, own_margins, threads)
        moves = np.empty((3, len(some)), np.int32)
        if count := relabel(some, found, labels, moves):
            on_moved(moves[0, :count], moves[1, :count], moves[2, :count])
    return margins
