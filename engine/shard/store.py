"""Keeps one place's points, labels and exact sums in step, through commits and rollbacks."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evermeans.data.block import Block
from evermeans.errors import DiskError, StateError
from evermeans.kernels.nearest.bounds import group_shape
from evermeans.kernels.nearest.discard_set import Level
from evermeans.kernels.nearest.labels import GONE, HELD, UNLABELLED
from evermeans.kernels.nearest.packing import pack_centers
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, WeightedPoints
from evermeans.kernels.runtime.lazy_rows import WeightedRows
from evermeans.kernels.sums.moments import Moments
from evermeans.kernels.sums.value_range import ValueRange, value_range, weight_range
from evermeans.shard.allowance import Allowance, Quota
from evermeans.shard.growable import GrowingArray
from evermeans.shard.labelling import Labelling
from evermeans.shard.near_rows import NearRows
from evermeans.shard.results import PointCounts
from evermeans.shard.sweep import STEP, CpuSweeper, SweepArrays, Sweeper, relabel_rows
from evermeans.shard.table import PointTable

MOST_GAPS = 2 / 3  # for each point; a state has them too
_NO_CACHES = {"oldest": None, "_moments": None, "sweeper": None, "_near": None}


class Kept(NamedTuple):
    """This is a store as of its last commit."""

    table: PointTable
    labelling: Labelling
    held: Indices
    counts: PointCounts
    clusters: int


class PointStore:
    """A store holds the points of one process or actor, each in a numbered slot, in order of arrival.

    A point that is gone keeps its slot until a commit closes the gaps. `new_sweeper` takes a number of centres, their
    width, and the allowance for its caches. `Shard` says what the methods that it shares with this class do.
    """

    maps_states = False  # on a network folder, an actor would lose its pages when the driver deletes a file

    table: PointTable
    labelling: Labelling
    held: Indices  # slots
    counts: PointCounts

    # These are caches. No decision reads them.
    oldest: dict[str, Longs] | None  # stamps that `edits.expire` keeps
    sweeper: Sweeper | None
    _moments: Moments | None
    _near: NearRows | None

    def __init__(
        self, table: PointTable, threads: int, new_sweeper: Callable[[int, int, Allowance], Sweeper] = CpuSweeper
    ) -> None:
        self.threads = threads
        self._new_sweeper = new_sweeper
        self._clusters = 0
        self._most_bytes = math.inf
        self.adopt(table)
        self._kept = Kept(table.twin(), self.labelling, self.held, self.counts, 0)

    @classmethod
    def empty(cls, layout: dict[str, str], width: int, threads: int) -> Self:
        """Return a store with no points, for a table of that layout and width."""
        return cls(PointTable.empty(width, layout), threads)

    @classmethod
    def around(cls, weighted: WeightedPoints, threads: int) -> Self:
        """Return a store of just these points, which it does not copy. Their weights must be given."""
        table = PointTable("points", GrowingArray.around(weighted.points), Allowance())
        table.columns["weights"] = GrowingArray.around(weighted.weights)
        if len(weighted.scatters) and weighted.scatters.any():
            table.columns["scatters"] = GrowingArray.around(weighted.scatters)
        return cls(table, threads)

    def share_moments(self, moments: Moments, labels: Indices) -> None:
        """Take these sums of a larger set, in which its points have these labels. Its sweeps then change them."""
        self.labels[:] = labels
        self._moments = moments
        self._clusters = len(moments.means()[0])

    def allow(self, quota: Quota) -> None:
        self.table.allowance.quota = quota

    def adopt(
        self, table: PointTable, labels: Iterable[NDArray[np.integer]] | None = None, counts: PointCounts | None = None
    ) -> None:
        """Take another table in place of this one, with any labels in parts. Until a commit, `roll_back` undoes it.

        Unless its `counts` are given, some columns are read to find them.
        """
        if labels is None:
            labels = (np.full(part.stop - part.start, UNLABELLED, np.int32) for part in table.parts())
        labelling = Labelling(labels, table.allowance)
        current = labelling.current.view()
        held = [np.empty(0, np.int32)]
        found = PointCounts()
        for part in table.parts():
            held.append(part.start + np.flatnonzero(current[part] == HELD).astype(np.int32))
            if not counts:
                found = _counted(found, table, part.start + np.flatnonzero(current[part] != GONE).astype(np.int32), 1)
        self._become(table, labelling, slots := np.concatenate(held), (counts or found)._replace(held=len(slots)))

    def resume(self, centers: Doubles, moments: Moments | None, levels: Iterable[Level]) -> None:
        """Take the caches of a store that had these points and labels, after its sweep with these centres."""
        self._clusters = len(centers)
        self._moments = moments
        self.sweeper = self._new_sweeper(len(centers), centers.shape[1], self.table.allowance)
        self.sweeper.resume(self._sweep_arrays(), centers, levels)

    @property
    def labels(self) -> Indices:
        """Return a view of each slot's cluster, or UNLABELLED, HELD or GONE."""
        return self.labelling.current.view()

    @property
    def moments(self) -> Moments:
        if self._moments is None:
            weighted = self.table.weighted_points()
            moments = Moments(self._clusters, weighted.points.shape[1])
            moments.cover(value_range(weighted.points, self.threads), weight_range(weighted.weights))
            if len(weighted.scatters):
                moments.cover_scatters(value_range(weighted.scatters))
            for start in range(0, len(self.labels), STEP):
                if (labels := self.labels[start : start + STEP]).max() >= 0:
                    slots = np.arange(start, start + len(labels), dtype=np.int32)
                    moments.move(weighted, slots, np.full_like(labels, UNLABELLED), labels, self.threads)
            self._moments = moments
        return self._moments

    def spare_bytes(self) -> float:
        """Return how much more memory and disk it may take under the limit of the last commit."""
        return self._most_bytes - self._nbytes

    def slots(self, least_label: int = HELD) -> Indices:
        """Return the slots of the points that are not gone or, given 0, of those in a cluster."""
        return np.flatnonzero(self.labels >= least_label).astype(np.int32)

    def slot_steps(self, least_label: int = HELD, first: int = 0, step: int = 0) -> Iterator[Indices]:
        """Yield what `slots` returns, from the `first` on, that many at a time or else the table's `step`."""
        step = step or self.table.step
        waiting = np.empty(0, np.int32)
        for part in self.table.parts(first):
            waiting = np.append(waiting, part.start + np.flatnonzero(self.labels[part] >= least_label).astype(np.int32))
            while len(waiting) >= step:
                yield waiting[:step]
                waiting = waiting[step:]
        if len(waiting):
            yield waiting

    def unfolded(self, slots: Indices) -> Indices:
        """Return those of the slots that hold a row, and not a summary."""
        return slots[self.table.take("folded", slots) == 0] if self.counts.summaries else slots

    def slots_of_rows(self, rows: Longs) -> Indices:
        """Return the slots of those of these rising row numbers that are here and not gone."""
        table = self.table
        # The last slot with each number, since a row that was taken back leaves its number to the next.
        slots = table.first_slots(rows + 1) - 1 if "rows" in table.columns else rows
        are_here = (slots >= 0) & (slots < len(table))
        slots, rows = slots[are_here], rows[are_here]
        return np.asarray(slots[(table.row_numbers(slots) == rows) & (self.labels[slots] != GONE)], np.int32)

    def slots_of_keys(self, keys: pa.Array) -> Indices:
        """Return the slot of each key's row, or -1."""
        if self.table.keys is None or not len(self.table):
            return np.full(len(keys), -1, np.int32)
        slots = self.table.keys.find(keys)
        slots[self.labels[slots] == GONE] = -1
        return slots

    def replacements(self) -> tuple[Indices, Indices]:
        """Return the slots of the committed rows that have been replaced by key, and those of their successors."""
        assert self.table.keys is not None
        changed = self.labelling.changed()
        gone = changed[self.labels[changed] == GONE]
        steps = (gone[start : start + STEP] for start in range(0, len(gone), STEP))
        found = np.concatenate([gone[:0], *(self.slots_of_keys(self.table.keys.take(some)) for some in steps)])
        return gone[found >= 0], found[found >= 0]

    def append(self, block: Block) -> None:
        """Copy points in. They have no label until the next sweep."""
        first = len(self.table)
        found = block.value_range(self.threads)
        self.table.extend(block, found.fits_float32, self.threads)
        self.labelling.current.extend(len(block.points), UNLABELLED)
        if "folded" in block.metadata or block.keys is not None:
            self._count(np.arange(first, len(self.table), dtype=np.int32), 1)
        else:
            points, rows, *rest = self.counts
            self.counts = PointCounts(points + len(block.points), rows + len(block.points), *rest)
        if self.table.source == "points":
            self.cover(found, block.weights)
        if self._moments and "scatters" in block.metadata:
            self._moments.cover_scatters(value_range(block.metadata["scatters"]))

    def cover(self, points: ValueRange, weights: Doubles) -> None:
        """Make room in the sums for new points."""
        if self._moments:
            self._moments.cover(points, weight_range(weights))

    def sweep(self, centers: Doubles) -> int:
        if len(centers) != self._clusters:
            self.unlabel()
            self._clusters = len(centers)
        self.sweeper = self.sweeper or self._new_sweeper(len(centers), centers.shape[1], self.table.allowance)
        try:
            examined = self.sweeper.sweep(self._sweep_arrays(), centers)
            if self._near and self._near.is_behind(self.table):
                self._near.follow(self.table, self.sweeper.levels())
            return examined
        except (
            MemoryError,
            DiskError,
            StateError,
        ):  # the caches may lag behind the labels, and an actor will sweep again
            self.drop_caches()
            self.labelling.note_all()
            raise

    def unlabel(self) -> None:
        self.labelling.note_all()
        np.minimum(self.labels, UNLABELLED, out=self.labels)
        self.drop_caches()

    def set_aside(self, slots: Indices, mark: int) -> None:
        """Mark points, in rising order and not gone, as HELD or GONE."""
        old, new = self.labels[slots], np.full(len(slots), mark, np.int32)
        if self._moments and old.max(initial=UNLABELLED) >= 0:
            self._moments.move(self.table.weighted_points(slots), slots, old, new, self.threads)
        self.labels[slots] = mark
        self.labelling.note(slots)
        if mark == GONE:
            self._count(slots, -1)
        if mark == HELD or (old == HELD).any():
            self._note_held(np.union1d(self.held, slots) if mark == HELD else np.setdiff1d(self.held, slots))

    def take_in(self, slots: Indices, centers: Doubles) -> None:
        """Put held points, in rising order, into the clusters of the last sweep."""
        self.labels[slots] = UNLABELLED
        self._note_held(np.setdiff1d(self.held, slots))
        arrays = self._sweep_arrays()
        relabel_rows(arrays, slots, pack_centers(centers, arrays.points.dtype), None)
        if self.sweeper:
            self.sweeper.forget(slots)

    def commit(self, most_bytes: float) -> None:
        # Tidying up takes memory or disk for a while, and reads every row. If that fails, it is left to a later commit.
        self._most_bytes = most_bytes
        gaps = len(self.table) - self.counts.points
        if gaps and (gaps > MOST_GAPS * self.counts.points or self._nbytes > most_bytes):
            with suppress(MemoryError, DiskError, StateError):
                self.adopt(self.table.compacted(self.slot_steps()), (self.labels[some] for some in self.slot_steps()))
        try:
            self.labelling.commit()
        except DiskError as error:  # it is too late to fail, so the labels stay in memory
            self.table.allowance.failure = error
            self.labelling.commit()
        self.table.allowance.failure = None
        old, old_labelling, *_ = self._kept
        self._kept = Kept(self.table.twin(), self.labelling, self.held, self.counts, self._clusters)
        if old_labelling is not self.labelling and old.layout == self.table.layout and self.counts.summaries:
            with suppress(MemoryError):
                for name in old.columns.keys() & self.table.columns.keys():
                    self.table.columns[name].take_over(old.columns[name], len(old_labelling.committed))
        if self._nbytes > most_bytes and not (self.sweeper and self.sweeper.shrink() and self.spare_bytes() >= 0):
            self.drop_caches()
            with suppress(MemoryError):
                for array in *self.table.columns.values(), self.labelling.current, self.labelling.committed:
                    array.trim()
        self._keep_near_rows()

    def roll_back(self) -> None:
        table, labelling, held, counts, self._clusters = self._kept
        table.allowance.failure = None
        labelling.roll_back()
        table.truncate(len(labelling.committed))
        self._become(table.twin(), labelling, held, counts)

    def drop_caches(self) -> None:
        """Drop the caches, as one must after replacing a column. They are worked out again when they are needed."""
        vars(self).update(_NO_CACHES, oldest=self.oldest)  # no column of stamps is ever replaced

    def _keep_near_rows(self) -> None:
        """Renew the copy of the points near a border. Wide ones get none: a page holds few, and bounds spare them."""
        table = self.table
        if not (self.sweeper and (points := table.columns["points"]).pages and table.allowance.quota.memory < math.inf):
            return
        if not group_shape(self._clusters, points.row_shape[0], points.dtype.itemsize)[0]:
            self._near = self._near or NearRows()
            with suppress(MemoryError, StateError):
                self._near.renew(table, self.sweeper.levels())

    def _sweep_arrays(self) -> SweepArrays:
        weighted = self.table.weighted_points(slice(0, 0))  # a point is fetched before it is examined, or can move
        moments = self.moments  # now, while they can still be summed from the labels

        def gather(slots: Indices) -> tuple[WeightedRows, Indices]:
            if self._near:
                return self._near.gather(self.table, slots)
            self.table.fetch(slots)
            return weighted, slots

        def on_moved(slots: Indices, old: Indices, new: Indices) -> None:
            moments.move(*gather(slots), old, new, self.threads)
            self.labelling.note(slots)

        return SweepArrays(
            weighted.points, self.labels, on_moved, self.spare_bytes, self.threads, self.table.fetch, gather
        )

    def _become(self, table: PointTable, labelling: Labelling, held: Indices, counts: PointCounts) -> None:
        # In one call, which no interrupt can split.
        vars(self).update(_NO_CACHES, table=table, labelling=labelling, held=held, counts=counts)

    @property
    def _nbytes(self) -> int:
        caches = sum([cache.nbytes for cache in (self.sweeper, self._moments) if cache])
        return self.table.nbytes + self.labelling.nbytes + caches

    def _count(self, slots: Indices, sign: int) -> None:
        self.counts = _counted(self.counts, self.table, slots, sign)

    def _note_held(self, slots: Indices) -> None:
        self.held = slots
        self.counts = self.counts._replace(held=len(slots))


def _counted(counts: PointCounts, table: PointTable, slots: Indices, sign: int) -> PointCounts:
    rows = len(slots)
    summaries = 0
    if "folded" in table.columns:
        folded = table.take("folded", slots)
        summaries = int(np.count_nonzero(folded))
        rows += int(folded.sum()) - summaries
    return PointCounts(
        counts.points + sign * len(slots),
        counts.rows + sign * rows,
        counts.summaries + sign * summaries,
        counts.held,
        counts.key_bytes + (sign * table.keys.length(slots) if table.keys is not None else 0),
    )
