"""Says what every kind of source must do. A new kind is one class with these members, and a case in `list_inputs`."""

import os
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa

from evermeans.streams.sources.prefetch import Finish


class ByteContent(NamedTuple):
    """A source gives this when it holds bytes, which may be compressed and in any format."""

    blocks: Iterator[bytes]
    path: Path | None = None  # of a regular file that holds just these bytes


class BatchContent(NamedTuple):
    """A source gives this when its columns have types already."""

    batches: Generator[pa.RecordBatch, None, None]
    is_batched: bool  # whether the user chose where the batches end, so that each is one increment


class WantedColumns(Protocol):
    """These are the columns that a reader will use. A source may leave the others out."""

    @property
    def needed(self) -> Sequence[str]:
        """Return their names, or none until the first rows have settled the choice."""

    @property
    def key_and_time(self) -> Sequence[str]:
        """Return the names of the key and time columns, where the model has them."""


class Source(Protocol):
    """A source is a place that rows come from. Callers ask what it can do, and never what kind it is."""

    @property
    def is_live(self) -> bool:
        """Tell whether rows come at their writer's pace, and are gone once they have been taken."""

    @property
    def is_repeatable(self) -> bool:
        """Tell whether it can be opened again and read from its start."""

    @property
    def is_resumable(self) -> bool:
        """Tell whether its rows keep their order, so that a later run can pass by those that have been learnt.

        If not, it is saved whole or not at all, and is known only by its identity.
        """

    def file_status(self) -> os.stat_result | None:
        """Return the status of the regular file that holds it, if one does."""

    def identity(self, query: str | None, source_id: str | None) -> str | None:
        """Return the name that a state knows it by, or None if it has none. States hold it, so it may never change."""

    def open(self, query: str | None, columns: WantedColumns, finish: Finish) -> ByteContent | BatchContent:
        """Return its content. Nothing is read until the first block or batch is asked for."""


def pipe_identity(source_id: str | None) -> str | None:
    """Return the identity of a source that can be read only once, which only the user can name."""
    return None if source_id is None else f"pipe {source_id}"
