"""The shard that keeps its points in this process and works on them with threads."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Concatenate

import numpy as np

from evermeans.data.block import Block
from evermeans.errors import InputError
from evermeans.kernels.distance import own_distances
from evermeans.kernels.nearest.labels import GONE, HELD, UNLABELLED
from evermeans.kernels.nearest.packing import pack_centers
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, Points, WeightedPoints
from evermeans.kernels.sums.moments import Moments
from evermeans.kernels.sums.value_range import ValueRange, value_range, weight_range
from evermeans.parameters import MOST_ROWS
from evermeans.shard.growable import GrowingArray
from evermeans.shard.labelling import Labelling
from evermeans.shard.protocol import Arguments, PointCounts, Result
from evermeans.shard.sweep import STEP, Sweeper, relabel_rows
from evermeans.shard.table import PointTable

_NO_CACHES = {"oldest": None, "_moments": None, "sweeper": None}


class LocalShard:
    """See `Shard` for what its methods promise. A point that is gone keeps its slot until a commit closes the gaps."""

    places, place = 1, 0  # the second is its own, where it is one of several
    table: PointTable
    labelling: Labelling
    held: Indices
    counts: PointCounts
    oldest: dict[str, Longs] | None  # a cache that `forgetting` keeps
    _moments: Moments | None
    _ranges: tuple[ValueRange, ValueRange]  # of the values and weights that the moments have room for
    sweeper: Sweeper | None

    def __init__(self, table: PointTable, threads: int) -> None:
        self.threads, self._clusters, self._most_bytes = threads, 0, math.inf
        self.adopt(table, np.full(len(table), UNLABELLED, np.int32))
        self._kept = table.twin(), self.labelling, 0

    @classmethod
    def around(cls, points: Points, weights: Doubles, threads: int) -> "LocalShard":
        """A shard of just these points, which it does not copy."""
        table = PointTable("points", GrowingArray.around(points))
        table.columns["weights"] = GrowingArray.around(weights)
        return cls(table, threads)

    @classmethod
    def within(cls, weighted: WeightedPoints, labels: Indices, moments: Moments, threads: int) -> "LocalShard":
        """A shard of some of the points that these moments sum. Its sweeps move them there."""
        shard = cls.around(weighted.points, weighted.weights, threads)
        if weighted.scatters.any():
            shard.table.columns["scatters"] = GrowingArray.around(weighted.scatters)
        shard.labels[:], shard._moments, shard._clusters = labels, moments, len(moments.means()[0])
        return shard

    def adopt(self, table: PointTable, labels: Indices) -> None:
        """Take another table in place of this one. Until a commit, `roll_back` can still undo it."""
        self._become(table, Labelling(labels))

    @property
    def labels(self) -> Indices:
        return self.labelling.current.view()

    @property
    def moments(self) -> Moments:
        if self._moments is None:
            weighted = self.table.weighted_points
            moments = Moments(self._clusters, weighted.points.shape[1])
            self._ranges = value_range(weighted.points, self.threads), weight_range(weighted.weights)
            moments.cover(*self._ranges)
            if len(weighted.scatters):
                moments.cover_scatters(value_range(weighted.scatters))
            for start in range(0, len(self.labels), STEP):
                if (labels := self.labels[start : start + STEP]).max() >= 0:
                    slots = np.arange(start, start + len(labels), dtype=np.int32)
                    moments.move(weighted, slots, np.full_like(labels, UNLABELLED), labels, self.threads)
            self._moments = moments
        return self._moments

    @property
    def spare_bytes(self) -> float:
        """Under the limit of the last commit."""
        return self._most_bytes - self._nbytes

    def slots(self, least_label: int = HELD) -> Indices:
        """Of the points that are not gone; with 0, of those in a cluster."""
        return np.flatnonzero(self.labels >= least_label).astype(np.int32)

    def unfolded(self, slots: Indices) -> Indices:
        """Those that hold a row, and not a summary."""
        return slots[self.table.view("folded")[slots] == 0] if self.counts.summaries else slots

    def append(self, block: Block) -> None:
        """Copy points in. They have no label until the next sweep."""
        first, found = len(self.table), block.value_range(self.threads)
        if self.counts.points + len(block.points) > MOST_ROWS:
            raise InputError(f"a model holds at most {MOST_ROWS:,} rows at once, or that many on each shard.")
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
            ranges = self._ranges[0].joined(points), self._ranges[1].joined(weight_range(weights))
            if ranges != self._ranges:
                self._moments.cover(*ranges)
                self._ranges = ranges

    def sweep(self, centers: Doubles) -> int:
        if len(centers) != self._clusters:
            self.unlabel()
            self._clusters = len(centers)
        self.sweeper = self.sweeper or Sweeper(*centers.shape)
        try:
            return self.sweeper.sweep(self, centers)
        except MemoryError:  # the caches may lag behind the labels, and an actor will sweep again
            self.drop_caches()
            self.labelling.note_all()
            raise

    def unlabel(self) -> None:
        """Take every point out of its cluster."""
        self.labelling.note_all()
        np.minimum(self.labels, UNLABELLED, out=self.labels)
        self.drop_caches()

    def set_aside(self, slots: Indices, mark: int) -> None:
        """Mark points, in rising order and not gone, as HELD or GONE."""
        old, new = self.labels[slots], np.full(len(slots), mark, np.int32)
        if self._moments and old.max(initial=UNLABELLED) >= 0:
            self._moments.move(self.table.weighted_points, slots, old, new, self.threads)
        self.labels[slots] = mark
        self.labelling.note(slots)
        if mark == GONE:
            self._count(slots, -1)
        if mark == HELD or (old == HELD).any():
            self._hold(np.union1d(self.held, slots) if mark == HELD else np.setdiff1d(self.held, slots))

    def take_in(self, slots: Indices, centers: Doubles) -> None:
        """Put held points, in rising order, into the clusters of the last sweep."""
        self.labels[slots], weighted = UNLABELLED, self.table.weighted_points
        self._hold(np.setdiff1d(self.held, slots))
        relabel_rows(self, weighted, slots, pack_centers(centers, weighted.points.dtype), None)
        if self.sweeper:
            self.sweeper.forget(slots)

    def distances(self, centers: Doubles) -> Doubles:
        """Each slot's squared distance to its own centre; NaN where it has none."""
        return own_distances(self.table.weighted_points.points, self.labels, centers, self.threads)

    def each(
        self,
        step: Callable[Concatenate["LocalShard", Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> list[Result]:
        return [step(self, *arguments, **keywords)]

    def deal(
        self,
        step: Callable[Concatenate["LocalShard", Block, Arguments], Result],
        blocks: Iterable[Block],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> list[Result]:
        return [step(self, block, *arguments, **keywords) for block in blocks]

    def commit(self, most_bytes: float) -> None:
        # Tidying up takes memory for a while. Without enough, it is left to a later commit.
        gaps, self._most_bytes = len(self.table) - self.counts.points, most_bytes
        if gaps and (gaps > self.counts.points or self._nbytes > most_bytes):
            with suppress(MemoryError):
                slots = self.slots()
                self.adopt(self.table.compacted(slots), self.labels[slots])
        self.labelling.commit()
        (old, old_labelling, _), self._kept = self._kept, (self.table.twin(), self.labelling, self._clusters)
        if old_labelling is not self.labelling and old.layout == self.table.layout and self.counts.summaries:
            with suppress(MemoryError):
                for name in old.columns.keys() & self.table.columns.keys():
                    self.table.columns[name].take_over(old.columns[name], len(old_labelling.committed))
        if self._nbytes > most_bytes and not (self.sweeper and self.sweeper.drop_bounds() and self.spare_bytes >= 0):
            self.drop_caches()
            with suppress(MemoryError):
                for array in *self.table.columns.values(), self.labelling.current, self.labelling.committed:
                    array.trim()

    def roll_back(self) -> None:
        table, labelling, self._clusters = self._kept
        labelling.roll_back()
        table.truncate(len(labelling.committed))
        self._become(table.twin(), labelling)

    def drop_caches(self) -> None:
        """Call it after replacing a column. All of these are worked out again when they are needed."""
        vars(self).update(_NO_CACHES)

    def _become(self, table: PointTable, labelling: Labelling) -> None:
        labels = labelling.current.view()
        held = np.flatnonzero(labels == HELD).astype(np.int32)
        counts = _counted(PointCounts(held=len(held)), table, np.flatnonzero(labels != GONE).astype(np.int32), 1)
        # In one call, which no interrupt can split.
        vars(self).update(_NO_CACHES, table=table, labelling=labelling, held=held, counts=counts)

    @property
    def _nbytes(self) -> int:
        caches = sum([cache.nbytes for cache in (self.sweeper, self._moments) if cache])
        return self.table.nbytes + self.labelling.nbytes + caches

    def _count(self, slots: Indices, sign: int) -> None:
        self.counts = _counted(self.counts, self.table, slots, sign)

    def _hold(self, slots: Indices) -> None:
        self.held, self.counts = slots, self.counts._replace(held=len(slots))


def _counted(counts: PointCounts, table: PointTable, slots: Indices, sign: int) -> PointCounts:
    rows, summaries = len(slots), 0
    if "folded" in table.columns:
        folded = table.view("folded")[slots]
        summaries = int(np.count_nonzero(folded))
        rows += int(folded.sum()) - summaries
    return PointCounts(
        counts.points + sign * len(slots),
        counts.rows + sign * rows,
        counts.summaries + sign * summaries,
        counts.held,
        counts.key_bytes + (sign * table.keys.length(slots) if table.keys is not None else 0),
    )
