"""Reads bytes ahead, so that they can be taken with a limit on the wait."""

import io
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from evermeans.streams.sources.prefetch import Pipeline, Prefetch

BLOCK_BYTES = 2**20


class Feed(io.RawIOBase):
    """A feed is a file whose bytes another thread reads ahead.

    `is_live` says that they come from a pipe, so that time spent waiting for them counts.
    """

    def __init__(self, blocks: Iterable[bytes], is_live: bool, pipeline: Pipeline) -> None:
        self.is_live = is_live
        self.pipeline = pipeline
        self.convert: Callable[[bytes], bytes] | None = None  # applied to later blocks, and to b"" at the end
        self.ran_out = False  # whether a read has come up short
        self._blocks = Prefetch(blocks, 4, pipeline)
        self._held: deque[bytes] = deque()

    @property
    def is_drained(self) -> bool:
        """Tell whether the input has ended and all its bytes have been taken."""
        return self._blocks.ended and not self._held

    def take(self, size: float, patience: float = math.inf, after: bytes = b"") -> bytes:
        """Return `after`, then up to `size` bytes. Wait for the first of them, and then for `patience` at most."""
        parts = [after] if after else []
        self._await(math.inf)
        deadline = self.pipeline.waited + patience
        while size > 0 and self._await(deadline):
            block = self._held.popleft()
            if len(block) > size:
                self._held.appendleft(block[int(size) :])
                block = block[: int(size)]
            parts.append(block)
            size -= len(block)
        return b"".join(parts)

    def put_back(self, data: bytes) -> None:
        """Make these the next bytes to be taken."""
        if data:
            self._held.appendleft(data)

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes without taking them."""
        self.put_back(data := self.take(size))
        return data

    def recode(self, convert: Callable[[bytes], bytes]) -> None:
        """Pass all that is yet to be taken through `convert`."""
        held = b"".join(self._held)
        self._held = deque()
        self.convert = convert
        self.put_back((convert(held) if held else b"") + (convert(b"") if self._blocks.ended else b""))

    def readable(self) -> bool:
        """Return True, as pyarrow asks of a file."""
        return True

    def read(self, size: int = -1) -> bytes:
        """Take `size` bytes, however long they take to come. Fewer mean that the input has ended."""
        data = self.take(size if size >= 0 else math.inf) if size else b""
        self.ran_out |= len(data) < size
        return data

    def _await(self, deadline: float) -> bool:
        """Wait for bytes until the pipeline's clock passes the deadline, and tell whether any are held."""
        while not (self._held or self._blocks.ended or self.pipeline.waited > deadline):
            began = time.monotonic()
            block = self._blocks.poll()
            if self.is_live:
                self.pipeline.waited += time.monotonic() - began
            if block and self.is_live and self.pipeline.arrived is None:
                self.pipeline.arrived = self.pipeline.waited
            if block or self._blocks.ended:
                self.put_back(self.convert(block or b"") if self.convert else block or b"")
        return bool(self._held)


def blocks_of(read: Callable[[int], bytes | None]) -> Iterator[bytes]:
    """Yield what `read` gives, block by block, until it gives no more."""
    while (block := read(BLOCK_BYTES)) != b"":
        if block is None:  # a pipe that another process has made non-blocking
            time.sleep(0.01)
        else:
            yield block
