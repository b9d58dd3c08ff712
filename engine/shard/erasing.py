"""Finds all that a store still has of the keys that were removed from it, so that a checkpoint can leave that out."""

import numpy as np

from evermeans.kernels.distance import own_distances
from evermeans.kernels.nearest.assign import nearest_centers
from evermeans.kernels.nearest.labels import GONE
from evermeans.kernels.nearest.packing import pack_centers
from evermeans.kernels.runtime.arrays import Indices, read_only
from evermeans.shard.allowance import Allowance
from evermeans.shard.edits import RUN
from evermeans.shard.key_index import KeyColumn
from evermeans.shard.results import NEVER
from evermeans.shard.store import PointStore

SAME_PLACE = 1e-12  # a squared distance, as a share of the row's squared length


def erase_removed(store: PointStore) -> None:
    """List every version of the lately removed keys as erased, and drop the caches that show any of them."""
    table = store.table
    if table.keys is None or not len(table.removed):
        return
    removed = KeyColumn(Allowance(table.allowance.quota.for_a_copy()))
    for slots in _in_steps(store, table.removed.view()):
        removed.extend(table.keys.take(slots[slots < len(table)]))  # a rollback may have cut the others off
    versions = [np.empty(0, np.int32)]
    for part in table.parts():
        if len(gone := part.start + np.flatnonzero(store.labels[part] == GONE).astype(np.int32)):
            versions.append(gone[removed.find(table.keys.take(gone)) >= 0])
    erased = np.setdiff1d(np.concatenate(versions), table.erased.view())

    for stamps in (store.oldest or {}).values():
        stamps[erased[erased < RUN * len(stamps)] // RUN] = -NEVER
    if any(_shows_in_the_discard_set(store, slots) for slots in _in_steps(store, erased)):
        store.sweeper = None
    table.erased.extend(len(erased), erased)
    table.removed.truncate(0)


def _shows_in_the_discard_set(store: PointStore, slots: Indices) -> bool:
    """Return whether any of these rows lies at a reference centre, as it does if it had a cluster to itself."""
    points = read_only(store.table.weighted_points(slots).points[slots])
    reach = SAME_PLACE * np.square(points, dtype=np.float64).sum(axis=1)
    for level in store.sweeper.levels() if store.sweeper else ():
        if level.reference is not None:
            nearest = nearest_centers(points, pack_centers(level.reference, points.dtype), store.threads)
            if (own_distances(points, nearest, level.reference, store.threads) <= reach).any():
                return True
    return False


def _in_steps(store: PointStore, slots: Indices) -> list[Indices]:
    return [slots[start : start + store.table.step] for start in range(0, len(slots), store.table.step)]
