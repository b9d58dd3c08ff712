"""Reads a pipe so that it can be stopped between lines, or read again."""

import io
import os
import select
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress

from evermeans.streams.sources.feed import BLOCK_BYTES, blocks_of
from evermeans.streams.sources.prefetch import POLL_SECONDS, Finish

LINE_PATIENCE = 0.5  # seconds to wait for the rest of a line that has begun
LONGEST_REST = 2**16  # bytes of that rest


def pipe_blocks(pipe: io.FileIO, finish: Finish) -> Iterator[bytes]:
    """Yield a pipe's bytes until its end, or until asked to finish. Every byte taken from the pipe is handed on."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # a larger pipe lets its writer run further ahead
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, BLOCK_BYTES)

    def is_ready(seconds: float) -> bool:
        return os.name != "posix" or pipe.fileno() >= 1024 or bool(select.select([pipe], [], [], seconds)[0])

    def read(size: int) -> bytes | None:
        while not finish.is_asked:
            if is_ready(POLL_SECONDS):
                return pipe.read(size)
        finish.has_cut = True
        return b""

    last = b"\n"
    for block in blocks_of(read if finish.is_possible else pipe.read):
        yield block
        last = block[-1:]
    rest = bytearray()
    while finish.has_cut and last not in (b"\n", b"") and len(rest) < LONGEST_REST and is_ready(LINE_PATIENCE):
        rest += (last := pipe.read(1) or b"")
    if rest:
        yield bytes(rest)


class Tape:
    """A tape keeps what a pipe's first reading takes in a temporary file. The next gets that, and then the rest."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._source: Iterator[bytes] | None = None
        # The first reading's thread may still be waiting for one more block, and must not hold up the replay.
        self._file_lock = threading.Lock()
        self._source_lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def play(self, source: Iterator[bytes]) -> Iterator[bytes]:
        """Yield the pipe's blocks from its start. Only the first call's `source` is ever read."""
        is_first = self._source is None
        self._source = self._source or source
        position = 0
        while True:
            if block := self._read(position):
                position += len(block)
            else:
                with self._source_lock:
                    if self._read(position):
                        continue
                    if not (block := next(self._source, b"")):
                        return
                    if is_first:
                        with self._file_lock:
                            self._file.seek(position)
                            position += self._file.write(block)
            yield block

    def _read(self, position: int) -> bytes:
        with self._file_lock:
            self._file.seek(position)
            return self._file.read(BLOCK_BYTES)
