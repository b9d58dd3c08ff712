"""Applies Hartigan's rule: a row changes cluster whenever that lowers the error, counting the pull on both centres.

A row pulls its own centre towards itself. With few rows or many noisy columns that is enough to make almost any
partition a fixed point of Lloyd's method. The fixed points of this rule are Lloyd's too, and far fewer.
"""

import math

import numpy as np

from evermeans.kernels.distance import quick_distance
from evermeans.kernels.nearest.packing import pack_centers
from evermeans.kernels.nearest.several import nearest_several
from evermeans.kernels.runtime.arrays import Doubles, Indices, Points, read_only
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.kernels.sphere import unit_centers

FEW_CLUSTERS = 32  # up to here a row is offered every cluster
RIVALS = 8  # and past that, the likeliest
STEP = 2**12  # rows whose rivals are found at a time
# In many dimensions, a distance changes by a small share of its centre's move. A round trusts in that, and the next
# begins by looking at every row.
LEAST_CAUTION, FEW_COLUMNS = 0.2, 8
MOST_PASSES = 16  # over the rows, in one round
SURELY_LESS = 1 - 2.0**-30  # so that rounding cannot send a row back and forth


def move_rows(
    points: Points,
    weights: Doubles,
    labels: Indices,
    means: Doubles,
    masses: Doubles,
    is_spherical: bool,
    row_error: float,
    threads: int,
) -> float:
    """Make one round of moves, and return the error that it saved. It changes `labels`, `means` and `masses`.

    `row_error` is about what one row adds to the error.
    """
    live = np.flatnonzero(masses).astype(np.int32)
    caution = max(min(FEW_COLUMNS / points.shape[1], 1), LEAST_CAUTION**2)
    if len(live) <= FEW_CLUSTERS:
        rivals, due = np.tile(live, (len(points), 1)), np.zeros((len(points), len(live)))
    else:
        lengths = (means * means).sum(axis=1)
        centers = unit_centers(means) if is_spherical else means
        holds = masses * np.sqrt(lengths) if is_spherical else masses
        rivals, due = _likeliest(points, centers, row_error / np.fmax(holds, weights.mean()), threads)
        _first_due(weights, labels, masses, lengths, is_spherical, rivals, due, caution)
    return _move(
        points, weights, labels, means, masses, is_spherical, np.zeros((1, len(means[0]))), rivals, due, caution
    )


def _likeliest(points: Points, centers: Doubles, pulls: Doubles, threads: int) -> tuple[Indices, Doubles]:
    """Return each row's RIVALS likeliest centres, and their squared distances.

    Those are the nearest, once each is less what the row's pull would take off. One more column does that, in which the
    rows are 0 and the centres that give way least lie farthest out.
    """
    handicaps = pulls.max() - pulls  # what that column adds to each squared distance
    packed = pack_centers(np.column_stack([centers, np.sqrt(handicaps)]), points.dtype)
    rivals, distances = np.empty((len(points), RIVALS), np.int32), np.empty((len(points), RIVALS))
    rows = np.zeros((min(STEP, len(points)), points.shape[1] + 1), points.dtype)
    for start in range(0, len(points), STEP):
        part, some = slice(start, start + STEP), rows[: len(points) - start]
        some[:, :-1] = points[part]
        rivals[part], distances[part] = nearest_several(read_only(some), packed, RIVALS, threads)
        distances[part] -= handicaps[rivals[part]]
    return rivals, distances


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
def _wait(cost: float, freed: float, weight: float, caution: float) -> float:
    """Return the travel after which a move that would cost and free these errors is worth judging again."""
    gap = max(math.sqrt(max(cost, 0.0)) - math.sqrt(max(freed, 0.0)), 0.0)
    return gap * gap / (weight * caution)


@kernel
def _first_due(
    weights: Doubles,
    labels: Indices,
    masses: Doubles,
    lengths: Doubles,
    is_spherical: bool,
    rivals: Indices,
    due: Doubles,
    caution: float,
) -> None:
    """Turn the rivals' squared distances in `due` into costs, and those into waits.

    A row that is to stay is then not read again.
    """
    for row in range(len(rivals)):
        own, weight, freed = labels[row], weights[row], np.inf
        if not weight < masses[own] * SURELY_LESS:  # it cannot leave until others join it
            for place in range(rivals.shape[1]):
                due[row, place] = 0
            continue
        for place in range(rivals.shape[1]):
            other, distance = rivals[row, place], due[row, place]
            if is_spherical:  # from the unit centre to the mean
                distance = 1 + lengths[other] - math.sqrt(lengths[other]) * (2 - distance)
            change = -weight if other == own else weight
            due[row, place] = _added_error(masses[other], change, distance, lengths[other], 1.0, is_spherical)
            if other == own:
                freed, due[row, place] = -due[row, place], np.inf
        for place in range(rivals.shape[1]):
            due[row, place] = _wait(due[row, place], freed, weight, caution)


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
def _move(
    points: Points,
    weights: Doubles,
    labels: Indices,
    means: Doubles,
    masses: Doubles,
    is_spherical: bool,
    origin: Doubles,
    rivals: Indices,
    due: Doubles,
    caution: float,
) -> float:
    """Pass over the rows until none gains by joining one of its rivals.

    A row meets a rival again once the squared steps of the two centres have added up to what `due` says.
    """
    lengths = np.empty(len(means))
    travel = np.zeros(len(means))
    for cluster in range(len(means)):
        lengths[cluster] = quick_distance(means, cluster, origin, 0)
    saved = 0.0
    for _ in range(MOST_PASSES):
        moves = 0
        for row in range(len(points)):
            own = labels[row]
            is_due = False
            for place in range(rivals.shape[1]):
                is_due |= travel[own] + travel[np.uint64(rivals[row, place])] >= due[row, place]
            weight = weights[row]
            if not (is_due and weight < masses[own] * SURELY_LESS):
                continue
            row_length = quick_distance(points, row, origin, 0) if is_spherical else 1.0
            own_distance = quick_distance(points, row, means, own)
            freed = -_added_error(masses[own], -weight, own_distance, lengths[own], row_length, is_spherical)
            best, least, best_distance = own, freed * SURELY_LESS, 0.0
            for place in range(rivals.shape[1]):
                other = rivals[row, place]
                travelled = travel[own] + travel[other]
                if other == own:
                    due[row, place] = np.inf
                elif travelled >= due[row, place]:
                    distance = quick_distance(points, row, means, other)
                    cost = _added_error(masses[other], weight, distance, lengths[other], row_length, is_spherical)
                    due[row, place] = travelled + _wait(cost, freed, weight, caution)
                    if cost < least:
                        best, least, best_distance = other, cost, distance
            if best != own:
                labels[row] = best
                for place in range(rivals.shape[1]):
                    due[row, place] = 0
                for cluster, change, distance in (own, -weight, own_distance), (best, weight, best_distance):
                    lengths[cluster] = _add_row(points, row, change, means, masses, cluster, origin)
                    # A short mean turns the further for it.
                    step = distance * (weight / masses[cluster]) ** 2
                    travel[cluster] += step / max(lengths[cluster], step) if is_spherical else step
                saved += freed - least
                moves += 1
        if not moves:
            break
    return saved
