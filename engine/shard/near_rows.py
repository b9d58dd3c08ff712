"""Keeps a copy in memory of the points near a border, for a table that lies on disk.

They are scattered over all its pages, so even a sweep of one point in a hundred would read most of the disk.
"""

from typing import NamedTuple

import numpy as np

from evermeans.kernels.nearest.discard_set import Level
from evermeans.kernels.runtime.arrays import Indices, read_only
from evermeans.kernels.runtime.lazy_rows import WeightedRows, copy_of, part_of
from evermeans.kernels.sorted_places import find_places
from evermeans.shard.growable import GrowingArray
from evermeans.shard.table import PointTable

SHARE = 1 / 8  # of the memory
FULL = 3 / 4  # of that share, for a new copy
PATIENCE = 3  # increments that read the disk before the first copy, since a short run would not earn it back


class _Copy(NamedTuple):
    level: int  # of the discard set
    kinds: tuple[object, ...]  # of the table's columns
    slots: GrowingArray
    points: GrowingArray
    weights: GrowingArray
    scatters: GrowingArray

    def extend(self, slots: Indices, weighted: WeightedRows, places: Indices) -> None:
        """Append these slots, whose points are in those places."""
        values = slots, copy_of(weighted.points, places, 1), *(part_of(column, places) for column in weighted[1:])
        for column, some in zip(self[2:], values, strict=True):
            column.extend(len(some), some)


class NearRows:
    """This is a copy of the points in one level of the discard set. It is a cache, and need not have them all."""

    def __init__(self) -> None:
        self._copy: _Copy | None = None
        self._known = 0  # the table's length when it last followed it
        self._has_missed = False
        self._patience = PATIENCE

    def gather(self, table: PointTable, slots: Indices) -> tuple[WeightedRows, Indices]:
        """Return some points, and the places among them of those in these rising slots."""
        if len(slots) and slots[0] < self._known:
            places = np.empty(len(slots), np.int32)
            if (copy := self._copy) and copy.kinds == _kinds(table) and find_places(slots, copy.slots.view(), places):
                return WeightedRows(read_only(copy.points.view()), copy.weights.view(), copy.scatters.view()), places
            self._has_missed = True
        return table.weighted_points(slots), slots

    def is_behind(self, table: PointTable) -> bool:
        """Return whether points have come since it last followed the table."""
        return self._known < len(table)

    def follow(self, table: PointTable, levels: list[Level]) -> None:
        """Copy the new points that a sweep has put in its level."""
        copy, self._copy = self._copy, None  # so that a failure leaves no copy
        if copy and copy.level < len(levels) and copy.kinds == _kinds(table):
            (members,) = levels[copy.level].members
            new = members[members.searchsorted(np.int32(self._known)) :]
            if len(copy.slots) + len(new) <= _most_rows(table):
                copy.extend(new, table.weighted_points(new), new)
                self._copy = copy
        self._known = len(table)

    def renew(self, table: PointTable, levels: list[Level]) -> None:
        """After an increment that has had to read the disk, copy the largest level that fits."""
        self._patience -= self._has_missed
        if self._has_missed and self._patience <= 0:
            self._copy = None
            for number, ((members,), _, _) in enumerate(levels):
                if len(members) <= FULL * _most_rows(table):
                    self._copy = _copied(table, number, members)
                    break
        self._has_missed = False
        self._known = len(table)


def _copied(table: PointTable, level: int, slots: Indices) -> _Copy:
    points = table.weighted_points(slice(0, 0)).points
    shapes = (np.int32, ()), (points.dtype, points.shape[1:]), (np.float64, ()), (np.float64, ())
    # An allowance counts mutable arrays, and leaves them in memory.
    columns = [GrowingArray(dtype, *shape, is_mutable=True) for dtype, shape in shapes]
    for column in columns:
        table.allowance.count(column)
    copy = _Copy(level, _kinds(table), *columns)
    for start in range(0, len(slots), table.step):
        some = slots[start : start + table.step]
        copy.extend(some, table.weighted_points(some), some)
    return copy


def _kinds(table: PointTable) -> tuple[object, ...]:
    """Return what a table changes when it widens its points, or gets its first weights."""
    return table.columns["points"].dtype, len(table.columns)


def _most_rows(table: PointTable) -> float:
    points, weights, scatters = table.weighted_points(slice(0, 0))
    row_bytes = 4 + points.shape[1] * points.dtype.itemsize + 8 * (len(weights) > 0) + 8 * (len(scatters) > 0)
    return float(table.allowance.quota.memory * SHARE / row_bytes)
