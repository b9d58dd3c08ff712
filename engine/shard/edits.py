"""Adds points to a store, takes them out, and holds them aside. `Shard` says what each operation does."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from evermeans.data.block import Block
from evermeans.data.directions import kept_directions
from evermeans.data.projection import Projection
from evermeans.data.row_types import fitted
from evermeans.kernels.nearest.labels import GONE, HELD
from evermeans.kernels.runtime.arrays import Doubles, Longs
from evermeans.kernels.runtime.lazy_rows import as_floats
from evermeans.shard.growable import GrowingArray
from evermeans.shard.results import NEVER, Added
from evermeans.shard.store import PointStore

RUN = 512  # slots that share one note of their oldest stamp


def add(
    store: PointStore,
    blocks: Iterable[Block],
    projection: Projection | None,
    to_unit_length: bool,
    rounds: bool = False,
) -> Added:
    """Store the blocks one at a time, so that only one of them need be in memory."""
    rows = replaced = unchanged = 0
    for block in blocks:
        if projection:
            block = Block.of(projection.apply(as_floats(block.points), store.threads), *block[2:])
        elif to_unit_length:
            points = fitted(block.points, store.table.row_type)
            block = Block.of(kept_directions(points, store.threads, rounds), *block[2:])
        rows += int(block.row_counts.sum()) if "folded" in block.metadata else len(block.points)
        if block.keys is None:
            store.append(block)
        else:
            gave_way, were_same = _upsert(store, block)
            replaced += gave_way
            unchanged += were_same
    return Added(rows - unchanged, replaced, unchanged)


def remove(store: PointStore, keys: pa.Array) -> int:
    """Mark the rows that have these keys as gone."""
    slots = store.slots_of_keys(keys)
    if len(slots := np.unique(slots[slots >= 0])):
        store.set_aside(slots, GONE)
    return len(slots)


def take_back(store: PointStore, row: int) -> int:
    """Mark the row with this number as gone."""
    table = store.table
    if len(slots := store.slots_of_rows(np.array([row]))):
        if "rows" not in table.columns:  # so far a row's slot has been its number
            table.columns["rows"] = GrowingArray.filled(np.int64, len(table), np.arange(len(table)))
        store.set_aside(slots, GONE)
    return len(slots)


def expire(store: PointStore, cutoffs: dict[str, int]) -> int:
    """Mark old points as gone. Only the runs of slots that hold one are looked at."""
    rows_before = store.counts.rows
    slots = len(store.table)
    notes = store.oldest or {}
    for column, cutoff in cutoffs.items() if slots else ():
        # The last run may have grown since it was noted.
        known = notes.get(column, np.empty(0, np.int64))[:-1]
        oldest = np.append(known, np.full(-(-slots // RUN) - len(known), -NEVER))
        due = np.flatnonzero(oldest <= cutoff)
        for start in range(0, len(due), RUN):
            runs = due[start : start + RUN]
            members = np.minimum(runs[:, None] * RUN + np.arange(RUN), slots - 1)
            stamps = np.where(store.labels[members] == GONE, NEVER, store.table.view(column)[members])
            if len(expired := members[stamps <= cutoff]):
                store.set_aside(expired[: np.searchsorted(expired, slots - 1) + 1].astype(np.int32), GONE)
            oldest[runs] = np.where(stamps <= cutoff, NEVER, stamps).min(axis=1)
        notes[column] = oldest
    store.oldest = notes
    return rows_before - store.counts.rows


def halve_weights(store: PointStore, times: int) -> None:
    """Put in new columns of weights and scatters, so that a rollback still finds the old ones."""
    for name in store.table.columns.keys() & {"weights", "scatters"}:
        values = np.ldexp(np.where(store.labels == GONE, 0, store.table.view(name)), -times)
        store.table.columns[name] = GrowingArray.filled(np.float64, len(values), values)
    store.drop_caches()


def hold(store: PointStore, rows: Longs) -> None:
    """Hold aside those of the rows that are here."""
    if len(slots := store.slots_of_rows(rows)):
        store.set_aside(slots, HELD)


def release(store: PointStore, rows: Longs, centers: Doubles) -> None:
    """Give labels to those of the held rows that are here."""
    if len(slots := store.slots_of_rows(rows)):
        store.take_in(slots, centers)


def _upsert(store: PointStore, block: Block) -> tuple[int, int]:
    """Append a block of distinct keys. Return how many rows it replaced, and how many were the same already."""
    table = store.table
    slots = store.slots_of_keys(block.keys)
    known = np.flatnonzero(slots >= 0)
    is_same = np.zeros(len(slots), bool)
    for start in range(0, len(known), table.step):
        new = block.take(places := known[start : start + table.step])
        weights = table.view("weights")[slots[places]] if "weights" in table.columns else 1
        same = (table.given[slots[places]] == as_floats(new.points)).all(axis=1) & (weights == new.row_weights)
        for name, values in new.metadata.items():
            same &= table.view(name)[slots[places]] == values
        is_same[places] = same
    if len(replaced := np.sort(slots[known[~is_same[known]]])):
        store.set_aside(replaced, GONE)
    if not is_same.all():
        store.append(block.take(np.flatnonzero(~is_same)))
    return len(replaced), int(is_same.sum())
