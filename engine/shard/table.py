"""A shard's points as parallel columns. A column that would hold only its default takes no memory."""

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
    """A table with "inputs" takes rows there, and its "points" are their images in feature space."""

    def __init__(self, source: str, column: GrowingArray) -> None:
        self.source, self.columns = source, {source: column}
        self.keys: KeyColumn | None = None

    @classmethod
    def empty(cls, width: int, layout: Mapping[str, str]) -> "PointTable":
        """`layout` has the dtype of "inputs" or "points", and of any column that is there from the start."""
        source = "inputs" if "inputs" in layout else "points"
        table = cls(source, GrowingArray(layout[source], width))
        table.columns |= {name: GrowingArray(dtype) for name, dtype in layout.items() if name != source}
        return table

    @property
    def layout(self) -> dict[str, str]:
        """Without the images, which follow from the inputs."""
        names = sorted(self.columns.keys() - {"points"} | {self.source})
        return {name: self.view(name).dtype.name for name in names}

    def __len__(self) -> int:
        return len(self.columns[self.source])

    def twin(self) -> "PointTable":
        """One that shares these columns, but not those that are added or replaced later."""
        twin = PointTable(self.source, self.columns[self.source])
        twin.columns, twin.keys = self.columns.copy(), self.keys
        return twin

    @property
    def nbytes(self) -> int:
        return sum([column.nbytes for column in self.columns.values()]) + (
            self.keys.nbytes if self.keys is not None else 0
        )

    @property
    def step(self) -> int:
        """How many points to work on at a time, so that scratch space stays small."""
        return max(min(2**18, 2**22 // self.columns[self.source].row_shape[0]), 1)

    @property
    def weighted_points(self) -> WeightedPoints:
        return WeightedPoints(read_only(self.columns["points"].view()), self.view("weights"), self.view("scatters"))

    def view(self, name: str) -> NDArray[Any]:
        return self.columns[name].view() if name in self.columns else ABSENT

    def row_numbers(self, slots: NDArray[Any]) -> Longs:
        return self.view("rows")[slots] if "rows" in self.columns else slots.astype(np.int64)

    def first_slot(self, row: int) -> int:
        """Of those whose row number is at least this."""
        return int(np.searchsorted(self.view("rows"), row)) if "rows" in self.columns else min(max(row, 0), len(self))

    def extend(self, block: Block, fits_float32: bool = False, threads: int = 1) -> None:
        """Copy a block in at the end. The points stay float32 for as long as all blocks fit that."""
        count, length = len(block.points), len(self)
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
        for column in self.columns.values():
            column.truncate(length)
        if self.keys is not None:
            self.keys.truncate(length)

    def block(self, slots: Indices) -> Block:
        """Those points as they were given. They may be views, which last only until the table changes."""
        part = _as_index(slots)
        metadata = {
            name: column.view()[part] for name, column in self.columns.items() if name not in ("inputs", "points")
        }
        metadata.pop("rows", None)
        points: Points = self.view(self.source)[part]
        weights, keys = metadata.pop("weights", ABSENT), self.keys.take(slots) if self.keys is not None else None
        return Block.of(points, weights, self.row_numbers(slots), metadata, keys)

    def blocks(self, slots: Indices) -> Iterator[Block]:
        return (self.block(slots[start : start + self.step]) for start in range(0, len(slots), self.step))

    def compacted(self, slots: Indices) -> "PointTable":
        """A new table of just those points. A table whose points can leave has a column of row numbers."""
        table = PointTable(self.source, self.columns[self.source])
        table.columns = {name: column.take(slots, self.step) for name, column in self.columns.items()}
        if self.keys is not None:
            table.keys = KeyColumn()
            table.keys.extend(self.keys.take(slots))
        return table


def _as_index(slots: Indices) -> slice | Indices:
    is_run = len(slots) and slots[-1] - slots[0] == len(slots) - 1
    return slice(slots[0], slots[-1] + 1) if is_run else slots
