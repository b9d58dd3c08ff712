"""Lists of rows by number or key: where each one is, and which of them an increment has changed."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from evermeans.data import keys
from evermeans.data.arrow import from_numpy
from evermeans.kernels.nearest.labels import GONE
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs
from evermeans.shard.local import LocalShard
from evermeans.shard.protocol import Shard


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


class Labels(NamedTuple):
    rows: Longs
    labels: Indices


Listing = TypeVar("Listing", bound=tuple[Any, ...])  # named columns, of which the first has the rows' numbers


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
        replaced, successors = heirs(shard, slots[slots < len(before)])
        previous[np.searchsorted(slots, successors)] = before[replaced]
        previous[np.searchsorted(slots, replaced)] = GONE
    keep = previous != labels[slots]
    if "folded" in table.columns:
        keep &= table.view("folded")[slots] == 0
    return Changes(*_names(shard, slots[keep]), previous[keep], labels[slots[keep]])


def heirs(shard: LocalShard, changed: Indices) -> tuple[Indices, Indices]:
    """Those of these committed slots whose rows have been replaced, and the slots of the rows that replaced them."""
    assert shard.table.keys is not None
    gone = changed[shard.labels[changed] == GONE]
    found = keys.find(shard, shard.table.keys.take(gone))
    return gone[found >= 0], found[found >= 0]


def assignments(shard: LocalShard, centers: Doubles) -> Assignments:
    """Of the rows that are neither gone nor folded."""
    slots = shard.unfolded(shard.slots())
    return Assignments(*_names(shard, slots), np.maximum(shard.labels[slots], -1), shard.distances(centers)[slots])


def held(shard: LocalShard) -> tuple[Longs, pa.Array | None]:
    return _names(shard, shard.held)


def moved(shard: LocalShard, with_new: bool) -> int:
    return changes(shard, with_new).moved


def latest_labels(shard: Shard) -> Indices:
    """Of the points appended since the last commit."""
    parts = shard.each(_latest, with_rows=shard.places > 1)
    return parts[0].labels if len(parts) == 1 else gathered(parts).labels


def gathered(parts: list[Listing]) -> Listing:
    """Several shards' lists as one, in order of arrival."""
    if len(filled := [part for part in parts if len(part[0])]) <= 1:
        return (filled or parts)[0]
    rows = np.concatenate([part[0] for part in filled])
    order, columns = np.argsort(rows, kind="stable"), list[Any]()
    for values in zip(*filled, strict=True):
        if isinstance(values[0], np.ndarray):
            columns.append(np.concatenate(values)[order])
        else:
            columns.append(values[0] and pa.concat_arrays(values).take(from_numpy(order)))
    return type(filled[0])(*columns)


def _latest(shard: LocalShard, with_rows: bool) -> Labels:
    first, stop = len(shard.labelling.committed), len(shard.table)
    rows = shard.table.row_numbers(np.arange(first, stop)) if with_rows else Changes().rows
    return Labels(rows, np.maximum(shard.labels[first:], -1))


def _names(shard: LocalShard, slots: Indices) -> tuple[Longs, pa.Array | None]:
    return shard.table.row_numbers(slots), None if shard.table.keys is None else shard.table.keys.take(slots)
