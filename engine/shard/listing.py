"""Lists a store's rows with their labels, and what has changed since the last commit. `Shard` describes each list."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from evermeans.kernels.distance import own_distances
from evermeans.kernels.nearest.labels import GONE
from evermeans.kernels.runtime.arrays import Doubles, Flags, Indices, Longs, read_only
from evermeans.shard.allowance import Allowance
from evermeans.shard.growable import GrowingArray
from evermeans.shard.key_index import KeyColumn
from evermeans.shard.results import NEVER, Assignments, Changes, Flows, HeldRows, LabelledRows
from evermeans.shard.store import PointStore

STEP = 2**16  # labels compared at a time, so that scratch space stays small
MOST_LISTED = 2**18  # changes at a time


def new_labels(store: PointStore) -> Indices:
    """Return the labels of the slots that the last commit did not have."""
    labels = store.labels[len(store.labelling.committed) :]
    if len(labels) <= STEP:
        return np.maximum(labels, -1)
    room = GrowingArray.blank(np.int32, len(labels), allowance=store.table.allowance).view()
    np.maximum(labels, -1, out=room)
    return room


def new_rows(store: PointStore) -> LabelledRows:
    """Return those labels with their rows' numbers, by which several stores' labels can be put in order."""
    slots = np.arange(len(store.labelling.committed), len(store.table))
    return LabelledRows(store.table.row_numbers(slots), new_labels(store))


def labels_of(store: PointStore, keys: pa.Array) -> Indices:
    """Return each key's label, or -1."""
    slots = store.slots_of_keys(keys)
    labels = np.full(len(keys), -1, np.int32)
    labels[slots >= 0] = np.maximum(store.labels[slots[slots >= 0]], -1)
    return labels


def has_keys(store: PointStore, keys: pa.Array) -> Flags:
    """Return which keys have a row here."""
    return store.slots_of_keys(keys) >= 0


def held_rows(store: PointStore) -> HeldRows:
    """Return the numbers and keys of the held rows."""
    return HeldRows(*_names(store, store.held))


def assignments(store: PointStore, centers: Doubles, rows: range) -> Assignments:
    """Return the rows with these numbers that are neither gone nor folded."""
    table = store.table
    found = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))]
    start, stop = table.first_slot(rows.start), table.first_slot(rows.stop)
    for first in range(start, stop, table.step):
        part = slice(first, min(first + table.step, stop))
        labels = store.labels[part]
        distances = own_distances(read_only(table.weighted_points(part).points[part]), labels, centers, store.threads)
        slots = store.unfolded(first + np.flatnonzero(labels != GONE).astype(np.int32))
        found.append((slots, np.maximum(labels[slots - first], -1), distances[slots - first]))
    slots, labels, distances = map(np.concatenate, zip(*found, strict=True))
    return Assignments(*_names(store, slots), labels, distances)


def next_row(store: PointStore, row: int) -> int:
    """Return the number in the first slot that has at least this one, or NEVER."""
    slot = store.table.first_slot(row)
    return int(store.table.row_numbers(np.array([slot]))[0]) if slot < len(store.table) else NEVER


def changes(store: PointStore, with_new: bool) -> Changes:
    """Return the rows whose label is not what it was at the last commit."""
    changed = store.labelling.changed()
    if not (len(changed) or with_new):
        return Changes()
    table = store.table
    first_new = len(store.labelling.committed) if with_new else len(table)
    replacing = None
    if table.keys is not None:
        replaced, successors = store.replacements()
        order = successors.argsort()
        replacing = _Replacing(replaced, successors[order], store.labelling.committed.view()[replaced[order]])
    if not with_new and len(changed) <= MOST_LISTED:
        return _changes_in(store, changed, replacing)
    if len(changed) + len(table) - first_new <= MOST_LISTED:
        return _changes_in(store, np.append(changed, np.arange(first_new, len(table), dtype=np.int32)), replacing)
    old = (changed[start : start + MOST_LISTED] for start in range(0, len(changed), MOST_LISTED))
    new = (np.arange(part.start, part.stop, dtype=np.int32) for part in table.parts(first_new))
    return _end_to_end((_changes_in(store, slots, replacing) for slots in chain(old, new)), store)


