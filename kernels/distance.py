"""Computes the one distance that decides a label: squared differences in float64, added in column order."""

import numpy as np

from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Indices, Points
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.kernels.runtime.lazy_rows import Rows, Weighted, gathered_weighted, runs
from evermeans.kernels.runtime.simd import Vector
from evermeans.kernels.runtime.threads import run_chunks

LANES = 8
PANEL = 2 * simd.REGISTER_LANES  # four registers of float64 keep the adders busy


@inline
def squared_distance(points: Points, row: int, centers: Doubles, center: int) -> float:
    """Return the squared distance from points[row] to centers[center], added in column order."""
    total = 0.0
    for column in range(points.shape[1]):
        difference = points[row, column] - centers[center, column]
        total += difference * difference
    return total


@inline
def offsets_from(points: Points, row: int, centers: Doubles, center: int, column: int) -> Vector:
    """Return LANES columns of a point less a centre, with zeros past their end."""
    left = points.shape[1] - column
    values = simd.convert(simd.load_first(points, (row, column), left, LANES), np.float64)
    return values - simd.load_first(centers, (center, column), left, LANES)


@inline
def quick_distance(points: Points, row: int, centers: Doubles, center: int) -> float:
    """Return a squared distance added up in LANES parts. It has the same bits on every CPU, but decides no label."""
    total = simd.splat(0.0, LANES)
    width = points.shape[1]
    for column in range(0, width, LANES):
        difference = offsets_from(points, row, centers, center, column)
        total += difference * difference
    distance: float = simd.add_lanes(total)
    return distance


@inline
def squared_distances_to_panel(points: Points, row: int, panels: Points, panel: int) -> Vector:
    """Return the `squared_distance` to PANEL targets at once, one in each lane, with the same bits."""
    total = simd.splat(0.0, PANEL)
    for column in range(points.shape[1]):
        difference = points[row, column] - simd.convert(simd.load(panels, (panel, column, 0), PANEL), np.float64)
        total += difference * difference
    return total


def to_panels(targets: Points, room: int) -> Points:
    """Lay targets (m, d) out as (panel, column, lane), padded with zeros to at least `room` of them."""
    whole, rest = divmod(len(targets), PANEL)
    width = targets.shape[1]
    panels = np.zeros((-(-room // PANEL), width, PANEL), targets.dtype)
    by_target = panels.transpose(0, 2, 1)
    by_target[:whole] = targets[: whole * PANEL].reshape(whole, PANEL, width)
    by_target[whole : whole + 1, :rest] = targets[whole * PANEL :]
    return panels


def pairwise_distances(points: Points, centers: Doubles, threads: int) -> Doubles:
    """Return the squared distances (n, k) from every point to every centre."""
    panels = to_panels(centers, len(centers))
    distances = np.empty((len(points), len(centers)))
    run_chunks(
        lambda part: _fill_pairwise(points[part], panels, distances[part]),
        len(points),
        len(centers) + panels.size / 16,
        threads,
    )
    return distances


def own_distances(points: Rows, labels: Indices, centers: Doubles, threads: int) -> Doubles:
    """Return the squared distance from each point to the centre that its label names, or NaN for a negative label."""
    distances = np.empty(len(points))

    def fill(part: slice) -> None:
        for some, floats in runs(points, part):
            _fill_own(floats, labels[some], centers, distances[some])

    run_chunks(fill, len(points), 1 + points.shape[1] / 2, threads)
    return distances


def own_errors(weighted: Weighted, rows: Indices, labels: Indices, centers: Doubles, threads: int) -> Doubles:
    """Return those rows' weights times their squared distances to the centres that `labels` gives for them."""
    errors = np.empty(len(rows))

    def fill(part: slice) -> None:
        for some, (floats, weights, _), places in gathered_weighted(weighted, rows[part]):
            _fill_errors(floats, weights, places, labels[part][some], centers, errors[part][some])

    run_chunks(fill, len(rows), 1 + centers.shape[1] / 8, threads)
    return errors


@kernel
def _fill_errors(
    points: Points, weights: Doubles, rows: Indices, labels: Indices, centers: Doubles, errors: Doubles
) -> None:
    for position in range(len(rows)):
        weight = weights[rows[position]] if len(weights) else 1.0
        errors[position] = weight * quick_distance(points, rows[position], centers, labels[position])


@kernel
def _fill_pairwise(points: Points, panels: Points, distances: Doubles) -> None:
    block = 64  # rows that reuse a panel while it is in the cache
    for start in range(0, len(points), block):
        for panel in range(len(panels)):
            first = panel * PANEL
            for row in range(start, min(start + block, len(points))):
                found = squared_distances_to_panel(points, row, panels, panel)
                simd.store_first(distances, (row, first), distances.shape[1] - first, found)


@kernel
def _fill_own(points: Points, labels: Indices, centers: Doubles, distances: Doubles) -> None:
    for row in range(len(points)):
        distances[row] = squared_distance(points, row, centers, labels[row]) if labels[row] >= 0 else np.nan


@kernel
def errors_about(centers: Doubles, means: Doubles, masses: Doubles, scatters: Doubles) -> Doubles:
    """Return each cluster's squared error about a centre other than its mean."""
    errors = np.empty(len(centers))
    for cluster in range(len(centers)):
        offset = quick_distance(means, cluster, centers, cluster) if masses[cluster] > 0 else 0.0
        errors[cluster] = scatters[cluster] + masses[cluster] * offset
    return errors


@kernel
def total_shift(before: Doubles, after: Doubles) -> float:
    """Return the sum of the squared moves of the centres that are live both before and after."""
    total = 0.0
    for center in range(len(before)):
        move = quick_distance(before, center, after, center)
        total += move if move > 0 else 0.0
    return total


@kernel
def are_same(one: Doubles, other: Doubles) -> bool:
    """Return whether two sets of centres of one shape have the same bits."""
    for start in range(0, one.size, LANES):
        left = simd.reinterpret(simd.load_first(one, (0, start), one.size - start, LANES), np.int64)
        if simd.lane_bits(
            left != simd.reinterpret(simd.load_first(other, (0, start), one.size - start, LANES), np.int64)
        ):
            return False
    return True
