"""Relabels a shard's points when the centres move, and keeps the caches that spare it most of them."""

from typing import TYPE_CHECKING

import numpy as np

from evermeans.kernels.distance import are_same
from evermeans.kernels.nearest.assign import assign
from evermeans.kernels.nearest.bounds import OWN, Bounds, follow, group_shape, unproven
from evermeans.kernels.nearest.discard_set import DiscardSet
from evermeans.kernels.nearest.labels import relabel
from evermeans.kernels.nearest.packing import PackedCenters, pack_centers, repacked
from evermeans.kernels.runtime.arrays import Doubles, Indices, Singles, WeightedPoints
from evermeans.shard.growable import GrowingArray

if TYPE_CHECKING:
    from evermeans.shard.local import LocalShard

STEP = 2**18  # points relabelled at a time
FRAME_MOVES = 16  # of the centres, for which they are packed about one origin


class Sweeper:
    """For one number of centres. It keeps the centres that it is given, which must not change afterwards."""

    def __init__(self, clusters: int, width: int) -> None:
        self._discard_set, self._swept = DiscardSet(clusters, width), 0  # slots that the sieve knows
        self._packed: PackedCenters | None = None  # the centres of the last sweep
        self._moves = 0
        self._store: BoundStore | None = None

    @property
    def nbytes(self) -> int:
        packed = 2 * self._packed.centers.nbytes if self._packed else 0
        return self._discard_set.nbytes + packed + (self._store.nbytes if self._store else 0)

    def drop_bounds(self) -> bool:
        """Returns whether there were any."""
        store, self._store = self._store, None
        return store is not None

    def sweep(self, shard: "LocalShard", centers: Doubles) -> int:
        """Returns how many points the discard set passed on."""
        swept, slots, packed, discard_set = self._swept, len(shard.table), self._packed, self._discard_set
        have_moved = not (packed and are_same(centers, packed.centers))
        if swept == slots and not have_moved:
            return 0
        weighted, examined = shard.table.weighted_points, 0
        self._moves += have_moved
        if not packed or packed.origin.dtype != weighted.points.dtype or (have_moved and not self._moves % FRAME_MOVES):
            packed = pack_centers(centers, weighted.points.dtype)
        elif have_moved:
            packed = repacked(packed, centers)
        bounds = self._bounds(shard, packed)
        discard_set.reserve(slots)
        if have_moved:
            rows = discard_set.suspects(centers)
            if rows is None:
                swept = slots
                rows = np.arange(slots, dtype=np.int32) if shard.counts.points == slots else shard.slots()
            discard_set.nest(rows, relabel_rows(shard, weighted, rows, packed, bounds), packed.scale, centers)
            examined = len(rows)
        if swept < slots:
            rows = np.arange(swept, slots, dtype=np.int32)
            discard_set.admit(rows, relabel_rows(shard, weighted, rows, packed, bounds), packed.scale, centers)
        self._swept, self._packed = slots, packed
        return examined + slots - swept

    def border(self, most: int) -> tuple[Indices, float]:
        """At most that many slots, and how far two centres must together move before any other's label can change."""
        assert self._packed
        return self._discard_set.innermost(self._packed.centers, most)

    def forget(self, slots: Indices) -> None:
        """These points get their labels some other way."""
        if self._store:
            self._store.outer.view()[slots[slots < len(self._store.outer)], OWN] = np.inf

    def _bounds(self, shard: "LocalShard", packed: PackedCenters) -> Bounds | None:
        groups, size = group_shape(len(packed.centers), len(packed.centers[0]), packed.origin.itemsize)
        if not groups:
            return None
        store, earlier, slots = self._store, self._packed, len(shard.table)
        if not store and shard.spare_bytes > 1.5 * slots * 4 * (groups + 2):  # so that they last a while
            store = self._store = BoundStore(len(packed.centers), groups, size)
            earlier = None
        return store.under(packed, earlier, slots) if store else None


class BoundStore:
    def __init__(self, clusters: int, groups: int, group_size: int) -> None:
        self.outer, self._lower = GrowingArray(np.float32, 2), GrowingArray(np.float32, groups)
        self._travel = np.zeros(clusters, np.float32), np.zeros(groups + 1, np.float32)
        self._group_size = group_size

    @property
    def nbytes(self) -> int:
        return self.outer.nbytes + self._lower.nbytes

    def under(self, packed: PackedCenters, earlier: PackedCenters | None, slots: int) -> Bounds:
        """The bounds of that many slots, now that the centres have moved from the earlier ones."""
        if more := slots - len(self.outer):
            self.outer.extend(more, (np.inf, 0))
            self._lower.extend(more, None)
        bounds = Bounds(self.outer.view(), self._lower.view(), *self._travel, self._group_size)
        if not earlier or earlier.scale != packed.scale:
            bounds.outer[:, OWN], bounds.group_travel[:] = np.inf, 0
            bounds.center_travel[:] = np.where(np.isnan(packed.centers[:, 0]), np.inf, 0)
        elif packed is not earlier:
            follow(bounds, earlier.centers, packed.centers, packed.scale)
        return bounds


def relabel_rows(
    shard: "LocalShard", weighted: WeightedPoints, rows: Indices, packed: PackedCenters, bounds: Bounds | None
) -> Singles:
    """Give these rows their nearest centre, and return their margins."""
    margins, moments, labels, threads = np.empty(len(rows), np.float32), shard.moments, shard.labels, shard.threads
    for start in range(0, len(rows), STEP):
        some, own_margins = rows[start : start + STEP], margins[start : start + STEP]
        if bounds:
            places = unproven(weighted.points, some, labels, packed, bounds, own_margins, threads)
            some, found_margins = some[places], np.empty(len(places), np.float32)
            found = assign(weighted.points, some, packed, found_margins, threads, bounds)
            own_margins[places] = found_margins
        else:
            found = assign(weighted.points, some, packed, own_margins, threads)
        moves = np.empty((3, len(some)), np.int32)
        if count := relabel(some, found, labels, moves):
            moved = moves[0, :count]
            moments.move(weighted, moved, moves[1, :count], moves[2, :count], threads)
            shard.labelling.note(moved)
    return margins
