"""Applies Hartigan's rule: a row changes cluster whenever that lowers the error, counting the pull on both centres.

A row pulls its own centre towards itself. With few rows or many noisy columns that is enough to make almost any
partition a fixed point of Lloyd's method. The fixed points of this rule are Lloyd's too, and far fewer.
"""

import math

import numpy as np

from evermeans.kernels.distance import pairwise_distances, quick_distance
from evermeans.kernels.runtime.arrays import Doubles, Indices, Points
from evermeans.kernels.runtime.jit import inline, kernel

RIVALS = 4  # other clusters that a row is offered in one round
MOST_PASSES = 16  # over the rows, in one round
DISTANCES = 2**20  # held at a time
SURELY_LESS = 1 - 2.0**-30  # so that rounding cannot send a row back and forth


def move_rows(
    points: Points, weights: Doubles, labels: Indices, means: Doubles, masses: Doubles, is_spherical: bool, threads: int
) -> float:
    """Make one round of moves, and return the error that it saved. It changes `labels`, `means` and `masses`."""
    rivals = np.empty((len(points), RIVALS), np.int32)
    origin = np.zeros((1, points.shape[1]))
    step = max(DISTANCES // len(means), 1)
    for part in (slice(start, start + step) for start in range(0, len(points), step)):
        distances = pairwise_distances(points[part], means, threads)
        _list_rivals(
            points[part], weights[part], labels[part], means, masses, is_spherical, origin, distances, rivals[part]
        )
    return _move(points, weights, labels, means, masses, is_spherical, origin, rivals)


@inline
def _added_error(
    mass: float, weight: float, distance: float, mean_length: float, row_length: float, is_spherical: bool
) -> float:
    """Return what a row adds to a cluster's error by joining it, or with a negative weight by leaving it.

    The distance, from the row to the cluster's mean, and the lengths are all squared.
    """
    if not is_spherical:
        return weight * distance * (mass / (mass + weight))
    # The error about a unit centre is twice the mass, less twice the length of the rows' sum.
    share = weight / mass
    growth = share * (mean_length + row_length * (1 + share) - distance)
    return 2 * (weight - mass * growth / (math.sqrt(max(mean_length + growth, 0.0)) + math.sqrt(mean_length)))


@inline
def _add_row(
    points: Points, row: int, weight: float, means: Doubles, masses: Doubles, cluster: int, origin: Doubles
) -> float:
    """Add a row to a cluster, or with a negative weight take it out, and return its mean's new squared length."""
    masses[cluster] += weight
    share = weight / masses[cluster]
    for column in range(points.shape[1]):
        means[cluster, column] += (points[row, column] - means[cluster, column]) * share
    return quick_distance(means, cluster, origin, 0)


@kernel
def _list_rivals(
    points: Points,
    weights: Doubles,
    labels: Indices,
    means: Doubles,
    masses: Doubles,
    is_spherical: bool,
    origin: Doubles,
    distances: Doubles,
    rivals: Indices,
) -> None:
    """List the other clusters that each row would add least to. Its own cluster fills the places left over."""
    lengths = np.empty(len(means))
    costs = np.empty(RIVALS)
    for cluster in range(len(means)):
        lengths[cluster] = quick_distance(means, cluster, origin, 0)
    for row in range(len(points)):
        row_length = quick_distance(points, row, origin, 0)
        for place in range(RIVALS):
            costs[place], rivals[row, place] = np.inf, labels[row]
        for cluster in range(len(means)):
            cost = _added_error(
                masses[cluster], weights[row], distances[row, cluster], lengths[cluster], row_length, is_spherical
            )
            if cost < costs[RIVALS - 1] and cluster != labels[row]:
                place = RIVALS - 1
                while place and cost < costs[place - 1]:
                    costs[place], rivals[row, place] = costs[place - 1], rivals[row, place - 1]
                    place -= 1
                costs[place], rivals[row, place] = cost, cluster


@kernel
def _move(
    points: Points,
    weights: Doubles,
    labels: Indices,
    means: Doubles,
    masses: Doubles,
    is_spherical: bool,
    origin: Doubles,
    rivals: Indices,
) -> float:
    """Pass over the rows until none gains by joining one of its rivals."""
    lengths = np.empty(len(means))
    changed_at = np.zeros(len(means), np.int64)  # the step at which each cluster last gained or lost a row
    for cluster in range(len(means)):
        lengths[cluster] = quick_distance(means, cluster, origin, 0)
    saved = 0.0
    last_move = -1
    for step in range(MOST_PASSES * len(points)):
        last_visit = step - len(points)
        if last_move < last_visit:
            break
        row = step % len(points)
        own = labels[row]
        weight = weights[row]
        is_stale = changed_at[own] >= last_visit
        for place in range(RIVALS):
            is_stale |= changed_at[rivals[row, place]] >= last_visit
        if not (is_stale and weight < masses[own] * SURELY_LESS):
            continue
        row_length = quick_distance(points, row, origin, 0) if is_spherical else 1.0
        distance = quick_distance(points, row, means, own)
        freed = -_added_error(masses[own], -weight, distance, lengths[own], row_length, is_spherical)
        best, least = -1, freed * SURELY_LESS
        for place in range(RIVALS):
            other = rivals[row, place]
            if other != own:
                distance = quick_distance(points, row, means, other)
                cost = _added_error(masses[other], weight, distance, lengths[other], row_length, is_spherical)
                if cost < least:
                    best, least = place, cost
        if best >= 0:
            target = rivals[row, best]
            labels[row], rivals[row, best] = target, own
            lengths[own] = _add_row(points, row, -weight, means, masses, own, origin)
            lengths[target] = _add_row(points, row, weight, means, masses, target, origin)
            changed_at[own] = changed_at[target] = step
            saved = saved + freed - least
            last_move = step
    return saved
