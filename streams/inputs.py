"""Paths, folders and pipes as byte sources, with their compression undone and their format known."""

import io
import itertools
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from evermeans.arrow import is_arrow
from evermeans.errors import InputError, printable
from evermeans.streams.databases import URL, Database
from evermeans.streams.feed import BLOCK_BYTES, Feed, blocks_of
from evermeans.streams.pipes import Tape, pipe_blocks
from evermeans.streams.prefetch import Pipeline

COMPRESSIONS = {"gzip": b"\x1f\x8b", "zstd": b"\x28\xb5\x2f\xfd"} | {f"bz2-{n}": b"BZh%d1AY" % n for n in range(1, 10)}
FORMATS = {"arrow": b"\xff\xff\xff\xff", "arrow-file": b"ARROW1\0\0", "parquet": b"PAR1\x15", "npy": b"\x93NUMPY"}
UNSUPPORTED = {
    "a ZIP archive or an Excel workbook": b"PK\x03\x04",
    "an Excel workbook": b"\xd0\xcf\x11\xe0",
    "xz-compressed": b"\xfd7zXZ",
}
NOT_DATA = re.compile(r"[._]|~\$|(Thumbs\.db|desktop\.ini)$|.*\.md$")


@dataclass
class Input:
    """One file, pipe or Arrow object."""

    name: str
    source: Any  # a Path, a binary file, a Database, or an iterable of Arrow data
    is_arrow: bool = False
    tape: Tape | None = None  # for a pipe that is read twice
    bytes_read: int = 0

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


def list_inputs(source: Any) -> list[Input]:
    if isinstance(source, list | tuple):
        return [found for part in source for found in list_inputs(part)]
    if is_arrow(source):
        return [Input("", [source], is_arrow=True)]
    if isinstance(source, Iterator) and not isinstance(source, io.IOBase):
        start = list(itertools.islice(source, 1))
        is_lazy = start and is_arrow(start[0])
        return [Input("", itertools.chain(start, source), is_arrow=True)] if is_lazy else list_inputs([*start, *source])
    if isinstance(source, str) and source == "-":
        # Not sys.stdin.buffer, whose lock a blocked reader thread would still hold when Python exits.
        return [Input("standard input", io.FileIO(sys.stdin.fileno(), closefd=False))]
    if hasattr(source, "read"):
        return [Input("the stream", getattr(source, "buffer", source))]
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path, a binary file or Arrow data, found {type(source).__name__}.")
    if isinstance(source, str) and (url := URL.fullmatch(source)):
        return [Input(f"the {url[1]} address", Database(url[1].lower(), url[2]))]
    path = Path(source)
    if not path.exists():
        raise InputError("there is no such file.", source=printable(str(path)))
    return [Input(printable(str(file)), file) for file in (_files_in(path) if path.is_dir() else [path])]


def _files_in(folder: Path) -> list[Path]:
    """In the order that people number them: part-2 before part-10."""
    files = []
    for entry in sorted(folder.iterdir(), key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), path.name)):
        if not NOT_DATA.match(entry.name):
            files += _files_in(entry) if entry.is_dir() else [entry]
    return files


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
