"""Defines an array that grows at its end. On Linux it does so without a copy, and spare room takes no memory."""

import ctypes
import mmap
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evermeans.kernels.runtime.threads import run_chunks

LEAST_MAPPED = 2**20
READ_AHEAD = 2**16  # bytes
MADV_POPULATE_WRITE = 23
Memory = bytearray | memoryview | mmap.mmap


class GrowingArray:
    """A growing array holds rows of one type and shape. Once it is large, it grows by remapping its pages."""

    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        row = np.dtype((dtype, row_shape))
        self.row_shape = row_shape
        self.row_bytes = row.itemsize
        self._row = row
        self._memory: Memory = bytearray()
        self._rows: NDArray[Any] | None = None  # all that the memory has room for
        self._length = self._resident = 0  # rows, and bytes whose pages are mapped

    @classmethod
    def filled(cls, dtype: DTypeLike, count: int, values: Any, *row_shape: int) -> "GrowingArray":
        """Return an array of that many rows, which have these values."""
        growing = cls(dtype, *row_shape)
        growing.extend(count, values)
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
    def nbytes(self) -> int:
        """Return the memory that it takes, less pages that it has taken over and not yet filled."""
        return self._length * self.row_bytes if type(self._memory) is mmap.mmap else len(self._memory)

    def view(self) -> NDArray[Any]:
        """Return a view of the rows. Let go of it before the next `extend`, or that may have to copy them."""
        return self._all_rows()[: self._length]

    def extend(self, count: int, values: Any, threads: int = 1) -> None:
        """Append that many rows. Given None, they may hold anything. Threads need a row of values for each."""
        start, end = self._length, self._length + count
        if (size := end * self.row_bytes) > len(self._memory):
            self._grow(size)
        rows = self._all_rows()[start:end]
        resident = self._resident
        if size > resident:
            self._resident = min(size + READ_AHEAD, len(self._memory))

        def fill(part: slice) -> None:
            if size > resident and isinstance(self._memory, mmap.mmap):
                # In one call: a fault for each page would cost more than clustering its rows does.
                first = max((start + part.start) * self.row_bytes, resident) // mmap.PAGESIZE * mmap.PAGESIZE
                last = self._resident if part.stop == count else (start + part.stop) * self.row_bytes
                _madvise()(self._all_rows().ctypes.data + first, max(last - first, 0), MADV_POPULATE_WRITE)
            if values is not None:
                rows[part] = values if part.stop - part.start == count else values[part]

        if threads == 1:
            fill(slice(0, count))
        else:
            run_chunks(fill, count, self.row_bytes * (0.12 if size > resident else 0.05), threads)
        self._length = end

    def truncate(self, length: int) -> None:
        """Keep at most that many rows. Pages that were mapped for the others go back to the system."""
        self._length = min(length, self._length)
        if isinstance(self._memory, mmap.mmap):
            size = max(self._length * self.row_bytes, 1)
            self._rows = None
            self._resident = min(self._resident, size)
            _remap(self._memory, size)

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
        vars(self).update(vars(GrowingArray(row.base, *self.row_shape)))
        return memory

    def take(self, rows: NDArray[Any], step: int) -> "GrowingArray":
        """Return a new array of these rows, which are copied `step` at a time."""
        taken = GrowingArray(self._row.base, *self.row_shape)
        for start in range(0, len(rows), step):
            taken.extend(len(some := rows[start : start + step]), self.view().take(some, axis=0))
        return taken

    def _all_rows(self) -> NDArray[Any]:
        if self._rows is None:
            self._rows = np.frombuffer(self._memory, self._row, len(self._memory) // self.row_bytes)
        return self._rows

    def _grow(self, size: int) -> None:
        """Make room for that many bytes, and for half as many again if there is the memory."""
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
        vars(self).update(_memory=memory, _rows=None, _resident=resident)  # in one call, which no interrupt can split


@cache
def _madvise() -> Callable[[int, int, int], int]:
    """Return the C library's `madvise`, which lets readers run meanwhile, as mmap's own does not.

    Before Linux 5.14, the advice that it is given here does nothing.
    """
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )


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
