"""An array that grows at its end. On Linux it does so without a copy, and spare room takes no memory."""

import ctypes
import mmap
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

LEAST_MAPPED = 2**20
READ_AHEAD = 2**16  # bytes
MADV_POPULATE_WRITE = 23
Memory = bytearray | memoryview | mmap.mmap


class GrowingArray:
    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        row = np.dtype((dtype, row_shape))
        self.row_shape, self.row_bytes, self._row = row_shape, row.itemsize, row
        self._memory: Memory = bytearray()
        self._rows: NDArray[Any] | None = None  # all that the memory has room for
        self._length = self._resident = 0  # rows, and bytes whose pages are mapped

    @classmethod
    def filled(cls, dtype: DTypeLike, count: int, values: Any, *row_shape: int) -> "GrowingArray":
        growing = cls(dtype, *row_shape)
        growing.extend(count, values)
        return growing

    @classmethod
    def around(cls, array: NDArray[Any]) -> "GrowingArray":
        """Takes the array's memory over, where `extend` would copy it."""
        growing = cls(array.dtype, *array.shape[1:])
        growing._memory, growing._length = array.data.cast("B"), len(array)
        return growing

    def __len__(self) -> int:
        return self._length

    @property
    def nbytes(self) -> int:
        """The memory that it takes, less pages that it has taken over and not yet filled."""
        return self._length * self.row_bytes if type(self._memory) is mmap.mmap else len(self._memory)

    def view(self) -> NDArray[Any]:
        """The rows. Let go of it before the next `extend`, or that may have to copy them."""
        return self._all_rows()[: self._length]

    def extend(self, count: int, values: Any) -> None:
        """With None for the values, the new rows may hold anything."""
        start, end = self._length, self._length + count
        if (size := end * self.row_bytes) > self._resident:
            self._make_room(size)
        if values is not None:
            self._all_rows()[start:end] = values
        self._length = end

    def truncate(self, length: int) -> None:
        self._length = min(length, self._length)

    def trim(self) -> None:
        """Give back any spare room that takes memory."""
        if self.nbytes > self._length * self.row_bytes:
            self._move(_allocate(self._length * self.row_bytes), 0)

    def take_over(self, other: "GrowingArray", rows: int) -> None:
        """Move into the pages of that many of the other's rows, which is quicker than having new ones mapped."""
        if other._row == self._row and rows > self._length and isinstance(memory := other._memory, mmap.mmap):
            vars(other).update(vars(GrowingArray(self._row.base, *self.row_shape)))
            if _remap(memory, size := rows * self.row_bytes):
                self._move(memory, size)

    def as_type(self, dtype: DTypeLike) -> "GrowingArray":
        """Itself, or else a copy."""
        return self if self._row.base == dtype else self.filled(dtype, self._length, self.view(), *self.row_shape)

    def take(self, rows: NDArray[Any], step: int) -> "GrowingArray":
        taken = GrowingArray(self._row.base, *self.row_shape)
        for start in range(0, len(rows), step):
            taken.extend(len(some := rows[start : start + step]), self.view().take(some, axis=0))
        return taken

    def _all_rows(self) -> NDArray[Any]:
        if self._rows is None:
            self._rows = np.frombuffer(self._memory, self._row, len(self._memory) // self.row_bytes)
        return self._rows

    def _make_room(self, size: int) -> None:
        if size > len(self._memory):
            self._rows = None
            if not _remap(self._memory, size + size // 2):
                self._move(_allocate(size + size // 2), 0)
        start, self._resident = self._resident - self._resident % mmap.PAGESIZE, len(self._memory)
        if isinstance(self._memory, mmap.mmap):
            self._resident = min(size + READ_AHEAD, len(self._memory))
            # In one call: a fault for each page would cost more than clustering its rows does.
            _madvise()(self._all_rows().ctypes.data + start, self._resident - start, MADV_POPULATE_WRITE)

    def _move(self, memory: Memory, resident: int) -> None:
        np.frombuffer(memory, self._row, self._length)[:] = self.view()
        vars(self).update(_memory=memory, _rows=None, _resident=resident)  # in one call, which no interrupt can split


@cache
def _madvise() -> Callable[[int, int, int], int]:
    """The C library's, which lets readers run meanwhile, as mmap's own does not. Before Linux 5.14 it does nothing."""
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )


def _allocate(size: int) -> Memory:
    is_mapped = sys.platform == "linux" and size >= LEAST_MAPPED
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE) if is_mapped else bytearray(size)


def _remap(memory: Memory, size: int) -> bool:
    if isinstance(memory, mmap.mmap):
        with suppress(BufferError):  # a view of the rows is still alive, so they may not move
            memory.resize(size)
    return len(memory) == size
