"""Holds the source for tables that are in this process: dataframes, and anything else with the Arrow C interface."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from evermeans.data.frames import read_batches
from evermeans.streams.sources.prefetch import Finish
from evermeans.streams.sources.protocol import BatchContent, WantedColumns, pipe_identity


@dataclass(frozen=True)
class ArrowSource:
    """This source is a series of Arrow objects, which may be made only as they are asked for."""

    objects: Iterable[Any]
    is_live = True
    is_repeatable = False
    is_resumable = True

    def file_status(self) -> None:
        """Return None, since no file holds the objects."""

    def identity(self, query: str | None, source_id: str | None) -> str | None:
        """Name the objects by `source_id`."""
        return pipe_identity(source_id)

    def open(self, query: str | None, columns: WantedColumns, finish: Finish) -> BatchContent:
        """Return the batches of each object in turn."""
        batches = (batch for data in self.objects for batch in read_batches(data, columns.needed, columns.key_and_time))
        return BatchContent(batches, is_batched=True)
