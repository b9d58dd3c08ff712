"""Brings the smallest levels of all the stores' discard sets to the driver, so a run can end with no round trip."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evermeans.kernels.nearest.discard_set import slack
from evermeans.kernels.runtime.arrays import Doubles, Indices, WeightedPoints
from evermeans.kernels.sums.moments import Moments
from evermeans.shard.store import PointStore

# These size the border that comes from each store, whatever it holds.
POINTS_PER_CLUSTER = 256
LEAST_POINTS = 1024
MOST_VALUES = 2**18


class BorderPart(NamedTuple):
    """These are the points of one store that lie nearest to a border between clusters."""

    weighted: WeightedPoints
    labels: Indices
    room: float  # no other point of its store changes cluster until two centres have together moved this far


def border_of(store: PointStore, least_room: float) -> BorderPart | None:
    """Return the border of a store that has just been swept, or None if it has no more room than `least_room`."""
    assert store.sweeper
    clusters, width = store.moments.means()[1].shape
    most = max(min(POINTS_PER_CLUSTER * clusters, MOST_VALUES // width), LEAST_POINTS)
    slots, room = (store.slots(0), np.inf) if store.counts.points <= most else store.sweeper.border(most)
    if not room > least_room:
        return None
    slots = slots[store.labels[slots] >= 0]
    points, weights, scatters = store.table.weighted_points(slots)
    weights = weights[slots] if len(weights) else np.ones(len(slots))
    scatters = scatters[slots] if len(scatters) else np.zeros(len(slots))
    return BorderPart(WeightedPoints(points[slots], weights, scatters), store.labels[slots], room)


class Border:
    """A border is all the stores' parts. Its sweeps change `moments`, the sums of all the points under `centers`."""

    def __init__(self, parts: Sequence[BorderPart], centers: Doubles, moments: Moments, threads: int) -> None:
        self._parts = parts
        self._centers = centers
        self._moments = moments
        self._threads = threads
        self._room = min(part.room for part in parts)

    def holds_for(self, centers: Doubles) -> bool:
        """Return whether it has points, and no other point can change its cluster under these centres."""
        return any(len(part.labels) for part in self._parts) and slack(centers, self._centers) < self._room

    def sweep(self, centers: Doubles) -> int:
        """Label its points by these centres, and return how many were examined."""
        return self._store.sweep(centers)

    @cached_property
    def _store(self) -> PointStore:
        weighted = WeightedPoints(*map(np.concatenate, zip(*(part.weighted for part in self._parts), strict=True)))
        labels = np.concatenate([part.labels for part in self._parts])
        store = PointStore.around(weighted, self._threads)
        store.share_moments(self._moments, labels)
        return store
