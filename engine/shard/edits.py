"""Adds points to a store, takes them out, and holds them aside. `Shard` says what each operation does."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from evermeans.data.block import Block
from evermeans.data.directions import kept_directions
from evermeans.data.projection import Projection
from evermeans.data.row_types import fitted
from evermeans.kernels.nearest.labels import GONE, HELD
from evermeans.kernels.runtime.arrays import Doubles, Longs
from evermeans.kernels.runtime.lazy_rows import as_floats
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
    table = store.table
    if table.keys is None:
        return 0
    slots = table.keys.find(keys)
    slots = np.unique(slots[slots >= 0])
    table.removed.extend(len(slots), slots)  # those that have expired too, since a state may still hold them
    if len(slots := slots[store.labels[slots] != GONE]):
        store.set_aside(slots, GONE)
    return len(slots)


def take_back(store: PointStore, row: int) -> int:
    """Mark the row with this number as gone."""
    if len(slots := store.slots_of_rows(np.array([row]))):
        store.table.number_rows()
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
            stamps = np.where(store.labels[members] == GONE, NEVER, store.table.take(column, members))
            if len(expired := members[stamps <= cutoff]):
                store.set_aside(expired[: np.searchsorted(expired, slots - 1) + 1].astype(np.int32), GONE)
            oldest[runs] = np.where(stamps <= cutoff, NEVER, stamps).min(axis=1)
        notes[column] = oldest
    store.oldest = notes
    return rows_before - store.counts.rows


def halve_weights(store: PointStore, times: int) -> None:
    """Put in new columns of weights and scatters, so that a rollback still finds the old ones."""
    for name in store.table.columns.keys() & {"weights", "scatters"}:
        rework_column(store, name, lambda values: np.ldexp(values, -times))


def rework_column(store: PointStore, name: str, change: Callable[[Doubles], Doubles]) -> None:
    """Put in a new column that is the old one with that change, and zero for the points that are gone."""
    old = store.table.view(name)
    store.table.put_column(name, np.float64, lambda part: change(np.where(store.labels[part] == GONE, 0, old[part])))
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
        old = slots[places]
        weights = table.take("weights", old) if "weights" in table.columns else 1
        same = (table.given(old)[old] == as_floats(new.points)).all(axis=1) & (weights == new.row_weights)
        for name, values in new.metadata.items():
            same &= table.take(name, old) == values
        is_same[places] = same
    if len(replaced := np.sort(slots[known[~is_same[known]]])):
        store.set_aside(replaced, GONE)
    if not is_same.all():
        store.append(block.take(np.flatnonzero(~is_same)))
    return len(replaced), int(is_same.sum())
