"""Finds what it gains to cut a cluster in two."""

import numpy as np

from evermeans.kernels.distance import LANES, offsets_from
from evermeans.kernels.draws import uniform
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, Points
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.kernels.runtime.threads import run_chunks
from evermeans.kernels.summaries import Grouped

CUTS = 8  # tried for each cluster, one in each lane
CUT_PLACES = np.array([0, 0, 0.1, 0.1, 0.25, 0.25, 0.5, 0.5])  # as shares of the way out to the point


def best_splits(
    points: Points, weights: Doubles, errors: Doubles, members: Grouped, centers: Doubles, seed: int, threads: int
) -> tuple[Doubles, Doubles]:
    """Return, for each cluster, the squared error that the best of a few cuts saves, and the mean of the part cut off.

    A cut runs square to the line from the centre to a point drawn by its share of `errors`. Cuts near the centre halve
    a cluster, and cuts near the point peel off a tail.
    """
    gains = np.zeros(len(centers))
    halves = centers.copy()
    run_chunks(
        lambda part: _split(points, weights, errors, *members, part.start, part.stop, seed, gains, halves),
        len(members.rows),
        6 + points.shape[1] * 0.7,
        threads,
    )
    return gains, halves


@kernel
def _split(
    points: Points,
    weights: Doubles,
    errors: Doubles,
    rows: Indices,
    starts: Longs,
    first: int,
    last: int,
    seed: int,
    gains: Doubles,
    centers: Doubles,
) -> None:
    """Cut the clusters whose members start from `first` up to `last`, and write their `gains`.

    Each of their `centers` moves to the mean of its part cut off.
    """
    width = points.shape[1]
    offset = np.zeros(width + -width % LANES)
    figures = np.empty((2, CUTS))
    directions = np.zeros((len(offset), CUTS))
    sums = np.empty((width, CUTS))
    for cluster in range(len(centers)):
        own = rows[starts[cluster] : starts[cluster + 1]]
        if not (first <= starts[cluster] < last and len(own) > 1):
            continue
        _aim(points, errors, own, centers, cluster, seed, directions)
        reach = parts = sizes = simd.splat(0.0, CUTS)
        for column in range(width):
            reach += simd.load(directions, (column, 0), CUTS) * simd.load(directions, (column, 0), CUTS)
            simd.store(sums, (column, 0), parts)
        reach = reach * simd.load(CUT_PLACES, 0, CUTS)
        mass = 0.0
        for place in range(len(own)):
            for column in range(0, width, LANES):
                simd.prefetch(points, (own[min(place + 2, len(own) - 1)], column))
                simd.store(offset, column, offsets_from(points, own[place], centers, cluster, column))
            weight = simd.where(_along(offset, width, directions) > reach, simd.splat(weights[own[place]], CUTS), 0.0)
            parts += weight
            mass += weights[own[place]]
            for column in range(width):
                simd.store(sums, (column, 0), simd.load(sums, (column, 0), CUTS) + weight * offset[column])
        for column in range(width):
            mean = simd.load(sums, (column, 0), CUTS) / parts
            sizes += mean * mean
        is_cut = (parts > 0) & (mass - parts > mass * 2.0**-30)
        simd.store(figures, (0, 0), simd.where(is_cut, sizes * parts * (mass / (mass - parts)), 0.0))
        simd.store(figures, (1, 0), parts)
        best = 0
        for cut in range(CUTS):
            best = cut if figures[0, cut] > figures[0, best] else best
        gains[cluster] = figures[0, best]
        for column in range(width if gains[cluster] else 0):
            centers[cluster, column] += sums[column, best] / figures[1, best]


@inline
def _aim(
    points: Points, errors: Doubles, rows: Indices, centers: Doubles, cluster: int, seed: int, directions: Doubles
) -> None:
    """Draw the cluster's points at evenly spaced marks along the running sum of its errors."""
    spacing = 0.0
    place = 0
    turn = int(uniform(seed, -1) * CUTS)
    for row in rows:
        spacing += errors[row] / CUTS
    to_go = uniform(seed, cluster) * spacing - errors[rows[0]]
    for cut in range(turn, turn + CUTS):
        while to_go >= 0 and place + 1 < len(rows):
            place += 1
            to_go -= errors[rows[place]]
        for column in range(points.shape[1]):
            directions[column, cut % CUTS] = points[rows[place], column] - centers[cluster, column]
        to_go += spacing


@inline
def _along(offset: Doubles, width: int, directions: Doubles) -> simd.Vector:
    """Return the offset's dot product with each direction. It keeps four sums, so no addition waits for the last."""
    a = b = c = d = simd.splat(0.0, CUTS)
    for column in range(0, width, 4):
        a += simd.load(directions, (column, 0), CUTS) * offset[column]
        b += simd.load(directions, (column + 1, 0), CUTS) * offset[column + 1]
        c += simd.load(directions, (column + 2, 0), CUTS) * offset[column + 2]
        d += simd.load(directions, (column + 3, 0), CUTS) * offset[column + 3]
    return (a + b) + (c + d)
