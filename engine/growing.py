"""An array that grows at its end without holding two copies of itself."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class GrowingArray:
    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self._buffer: NDArray[Any] = np.empty((0, *row_shape), dtype)
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __getstate__(self) -> dict[str, Any]:
        return {"_buffer": self.view(), "_length": self._length}

    def view(self) -> NDArray[Any]:
        """The rows. Let go of it before the next `extend`, or that has to copy them."""
        return self._buffer[: self._length]

    def extend(self, count: int, values: Any) -> None:
        length = self._length + count
        if length > len(self._buffer):
            shape = (max(length, self._length + self._length // 8), *self._buffer.shape[1:])
            try:
                self._buffer.resize(shape)  # realloc, which remaps large blocks and copies nothing
            except ValueError:  # something else, such as a debugger, refers to the buffer
                self._replace(np.empty(shape, self._buffer.dtype))
        self._buffer[self._length : length] = values
        self._length = length

    def truncate(self, length: int) -> None:
        self._length = min(length, self._length)

    def widen(self, dtype: DTypeLike) -> None:
        if self._buffer.dtype != dtype:
            self._replace(np.empty(self.view().shape, dtype))

    def _replace(self, buffer: NDArray[Any]) -> None:
        buffer[: self._length] = self.view()
        self._buffer = buffer
