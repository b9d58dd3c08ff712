"""Defines an array that grows at its end. On Linux that takes no copy, and past its allowance it goes to disk."""

import math
import mmap
import secrets
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evermeans.errors import DiskError
from evermeans.kernels.runtime.arrays import Bytes
from evermeans.kernels.runtime.threads import run_chunks
from evermeans.shard.allowance import Allowance
from evermeans.shard.pages import PAGE, StitchedPages, populate
from evermeans.shard.unread import Places, UnreadBlocks

LEAST_MAPPED = 2**20
READ_AHEAD = 2**16  # bytes
MOST_CLAIMED = 2**24  # bytes at a time
Memory = bytearray | memoryview | mmap.mmap


class GrowingArray:
    """A growing array holds rows of one type and shape. Once it is large, it grows by remapping its pages.

    Unless it `is_mutable`, nobody may change a row that it has taken, since that may lie in a file for reading only.
    """

    def __init__(
        self, dtype: DTypeLike, *row_shape: int, allowance: Allowance | None = None, is_mutable: bool = False
    ) -> None:
        row = np.dtype((dtype, row_shape))
        self.dtype = row.base
        self.row_shape = row_shape
        self.row_bytes = row.itemsize
        self.is_mutable = is_mutable
        self.pages: StitchedPages | None = None  # once some of it lies in files
        self._row = row
        self._allowance = allowance
        self._memory: Memory = bytearray()
        self._rows: NDArray[Any] | None = None  # all that the memory has room for
        self._unread: UnreadBlocks | None = None
        self._token: str | None = None
        self._length = self._resident = 0  # rows, and bytes whose pages are mapped
        self._claimed = PAGE if allowance else math.inf  # the size up to which it need not ask its allowance

    @classmethod
    def blank(cls, dtype: DTypeLike, count: int, *row_shape: int, allowance: Allowance | None) -> "GrowingArray":
        """Return a mutable array of that many rows, which may hold anything. It is on disk if it has to be."""
        growing = cls(dtype, *row_shape, allowance=allowance, is_mutable=True)
        size = count * growing.row_bytes
        if allowance and size > PAGE and not (allowance.has_room(growing, size) or allowance.failure):
            try:
                (pages := StitchedPages(size, is_mutable=True)).allot(size)
                growing.lie_in(pages, count)
            except DiskError as error:
                allowance.overrun(error)
        if not growing.pages:
            vars(growing).update(_memory=np.empty(size, np.uint8).data, _length=count)
        return growing

    @classmethod
    def around(cls, array: NDArray[Any]) -> "GrowingArray":
        """Return a growing array that takes this one's memory over, where `extend` would copy it."""
        growing = cls(array.dtype, *array.shape[1:])
        growing._memory = array.data.cast("B")
        growing._length = len(array)
        return growing

    def __len__(self) -> int:
        return self._length

    @property
    def token(self) -> str:
        """Return a name for this array. While it has that name, the rows that a commit has kept are the same."""
        self._token = self._token or secrets.token_hex(8)
        return self._token

    @token.setter
    def token(self, token: str) -> None:
        self._token = token

    @property
    def nbytes(self) -> int:
        """Return the memory and disk that it takes, less pages that it has taken over and not yet filled."""
        return self._length * self.row_bytes if self.pages or type(self._memory) is mmap.mmap else len(self._memory)

    @property
    def private_bytes(self) -> int:
        """Return the memory that it takes."""
        return max(self.nbytes - self.pages.filed, 0) if self.pages else self.nbytes

    def view(self, read: Places | None = None) -> NDArray[Any]:
        """Return a view of the rows. Let go of it before the next `extend`, or that may have to copy them.

        Rows that lie in a state's files are checked first: all of them, or just those that will be `read`.
        """
        if self.pages:
            self.pages.leave_shared_files()
            if self._unread:
                self._unread.check(slice(0, self._length) if read is None else read, self.row_bytes)
                self._unread = None if read is None else self._unread
        return self._all_rows()[: self._length]

    def extend(self, count: int, values: Any, threads: int = 1) -> None:
        """Append that many rows. Given None, they may hold anything. Threads need a row of values for each."""
        if (self._length + count) * self.row_bytes <= self._claimed:
            self._append(count, values, threads)
            return
        assert self._allowance
        step = max(MOST_CLAIMED // self.row_bytes, 1)
        has_rows = isinstance(values, np.ndarray) and values.ndim > len(self.row_shape)
        for start in range(0, count, step):
            rows = min(step, count - start)
            self._allowance.claim(self, rows * self.row_bytes)
            self._append(rows, values[start : start + rows] if has_rows else values, threads)
        self._allowance.claim(self, 0)
        self._claimed = self._length * self.row_bytes + min(READ_AHEAD, self._allowance.quota.memory / 16)

    def spill(self) -> None:
        """Send the whole pages that it has in memory to disk."""
        if self.pages:
            self.pages.spill(self._bytes(), self.pages.filed)
        else:
            self._move_to_disk(self.nbytes)

    def lie_in(self, pages: StitchedPages, count: int, unread: UnreadBlocks | None = None) -> None:
        """Take that many rows in these pages in place of its own."""
        # In one call, which no interrupt can split.
        vars(self).update(
            pages=pages, _memory=pages.memory.data, _rows=None, _unread=unread, _length=count, _resident=0
        )

    def truncate(self, length: int) -> None:
        """Keep at most that many rows. Pages that were mapped for the others go back to the system."""
        self._length = min(length, self._length)
        size = self._length * self.row_bytes
        self._claimed = min(self._claimed, size + PAGE) if self._allowance else math.inf
        if self.pages:
            self._resident = min(self._resident, size)
            self.pages.truncate(size)
        elif isinstance(self._memory, mmap.mmap):
            self._rows = None
            self._resident = min(self._resident, max(size, 1))
            _remap(self._memory, max(size, 1))

    def trim(self) -> None:
        """Give back any spare room that takes memory."""
        if self.nbytes > self._length * self.row_bytes:
            self._move(_allocate(self._length * self.row_bytes), 0)

    def take_over(self, other: "GrowingArray", rows: int) -> None:
        """Move into the pages of that many of the other's rows, which is quicker than having new ones mapped."""
        memory = other.give_up_pages(self._row) if rows > self._length else None
        if memory is not None and _remap(memory, size := rows * self.row_bytes):
            self._move(memory, size)

    def give_up_pages(self, row: np.dtype[Any]) -> mmap.mmap | None:
        """Become empty and return the mapped pages, if it has any and its rows are of that type."""
        if self._row != row or not isinstance(memory := self._memory, mmap.mmap):
            return None
        vars(self).update(_memory=bytearray(), _rows=None, _length=0, _resident=0)
        return memory

    def _append(self, count: int, values: Any, threads: int) -> None:
        start, end = self._length, self._length + count
        if (size := end * self.row_bytes) > len(self._memory):
            self._grow(size)
        rows = self._all_rows()[start:end]
        resident = max(self._resident, start * self.row_bytes)
        if size > resident:
            ahead = min(size + READ_AHEAD, len(self._memory))
            if self.pages:
                self.pages.make_room(ahead)
            self._resident = ahead

        def fill(part: slice) -> None:
            if size > resident and (self.pages or isinstance(self._memory, mmap.mmap)):
                # A fault for each page would cost more than clustering its rows does.
                first = max((start + part.start) * self.row_bytes, resident) // PAGE * PAGE
                last = self._resident if part.stop == count else (start + part.stop) * self.row_bytes
                populate(self._all_rows().ctypes.data + first, max(last - first, 0))
            if values is not None:
                rows[part] = values if part.stop - part.start == count else values[part]

        if threads == 1:
            fill(slice(0, count))
        else:
            run_chunks(fill, count, self.row_bytes * (0.12 if size > resident else 0.05), threads)
        self._length = end

    def _bytes(self) -> Bytes:
        return np.frombuffer(self._memory, np.uint8, self._length * self.row_bytes)

    def _move_to_disk(self, size: int) -> None:
        """Move to new pages that have room for that many bytes."""
        self.view()  # which checks what a state's files hold
        old, pages = self._bytes(), StitchedPages(size, self.is_mutable)
        pages.spill(old, 0)
        pages.make_room(len(old))
        pages.memory[pages.filed : len(old)] = old[pages.filed :]
        was_mapped = isinstance(self._memory, mmap.mmap)
        self.lie_in(pages, self._length)
        if was_mapped and not self.is_mutable:
            pages.stand_in_for(old)

    def _all_rows(self) -> NDArray[Any]:
        if self._rows is None:
            self._rows = np.frombuffer(self._memory, self._row, len(self._memory) // self.row_bytes)
        return self._rows

    def _grow(self, size: int) -> None:
        """Make room for that many bytes, and for half as many again if there is the memory."""
        if self.pages and self._allowance and size > self._allowance.quota.memory / 2:
            try:
                return self._move_to_disk(size)
            except DiskError as error:
                self._allowance.overrun(error)
        try:
            self._resize(size + size // 2)
        except MemoryError:
            self._resize(size)

    def _resize(self, size: int) -> None:
        self._rows = None
        if not _remap(self._memory, size):
            self._move(_allocate(size), 0)

    def _move(self, memory: Memory, resident: int) -> None:
        np.frombuffer(memory, self._row, self._length)[:] = self.view()
        vars(self).update(_memory=memory, _rows=None, _resident=resident, pages=None)  # as in `lie_in`


def _allocate(size: int) -> Memory:
    if sys.platform != "linux" or size < LEAST_MAPPED:
        return bytearray(size)
    try:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"{size:,} bytes cannot be mapped") from error


def _remap(memory: Memory, size: int) -> bool:
    if isinstance(memory, mmap.mmap):
        with suppress(BufferError, OSError):  # a view of the rows is still alive, or there is no memory
            memory.resize(size)
    return len(memory) == size
