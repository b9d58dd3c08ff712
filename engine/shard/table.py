"""Stores a shard's points as parallel columns. A column that would hold only its default takes no memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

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
from evermeans.kernels.runtime.lazy_rows import WeightedRows, part_of, runs
from evermeans.parameters import MOST_ROWS
from evermeans.shard.allowance import Allowance
from evermeans.shard.growable import GrowingArray
from evermeans.shard.key_index import KeyColumn
from evermeans.shard.unread import Places

DEFAULTS = {"weights": 1.0, "scatters": 0.0, "folded": 0}  # and a point's row number is its slot
FEW_SOUGHT = 1000  # slots for each row that is sought, past which a search passes most blocks by
POINT_COLUMNS = {"inputs", "points", "factors"}  # the last is for narrow rows under the cosine metric


class PointTable:
    """A table has a slot for each point. One with "inputs" takes rows there, and its "points" are their images."""

    def __init__(self, source: str, column: GrowingArray, allowance: Allowance) -> None:
        self.source = source
        self.allowance = allowance
        self.columns = {source: column}
        self.keys: KeyColumn | None = None
        self.removed = GrowingArray(np.int32)  # the last slot of each key that was removed since the last checkpoint
        self.erased = GrowingArray(np.int32)  # all slots of the keys that were removed before it
        self.erased_before = 0  # how many more such slots were blank already when it was read from a state

    @classmethod
    def empty(cls, width: int, layout: Mapping[str, str], allowance: Allowance | None = None) -> "PointTable":
        """Return a table with no points.

        `layout` has the type of "inputs" or "points", and of any column that is there from the start.
        """
        source = "inputs" if "inputs" in layout else "points"
        allowance = allowance or Allowance()
        table = cls(source, GrowingArray(ROW_DTYPES[layout[source]], width, allowance=allowance), allowance)
        table.columns |= {name: table.new_column(dtype) for name, dtype in layout.items() if name != source}
        return table

    def new_column(self, dtype: DTypeLike, *row_shape: int) -> GrowingArray:
        """Return an empty column that shares the table's allowance."""
        return GrowingArray(dtype, *row_shape, allowance=self.allowance)

    def put_column(self, name: str, dtype: DTypeLike, values: Callable[[slice], Any]) -> None:
        """Add or replace a column of numbers, which `values` gives for some slots at a time."""
        column = self.new_column(dtype)
        for part in self.parts():
            column.extend(part.stop - part.start, values(part))
        self.columns[name] = column

    def number_rows(self) -> None:
        """Give it a column of row numbers, if a row's slot has been its number so far."""
        if "rows" not in self.columns:
            self.put_column("rows", np.int64, lambda part: np.arange(part.start, part.stop))

    def parts(self, first: int = 0) -> Iterator[slice]:
        """Yield the slots from that one on, a step at a time."""
        return (slice(start, min(start + self.step, len(self))) for start in range(first, len(self), self.step))

    @property
    def layout(self) -> dict[str, str]:
        """Return each column's type. Images and factors are left out, since they come with the rows."""
        others = {name: self.columns[name].dtype.name for name in self.columns.keys() - POINT_COLUMNS}
        return dict(sorted((others | {self.source: self.row_type}).items()))

    @property
    def row_type(self) -> str:
        """Return the name of the type that the rows are kept in."""
        return TYPE_NAMES[self.columns[self.source].dtype]

    @property
    def width(self) -> int:
        """Return the width of the points as they were given."""
        return self.columns[self.source].row_shape[0]

    def given(self, read: Places | None = None) -> KeptRows:
        """Return a `view` of the points as they were given: the inputs, if it has those."""
        return kept_rows(self.view(self.source, read), self.view("factors", read))

    def __len__(self) -> int:
        return len(self.columns[self.source])

    def twin(self) -> "PointTable":
        """Return a table that shares these columns, but not those that are added or replaced later."""
        twin = PointTable.__new__(PointTable)
        vars(twin).update(vars(self), columns=self.columns.copy())
        return twin

    @property
    def nbytes(self) -> int:
        """Return the memory and disk that the columns and the keys take."""
        return sum([column.nbytes for column in self.columns.values()]) + (
            self.keys.nbytes if self.keys is not None else 0
        )

    @property
    def step(self) -> int:
        """Return how many points to work on at a time, so that scratch space stays small."""
        return max(min(2**18, 2**22 // self.width), 1)

    def weighted_points(self, read: Places | None = None) -> WeightedRows:
        """Return a `view` of the points in feature space, their weights and their scatters."""
        points = kept_rows(self.columns["points"].view(read), self.view("factors", read))
        return WeightedRows(points, self.view("weights", read), self.view("scatters", read))

    def fetch(self, slots: Places) -> None:
        """Let any view of `weighted_points` be read in these slots."""
        for name, column in self.columns.items():
            if column.pages and name in ("points", "factors", "weights", "scatters"):
                column.view(slots)

    def view(self, name: str, read: Places | None = None) -> NDArray[Any]:
        """Return a view of that whole column, or an empty array if the table has none.

        Say which slots will be `read`, or a column that lies in a state's files is first read whole, to check it.
        """
        return self.columns[name].view(read) if name in self.columns else ABSENT

    def take(self, name: str, slots: Places) -> NDArray[Any]:
        """Return those slots of a column, or an empty array if the table has none."""
        return part_of(self.view(name, slots), slots)

    def row_numbers(self, slots: NDArray[Any]) -> Longs:
        """Return the numbers of the rows in these slots."""
        return self.take("rows", slots) if "rows" in self.columns else slots.astype(np.int64)

    def first_slot(self, row: int) -> int:
        """Return the first slot whose row number is at least this one."""
        return int(self.first_slots(np.array([row]))[0]) if "rows" in self.columns else min(max(row, 0), len(self))

    def first_slots(self, rows: Longs) -> Longs:
        """Return that slot for each of these numbers. The table must have a column of row numbers."""
        if not self.columns["rows"].pages or len(rows) * FEW_SOUGHT > len(self):
            return self.view("rows").searchsorted(rows)
        slots = np.zeros(len(rows), np.int64)
        for bit in reversed(range(len(self).bit_length())):  # by hand, so that only the blocks on the way are read
            further = np.minimum(slots + 2**bit, len(self))
            slots = np.where(self.take("rows", further - 1) < rows, further, slots)
        return slots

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
            self.number_rows()
        for name in given.keys() - columns.keys():
            columns[name] = self.new_column(given[name].dtype)
            columns[name].extend(length, DEFAULTS.get(name, 0))
        for name in columns.keys() - POINT_COLUMNS:
            columns[name].extend(count, given[name] if name in given else DEFAULTS[name])
        if block.keys is not None:
            self.keys = KeyColumn(self.allowance) if self.keys is None else self.keys
            self.keys.extend(block.keys)
        points = fitted(block.points, row_type := self.row_type)
        needed = type_of(points) if isinstance(points, NarrowRows) else "float32" if fits_float32 else "float64"
        if needed != row_type and (joint := joint_row_type([row_type, needed])) != row_type:
            self._widen(row_type := joint, threads)
        self._append(points, row_type, threads)

    def _widen(self, row_type: str, threads: int) -> None:
        """Put in new columns of the rows in that type, so that a rollback still finds the old ones."""
        points = self.given()
        self.columns[self.source] = self.new_column(ROW_DTYPES[row_type], points.shape[1])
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
            self.columns["factors"] = self.new_column(np.float64)
            self.columns["factors"].extend(len(column), 1)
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
        metadata = {name: self.take(name, part) for name in self.columns if name not in POINT_COLUMNS}
        metadata.pop("rows", None)
        points = picked(self.given(part), part)
        weights = metadata.pop("weights", ABSENT)
        keys = self.keys.take(slots) if self.keys is not None else None
        return Block.of(points, weights, self.row_numbers(slots), metadata, keys)

    def blocks(self, slots: Indices) -> Iterator[Block]:
        """Yield these points as `block` gives them, a step at a time."""
        return (self.block(slots[start : start + self.step]) for start in range(0, len(slots), self.step))

    def compacted(self, steps: Iterable[Indices]) -> "PointTable":
        """Return a new table of the points in these slots. One whose points can leave has a column of row numbers."""
        table = PointTable(self.source, self.columns[self.source], self.allowance)
        table.columns = {name: self.new_column(old.dtype, *old.row_shape) for name, old in self.columns.items()}
        table.keys = None if self.keys is None else KeyColumn(self.allowance)
        for slots in steps:
            for name, column in table.columns.items():
                column.extend(len(slots), self.view(name, slots).take(slots, axis=0))
            if self.keys is not None and table.keys is not None:
                table.keys.extend(self.keys.take(slots))
        return table


def _as_index(slots: Indices) -> slice | Indices:
    is_run = len(slots) and slots[-1] - slots[0] == len(slots) - 1
    return slice(int(slots[0]), int(slots[-1]) + 1) if is_run else slots
