"""Defines what every reader yields: some rows' numbers, beside those rows as they came."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from evermeans.errors import InputError
from evermeans.streams.readers.selection import Choice

Faults = dict[int, tuple[str, str | None]]  # each bad row's cause and column


class Rows(Protocol):
    """These are input rows as they came, which `label` writes back."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice) -> "Rows": ...

    @property
    def format(self) -> str:
        """Return the output format that is most like the input."""

    def error(self, cause: str, row: int, column: str | None) -> InputError:
        """Return an error that says where in its input the row is."""

    def text(self, row: int) -> str:
        """Return the row as text, to show to the user."""

    def table(self) -> pa.Table:
        """Return the rows as a table, with all their columns."""

    def content(self) -> tuple[Sequence[str], pa.Array | pa.RecordBatch]:
        """Return the columns' names, and the rows just as they came: lines of text, or typed columns."""


@dataclass
class Piece:
    """A piece is some rows of one input, with the chosen columns parsed and the bad rows noted."""

    rows: Rows
    choice: Choice
    numbers: list[pa.Array]  # the columns of `choice.numeric`, null or NaN where a cell is missing or bad
    key_and_time: list[pa.Array] = field(default_factory=list)  # the columns of `choice.key_and_time`
    faults: Faults = field(default_factory=dict)
    is_batch: bool = False  # whether the input itself marks it as one increment


def not_a_number(found: str, name: str) -> str:
    """Return the message for a cell of a numeric column that holds something else."""
    return (
        f"expected a finite number, found {found}. Correct the cell, list it with --na if it means missing, "
        f"set the row aside with --rejects, or leave the column out with --ignore {name}."
    )
