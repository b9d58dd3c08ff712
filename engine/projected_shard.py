"""A local shard that keeps the input rows, and clusters their images in feature space."""

from collections.abc import Iterator

import numpy as np

from evermeans.growing import GrowingArray
from evermeans.kernels.arrays import Doubles, Points, read_only
from evermeans.kernels.moments import Moments
from evermeans.kernels.survey import survey, survey_weights
from evermeans.local_shard import UNLABELLED, LocalShard
from evermeans.projection import Projection
from evermeans.shard import Block, Changes


class ProjectedShard(LocalShard):
    """After `append`, call `project` or `reproject` before a sweep."""

    def __init__(self, clusters: int, width: int, threads: int) -> None:
        super().__init__(clusters, width, threads)
        self._step = max(self._step // 8, 1)  # each step makes a float64 copy
        self._inputs = GrowingArray(np.float32, width)
        self._replaced: Projection | None = None  # the committed projection, while another is in use

    def __len__(self) -> int:
        return len(self._inputs)

    def append(self, block: Block) -> None:
        self._store(block, self._inputs)

    def inputs(self, first_row: int) -> Iterator[tuple[Points, Doubles]]:
        """The input rows from that one on, a step at a time, with their weights if there are any."""
        for start in range(first_row, len(self), self._step):
            part = slice(start, start + self._step)
            yield read_only(self._inputs.view()[part]), self._weights.view()[part]

    def project(self, projection: Projection, moments: Moments) -> None:
        """Work out the images of the rows that have none yet."""
        for points, weights in self.inputs(len(self._points)):
            images = projection.apply(points, self.threads)
            moments.cover(survey(images), survey_weights(weights))
            self._points.extend(len(images), images)

    def reproject(self, old: Projection | None, new: Projection) -> Moments:
        """Move to another feature space. Returns the moments there of the clusters as they stand."""
        self._replaced, self._shape = old, (self._shape[0], new.width)
        self._points, moments = GrowingArray(np.float64, new.width), Moments(*self._shape)
        self._drop_caches()
        self.project(new, moments)
        for part in self._parts(len(self._labels)):
            labels = self._labels.view()[part]
            rows = np.arange(part.start, part.start + len(labels), dtype=np.int32)
            outside = np.full_like(labels, UNLABELLED)
            moments.move(self._read(slice(None)), self._weights.view(), rows, outside, labels, self.threads)
        return moments

    def commit(self, changes: Changes) -> None:
        super().commit(changes)
        self._replaced = None

    def roll_back(self) -> None:
        self._inputs.truncate(len(self._committed))
        super().roll_back()
        if self._replaced:
            self.reproject(self._replaced, self._replaced)
            self._replaced = None
