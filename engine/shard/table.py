"""Stores a shard's points as parallel columns. A column that would hold only its default takes no memory."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evermeans.data.block import ABSENT, Block
from evermeans.errors import InputError
from evermeans.kernels.runtime.arrays import Indices, Longs, Points, WeightedPoints, read_only
from evermeans.parameters import MOST_ROWS
from evermeans.shard.growable import GrowingArray
from evermeans.shard.key_index import KeyColumn

DEFAULTS = {"weights": 1.0, "scatters": 0.0, "folded": 0}  # and a point's row number is its slot


class PointTable:
    """A table has a slot for each point. One with "inputs" takes rows there, and its "points" are their images."""

    def __init__(self, source: str, column: GrowingArray) -> None:
        self.source = source
        self.columns = {source: column}
        self.keys: KeyColumn | None = None

    @classmethod
    def empty(cls, width: int, layout: Mapping[str, str]) -> "PointTable":
        """Return a table with no points.

        `layout` has the dtype of "inputs" or "points", and of any column that is there from the start.
        """
        source = "inputs" if "inputs" in layout else "points"
        table = cls(source, GrowingArray(layout[source], width))
        table.columns |= {name: GrowingArray(dtype) for name, dtype in layout.items() if name != source}
        return table

    @property
    def layout(self) -> dict[str, str]:
        """Return each column's dtype. The images are left out, since they follow from the inputs."""
        names = sorted(self.columns.keys() - {"points"} | {self.source})
        return {name: self.view(name).dtype.name for name in names}

    def __len__(self) -> int:
        return len(self.columns[self.source])

    def twin(self) -> "PointTable":
        """Return a table that shares these columns, but not those that are added or replaced later."""
        twin = PointTable(self.source, self.columns[self.source])
        twin.columns = self.columns.copy()
        twin.keys = self.keys
        return twin

    @property
    def nbytes(self) -> int:
        """Return the memory that the columns and the keys take."""
        return sum([column.nbytes for column in self.columns.values()]) + (
            self.keys.nbytes if self.keys is not None else 0
        )

    @property
    def step(self) -> int:
        """Return how many points to work on at a time, so that scratch space stays small."""
        return max(min(2**18, 2**22 // self.columns[self.source].row_shape[0]), 1)

    @property
    def weighted_points(self) -> WeightedPoints:
        """Return views of the points in feature space, their weights and their scatters."""
        return WeightedPoints(read_only(self.columns["points"].view()), self.view("weights"), self.view("scatters"))

    def view(self, name: str) -> NDArray[Any]:
        """Return a view of that column, or an empty array if the table has none."""
        return self.columns[name].view() if name in self.columns else ABSENT

    def row_numbers(self, slots: NDArray[Any]) -> Longs:
        """Return the numbers of the rows in these slots."""
        return self.view("rows")[slots] if "rows" in self.columns else slots.astype(np.int64)

    def first_slot(self, row: int) -> int:
        """Return the first slot whose row number is at least this one."""
        return int(np.searchsorted(self.view("rows"), row)) if "rows" in self.columns else min(max(row, 0), len(self))

    def extend(self, block: Block, fits_float32: bool = False, threads: int = 1) -> None:
        """Copy a block in at the end. The points stay float32 for as long as all blocks fit that."""
        count = len(block.points)
        length = len(self)
        if length + count > MOST_ROWS:
            raise InputError(f"a model holds at most {MOST_ROWS:,} rows at once, or that many on each shard.")
        columns = self.columns
        given = {**block.metadata, "weights": block.weights} if len(block.weights) else dict(block.metadata)
        if "rows" in columns or block.rows[0] != length or block.rows[-1] != length + count - 1:
            given["rows"] = block.row_numbers
        for name in given.keys() - columns.keys():
            earlier = np.arange(length) if name == "rows" else DEFAULTS.get(name, 0)
            columns[name] = GrowingArray.filled(given[name].dtype, length, earlier)
        for name in columns.keys() - {"inputs", "points"}:
            columns[name].extend(count, given[name] if name in given else DEFAULTS[name])
        if block.keys is not None:
            self.keys = KeyColumn() if self.keys is None else self.keys
            self.keys.extend(block.keys)
        if not fits_float32:
            columns[self.source] = columns[self.source].as_type(np.float64)
        columns[self.source].extend(count, block.points, threads)

    def truncate(self, length: int) -> None:
        """Keep at most that many points."""
        for column in self.columns.values():
            column.truncate(length)
        if self.keys is not None:
            self.keys.truncate(length)

    def block(self, slots: Indices) -> Block:
        """Return these points as they were given. They may be views, which last only until the table changes."""
        part = _as_index(slots)
        metadata = {
            name: column.view()[part] for name, column in self.columns.items() if name not in ("inputs", "points")
        }
        metadata.pop("rows", None)
        points: Points = self.view(self.source)[part]
        weights = metadata.pop("weights", ABSENT)
        keys = self.keys.take(slots) if self.keys is not None else None
        return Block.of(points, weights, self.row_numbers(slots), metadata, keys)

    def blocks(self, slots: Indices) -> Iterator[Block]:
        """Yield these points as `block` gives them, a step at a time."""
        return (self.block(slots[start : start + self.step]) for start in range(0, len(slots), self.step))

    def compacted(self, slots: Indices) -> "PointTable":
        """Return a new table of just these points. A table whose points can leave has a column of row numbers."""
        table = PointTable(self.source, self.columns[self.source])
        table.columns = {name: column.take(slots, self.step) for name, column in self.columns.items()}
        if self.keys is not None:
            table.keys = KeyColumn()
            table.keys.extend(self.keys.take(slots))
        return table


def _as_index(slots: Indices) -> slice | Indices:
    is_run = len(slots) and slots[-1] - slots[0] == len(slots) - 1
    return slice(slots[0], slots[-1] + 1) if is_run else slots
