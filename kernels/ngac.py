"""Does NGAC's search: a row meets the centroids in turn, and stops at the first that it is close to."""

import numpy as np

from evermeans.kernels.distance import pairwise_distances, squared_distance
from evermeans.kernels.runtime.arrays import Doubles, Indices, Points, read_only
from evermeans.kernels.runtime.jit import kernel
from evermeans.kernels.runtime.threads import run_chunks

GAP_ROWS = 256  # of the table of distances between centroids, held at a time


def close_radii(centers: Doubles, threads: int) -> Doubles:
    """Return, for each centroid, the squared distance below which no other can be as near.

    That is half the way to the nearest other centroid.
    """
    gaps = np.empty(len(centers))
    for start in range(0, len(centers), GAP_ROWS):
        distances = pairwise_distances(read_only(centers[start : start + GAP_ROWS]), centers, threads)
        np.fill_diagonal(distances[:, start:], np.inf)
        gaps[start : start + GAP_ROWS] = np.fmin.reduce(distances, axis=1, initial=np.inf)
    return gaps / 4 * (1 - 2.0**-30) - 1e-300  # less what rounding could blur


def group(points: Points, centers: Doubles, radii: Doubles, threads: int) -> tuple[Indices, Doubles, int, int]:
    """Return each row's label and squared distance, how many rows were close, and how many distances it computed."""
    labels = np.empty(len(points), np.int32)
    distances = np.empty(len(points))
    counts = run_chunks(
        lambda part: _group(points[part], centers, radii, labels[part], distances[part]),
        len(points),
        centers.size / 3,
        threads,
    )
    return labels, distances, sum(close for close, _ in counts), sum(computed for _, computed in counts)


@kernel
def _group(points: Points, centers: Doubles, radii: Doubles, labels: Indices, distances: Doubles) -> tuple[int, int]:
    close = 0
    computed = 0
    for row in range(len(points)):
        label, nearest = 0, np.inf
        for center in range(len(centers)):
            distance = squared_distance(points, row, centers, center)
            computed += 1
            if distance < nearest:
                label, nearest = center, distance
            if distance < radii[center]:
                close += 1
                break
        labels[row], distances[row] = label, nearest
    return close, computed
