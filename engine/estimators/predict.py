"""Labels and distances for rows that are not learnt. It reads one snapshot and changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evermeans.data.features import Features, is_ready
from evermeans.data.missing import blank_zero_rows, mend, with_skipped
from evermeans.errors import NotFittedError
from evermeans.increment.snapshot import Snapshot
from evermeans.kernels.distance import own_distances, pairwise_distances
from evermeans.kernels.nearest.assign import nearest_centers
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, Points, read_only
from evermeans.kernels.sphere import unit_rows
from evermeans.parameters import CommonParameters
from evermeans.solver.radii import RadiusScorer

NONE_SKIPPED = np.empty(0, np.int64)


@dataclass
class Inference:
    """A skipped row gets the label -1 and NaN distances."""

    snapshot: Snapshot
    parameters: CommonParameters
    threads: int

    def __post_init__(self) -> None:
        if self.snapshot.is_empty:
            raise NotFittedError("the model has no clusters, since all its rows have left. Give it more.")
        self._embeds = self.snapshot.projection is not None or self.snapshot.is_spherical

    def predict(self, data: Any) -> Indices:
        if not self._embeds and is_ready(data, self.snapshot.columns.width):  # for a few rows, the rest takes longer
            labels = self._search(read_only(data))
            if labels[labels.argmin()] >= 0:
                return labels
        return _joined([with_skipped(labels, skipped, -1) for _, labels, skipped in self._labelled(data)], np.int32)

    def nearest(self, data: Any) -> tuple[Indices, Doubles]:
        """Each row's label and its squared distance to that centre."""
        all_labels, distances, centers = [], [], self.snapshot.clustering.centers
        for points, labels, skipped in self._labelled(data):
            all_labels.append(with_skipped(labels, skipped, -1))
            distances.append(with_skipped(own_distances(points, labels, centers, self.threads), skipped, np.nan))
        return _joined(all_labels, np.int32), _joined(distances, np.float64)

    def scores(self, data: Any, scorer: RadiusScorer) -> Doubles:
        """Each row's distance to its nearest centre there, in radii."""
        features, parts = self._features(data), []
        for first_row, given in features.matrices():
            points, skipped = self._prepared(features, given, first_row)
            parts.append(with_skipped(scorer.scores(points, self.threads), skipped, np.nan))
        return _joined(parts, np.float64)

    def transform(self, data: Any) -> Doubles:
        """Each row's squared distance to each centre."""
        centers = np.nan_to_num(self.snapshot.clustering.centers[self.snapshot.ids], nan=np.inf)
        features, parts = self._features(data), []
        for first_row, given in features.matrices():
            points, skipped = self._prepared(features, given, first_row)
            parts.append(with_skipped(pairwise_distances(points, centers, self.threads), skipped, np.nan))
        return _joined(parts, np.float64).reshape(-1, len(centers))

    def _labelled(self, data: Any) -> Iterator[tuple[Points, Indices, Longs]]:
        features = self._features(data)
        for first_row, points in features.matrices():
            # The search gives -1 for a value that is not finite, which spares a pass to look for one.
            labels, skipped = None if self._embeds else self._search(points), NONE_SKIPPED
            if labels is None or labels.min() < 0:
                points, skipped = self._prepared(features, points, first_row)
                labels = self._search(points)
            yield points, labels, skipped

    def _features(self, data: Any) -> Features:
        return Features(data, self.snapshot.columns, None, (), type(self.parameters).__name__)

    def _search(self, points: Points) -> Indices:
        return nearest_centers(points, self.snapshot.packed_for(points.dtype), self.threads)

    def _prepared(self, features: Features, points: Points, first_row: int) -> tuple[Points, Longs]:
        """The rows that are not skipped, checked and in feature space, and the numbers of those that are."""
        snapshot, skipped = self.snapshot, NONE_SKIPPED
        points = blank_zero_rows(points, first_row, self.parameters.missing) if snapshot.is_spherical else points
        if not features.check(points, first_row, self.parameters.missing != "error", self.threads):
            means, names = snapshot.means_for(self.parameters.missing), snapshot.columns.feature_names
            points, kept = mend(points, means.values() if means else None, names, first_row)
            skipped = np.flatnonzero(~kept)
        if snapshot.projection:
            return snapshot.projection.apply(points, self.threads), skipped
        return read_only(unit_rows(points, self.threads)) if snapshot.is_spherical else points, skipped


def _joined(parts: list[NDArray[Any]], dtype: type) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0, dtype)])
