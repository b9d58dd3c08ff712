"""Turns what the user names into a list of inputs. This is the one place that tells the kinds of source apart."""

import io
import itertools
import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evermeans.data.frames import is_arrow
from evermeans.errors import InputError, printable
from evermeans.streams.sources.arrow_objects import ArrowSource
from evermeans.streams.sources.databases import URL, DatabaseSource
from evermeans.streams.sources.files import CODEC_READERS, PathSource, RestOfText, StreamSource, is_partly_decoded
from evermeans.streams.sources.folders import files_in
from evermeans.streams.sources.pipes import Tape
from evermeans.streams.sources.protocol import Source


@dataclass
class Input:
    """An input is one source, with its name in messages and what a run keeps from one reading of it to the next."""

    name: str
    source: Source
    tape: Tape | None = None  # for a pipe that is read twice
    bytes_read: int = 0
    _said: set[str] = field(default_factory=set)

    def say(self, remark: str, level: int) -> None:
        """Tell the user something about this input, once however often it is read."""
        if remark not in self._said:
            self._said.add(remark)
            logging.getLogger("evermeans").log(level, f"{self.name} {remark}")

    def allow_rereading(self) -> None:
        """Have the next reading keep a copy of the bytes, unless the source can give them again."""
        if not self.source.is_repeatable:
            self.tape = self.tape or Tape()


def list_inputs(source: Any) -> list[Input]:
    """Return the inputs for a path, a folder, "-", an open file, a database, Arrow data, or a list of these."""
    if isinstance(source, list | tuple):
        return [found for part in source for found in list_inputs(part)]
    if is_arrow(source):
        return [Input("", ArrowSource([source]))]
    if isinstance(source, Iterator) and not isinstance(source, io.IOBase | CODEC_READERS):
        start = list(itertools.islice(source, 1))
        if start and is_arrow(start[0]):
            return [Input("", ArrowSource(itertools.chain(start, source)))]
        return list_inputs([*start, *source])
    if isinstance(source, str) and source == "-":
        # Not sys.stdin.buffer, whose lock a blocked reader thread would still hold when Python exits.
        file = RestOfText(sys.stdin) if is_partly_decoded(sys.stdin) else io.FileIO(sys.stdin.fileno(), closefd=False)
        return [Input("standard input", StreamSource(file))]
    if hasattr(source, "read"):
        stream = RestOfText(source) if is_partly_decoded(source) else getattr(source, "buffer", source)
        return [Input("the stream", StreamSource(stream))]
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path, a binary file or Arrow data, found {type(source).__name__}.")
    if isinstance(source, str) and (url := URL.fullmatch(source)):
        return [Input(f"the {url[1]} address", DatabaseSource(url[1].lower(), url[2]))]
    path = Path(source)
    if not path.exists():
        raise InputError("there is no such file.", source=printable(str(path)))
    return [Input(printable(str(file)), PathSource(file)) for file in (files_in(path) if path.is_dir() else [path])]
