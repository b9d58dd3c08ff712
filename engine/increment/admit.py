"""Takes the first step of an increment: rows come, replace others, are removed and expire."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from evermeans.data.batch import Batch
from evermeans.data.block import Block
from evermeans.data.projection import Projection
from evermeans.errors import InputError
from evermeans.increment.budget import listing_quota
from evermeans.increment.forgetting import LIFETIME, Forgetting, refuse_if_set_by_few
from evermeans.increment.progress import Progress
from evermeans.settings import Settings
from evermeans.shard.allowance import Allowance
from evermeans.shard.key_index import KeyColumn
from evermeans.shard.protocol import Shard
from evermeans.shard.spool import gathered


class Admitted(NamedTuple):
    """This is the progress after admission, with the counts that `Report` describes."""

    progress: Progress
    rows: int
    replaced: int
    unchanged: int
    removed: int
    expired: int
    has_lost_rows: bool  # earlier rows have left, or lost weight
    keys: KeyColumn | None  # of every row that was given


def admit(
    settings: Settings,
    shard: Shard,
    batch: Batch,
    blocks: Iterable[Block],
    progress: Progress,
    projection: Projection | None,
    rounds_directions: bool,
) -> Admitted:
    """Bring the shard's rows up to date with the batch, whose blocks these are. The new rows get no labels yet."""
    earlier_rows = shard.counts.rows
    replaced = removed = expired = 0
    keys = None
    if settings.forgets or settings.key is not None:  # which need to see the whole batch first
        quota = listing_quota(settings, progress.budget)
        if settings.key is not None:
            blocks = _moving_keys(batch, blocks, keys := KeyColumn(Allowance(quota)))
        blocks = gathered(blocks, lambda block: block.points.nbytes, quota.memory)
    if batch.taken_back is not None:
        progress, replaced = _take_back(shard, batch.taken_back, progress)
    if settings.forgets:  # first, since a row that its own batch replaces still moves the clock
        progress, blocks, expired = _stamp(settings, shard, batch, list(blocks), progress)
    if keys is not None:
        removals = batch.removals
        if len(keys):
            blocks, replaced, removals = _last_of_each_key(batch, list(blocks), keys)
        if removals is not None:
            progress, removed = _remove(shard, removals, progress, are_named=batch.removals is not None)

    # Under a projection that follows the rows, the shard keeps them as they came, and their images beside them.
    if batch.are_images or (settings.is_projected and not progress.is_space_fixed):
        added = shard.add(blocks, None, False)
    else:
        added = shard.add(blocks, projection, settings.is_spherical, rounds_directions)
    if settings.forgets:
        expired += shard.expire(Forgetting.of(settings).cutoffs(progress.clock))
    if projection and progress.space:
        shard.project_new(projection)

    departures = earlier_rows + added.rows - shard.counts.rows
    progress = progress._replace(
        dropped=progress.dropped * (1 - min(departures / max(earlier_rows, 1), 1)),
        given=progress.given + batch.rows,
        turnover=progress.turnover + max(added.rows, departures),
        increments=progress.increments + (added.rows + departures > 0),
        baseline=None if batch.is_merge else progress.baseline,
    )
    if has_lost_rows := bool(departures or settings.half_life):
        progress = progress.after_departures()
    replaced += added.replaced
    return Admitted(progress, added.rows, replaced, added.unchanged, removed, expired, has_lost_rows, keys)


def _take_back(shard: Shard, row: int, progress: Progress) -> tuple[Progress, int]:
    """Unlearn one row, and return the progress and how many rows that took out."""
    count = shard.take_back(row)
    if count and row == progress.given - 1:  # the next row gets its number
        clock = progress.clock._replace(ordinal=max(progress.clock.ordinal - 1, -1))
        progress = progress._replace(given=row, clock=clock)
    return progress, count


def _stamp(
    settings: Settings, shard: Shard, batch: Batch, blocks: list[Block], progress: Progress
) -> tuple[Progress, list[Block], int]:
    """Move the clock on. Return the progress, the blocks with their stamps, and how many rows expired meanwhile."""
    forgetting = Forgetting.of(settings)
    before = progress.clock
    if blocks and "times" in blocks[0].metadata and not batch.is_merge:
        _check_times(settings, blocks, progress, shard.counts.rows)
    blocks, clock = forgetting.stamp(blocks, before, batch.latest_time)
    if before.ordinal < 0 or clock.epoch == before.epoch:
        return progress._replace(clock=clock), blocks, 0

    # By a new epoch every row has been replaced, so this pass costs little for each.
    expired = shard.expire(forgetting.cutoffs(clock))
    shard.halve_weights(min(clock.epoch - before.epoch, 4 * LIFETIME))
    return progress._replace(clock=clock, baseline=None).without_stats(), blocks, expired


def _check_times(settings: Settings, blocks: list[Block], progress: Progress, earlier_rows: int) -> None:
    """Refuse times so late that the other rows would be forgotten, and warn of a batch that is wholly too old."""
    forgetting = Forgetting.of(settings)
    clock = progress.clock
    times = np.concatenate([block.metadata["times"] for block in blocks])
    late, cause = forgetting.late_times(times, clock, earlier_rows)
    if len(late):
        row = np.concatenate([block.row_numbers for block in blocks])[late[0]] - progress.given
        raise InputError(cause, int(row), settings.time_column)
    if times.max() <= forgetting.cutoffs(clock)["times"] and clock.time is not None:
        refuse_if_set_by_few(clock.time, earlier_rows, times, settings.time_column)
        logging.getLogger("evermeans").warning(f"all {len(times):,} rows of an increment are too old to count")


def _moving_keys(batch: Batch, blocks: Iterable[Block], keys: KeyColumn) -> Iterator[Block]:
    """Yield the blocks, and move the keys that the batch has read meanwhile to that column."""
    for block in chain(blocks, [None]):
        for some in batch.keys:
            keys.extend(some)
        batch.keys.clear()
        if block is not None:
            yield block


def _last_of_each_key(
    batch: Batch, blocks: list[Block], keys: KeyColumn
) -> tuple[Iterable[Block], int, pa.Array | None]:
    """Return the last row of each key, how many rows gave way to those, and the keys whose last row is skipped."""
    is_last = np.concatenate([keys.find(some) == np.arange(part.start, part.stop) for part, some in keys.parts()])
    is_skipped = np.zeros(batch.rows, bool)
    is_skipped[batch.skipped] = True
    flags = np.split(is_last[~is_skipped], np.cumsum([len(block.points) for block in blocks]))
    return (
        (block.take(np.flatnonzero(kept)) for block, kept in zip(blocks, flags, strict=False) if kept.any()),
        int(np.count_nonzero(~is_last & ~is_skipped)),
        keys.take(np.flatnonzero(is_last & is_skipped).astype(np.int32)) if is_skipped.any() else None,
    )


def _remove(shard: Shard, keys: pa.Array, progress: Progress, are_named: bool) -> tuple[Progress, int]:
    """Remove keys, and return the progress and how many had a row."""
    removed = shard.remove(keys)
    anchors = None if removed else progress.anchors  # the place where a cluster of one row stood is that row
    return progress._replace(removals=progress.removals + (bool(removed) or are_named), anchors=anchors), removed
