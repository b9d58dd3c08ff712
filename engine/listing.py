"""Lists of rows by number or key: where each one is, and which of them an increment has changed."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from evermeans import keys
from evermeans.arrow import from_numpy
from evermeans.kernels.arrays import Doubles, Indices, Longs
from evermeans.kernels.relabel import GONE
from evermeans.local_shard import LocalShard


class Changes(NamedTuple):
    """In order of arrival. GONE is the label of a row that was not there before, or is not there now."""

    rows: Longs = np.empty(0, np.int64)
    keys: pa.Array | None = None
    previous: Indices = np.empty(0, np.int32)
    current: Indices = np.empty(0, np.int32)

    @property
    def moved(self) -> int:
        return int(np.count_nonzero((self.previous != GONE) & (self.current != GONE))) if len(self.rows) else 0

    def where(self, keep: Any) -> "Changes":
        picked = None if self.keys is None else keys.pick(self.keys, keep)
        return Changes(self.rows[keep], picked, self.previous[keep], self.current[keep])


class Assignments(NamedTuple):
    rows: Longs
    keys: pa.Array | None
    labels: Indices
    distances: Doubles  # squared


Listing = TypeVar("Listing", Changes, Assignments)


def changes(shard: LocalShard, with_new: bool) -> Changes:
    """Since the last commit. A row that replaced another is a change to that one."""
    table, labels, before = shard.table, shard.labels, shard.labelling.committed.view()
    slots = shard.labelling.changed()
    if not (len(slots) or with_new):
        return Changes()
    previous = before[slots]
    if with_new:
        previous = np.append(previous, np.full(len(table) - len(before), GONE, np.int32))
        slots = np.append(slots, np.arange(len(before), len(table), dtype=np.int32))
    if table.keys is not None:
        gone = np.flatnonzero((labels[slots] == GONE) & (previous != GONE))
        heirs = keys.find(shard, table.keys.take(slots[gone]))
        previous[np.searchsorted(slots, heirs[heirs >= 0])] = previous[gone[heirs >= 0]]
        previous[gone[heirs >= 0]] = GONE
    keep = previous != labels[slots]
    if "folded" in table.columns:
        keep &= table.view("folded")[slots] == 0
    return Changes(*_names(shard, slots[keep]), previous[keep], labels[slots[keep]])


def assignments(shard: LocalShard, centers: Doubles) -> Assignments:
    """Of the rows that are neither gone nor folded."""
    slots = shard.slots()
    if shard.census.summaries:
        slots = slots[shard.table.view("folded")[slots] == 0]
    return Assignments(*_names(shard, slots), np.maximum(shard.labels[slots], -1), shard.distances(centers)[slots])


def held(shard: LocalShard) -> tuple[Longs, pa.Array | None]:
    return _names(shard, shard.held)


def latest_labels(shard: LocalShard) -> tuple[Longs | None, Indices]:
    """Of the points appended since the last commit, with their row numbers unless those are their slots."""
    first, table = len(shard.labelling.committed), shard.table
    return table.view("rows")[first:].copy() if "rows" in table.columns else None, np.maximum(shard.labels[first:], -1)


def in_order(parts: Sequence[Listing]) -> Listing:
    """One list from those of several shards."""
    if len(filled := [part for part in parts if len(part.rows)]) <= 1:
        return (filled or parts)[0]
    rows, texts, *others = zip(*filled, strict=True)
    order = np.argsort(np.concatenate(rows))
    ordered = None if texts[0] is None else pa.concat_arrays(list(texts)).take(from_numpy(order))
    return type(parts[0])(np.concatenate(rows)[order], ordered, *(np.concatenate(some)[order] for some in others))


def _names(shard: LocalShard, slots: Indices) -> tuple[Longs, pa.Array | None]:
    return shard.table.row_numbers(slots), None if shard.table.keys is None else shard.table.keys.take(slots)