class _Replacing(NamedTuple):
    replaced: Indices  # rising slots
    successors: Indices  # rising slots
    previous: Indices  # the label of the row that each successor has replaced


def _changes_in(store: PointStore, slots: Indices, replacing: _Replacing | None) -> Changes:
    before, labels = store.labelling.committed.view(), store.labels[slots]
    earlier = slots.searchsorted(len(before))
    previous = np.full(len(slots), GONE, np.int32)
    previous[:earlier] = before[slots[:earlier]]
    if replacing and len(slots):
        ends = slots[0], slots[-1] + 1
        here = slice(*replacing.successors.searchsorted(ends))
        previous[slots.searchsorted(replacing.successors[here])] = replacing.previous[here]
        previous[slots.searchsorted(replacing.replaced[slice(*replacing.replaced.searchsorted(ends))])] = GONE
    keep = previous != labels
    if "folded" in store.table.columns:
        keep &= store.table.take("folded", slots) == 0
    return Changes(*_names(store, slots[keep]), previous[keep], labels[keep])


def _end_to_end(parts: Iterable[Changes], store: PointStore) -> Changes:
    """Return the changes as one list, which goes to disk if it is long."""
    allowance = Allowance(store.table.allowance.quota.for_a_copy())
    rows, previous, current = (GrowingArray(dtype, allowance=allowance) for dtype in (np.int64, np.int32, np.int32))
    keys = None if store.table.keys is None else KeyColumn(allowance)
    for part in parts:
        for column, values in (rows, part.rows), (previous, part.previous), (current, part.current):
            column.extend(len(values), values)
        if keys is not None:
            keys.extend(part.keys)
    return Changes(rows.view(), None if keys is None else keys.view(), previous.view(), current.view())


def count_moved(store: PointStore, with_new: bool) -> int:
    """Return how many earlier rows have another label."""
    return changes(store, with_new).moved


def outflow(store: PointStore, ids: int) -> Doubles | None:
    """Return the weight that has left each id, from the slots whose label has changed."""
    if not len(changed := store.labelling.changed()):
        return None
    weights = store.table.view("weights", changed)
    sums = np.zeros(2 * ids)
    for slots in (changed[start : start + STEP] for start in range(0, len(changed), STEP)):
        previous = store.labelling.committed.view()[slots]
        is_out = (store.labels[slots] < 0) & (store.table.keys is None)  # a row with a key may have been replaced
        places = np.where(previous < 0, 2 * ids, previous + ids * is_out)
        sums += np.bincount(places, weights[slots] if len(weights) else None, 2 * ids)[: 2 * ids]
    return sums.reshape(2, ids)


def flows(store: PointStore) -> Flows:
    """Return the weight that has gone from each id to each other. A replaced row goes where its successor is."""
    weights = store.table.view("weights")
    previous = store.labelling.committed.view()
    replaced, successors = store.replacements() if store.table.keys is not None else np.empty((2, 0), np.int32)
    parts = [Flows(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for start in range(0, len(previous), STEP):
        old = previous[start : start + STEP]
        new = store.labels[start : start + len(old)].copy()
        here = slice(*np.searchsorted(replaced, [start, start + STEP]))
        new[replaced[here] - start] = store.labels[successors[here]]
        own = ((old >= 0) & (new >= 0)) * (weights[start : start + len(old)] if len(weights) else 1.0)
        stayed = np.bincount(np.maximum(old, 0), own * (old == new))
        ids = np.flatnonzero(stayed)
        moved = np.flatnonzero((old != new) & (own > 0))
        part = Flows(np.append(ids, old[moved]), np.append(ids, new[moved]), np.append(stayed[ids], own[moved]))
        parts.append(part.added_up())
    return Flows(*map(np.concatenate, zip(*parts, strict=True))).added_up()


def _names(store: PointStore, slots: Indices) -> tuple[Longs, pa.Array | None]:
    return store.table.row_numbers(slots), None if store.table.keys is None else store.table.keys.take(slots)
