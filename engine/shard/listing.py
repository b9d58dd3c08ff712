"""Lists a store's rows with their labels, and what has changed since the last commit. `Shard` describes each list."""

import numpy as np
import pyarrow as pa

from evermeans.kernels.nearest.labels import GONE
from evermeans.kernels.runtime.arrays import Doubles, Flags, Indices, Longs
from evermeans.shard.results import Assignments, Changes, Flows, HeldRows, LabelledRows
from evermeans.shard.store import PointStore

STEP = 2**16  # labels compared at a time, so that scratch space stays small


def new_labels(store: PointStore) -> Indices:
    """Return the labels of the slots that the last commit did not have."""
    return np.maximum(store.labels[len(store.labelling.committed) :], -1)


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


def assignments(store: PointStore, centers: Doubles) -> Assignments:
    """Return the rows that are neither gone nor folded."""
    slots = store.unfolded(store.slots())
    return Assignments(*_names(store, slots), np.maximum(store.labels[slots], -1), store.distances(centers)[slots])


def changes(store: PointStore, with_new: bool) -> Changes:
    """Return the rows whose label is not what it was at the last commit."""
    slots = store.labelling.changed()
    if not (len(slots) or with_new):
        return Changes()
    table = store.table
    before, labels = store.labelling.committed.view(), store.labels
    previous = before[slots]
    if with_new:
        previous = np.append(previous, np.full(len(table) - len(before), GONE, np.int32))
        slots = np.append(slots, np.arange(len(before), len(table), dtype=np.int32))
    if table.keys is not None:
        replaced, successors = store.replacements()
        previous[np.searchsorted(slots, successors)] = before[replaced]
        previous[np.searchsorted(slots, replaced)] = GONE
    keep = previous != labels[slots]
    if "folded" in table.columns:
        keep &= table.view("folded")[slots] == 0
    return Changes(*_names(store, slots[keep]), previous[keep], labels[slots[keep]])


def count_moved(store: PointStore, with_new: bool) -> int:
    """Return how many earlier rows have another label."""
    return changes(store, with_new).moved


def outflow(store: PointStore, ids: int) -> Doubles | None:
    """Return the weight that has left each id, from the slots whose label has changed."""
    if not len(changed := store.labelling.changed()):
        return None
    weights = store.table.view("weights")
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
    current = store.labels[: len(previous)]
    if store.table.keys is not None:
        replaced, successors = store.replacements()
        current = current.copy()
        current[replaced] = store.labels[successors]
    parts = [Flows(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for start in range(0, len(previous), STEP):
        old, new = previous[start : start + STEP], current[start : start + STEP]
        own = ((old >= 0) & (new >= 0)) * (weights[start : start + len(old)] if len(weights) else 1.0)
        stayed = np.bincount(np.maximum(old, 0), own * (old == new))
        ids = np.flatnonzero(stayed)
        moved = np.flatnonzero((old != new) & (own > 0))
        part = Flows(np.append(ids, old[moved]), np.append(ids, new[moved]), np.append(stayed[ids], own[moved]))
        parts.append(part.added_up())
    return Flows(*map(np.concatenate, zip(*parts, strict=True))).added_up()


def _names(store: PointStore, slots: Indices) -> tuple[Longs, pa.Array | None]:
    return store.table.row_numbers(slots), None if store.table.keys is None else store.table.keys.take(slots)
