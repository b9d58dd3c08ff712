"""Relabels points when the centres move, and keeps the caches that spare it most of them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from evermeans.kernels.distance import are_same
from evermeans.kernels.nearest.assign import assign
from evermeans.kernels.nearest.bounds import OWN, Bounds, add_travel, center_moves, group_shape, unproven
from evermeans.kernels.nearest.discard_set import DiscardSet
from evermeans.kernels.nearest.far_movers import far_limit
from evermeans.kernels.nearest.labels import GONE, relabel
from evermeans.kernels.nearest.packing import PackedCenters, pack_centers, repacked, subset
from evermeans.kernels.runtime.arrays import Doubles, Indices, Singles
from evermeans.kernels.runtime.lazy_rows import Rows
from evermeans.shard.growable import GrowingArray

STEP = 2**18  # points relabelled at a time
FRAME_MOVES = 16  # of the centres, for which they are packed about one origin


class SweepArrays(NamedTuple):
    """This is all that a sweeper sees of a store. Between sweeps the arrays only grow at their end."""

    points: Rows
    labels: Indices  # which the sweeper writes, but for those that are HELD or GONE
    on_moved: Callable[[Indices, Indices, Indices], None]  # takes rising slots, and their old and new labels
    spare_bytes: Callable[[], float]  # that caches may yet take
    threads: int


class Sweeper(Protocol):
    """A sweeper labels one store's points, for one number of centres. All that it keeps is a cache."""

    @property
    def nbytes(self) -> int:
        """Return the memory that it takes."""

    def sweep(self, arrays: SweepArrays, centers: Doubles) -> int:
        """Give every point its nearest centre, the lowest on a tie, and return how many points were examined."""

    def forget(self, slots: Indices) -> None:
        """Note that these points have been given their labels some other way."""

    def border(self, most: int) -> tuple[Indices, float]:
        """Return at most that many slots, and how far two centres must together move before another's label changes."""

    def shrink(self) -> bool:
        """Let go of the caches that it can best do without, and return whether there were any."""


class CpuSweeper:
    """This sweeper meets only the points that the discard set passes on, and keeps bounds for wide ones."""

    def __init__(self, clusters: int, width: int) -> None:
        self._discard_set = DiscardSet(clusters, width)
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
        rows = discard_set.suspects(centers) if have_moved else None
        if examines_all := have_moved and rows is None:
            swept = slots
            rows = _not_gone(arrays.labels)
        bounds = self._bounds(arrays, packed, rows if examines_all else None)
        examined = 0
        if rows is not None:
            discard_set.nest(rows, relabel_rows(arrays, rows, packed, bounds), packed.scale, centers)
            examined = len(rows)
        if swept < slots:
            rows = np.arange(swept, slots, dtype=np.int32)
            discard_set.admit(rows, relabel_rows(arrays, rows, packed, bounds), packed.scale, centers)
        self._swept = slots
        self._packed = packed
        return examined + slots - swept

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

    def _bounds(self, arrays: SweepArrays, packed: PackedCenters, all_rows: Indices | None) -> Bounds | None:
        groups, size = group_shape(len(packed.centers), len(packed.centers[0]), arrays.points.itemsize)
        if not groups:
            return None
        earlier = self._packed
        slots = len(arrays.labels)
        if not self._bound_store and arrays.spare_bytes() > 1.5 * slots * 4 * (groups + 2):  # so that they last a while
            self._bound_store = BoundStore(len(packed.centers), groups, size)
            earlier = None
        return self._bound_store.follow(packed, earlier, arrays, all_rows) if self._bound_store else None


class BoundStore:
    """This holds the arrays behind `Bounds`, and grows them with the points."""

    def __init__(self, clusters: int, groups: int, group_size: int) -> None:
        self.outer = GrowingArray(np.float32, 2)
        self._lower = GrowingArray(np.float32, groups)
        self._travel = np.zeros(clusters, np.float32), np.zeros(groups + 1, np.float32)
        self._group_size = group_size

    @property
    def nbytes(self) -> int:
        """Return the memory that it takes."""
        return self.outer.nbytes + self._lower.nbytes

    def follow(
        self, packed: PackedCenters, earlier: PackedCenters | None, arrays: SweepArrays, all_rows: Indices | None
    ) -> Bounds:
        """Bring the points' bounds up with the centres' moves from the earlier ones, and return them.

        A sweep that will examine `all_rows` gives them, and they may then be scored against the centres that moved far.
        """
        if more := len(arrays.labels) - len(self.outer):
            self.outer.extend(more, (np.inf, 0))
            self._lower.extend(more, None)
        bounds = Bounds(self.outer.view(), self._lower.view(), *self._travel, self._group_size)
        if packed is earlier:
            return bounds
        if earlier and earlier.scale == packed.scale:
            moves = center_moves(earlier.centers, packed.centers, packed.scale)
            limit = np.inf if all_rows is None else far_limit(bounds, all_rows, arrays.labels, moves)
            if limit is not None:
                add_travel(bounds, moves, limit)
                if all_rows is not None and len(ids := np.flatnonzero(moves > limit).astype(np.int32)):
                    margins, among = np.empty(len(all_rows), np.float32), (ids, arrays.labels[all_rows])
                    assign(arrays.points, all_rows, subset(packed, ids), margins, arrays.threads, bounds, among)
                return bounds
        bounds.outer[:, OWN] = np.inf  # start afresh, with a full pass
        bounds.group_travel[:] = 0
        bounds.center_travel[:] = np.where(np.isnan(packed.centers[:, 0]), np.inf, 0)
        return bounds


def relabel_rows(arrays: SweepArrays, rows: Indices, packed: PackedCenters, bounds: Bounds | None) -> Singles:
    """Give the points in these slots their nearest centre, and return their margins."""
    points, labels, on_moved, _, threads = arrays
    margins = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), STEP):
        some, own_margins = rows[start : start + STEP], margins[start : start + STEP]
        if bounds:
            places = unproven(points, some, labels, packed, bounds, own_margins, threads)
            some, found_margins = some[places], np.empty(len(places), np.float32)
            found = assign(points, some, packed, found_margins, threads, bounds)
            own_margins[places] = found_margins
        else:
            found = assign(points, some, packed, own_margins, threads)
        moves = np.empty((3, len(some)), np.int32)
        if count := relabel(some, found, labels, moves):
            on_moved(moves[0, :count], moves[1, :count], moves[2, :count])
    return margins


def _not_gone(labels: Indices) -> Indices:
    if not len(labels) or labels[labels.argmin()] > GONE:  # for a few thousand, argmin is quicker than min
        return np.arange(len(labels), dtype=np.int32)
    return np.flatnonzero(labels != GONE).astype(np.int32)
