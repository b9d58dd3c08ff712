"""Finds what it costs to join two clusters, by Ward's criterion."""

import numpy as np

from evermeans.kernels.distance import PANEL, quick_distance, squared_distances_to_panel, to_panels
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Indices, Points
from evermeans.kernels.runtime.jit import kernel
from evermeans.kernels.runtime.threads import run_chunks


def cheapest_merges(centers: Doubles, masses: Doubles, families: Indices, threads: int) -> tuple[Indices, Doubles]:
    """Return each cluster's cheapest partner from another family, and the squared error that joining them adds.

    The cost is infinite for a cluster without mass or without such a partner.
    """
    partners = np.zeros(len(centers), np.int32)
    costs = np.full(len(centers), np.inf)
    panels = to_panels(centers, len(centers))
    run_chunks(
        lambda part: _cheapest(centers, panels, masses, families, part.start, part.stop, partners, costs),
        len(centers),
        2 * len(centers) + panels.size / 16,
        threads,
    )
    return partners, costs


@kernel
def _cheapest(
    centers: Doubles,
    panels: Points,
    masses: Doubles,
    families: Indices,
    start: int,
    stop: int,
    partners: Indices,
    costs: Doubles,
) -> None:
    distances = np.empty(PANEL)
    for panel in range(len(panels)):
        for center in range(start, stop):
            simd.store(distances, 0, squared_distances_to_panel(centers, center, panels, panel))
            for other in range(panel * PANEL, min((panel + 1) * PANEL, len(centers))):
                cost = distances[other % PANEL] / (1 / masses[center] + 1 / masses[other])
                if (
                    cost < costs[center]
                    and families[other] != families[center]
                    and min(masses[center], masses[other]) > 0
                ):
                    partners[center], costs[center] = other, cost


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
