"""The first step of an increment: rows come, replace others, are removed and expire."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from evermeans.data import keys
from evermeans.data.batch import Batch
from evermeans.data.block import Block
from evermeans.data.projection import Projection
from evermeans.errors import InputError
from evermeans.increment import forgetting
from evermeans.increment.forgetting import Forgetting
from evermeans.increment.snapshot import Progress
from evermeans.kernels.nearest.labels import GONE
from evermeans.kernels.sphere import unit_rows
from evermeans.parameters import Parameters
from evermeans.shard.growable import GrowingArray
from evermeans.shard.local import LocalShard
from evermeans.shard.protocol import Shard


class Admission:
    """It changes the shard and `progress`."""

    def __init__(
        self, parameters: Parameters, shard: Shard, progress: Progress, projection: Projection | None, batch: Batch
    ) -> None:
        self._parameters, self._shard, self._progress, self._batch = parameters, shard, progress, batch
        self._projection, self._forgetting, self._first_row = projection, Forgetting.of(parameters), progress.given
        self._counts: dict[str, Any] = {"rows": 0}

    def admit(self, blocks: Iterable[Block]) -> dict[str, Any]:
        """Returns the counts for the report."""
        parameters, shard, progress, counts = self._parameters, self._shard, self._progress, self._counts
        earlier_rows = shard.counts.rows
        if self._batch.taken_back is not None:
            self._take_back(self._batch.taken_back)
        if parameters.forgets:  # first, since a row that its own batch replaces still moves the clock
            blocks = self._stamped(list(blocks))
        if parameters.key is not None:
            blocks = self._latest_of_each_key(list(blocks))
        for rows, replaced, unchanged in shard.deal(_store, blocks, *self._embedding()):
            counts["rows"] += rows - unchanged
            if parameters.key is not None:
                counts.update(replaced=counts["replaced"] + replaced, unchanged=counts.get("unchanged", 0) + unchanged)
        if parameters.forgets:
            self._expire()

        departures = earlier_rows + counts["rows"] - shard.counts.rows
        progress.dropped *= 1 - min(departures / max(earlier_rows, 1), 1)
        progress.given += self._batch.rows
        progress.turnover += max(counts["rows"], departures)
        progress.increments += counts["rows"] + departures > 0
        if departures or parameters.half_life is not None:
            progress.note_departures()
        if self._batch.is_merge:
            progress.baseline = None
        return counts

    def _take_back(self, row: int) -> None:
        progress = self._progress
        self._counts["replaced"] = sum(self._shard.each(_take_out, row))
        progress.era += 1  # saved segments need not have row numbers, so they cannot list it as gone
        if self._counts["replaced"] and row == progress.given - 1:  # the next row gets its number
            progress.given -= 1
            progress.clock = progress.clock._replace(ordinal=max(progress.clock.ordinal - 1, -1))

    def _embedding(self) -> tuple[Projection | None, bool]:
        """What takes new rows to feature space: a projection, or unit length. Neither, if the shard keeps inputs."""
        is_projected = self._parameters.scale or self._parameters.pca
        if self._batch.are_images or (is_projected and not self._progress.is_space_fixed):
            return None, False
        return self._projection, self._parameters.is_spherical

    def _latest_of_each_key(self, blocks: list[Block]) -> list[Block]:
        """It also removes keys: those named, and those whose latest row is skipped."""
        batch, removals = self._batch, self._batch.removals
        self._counts.setdefault("replaced", 0)
        if batch.keys:
            batch.keys = [pa.concat_arrays(batch.keys)]
            is_last, is_skipped = keys.are_last(batch.keys[0]), np.zeros(batch.rows, bool)
            is_skipped[batch.skipped] = True
            removals = keys.pick(batch.keys[0], is_last & is_skipped) if is_skipped.any() else None
            self._counts["replaced"] = int(np.count_nonzero(~is_last & ~is_skipped))
            blocks = [Block.joined(blocks).take(np.flatnonzero(is_last[~is_skipped]))] if blocks else []
        if removals is not None:
            self._counts["removed"] = removed = sum(self._shard.each(keys.remove, removals))
            self._progress.removals += bool(removed) or batch.removals is not None
            if removed:  # the place where a cluster of one row stood is that row
                self._progress.anchors = None
        return [block for block in blocks if len(block.points)]

    def _stamped(self, blocks: list[Block]) -> list[Block]:
        progress, before = self._progress, self._progress.clock
        if blocks and "times" in blocks[0].metadata and not self._batch.is_merge:
            times = np.concatenate([block.metadata["times"] for block in blocks])
            strays, cause = self._forgetting.stray_rows(times, before, self._shard.counts.rows)
            if len(strays):
                row = np.concatenate([block.row_numbers for block in blocks])[strays[0]] - self._first_row
                raise InputError(cause, int(row), self._parameters.time_column)
            if times.max() <= self._forgetting.cutoffs(before)["times"] and before.time is not None:
                forgetting.refuse_if_set_by_few(
                    before.time, self._shard.counts.rows, times, self._parameters.time_column
                )
                logging.getLogger("evermeans").warning(f"all {len(times):,} rows of an increment are too old to count")
        blocks, progress.clock = self._forgetting.stamp(blocks, before, self._batch.latest_time)
        if before.ordinal >= 0 and progress.clock.epoch != before.epoch:
            self._expire()
            self._shard.each(forgetting.rescale, progress.clock.epoch - before.epoch)
            progress.era, progress.baseline = progress.era + 1, None
            progress.forget_stats()
        return blocks

    def _expire(self) -> None:
        expired = sum(self._shard.each(forgetting.expire, self._forgetting.cutoffs(self._progress.clock)))
        self._counts["expired"] = self._counts.get("expired", 0) + expired


def _take_out(shard: LocalShard, row: int) -> int:
    """Returns 1, or 0 if that row is not here: it has left, or is part of a summary."""
    table = shard.table
    slots = np.arange(table.first_slot(row), table.first_slot(row + 1), dtype=np.int32)
    if len(slots := slots[shard.labels[slots] != GONE]):
        if "rows" not in table.columns:
            table.columns["rows"] = GrowingArray.filled(np.int64, len(table), np.arange(len(table)))
        shard.set_aside(slots, GONE)
    return len(slots)


def _store(shard: LocalShard, block: Block, projection: Projection | None, is_spherical: bool) -> tuple[int, int, int]:
    """Returns how many rows it was given, how many they replaced, and how many were there already."""
    if projection or is_spherical:
        embed = projection.apply if projection else unit_rows
        block = Block.of(embed(block.points, shard.threads), *block[2:])
    rows = int(block.row_counts.sum()) if "folded" in block.metadata else len(block.points)
    if block.keys is not None:
        return rows, *keys.upsert(shard, block)
    shard.append(block)
    return rows, 0, 0
