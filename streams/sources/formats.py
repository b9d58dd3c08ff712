"""Undoes the compression of a source's bytes, and tells their format, both by how the bytes start."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pyarrow as pa

from evermeans.errors import InputError
from evermeans.streams.sources.feed import BLOCK_BYTES, Feed, blocks_of
from evermeans.streams.sources.inputs import Input
from evermeans.streams.sources.prefetch import Pipeline
from evermeans.streams.sources.protocol import ByteContent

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


@dataclass
class Unpacked:
    """These are an input's bytes, no longer compressed, and their format."""

    feed: Feed
    format: str  # a key of FORMATS, or "text"
    path: Path | None  # a plain file that holds just these bytes

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """Open the bytes as a file, which is a temporary copy unless a plain file holds them."""
        with self.path.open("rb") if self.path else tempfile.TemporaryFile() as file:
            if not self.path:
                shutil.copyfileobj(self.feed, file, BLOCK_BYTES)
                file.seek(0)
            yield file


def unpack(given: Input, content: ByteContent, pipeline: Pipeline) -> Unpacked:
    """Start to read the input's content ahead, decompress it if need be, and find its format."""
    is_live = given.source.is_live
    blocks = _counted(content.blocks, given)
    feed = Feed(given.tape.play(blocks) if given.tape else blocks, is_live, pipeline)
    if compression := _recognise(feed, COMPRESSIONS):
        feed.is_live = False  # the outer feed's waits cover this one's
        decompressed = pa.CompressedInputStream(feed, compression.split("-")[0])
        feed = Feed(blocks_of(decompressed.read), is_live, pipeline)
    if kind := _recognise(feed, UNSUPPORTED):
        raise InputError(f"this is {kind}, which evermeans does not read. Unpack it, or save it as CSV.")
    return Unpacked(feed, _recognise(feed, FORMATS) or "text", None if compression else content.path)


def _counted(blocks: Iterator[bytes], given: Input) -> Iterator[bytes]:
    given.bytes_read = 0
    for block in blocks:
        given.bytes_read += len(block)
        yield block


def _recognise(feed: Feed, signatures: dict[str, bytes]) -> str | None:
    """Return the name of the signature that the feed starts with, if any.

    It looks no further than it must, so that a short first line on a live pipe is not held up.
    """
    size = 1
    while len(head := feed.peek(size)) == size:
        matches = {name: signature for name, signature in signatures.items() if signature.startswith(head)}
        if not matches or head in matches.values():
            return next(iter(matches), None)
        size += 1
    return None
