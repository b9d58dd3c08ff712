"""Defines the block, in which checked points go into a shard or come out of one."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evermeans.data.arrow import from_numpy
from evermeans.data.row_types import KeptRows, joined_rows, kept_rows, picked, values_of
from evermeans.kernels.runtime.arrays import Doubles, Longs, read_only
from evermeans.kernels.sums.value_range import ValueRange, value_range

# What a point may carry, beside its place and its weight.
METADATA = {
    "ordinals": np.int64,  # rows learnt before it, where forgetting goes by rows
    "times": np.int64,  # microseconds from 1970, where forgetting goes by time
    "scatters": np.float64,  # of the rows that a summary stands for
    "folded": np.int64,  # how many those are; 0 for a row itself
}
COLUMN_TYPES = {"rows": np.int64, "weights": np.float64} | METADATA  # of all that is kept beside points and keys


ABSENT: Doubles = np.empty(0)  # a column that would hold only its default


class Block(NamedTuple):
    """A block is some checked points, with their weights, row numbers, metadata and keys."""

    points: KeptRows
    known_range: ValueRange | None  # of the points, if that has been worked out already
    weights: Doubles  # empty when all are 1
    rows: Longs | range  # rising, in order of arrival
    metadata: Mapping[str, NDArray[Any]] = {}
    keys: pa.Array | None = None
    parked_at: int | None = None  # the shard that checked the rows, if this only stands in for them

    @classmethod
    def of(cls, points: KeptRows, *rest: Any) -> "Block":
        """Return a block whose range of values is not known yet. `rest` is its fields from `weights` on."""
        return cls(_read_only(points), None, *rest)

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        """Return these blocks, which have the same kinds of metadata, end to end."""
        if len(blocks) == 1:
            return blocks[0]
        return cls.of(
            joined_rows([block.points for block in blocks]),
            np.concatenate([block.weights for block in blocks]),
            np.concatenate([block.row_numbers for block in blocks]),
            {name: np.concatenate([block.metadata[name] for block in blocks]) for name in blocks[0].metadata},
            None if blocks[0].keys is None else pa.concat_arrays([block.keys for block in blocks]),
        )

    def value_range(self, threads: int) -> ValueRange:
        """Return the range of the points' values, which takes a pass unless it is known."""
        return self.known_range or value_range(self.points, threads)

    @property
    def row_weights(self) -> Doubles:
        """Return each point's weight, even where all are 1."""
        return self.weights if len(self.weights) else np.ones(len(self.points))

    @property
    def row_numbers(self) -> Longs:
        """Return the rows' numbers as an array."""
        return np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, range) else self.rows

    @property
    def row_counts(self) -> Longs:
        """Return how many rows each point stands for."""
        return (
            np.maximum(self.metadata["folded"], 1) if "folded" in self.metadata else np.ones(len(self.points), np.int64)
        )

    def stand_in(self, place: int) -> "Block":
        """Return the same rows without their points, which stay parked at that place."""
        no_columns = np.empty((len(self.points), 0), values_of(self.points).dtype)
        return self._replace(points=kept_rows(no_columns), parked_at=place)

    def with_points_from(self, parked: Sequence["Block"]) -> "Block":
        """Return this block or, if it is a stand-in, its rows with their points from the parked blocks."""
        if self.points.shape[1]:
            return self
        source = parked[bisect(parked, self.rows[0], key=lambda block: block.rows[0]) - 1]
        if len(source.points) != len(self.points):
            source = source.take(np.searchsorted(source.row_numbers, self.row_numbers))
        return self._replace(points=source.points, known_range=source.known_range)

    def copy(self) -> "Block":
        """Return a block that has its own points, weights and metadata."""
        metadata = {name: values.copy() for name, values in self.metadata.items()}
        return self._replace(points=_read_only(self.points.copy()), weights=self.weights.copy(), metadata=metadata)

    def take(self, places: Longs) -> "Block":
        """Return the points at these rising places."""
        if len(places) == len(self.points):
            return self
        return Block.of(
            picked(self.points, places),
            self.weights[places] if len(self.weights) else self.weights,
            self.row_numbers[places],
            {name: values[places] for name, values in self.metadata.items()},
            None if self.keys is None else self.keys.take(from_numpy(places)),
        )


def _read_only(points: KeptRows) -> KeptRows:
    return read_only(points) if isinstance(points, np.ndarray) else points
