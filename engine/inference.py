"""Labels and distances for rows that are not learnt. It reads one snapshot and changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evermeans.features import Features
from evermeans.kernels.arrays import Doubles, Indices, Longs, Points
from evermeans.kernels.assign import nearest_centers
from evermeans.kernels.distance import own_distances, pairwise_distances
from evermeans.missing import mend
from evermeans.numbering import spread
from evermeans.snapshot import Snapshot

NONE_SKIPPED = np.empty(0, np.int64)


@dataclass
class Inference:
    """A skipped row gets the label -1 and NaN distances."""

    snapshot: Snapshot
    missing: str
    threads: int

    def predict(self, data: Any) -> Indices:
        return _joined([spread(labels, skipped, -1) for _, labels, skipped in self._labelled(data)], np.int32)

    def nearest(self, data: Any) -> tuple[Indices, Doubles]:
        """Each row's label and its squared distance to that centre."""
        all_labels, distances, centers = [], [], self.snapshot.clustering.centers
        for points, labels, skipped in self._labelled(data):
            all_labels.append(spread(labels, skipped, -1))
            distances.append(spread(own_distances(points, labels, centers, self.threads), skipped, np.nan))
        return _joined(all_labels, np.int32), _joined(distances, np.float64)

    def transform(self, data: Any) -> Doubles:
        """Each row's squared distance to each centre."""
        centers = np.nan_to_num(self.snapshot.clustering.centers[self.snapshot.ids], nan=np.inf)
        features, parts = Features(data, self.snapshot.columns, None), []
        for first_row, given in features.matrices():
            points, skipped = self._prepared(features, given, first_row)
            parts.append(spread(pairwise_distances(points, centers, self.threads), skipped, np.nan))
        return _joined(parts, np.float64).reshape(-1, len(centers))

    def _labelled(self, data: Any) -> Iterator[tuple[Points, Indices, Longs]]:
        features = Features(data, self.snapshot.columns, None)
        for first_row, points in features.matrices():
            # The search gives -1 for a value that is not finite, which spares a pass to look for one.
            labels, skipped = None if self.snapshot.projection else self._search(points), NONE_SKIPPED
            if labels is None or labels.min() < 0:
                points, skipped = self._prepared(features, points, first_row)
                labels = self._search(points)
            yield points, labels, skipped

    def _search(self, points: Points) -> Indices:
        return nearest_centers(points, self.snapshot.packed_for(points.dtype), self.threads)

    def _prepared(self, features: Features, points: Points, first_row: int) -> tuple[Points, Longs]:
        """The rows that are not skipped, checked and in feature space, and the numbers of those that are."""
        skipped, means, projection = NONE_SKIPPED, self.snapshot.means, self.snapshot.projection
        if not features.check(points, first_row, allows_missing=self.missing != "error"):
            names = self.snapshot.columns.feature_names
            points, kept = mend(points, means.values() if means else None, names, first_row)
            skipped = np.flatnonzero(~kept)
        return projection.apply(points, self.threads) if projection else points, skipped


def _joined(parts: list[NDArray[Any]], dtype: type) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0, dtype)])
