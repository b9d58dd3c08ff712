"""Paths, folders and pipes as byte sources, with their compression undone and their format known."""

import codecs
import io
import itertools
import logging
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TextIO

import pyarrow as pa

from evermeans.data.arrow import is_arrow
from evermeans.errors import InputError, printable
from evermeans.streams.sources.databases import URL, Database
from evermeans.streams.sources.feed import BLOCK_BYTES, Feed, blocks_of
from evermeans.streams.sources.folders import files_in
from evermeans.streams.sources.pipes import Tape, pipe_blocks
from evermeans.streams.sources.prefetch import Pipeline

COMPRESSIONS = (
    {"gzip": b"\x1f\x8b", "zstd": b"\x28\xb5\x2f\xfd"}
    | {f"zstd-{n}": b"%c\x2a\x4d\x18" % (0x50 + n) for n in range(16)}  # a skippable frame, as pzstd starts with
    | {f"bz2-{n}": b"BZh%d1AY" % n for n in range(1, 10)}
)
FORMATS = {"arrow": b"\xff\xff\xff\xff", "arrow-file": b"ARROW1\0\0", "parquet": b"PAR1\x15", "npy": b"\x93NUMPY"}
UNSUPPORTED = {
    "a ZIP archive or an Excel workbook": b"PK\x03\x04",
    "an Excel workbook": b"\xd0\xcf\x11\xe0",
    "xz-compressed": b"\xfd7zXZ",
}
CODEC_READERS = codecs.StreamReader | codecs.StreamReaderWriter


@dataclass
class Input:
    """One file, pipe or Arrow object."""

    name: str
    source: Any  # a Path, a binary file, a Database, or an iterable of Arrow data
    is_arrow: bool = False
    tape: Tape | None = None  # for a pipe that is read twice
    bytes_read: int = 0
    _said: set[str] = field(default_factory=set)

    def status(self) -> os.stat_result | None:
        source: Any = self.source.file if isinstance(self.source, Database) else self.source
        try:
            return os.stat(source if isinstance(source, Path) else source.fileno())
        except (AttributeError, OSError):
            return None

    @property
    def is_file(self) -> bool:
        status = self.status()
        return isinstance(self.source, io.BytesIO) or bool(status and stat.S_ISREG(status.st_mode))

    @property
    def is_repeatable(self) -> bool:
        return isinstance(self.source, Database) or (self.is_file and isinstance(self.source, Path))

    def say(self, remark: str, level: int) -> None:
        """Tell the user something about this input, once however often it is read."""
        if remark not in self._said:
            self._said.add(remark)
            logging.getLogger("evermeans").log(level, f"{self.name} {remark}")

    def record(self) -> None:
        """Before a reading that another will follow."""
        if not self.is_repeatable:
            self.tape = self.tape or Tape()


@dataclass
class Opened:
    feed: Feed
    format: str  # a key of FORMATS, or "text"
    path: Path | None  # a plain file that holds just these bytes

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") if self.path else tempfile.TemporaryFile() as file:
            if not self.path:
                shutil.copyfileobj(self.feed, file, BLOCK_BYTES)
                file.seek(0)
            yield file


class RestOfText:
    """What is left of a file that was opened as text and has been read from, as bytes in the file's encoding."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        encoding = getattr(file, "encoding", "utf-8")
        self._is_seekable = file.seekable()
        self._encoder = codecs.getincrementalencoder(encoding)(file.errors or "strict")

    def fileno(self) -> int:
        return self._file.fileno()

    def read(self, size: int) -> bytes:
        # A pipe's `read` would hold its rows back until that many characters had come.
        text = self._file.read(size) if self._is_seekable else self._file.readline(size)
        return self._encoder.encode(text) if text else b""


def list_inputs(source: Any) -> list[Input]:
    if isinstance(source, list | tuple):
        return [found for part in source for found in list_inputs(part)]
    if is_arrow(source):
        return [Input("", [source], is_arrow=True)]
    if isinstance(source, Iterator) and not isinstance(source, io.IOBase | CODEC_READERS):
        start = list(itertools.islice(source, 1))
        is_lazy = start and is_arrow(start[0])
        return [Input("", itertools.chain(start, source), is_arrow=True)] if is_lazy else list_inputs([*start, *source])
    if isinstance(source, str) and source == "-":
        if _is_partly_decoded(sys.stdin):
            return [Input("standard input", RestOfText(sys.stdin))]
        # Not sys.stdin.buffer, whose lock a blocked reader thread would still hold when Python exits.
        return [Input("standard input", io.FileIO(sys.stdin.fileno(), closefd=False))]
    if hasattr(source, "read"):
        return [
            Input("the stream", RestOfText(source) if _is_partly_decoded(source) else getattr(source, "buffer", source))
        ]
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path, a binary file or Arrow data, found {type(source).__name__}.")
    if isinstance(source, str) and (url := URL.fullmatch(source)):
        return [Input(f"the {url[1]} address", Database(url[1].lower(), url[2]))]
    path = Path(source)
    if not path.exists():
        raise InputError("there is no such file.", source=printable(str(path)))
    return [Input(printable(str(file)), file) for file in (files_in(path) if path.is_dir() else [path])]


def _is_partly_decoded(file: Any) -> bool:
    """Tell whether this is a text file that may hold text which it has read ahead, and which its bytes lack."""
    if hasattr(file, "reconfigure"):
        try:
            file.reconfigure(errors=file.errors)  # changes nothing, and is refused once the file has been read from
        except io.UnsupportedOperation:
            return True
    return isinstance(file, CODEC_READERS)


def open_input(given: Input, pipeline: Pipeline) -> Opened:
    is_live, blocks = not given.is_file, _raw_blocks(given, pipeline)
    feed = Feed(given.tape.play(blocks) if given.tape else blocks, is_live, pipeline)
    if compression := _recognise(feed, COMPRESSIONS):
        # The outer feed's waits cover the inner one's.
        inner, feed.is_live = feed, False
        feed = Feed(blocks_of(pa.CompressedInputStream(inner, compression.split("-")[0]).read), is_live, pipeline)
    if kind := _recognise(feed, UNSUPPORTED):
        raise InputError(f"this is {kind}, which evermeans does not read. Unpack it, or save it as CSV.")
    return Opened(
        feed, _recognise(feed, FORMATS) or "text", given.source if given.is_repeatable and not compression else None
    )


def _raw_blocks(given: Input, pipeline: Pipeline) -> Iterator[bytes]:
    with given.source.open("rb", buffering=0) if isinstance(given.source, Path) else nullcontext(given.source) as file:
        is_pipe, given.bytes_read = isinstance(file, io.FileIO) and not given.is_file, 0
        for block in pipe_blocks(file, pipeline.finish) if is_pipe else blocks_of(getattr(file, "read1", file.read)):
            if isinstance(block, str):
                raise InputError("expected bytes, found text. Open the file in binary mode, or use io.BytesIO.")
            given.bytes_read += len(block)
            yield block


def _recognise(feed: Feed, signatures: dict[str, bytes]) -> str | None:
    """Looks no further than it must, so that a short first line on a live pipe is not held up."""
    size = 1
    while len(head := feed.peek(size)) == size:
        matches = {name: signature for name, signature in signatures.items() if signature.startswith(head)}
        if not matches or head in matches.values():
            return next(iter(matches), None)
        size += 1
    return None
