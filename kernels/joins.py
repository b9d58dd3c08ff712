"""Finds what it costs to join two clusters, by Ward's criterion."""

import numpy as np

from evermeans.kernels.distance import pairwise_distances, quick_distance
from evermeans.kernels.nearest.packing import pack_centers
from evermeans.kernels.nearest.several import nearest_several
from evermeans.kernels.runtime.arrays import Doubles, Indices, read_only
from evermeans.kernels.runtime.jit import kernel

MANY_CLUSTERS = 128  # past which a cluster's partner is sought among its nearest
NEIGHBOURS = 8  # itself among them; a light cluster that lies far off still finds its own partner


def cheapest_merges(centers: Doubles, masses: Doubles, families: Indices, threads: int) -> tuple[Indices, Doubles]:
    """Return each cluster's cheapest partner from another family, and the squared error that joining them adds.

    The cost is infinite for a cluster without mass or without such a partner.
    """
    if len(centers) <= MANY_CLUSTERS:
        others = np.tile(np.arange(len(centers), dtype=np.int32), (len(centers), 1))
        distances = pairwise_distances(read_only(centers), centers, threads)
    else:
        packed = pack_centers(np.where(masses[:, None] > 0, centers, np.nan), centers.dtype)
        others, distances = nearest_several(read_only(np.nan_to_num(centers)), packed, NEIGHBOURS, threads)
    return _cheapest(others, distances, masses, families)


@kernel
def _cheapest(others: Indices, distances: Doubles, masses: Doubles, families: Indices) -> tuple[Indices, Doubles]:
    partners = np.zeros(len(masses), np.int32)
    costs = np.full(len(masses), np.inf)
    for center in range(len(masses)):
        for place in range(others.shape[1]):
            other = others[center, place]
            cost = distances[center, place] / (1 / masses[center] + 1 / masses[other])
            if cost < costs[center] and families[other] != families[center] and min(masses[center], masses[other]) > 0:
                partners[center], costs[center] = other, cost
    return partners, costs


@kernel
def join_cheapest(centers: Doubles, masses: Doubles, joins: Doubles) -> None:
    """Join the cheapest pair of clusters once for each row of `joins`, changing `centers` and `masses` in place.

    Each row of `joins` (m, 3) gets the cost and the two masses.
    """
    partners = np.zeros(len(centers), np.int64)
    costs = np.full(len(centers), np.inf)
    kept = dropped = -1
    for join in range(len(joins)):
        # By this criterion a joined pair is no nearer to a third cluster than its nearer half was.
        for center in range(len(centers)):
            if masses[center] > 0 and (not join or center == kept or partners[center] in (kept, dropped)):
                costs[center] = np.inf
                for other in range(len(centers)):
                    if masses[other] > 0 and other != center:
                        cost = quick_distance(centers, center, centers, other) / (
                            1 / masses[center] + 1 / masses[other]
                        )
                        if cost < costs[center]:
                            partners[center], costs[center] = other, cost
        kept = int(costs.argmin())
        dropped = partners[kept]
        joins[join, 0], joins[join, 1], joins[join, 2] = costs[kept], masses[kept], masses[dropped]
        masses[kept] += masses[dropped]
        for column in range(centers.shape[1]):
            centers[kept, column] += (centers[dropped, column] - centers[kept, column]) * (
                masses[dropped] / masses[kept]
            )
        masses[dropped] = 0
        costs[dropped] = np.inf
