"""Cuts the moves of lazy rows into steps, in an order that keeps them quick to sum."""

from collections.abc import Iterable
from typing import cast

import numpy as np

from evermeans.kernels.runtime.arrays import Indices, WeightedPoints
from evermeans.kernels.runtime.lazy_rows import LazyRows, Weighted, gathered_weighted, step_rows

LEAST_RUN = 16  # rows of each cluster in a step, below which it pays to sort them

Moves = tuple[Indices, Indices, Indices]  # rows, and their old and new clusters


def moves_in_steps(
    weighted: Weighted, rows: Indices, old: Indices, new: Indices, clusters: int
) -> Iterable[tuple[WeightedPoints, Moves]]:
    """Return floats, and moves of their rows, that together change the sums as the given moves do."""
    points = weighted.points
    if not isinstance(points, LazyRows):
        return [(cast(WeightedPoints, weighted), (rows, old, new))]
    if step_rows(points.shape[1]) < min(len(rows), LEAST_RUN * clusters):
        rows, old, new = _by_cluster(rows, old, new)
    return ((floats, (places, old[some], new[some])) for some, floats, places in gathered_weighted(weighted, rows))


def _by_cluster(rows: Indices, old: Indices, new: Indices) -> Moves:
    """Return each departure and each arrival as a move of its own, with those of one cluster side by side."""
    labels = np.concatenate([old, new])
    order = np.flatnonzero(labels >= 0)
    # NumPy sorts 16 bits in linear time. Clusters that share those bits only lose some speed.
    order = order[labels[order].astype(np.uint16).argsort(kind="stable")]
    are_arrivals = order >= len(rows)
    labels = labels[order]
    return rows.take(order, mode="wrap"), np.where(are_arrivals, -1, labels), np.where(are_arrivals, labels, -1)
