"""The points that lie farthest from their centres, which empty ids take."""

from typing import NamedTuple

import numpy as np

from evermeans.data.missing import zero_rows
from evermeans.kernels.distance import own_distances
from evermeans.kernels.runtime.arrays import Doubles, Longs
from evermeans.shard.local import LocalShard
from evermeans.shard.protocol import Shard


class FarthestPoints(NamedTuple):
    """Each cluster's farthest point."""

    distances: Doubles  # squared; 0 where it has none
    rows: Longs
    points: Doubles


def farthest(shard: Shard, centers: Doubles, count: int, is_spherical: bool = False) -> Doubles:
    """Up to `count` points of positive weight that lie off their centres, and no two from one cluster.

    The farthest come first, and then the lowest rows.
    """
    distances, rows, points = map(np.concatenate, zip(*shard.each(_records, centers, is_spherical), strict=True))
    order = np.lexsort((rows, -distances))[: np.count_nonzero(distances)]
    firsts = np.sort(np.unique(order % len(centers), return_index=True)[1])
    return np.asarray(points[order[firsts[:count]]])


def _records(shard: LocalShard, centers: Doubles, is_spherical: bool) -> FarthestPoints:
    (points, weights, _), step = shard.table.weighted_points, shard.table.step
    records = FarthestPoints(np.zeros(len(centers)), np.zeros(len(centers), np.int64), np.zeros(centers.shape))
    for part in (slice(start, start + step) for start in range(0, len(points), step)):
        found = np.nan_to_num(own_distances(points[part], shard.labels[part], centers, shard.threads), copy=False)
        if len(weights):
            found[weights[part] == 0] = 0
        if is_spherical:  # a row at the mean is projected to zeros, which give a centre no direction
            found[zero_rows(points[part])] = 0
        labels = np.maximum(shard.labels[part], 0)
        earlier = records.distances[labels]
        np.maximum.at(records.distances, labels, found)
        beaten = np.flatnonzero((found == records.distances[labels]) & (found > earlier))
        clusters, first = np.unique(labels[beaten], return_index=True)
        slots = part.start + beaten[first]
        records.rows[clusters], records.points[clusters] = shard.table.row_numbers(slots), points[slots]
    return records
