"""Picks out and measures a store's points, for the solver and the budget. `Shard` says what each query returns."""

from collections.abc import Callable, Iterable

import numpy as np

from evermeans.data.directions import are_same_direction
from evermeans.data.missing import zero_rows
from evermeans.kernels.distance import own_distances
from evermeans.kernels.draws import NO_NUMBERS, sample_rows
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, Points, read_only
from evermeans.kernels.runtime.lazy_rows import copy_of
from evermeans.shard.growable import GrowingArray
from evermeans.shard.key_index import INDEX_BYTES
from evermeans.shard.protocol import Among
from evermeans.shard.results import SLOT_BYTES, FarRows, FarthestPoints, Footprint, NumberedPoints
from evermeans.shard.store import PointStore


def footprint(store: PointStore) -> Footprint:
    """Return what the points take, without the gaps."""
    table = store.table
    each = SLOT_BYTES + sum([column.row_bytes for column in table.columns.values()])
    size = store.counts.points * (each + (0 if table.keys is None else 8 + INDEX_BYTES)) + store.counts.key_bytes
    return Footprint(table.allowance.failure, size)


def sample(
    store: PointStore, centers: Doubles, per_weight: Doubles, per_error: float, seed: int, by_number: bool = False
) -> NumberedPoints:
    """Draw a weighted sample. One of several stores draws `by_number` of row, so that no two draw alike."""
    table = store.table
    numbers = table.view("rows") if by_number and "rows" in table.columns else NO_NUMBERS
    weighted = table.weighted_points()
    slots, weights = sample_rows(weighted, store.labels, centers, per_weight, per_error, seed, store.threads, numbers)
    points = weighted.points
    if len(slots) < len(table) or not isinstance(points, np.ndarray):
        room = GrowingArray.blank(points.dtype, len(slots), points.shape[1], allowance=table.allowance)
        points = copy_of(points, slots, store.threads, room.view())
    return NumberedPoints(table.row_numbers(slots), points, weights)


def farthest_points(store: PointStore, centers: Doubles, is_spherical: bool) -> FarthestPoints:
    """Return each cluster's farthest point that has weight, and the lowest row on a tie."""
    points, weights, _ = store.table.weighted_points()
    ids = len(centers)
    best = FarthestPoints(np.arange(ids), np.zeros(ids), np.zeros(ids, np.int64), np.zeros(centers.shape))
    for part in store.table.parts():
        floats = points[part]
        found = np.nan_to_num(own_distances(floats, store.labels[part], centers, store.threads), copy=False)
        if len(weights):
            found[weights[part] == 0] = 0
        if is_spherical:  # a row at the mean is projected to zeros, which give a centre no direction
            found[zero_rows(floats)] = 0
        labels = np.maximum(store.labels[part], 0)
        earlier = best.distances[labels]
        np.maximum.at(best.distances, labels, found)
        beaten = np.flatnonzero((found == best.distances[labels]) & (found > earlier))
        clusters, first = np.unique(labels[beaten], return_index=True)
        slots = part.start + beaten[first]
        best.rows[clusters] = store.table.row_numbers(slots)
        best.points[clusters] = points[slots]
    if is_spherical:  # a row that only rounding sets apart from its centre has no new direction to give
        best.distances[are_same_direction(best.points, centers)] = 0
    return best


def latest(store: PointStore, count: int) -> NumberedPoints:
    """Return those of the last `count` points in clusters that are rows with weight."""
    slots = np.empty(0, np.int32)
    for part in reversed(list(store.table.parts())):
        if len(slots) < count:
            slots = np.append(part.start + np.flatnonzero(store.labels[part] >= 0).astype(np.int32), slots)
    slots = store.unfolded(slots[-count:])
    weights = store.table.take("weights", slots)
    return _numbered(store, slots[weights > 0] if len(weights) else slots)


def points_of(store: PointStore, rows: Longs) -> NumberedPoints:
    """Return those of the rows that are here."""
    return _numbered(store, store.slots_of_rows(rows))


def hidden_error(store: PointStore) -> float:
    """Return the sum of the scatters of the summaries that are in clusters."""
    return float(store.table.view("scatters")[store.slots(0)].sum()) if store.counts.summaries else 0.0


def far_rows(store: PointStore, among: Among, score: Callable[[Points, int], Doubles], least: float) -> FarRows:
    """Score rows a step at a time, and return the high ones. A summary is never among them."""
    table = store.table
    steps: Iterable[Indices]
    if among == "held":
        steps = (store.held[start : start + table.step] for start in range(0, len(store.held), table.step))
    else:
        steps = store.slot_steps() if among == "all" else store.slot_steps(0, len(store.labelling.committed))
    rows, scores, candidates = [np.empty(0, np.int64)], [np.empty(0)], 0
    for slots in steps:
        candidates += len(slots)
        if len(slots := store.unfolded(slots)):
            found = score(read_only(table.weighted_points(slots).points[slots]), store.threads)
            rows.append(table.row_numbers(slots[found > least]))
            scores.append(found[found > least])
    return FarRows(np.concatenate(rows), np.concatenate(scores), candidates)


def _numbered(store: PointStore, slots: Indices) -> NumberedPoints:
    points, weights, _ = store.table.weighted_points(slots)
    own_weights = weights[slots] if len(weights) else np.ones(len(slots))
    return NumberedPoints(store.table.row_numbers(slots), points[slots], own_weights)
