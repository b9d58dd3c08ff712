"""The shard that keeps its points in this process and works on them with threads."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evermeans.growing import GrowingArray
from evermeans.kernels.arrays import Doubles, Indices, Points, Singles, read_only
from evermeans.kernels.assign import assign
from evermeans.kernels.distance import own_distances
from evermeans.kernels.draws import sample_rows
from evermeans.kernels.moments import Moments
from evermeans.kernels.packing import PackedCenters, pack_centers
from evermeans.kernels.relabel import relabel
from evermeans.kernels.sieve import Sieve
from evermeans.shard import Block, Changes

UNLABELLED = -1


class LocalShard:
    """See `Shard` for what each method promises."""

    def __init__(self, clusters: int, width: int, threads: int) -> None:
        self.threads = threads
        self._shape = clusters, width
        self._step = max(min(2**18, 2**25 // width), 1)  # rows at a time, so that scratch space stays small
        self._points = GrowingArray(np.float32, width)
        self._weights = GrowingArray(np.float64)  # empty while all are 1
        self._labels = GrowingArray(np.int32)  # of the rows that have been swept
        self._committed = GrowingArray(np.int32)  # the labels at the last commit
        self._moved: list[Indices] | None = []  # rows that may differ from that; None for too many to list
        self._moved_count = 0
        self._drop_caches()

    @classmethod
    def around(cls, points: Points, weights: Doubles, clusters: int, threads: int) -> "LocalShard":
        """A shard of just these points, which it does not copy."""
        shard = cls(clusters, points.shape[1], threads)
        shard._points, shard._weights = GrowingArray.around(points), GrowingArray.around(weights)
        return shard

    def __len__(self) -> int:
        return len(self._points)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sieve": Sieve(*self._shape), "_swept_with": b""}

    def _drop_caches(self) -> None:
        self._sieve, self._swept_with = Sieve(*self._shape), b""

    def append(self, block: Block) -> None:
        self._store(block, self._points)

    def sweep(self, centers: Doubles, moments: Moments) -> int:
        points, labelled, examined = read_only(self._points.view()), len(self._labels), 0
        packed = pack_centers(centers, points.dtype)
        if labelled < len(points):
            self._labels.extend(len(points) - labelled, UNLABELLED)
            self._sieve.reserve(len(points))
        if not labelled or centers.tobytes() != self._swept_with:
            rows = self._sieve.suspects(centers)
            if rows is None:
                labelled = len(points)
                rows = np.arange(labelled, dtype=np.int32)
            self._sieve.nest(rows, self._relabel(points, rows, packed, moments), packed.scale, centers)
            self._swept_with, examined = centers.tobytes(), len(rows)
        if labelled < len(points):
            rows = np.arange(labelled, len(points), dtype=np.int32)
            self._sieve.admit(rows, self._relabel(points, rows, packed, moments), packed.scale, centers)
        return examined + len(points) - labelled

    def farthest(self, centers: Doubles, count: int) -> Doubles:
        rows, distances = np.zeros(len(centers), np.intp), np.zeros(len(centers))
        for part in self._parts(len(self)):
            labels = self._labels.view()[part]
            found = own_distances(self._read(part), labels, centers, self.threads)
            if len(self._weights):
                found[self._weights.view()[part] == 0] = 0
            earlier = distances[labels]
            np.maximum.at(distances, labels, found)
            records = np.flatnonzero((found == distances[labels]) & (found > earlier))
            clusters, first = np.unique(labels[records], return_index=True)
            rows[clusters] = part.start + records[first]
        order = np.lexsort((rows, -distances))[: min(count, np.count_nonzero(distances))]
        return self._points.view()[rows[order]].astype(np.float64)

    def sample(self, centers: Doubles, per_weight: Doubles, per_error: float, key: int) -> tuple[Points, Doubles]:
        points, weights, labels = self._read(slice(None)), self._weights.view(), self._labels.view()
        rows, scaled = sample_rows(points, weights, labels, centers, per_weight, per_error, key, self.threads)
        return points[rows], scaled

    def labels(self, first_row: int) -> Indices:
        return self._labels.view()[first_row:].copy()

    def distances(self, centers: Doubles) -> Doubles:
        return own_distances(self._read(slice(None)), self._labels.view(), centers, self.threads)

    def changes(self) -> Changes:
        before, after = self._committed.view(), self._labels.view()
        if self._moved is None:
            rows = np.flatnonzero(before != after[: len(before)]).astype(np.int32)
        else:
            rows = np.sort(np.concatenate([np.empty(0, np.int32), *self._moved]))
            changed = before[rows] != after[rows]
            changed[1:] &= rows[1:] != rows[:-1]
            rows = rows[changed]
        return Changes(rows, before[rows], after[rows])

    def commit(self, changes: Changes) -> None:
        self._committed.view()[changes.rows] = changes.current
        self._committed.extend(len(self) - len(self._committed), self._labels.view()[len(self._committed) :])
        self._moved, self._moved_count = [], 0

    def roll_back(self) -> None:
        self._drop_caches()
        for array in self._points, self._weights, self._labels:
            array.truncate(len(self._committed))
        if len(self._weights) < len(self):
            self._weights.truncate(0)
        self._labels.view()[:] = self._committed.view()
        self._moved, self._moved_count = [], 0

    def _store(self, block: Block, points: GrowingArray) -> None:
        count = len(block.points)
        if not block.point_survey.fits_float32:
            points.widen(np.float64)
        if len(block.weights) or len(self._weights):
            self._weights.extend(len(self) - len(self._weights), 1.0)
            self._weights.extend(count, block.weights if len(block.weights) else 1.0)
        points.extend(count, block.points)

    def _relabel(self, points: Points, rows: Indices, packed: PackedCenters, moments: Moments) -> Singles:
        """Give these rows their nearest centre, and return their margins."""
        margins = np.empty(len(rows), np.float32)
        for part in self._parts(len(rows)):
            some = rows[part]
            found = assign(points, some, packed, margins[part], self.threads)
            moves = np.empty((3, len(some)), np.int32)
            if count := relabel(some, found, self._labels.view(), moves):
                moved = moves[0, :count]
                moments.move(points, self._weights.view(), moved, moves[1, :count], moves[2, :count], self.threads)
                self._note(moved)
        return margins

    def _note(self, moved: Indices) -> None:
        committed = len(self._committed)
        if self._moved is not None and moved[0] < committed:  # rows come in ascending order
            self._moved.append((moved if moved[-1] < committed else moved[moved < committed]).copy())
            self._moved_count += len(self._moved[-1])
            if self._moved_count > committed // 16:
                self._moved = None

    def _read(self, part: slice) -> Points:
        return read_only(self._points.view()[part])

    def _parts(self, rows: int) -> Iterator[slice]:
        return (slice(start, start + self._step) for start in range(0, rows, self._step))
