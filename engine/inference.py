"""Labels and distances for rows that are not learnt. It reads one snapshot and changes nothing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evermeans.features import Features
from evermeans.kernels.arrays import Doubles, Indices, Points
from evermeans.kernels.assign import nearest_centers
from evermeans.kernels.distance import own_distances, pairwise_distances
from evermeans.snapshot import Snapshot


def predict(snapshot: Snapshot, data: Any, threads: int) -> Indices:
    return _joined([labels for _, labels in _labelled(snapshot, data, threads)], np.empty(0, np.int32))


def nearest(snapshot: Snapshot, data: Any, threads: int) -> tuple[Indices, Doubles]:
    """Each row's label and its squared distance to that centre."""
    all_labels, distances = [], []
    for points, labels in _labelled(snapshot, data, threads):
        all_labels.append(labels)
        distances.append(own_distances(points, labels, snapshot.clustering.centers, threads))
    return _joined(all_labels, np.empty(0, np.int32)), _joined(distances, np.empty(0))


def transform(snapshot: Snapshot, data: Any, threads: int) -> Doubles:
    centers, features = snapshot.clustering.centers[snapshot.ids], Features(data, snapshot.columns, None)
    squared = [pairwise_distances(block.points, centers, threads) for block in features.blocks(None)]
    distances = _joined(squared, np.empty((0, len(centers))))
    distances[:, np.isnan(centers[:, 0])] = np.inf
    return np.sqrt(distances, out=distances)


def _labelled(snapshot: Snapshot, data: Any, threads: int) -> Iterator[tuple[Points, Indices]]:
    features = Features(data, snapshot.columns, None)
    for first_row, points in features.matrices():
        labels = nearest_centers(points, snapshot.packed_for(points.dtype), threads)
        if labels.min() < 0:  # the search met a value that is not finite, which spares a pass to look for one
            features.check(points, first_row)
        yield points, labels


def _joined(parts: list[NDArray[Any]], empty: NDArray[Any]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate([empty, *parts])
