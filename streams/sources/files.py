"""Holds the sources of bytes: a path, and a file that is open already."""

import codecs
import io
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from evermeans.errors import InputError
from evermeans.streams.sources.feed import blocks_of
from evermeans.streams.sources.pipes import pipe_blocks
from evermeans.streams.sources.prefetch import Finish
from evermeans.streams.sources.protocol import ByteContent, WantedColumns, pipe_identity

FILE_PREFIX = "file "  # of a regular file's identity
CODEC_READERS = codecs.StreamReader | codecs.StreamReaderWriter


@dataclass(frozen=True)
class PathSource:
    """This source is the file at a path. A named pipe or a device there is read like any other pipe."""

    path: Path
    is_resumable = True

    @property
    def is_live(self) -> bool:
        """Tell whether the path leads to anything but a regular file."""
        return self.file_status() is None

    @property
    def is_repeatable(self) -> bool:
        """Tell whether the path leads to a regular file."""
        return not self.is_live

    def file_status(self) -> os.stat_result | None:
        """Return the file's status, if it is a regular one."""
        return regular_file_status(self.path)

    def identity(self, query: str | None, source_id: str | None) -> str | None:
        """Name a regular file by its full path, and a pipe by `source_id`."""
        return f"{FILE_PREFIX}{self.path.resolve()}" if self.is_repeatable else pipe_identity(source_id)

    def open(self, query: str | None, columns: WantedColumns, finish: Finish) -> ByteContent:
        """Return the file's bytes."""
        return ByteContent(self._blocks(finish), self.path if self.is_repeatable else None)

    def _blocks(self, finish: Finish) -> Iterator[bytes]:
        with self.path.open("rb", buffering=0) as file:
            yield from _file_blocks(file, self.is_live, finish)


@dataclass(frozen=True)
class StreamSource:
    """This source is a binary file that is open already, such as standard input. It is read once, and left open."""

    file: Any  # anything with `read`
    is_repeatable = False
    is_resumable = True

    @property
    def is_live(self) -> bool:
        """Tell whether the bytes are neither in memory nor in a regular file."""
        return not isinstance(self.file, io.BytesIO) and self.file_status() is None

    def file_status(self) -> os.stat_result | None:
        """Return the status of the regular file behind the stream, if there is one."""
        return regular_file_status(self.file)

    def identity(self, query: str | None, source_id: str | None) -> str | None:
        """Name the stream by `source_id`."""
        return pipe_identity(source_id)

    def open(self, query: str | None, columns: WantedColumns, finish: Finish) -> ByteContent:
        """Return the bytes that are left in the stream."""
        return ByteContent(_file_blocks(self.file, self.is_live, finish))


class RestOfText:
    """This gives what is left of a text file that has been read from, as bytes in the file's encoding."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        encoding = getattr(file, "encoding", "utf-8")
        self._is_seekable = file.seekable()
        self._encoder = codecs.getincrementalencoder(encoding)(file.errors or "strict")

    def fileno(self) -> int:
        """Return the text file's descriptor."""
        return self._file.fileno()

    def read(self, size: int) -> bytes:
        """Return up to `size` characters, encoded."""
        # A pipe's `read` would hold its rows back until that many characters had come.
        text = self._file.read(size) if self._is_seekable else self._file.readline(size)
        return self._encoder.encode(text) if text else b""


def is_partly_decoded(file: Any) -> bool:
    """Tell whether this is a text file that may hold text which it has read ahead, and which its bytes lack."""
    if hasattr(file, "reconfigure"):
        try:
            file.reconfigure(errors=file.errors)  # changes nothing, and is refused once the file has been read from
        except io.UnsupportedOperation:
            return True
    return isinstance(file, CODEC_READERS)


def regular_file_status(file: Any) -> os.stat_result | None:
    """Return the status of a path or an open file, or None if there is no regular file behind it."""
    try:
        status = os.stat(file if isinstance(file, Path) else file.fileno())
    except (AttributeError, OSError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def _file_blocks(file: Any, is_live: bool, finish: Finish) -> Iterator[bytes]:
    is_pipe = is_live and isinstance(file, io.FileIO)
    for block in pipe_blocks(file, finish) if is_pipe else blocks_of(getattr(file, "read1", file.read)):
        if isinstance(block, str):
            raise InputError("expected bytes, found text. Open the file in binary mode, or use io.BytesIO.")
        yield block
