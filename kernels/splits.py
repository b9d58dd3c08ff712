"""What it gains to cut a cluster in two."""

import numpy as np

from evermeans.kernels import simd
from evermeans.kernels.arrays import Doubles, Indices, Points
from evermeans.kernels.draws import uniform
from evermeans.kernels.jit import kernel

CUTS = 8  # tried for each cluster, one in each lane
CUT_PLACES = np.array([0, 0, 0.1, 0.1, 0.25, 0.25, 0.5, 0.5])  # as shares of the way out to the point


def best_splits(
    points: Points, weights: Doubles, labels: Indices, distances: Doubles, centers: Doubles, masses: Doubles, key: int
) -> tuple[Doubles, Doubles]:
    """For each cluster, the squared error that the best of a few cuts saves, and the mean of the part cut off.

    A cut runs square to the line from the centre to a point drawn by squared error. Cuts near the centre halve a
    cluster, and cuts near the point peel off a tail. `distances` are the points' squared ones to their centres.
    """
    directions = np.zeros((*centers.shape, CUTS))
    _aim(points, weights * distances, labels, centers, key, directions)
    reach = (directions**2).sum(axis=1) * CUT_PLACES
    offsets, parts = np.zeros_like(directions), np.zeros_like(reach)
    _cut(points, weights, labels, centers, directions, reach, offsets, parts)
    with np.errstate(all="ignore"):
        offsets /= parts[:, None, :]
        rest = masses[:, None] - parts
        gains = (offsets**2).sum(axis=1) * parts * (masses[:, None] / rest)
    gains[~((parts > 0) & (rest > masses[:, None] * 2.0**-30))] = 0
    ids, best = np.arange(len(centers)), gains.argmax(axis=1)
    return gains[ids, best], centers + offsets[ids, :, best]


@kernel
def _aim(points: Points, errors: Doubles, labels: Indices, centers: Doubles, key: int, directions: Doubles) -> None:
    """Draw each cluster's points at evenly spaced marks along the running sum of its errors."""
    spacing, to_go = np.zeros(len(centers)), np.empty(len(centers))
    drawn = np.zeros(len(centers), np.int64)
    for row in range(len(points)):
        spacing[labels[row]] += errors[row] / CUTS
    for cluster in range(len(centers)):
        to_go[cluster] = uniform(key, cluster) * spacing[cluster]
    turn = int(uniform(key, -1) * CUTS)
    for row in range(len(points)):
        cluster = labels[row]
        to_go[cluster] -= errors[row]
        while to_go[cluster] < 0 and drawn[cluster] < CUTS:
            for column in range(points.shape[1]):
                directions[cluster, column, (drawn[cluster] + turn) % CUTS] = (
                    points[row, column] - centers[cluster, column]
                )
            to_go[cluster] += spacing[cluster]
            drawn[cluster] += 1


@kernel
def _cut(
    points: Points,
    weights: Doubles,
    labels: Indices,
    centers: Doubles,
    directions: Doubles,
    reach: Doubles,
    offsets: Doubles,
    parts: Doubles,
) -> None:
    """Add up the weight beyond each cut, and its weighted offset from the centre."""
    for row in range(len(points)):
        cluster, along = labels[row], simd.splat(0.0, CUTS)
        for column in range(points.shape[1]):
            along += simd.load(directions, (cluster, column, 0), CUTS) * (
                points[row, column] - centers[cluster, column]
            )
        weight = simd.where(along > simd.load(reach, (cluster, 0), CUTS), simd.splat(weights[row], CUTS), 0.0)
        simd.store(parts, (cluster, 0), simd.load(parts, (cluster, 0), CUTS) + weight)
        for column in range(points.shape[1]):
            offset = weight * (points[row, column] - centers[cluster, column])
            simd.store(offsets, (cluster, column, 0), simd.load(offsets, (cluster, column, 0), CUTS) + offset)
