"""Finds labels and distances for rows that are not learnt. It reads one snapshot and changes nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evermeans.data.checks import RowRules, check_rows, raise_first
from evermeans.data.directions import directions
from evermeans.data.features import Matrix, is_ready, read_matrices
from evermeans.data.missing import with_skipped
from evermeans.errors import InputError, NotFittedError
from evermeans.increment.snapshot import Snapshot
from evermeans.kernels.distance import own_distances, pairwise_distances
from evermeans.kernels.nearest.assign import nearest_centers
from evermeans.kernels.nearest.several import nearest_several
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, Points, read_only
from evermeans.kernels.runtime.lazy_rows import Rows, as_floats
from evermeans.solver.radii import RadiusScorer

NONE_SKIPPED = np.empty(0, np.int64)


@dataclass
class Predictor:
    """A predictor answers for rows by one snapshot. A skipped row gets the label -1, and NaN for each distance."""

    snapshot: Snapshot
    missing: str
    threads: int  # 0 for as many as the work is worth
    owner: str  # the estimator's class, for messages

    def __post_init__(self) -> None:
        if self.snapshot.is_empty:
            raise NotFittedError("the model has no clusters, since all its rows have left. Give it more.")
        self._embeds = self.snapshot.projection is not None or self.snapshot.is_spherical

    def predict(self, data: Any) -> Indices:
        """Return each row's label."""
        if not self._embeds and is_ready(data, self.snapshot.columns.width):  # for a few rows, the rest takes longer
            labels = self._search(read_only(data))
            if labels[labels.argmin()] >= 0:
                return labels
        return _joined([with_skipped(labels, skipped, -1) for _, labels, skipped in self._labelled(data)], np.int32)

    def nearest(self, data: Any) -> tuple[Indices, Doubles]:
        """Return each row's label, and its squared distance to that centre."""
        centers = self.snapshot.clustering.centers
        all_labels, distances = [], []
        for points, labels, skipped in self._labelled(data):
            all_labels.append(with_skipped(labels, skipped, -1))
            distances.append(with_skipped(own_distances(points, labels, centers, self.threads), skipped, np.nan))
        return _joined(all_labels, np.int32), _joined(distances, np.float64)

    def nearest_several(self, data: Any, count: int) -> tuple[Indices, Doubles]:
        """Return the ids of each row's `count` nearest centres, and its squared distances to them."""

        def rank(points: Rows) -> tuple[Indices, Doubles]:
            floats = as_floats(points, self.threads)
            return nearest_several(floats, self.snapshot.packed_for(points.dtype), count, self.threads)

        all_labels, all_distances = [], []
        for matrix in self._matrices(data):
            skipped = NONE_SKIPPED
            if self._embeds or (found := rank(matrix.points))[0][:, 0].min() < 0:  # as in `_labelled`
                points, skipped = self._prepared(matrix)
                found = rank(points)
            all_labels.append(with_skipped(found[0], skipped, -1))
            all_distances.append(with_skipped(found[1], skipped, np.nan))
        return _joined(all_labels, np.int32).reshape(-1, count), _joined(all_distances, np.float64).reshape(-1, count)

    def scores(self, data: Any, scorer: RadiusScorer) -> Doubles:
        """Return each row's distance to the scorer's nearest centre, in radii."""
        return self._measured(data, lambda points: scorer.scores(points, self.threads))

    def transform(self, data: Any) -> Doubles:
        """Return each row's squared distance to each centre."""
        centers = np.nan_to_num(self.snapshot.clustering.centers[self.snapshot.ids], nan=np.inf)
        squared = self._measured(data, lambda points: pairwise_distances(points, centers, self.threads))
        return squared.reshape(-1, len(centers))

    def _measured(self, data: Any, measure: Callable[[Points], Doubles]) -> Doubles:
        parts = map(self._prepared, self._matrices(data))
        return _joined([with_skipped(measure(points), skipped, np.nan) for points, skipped in parts], np.float64)

    def _labelled(self, data: Any) -> Iterator[tuple[Rows, Indices, Longs]]:
        for matrix in self._matrices(data):
            # The search gives -1 for a value that is not finite, which spares a pass to look for one.
            if not self._embeds and (labels := self._search(matrix.points)).min() >= 0:
                yield matrix.points, labels, NONE_SKIPPED
            else:
                points, skipped = self._prepared(matrix)
                yield points, self._search(points), skipped

    def _matrices(self, data: Any) -> Iterator[Matrix]:
        return read_matrices(data, self.snapshot.columns, self.owner)

    def _search(self, points: Rows) -> Indices:
        return nearest_centers(points, self.snapshot.packed_for(points.dtype), self.threads)

    def _prepared(self, matrix: Matrix) -> tuple[Points, Longs]:
        """Return the rows that are not skipped, checked and in feature space, and the places of those that are."""
        snapshot = self.snapshot
        rules = RowRules(self.missing, snapshot.is_spherical)
        rows, faults = check_rows(rules, matrix.columns, as_floats(matrix.points, self.threads), self.threads)
        skipped = NONE_SKIPPED
        if rows.has_gaps:  # without weights, keys or times, no other rows have faults
            try:
                raise_first(faults)
                rows, kept = rows.mended(snapshot.means_for(self.missing))
            except InputError as error:
                raise error.after(matrix.first_row) from None
            skipped = np.flatnonzero(~kept)
        points = as_floats(rows.points)
        if snapshot.projection:
            return snapshot.projection.apply(points, self.threads), skipped
        if snapshot.is_spherical:
            return directions(points, self.threads, snapshot.rounds_directions), skipped
        return points, skipped


def _joined(parts: list[NDArray[Any]], dtype: type) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0, dtype)])
