"""The smallest levels of all the shards' discard sets, brought to one place, where a run can end with no round trip."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evermeans.kernels.nearest.discard_set import slack
from evermeans.kernels.runtime.arrays import Doubles, Indices, WeightedPoints
from evermeans.kernels.sums.moments import Moments
from evermeans.shard.store import PointStore

POINTS_PER_CLUSTER, LEAST_POINTS, MOST_VALUES = 256, 1024, 2**18  # from each shard, whatever it holds


class BorderPart(NamedTuple):
    weighted: WeightedPoints
    labels: Indices
    room: float  # no other point of its shard changes cluster until two centres have together moved this far


def border_of(store: PointStore, least_room: float) -> BorderPart | None:
    """After a sweep."""
    assert store.sweeper
    (points, weights, scatters), clusters = store.table.weighted_points, len(store.moments.means()[0])
    most = max(min(POINTS_PER_CLUSTER * clusters, MOST_VALUES // points.shape[1]), LEAST_POINTS)
    slots, room = (store.slots(0), np.inf) if store.counts.points <= most else store.sweeper.border(most)
    if not room > least_room:
        return None
    slots = slots[store.labels[slots] >= 0]
    weights = weights[slots] if len(weights) else np.ones(len(slots))
    scatters = scatters[slots] if len(scatters) else np.zeros(len(slots))
    return BorderPart(WeightedPoints(points[slots], weights, scatters), store.labels[slots], room)


class Border:
    """Its sweeps change `moments`, which are those of all the points under these centres."""

    def __init__(self, parts: Sequence[BorderPart], centers: Doubles, moments: Moments, threads: int) -> None:
        self._parts, self._centers, self._moments, self._threads = parts, centers, moments, threads
        self._room = min(part.room for part in parts)

    def holds_for(self, centers: Doubles) -> bool:
        return any(len(part.labels) for part in self._parts) and slack(centers, self._centers) < self._room

    def sweep(self, centers: Doubles) -> int:
        return self._store.sweep(centers)

    @cached_property
    def _store(self) -> PointStore:
        weighted = WeightedPoints(*map(np.concatenate, zip(*(part.weighted for part in self._parts), strict=True)))
        labels = np.concatenate([part.labels for part in self._parts])
        store = PointStore.around(weighted, self._threads)
        store.share_moments(self._moments, labels)
        return store
