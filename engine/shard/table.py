"""Stores a shard's points as parallel columns. A column that would hold only its default takes no memory."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evermeans.data.block import ABSENT, Block
from evermeans.data.row_types import (
    ROW_DTYPES,
    TYPE_NAMES,
    KeptRows,
    factors_of,
    fitted,
    joint_row_type,
    kept_rows,
    picked,
    type_of,
    values_of,
)
from evermeans.errors import InputError
from evermeans.kernels.narrow import NARROW_DTYPES, NarrowRows
from evermeans.kernels.runtime.arrays import Indices, Longs
from evermeans.kernels.runtime.lazy_rows import WeightedRows, runs
from evermeans.parameters import MOST_ROWS
from evermeans.shard.growable import GrowingArray
from evermeans.shard.key_index import KeyColumn

DEFAULTS = {"weights": 1.0, "scatters": 0.0, "folded": 0}  # and a point's row number is its slot
POINT_COLUMNS = {"inputs", "points", "factors"}  # the last is for narrow rows under the cosine metric


class PointTable:
    """A table has a slot for each point. One with "inputs" takes rows there, and its "points" are their images."""

    def __init__(self, source: str, column: GrowingArray) -> None:
        self.source = source
        self.columns = {source: column}
        self.keys: KeyColumn | None = None

    @classmethod
    def empty(cls, width: int, layout: Mapping[str, str]) -> "PointTable":
        """Return a table with no points.

        `layout` has the type of "inputs" or "points", and of any column that is there from the start.
        """
        source = "inputs" if "inputs" in layout else "points"
        table = cls(source, GrowingArray(ROW_DTYPES[layout[source]], width))
        table.columns |= {name: GrowingArray(dtype) for name, dtype in layout.items() if name != source}
        return table

    @property
    def layout(self) -> dict[str, str]:
        """Return each column's type. Images and factors are left out, since they come with the rows."""
        others = {name: self.view(name).dtype.name for name in self.columns.keys() - POINT_COLUMNS}
        return dict(sorted((others | {self.source: self.row_type}).items()))

    @property
    def row_type(self) -> str:
        """Return the name of the type that the rows are kept in."""
        return TYPE_NAMES[self.view(self.source).dtype]

    @property
    def given(self) -> KeptRows:
        """Return a view of the points as they were given: the inputs, if it has those."""
        return kept_rows(self.view(self.source), self.view("factors"))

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
    def weighted_points(self) -> WeightedRows:
        """Return views of the points in feature space, their weights and their scatters."""
        points = kept_rows(self.columns["points"].view(), self.view("factors"))
        return WeightedRows(points, self.view("weights"), self.view("scatters"))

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
        """Copy a block in at the end. The rows keep their type for as long as all blocks fit that."""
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
        for name in columns.keys() - POINT_COLUMNS:
            columns[name].extend(count, given[name] if name in given else DEFAULTS[name])
        if block.keys is not None:
            self.keys = KeyColumn() if self.keys is None else self.keys
            self.keys.extend(block.keys)
        points = fitted(block.points, row_type := self.row_type)
        needed = type_of(points) if isinstance(points, NarrowRows) else "float32" if fits_float32 else "float64"
        if needed != row_type and (joint := joint_row_type([row_type, needed])) != row_type:
            self._widen(row_type := joint, threads)
        self._append(points, row_type, threads)

    def _widen(self, row_type: str, threads: int) -> None:
        """Put in new columns of the rows in that type, so that a rollback still finds the old ones."""
        points = self.given
        self.columns[self.source] = GrowingArray(ROW_DTYPES[row_type], points.shape[1])
        self.columns.pop("factors", None)
        for start in range(0, len(points), self.step):
            self._append(picked(points, slice(start, start + self.step)), row_type, threads)

    def _append(self, points: KeptRows, row_type: str, threads: int) -> None:
        """Copy points into the rows' column, which has that type and holds their values."""
        column = self.columns[self.source]
        if row_type not in NARROW_DTYPES:
            for _, floats in runs(points, slice(0, len(points))):
                column.extend(len(floats), floats, threads)
            return
        if len(factors := factors_of(points)) and "factors" not in self.columns:
            self.columns["factors"] = GrowingArray.filled(np.float64, len(column), 1)
        if "factors" in self.columns:
            self.columns["factors"].extend(len(points), factors if len(factors) else 1)
        column.extend(len(points), values_of(fitted(points, row_type)), threads)

    def truncate(self, length: int) -> None:
        """Keep at most that many points."""
        for column in self.columns.values():
            column.truncate(length)
        if self.keys is not None:
            self.keys.truncate(length)

    def block(self, slots: Indices) -> Block:
        """Return these points as they were given. They may be views, which last only until the table changes."""
        part = _as_index(slots)
        metadata = {name: column.view()[part] for name, column in self.columns.items() if name not in POINT_COLUMNS}
        metadata.pop("rows", None)
        points = picked(self.given, part)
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
