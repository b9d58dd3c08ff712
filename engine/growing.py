"""An array that grows at its end. On Linux it does so without a copy, and spare room takes no memory."""

import mmap
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

LEAST_MAPPED = 2**20
MADV_POPULATE_WRITE = 23
Memory = bytearray | memoryview | mmap.mmap


class GrowingArray:
    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self._store: tuple[Memory, np.dtype[Any]] = bytearray(), np.dtype((dtype, row_shape))  # and a row's type
        self._length = 0

    @classmethod
    def filled(cls, dtype: DTypeLike, count: int, values: Any, *row_shape: int) -> "GrowingArray":
        growing = cls(dtype, *row_shape)
        growing.extend(count, values)
        return growing

    @classmethod
    def around(cls, array: NDArray[Any]) -> "GrowingArray":
        """Takes the array's memory over, where `extend` would copy it."""
        growing = cls(array.dtype, *array.shape[1:])
        growing._store, growing._length = (array.data.cast("B"), growing._store[1]), len(array)
        return growing

    def __len__(self) -> int:
        return self._length

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self._store[1].shape

    @property
    def row_bytes(self) -> int:
        return self._store[1].itemsize

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return self._length * self.row_bytes if isinstance(self._store[0], mmap.mmap) else len(self._store[0])

    def view(self) -> NDArray[Any]:
        """The rows. Let go of it before the next `extend`, or that may have to copy them."""
        return np.frombuffer(*self._store, self._length)

    def extend(self, count: int, values: Any) -> None:
        (memory, row), length = self._store, self._length + count
        if length * row.itemsize > len(memory):
            size = (length + length // 2) * row.itemsize
            if not _remap(memory, size):
                self._move(_allocate(size), row)
        _populate(self._store[0], self._length * row.itemsize, length * row.itemsize)
        np.frombuffer(*self._store, length)[self._length :] = values
        self._length = length

    def truncate(self, length: int) -> None:
        self._length = min(length, self._length)

    def trim(self) -> None:
        """Give back any spare room that takes memory."""
        if self.nbytes > self._length * self.row_bytes:
            self._move(_allocate(self._length * self.row_bytes), self._store[1])

    def as_type(self, dtype: DTypeLike) -> "GrowingArray":
        """Itself, or else a copy."""
        return self if self._store[1].base == dtype else self.filled(dtype, self._length, self.view(), *self.row_shape)

    def take(self, rows: NDArray[Any], step: int) -> "GrowingArray":
        taken = GrowingArray(self._store[1].base, *self.row_shape)
        for start in range(0, len(rows), step):
            taken.extend(len(some := rows[start : start + step]), self.view().take(some, axis=0))
        return taken

    def _move(self, memory: Memory, row: np.dtype[Any]) -> None:
        np.frombuffer(memory, row, self._length)[:] = self.view()
        self._store = memory, row


def _allocate(size: int) -> Memory:
    is_mapped = sys.platform == "linux" and size >= LEAST_MAPPED
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE) if is_mapped else bytearray(size)


def _remap(memory: Memory, size: int) -> bool:
    if isinstance(memory, mmap.mmap):
        with suppress(BufferError):  # a view of the rows is still alive, so they may not move
            memory.resize(size)
    return len(memory) >= size


def _populate(memory: Memory, start: int, stop: int) -> None:
    """Have the pages mapped in one call: a fault for each would cost more than clustering the rows does."""
    if isinstance(memory, mmap.mmap) and stop - start > 8 * mmap.PAGESIZE:
        start -= start % mmap.PAGESIZE
        with suppress(OSError):  # before Linux 5.14
            memory.madvise(MADV_POPULATE_WRITE, start, stop - start)
