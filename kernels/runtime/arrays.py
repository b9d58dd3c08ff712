"""Names the kinds of array that kernels pass around. All are C-contiguous."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Points = NDArray[np.floating[Any]]  # (n, d), float32 or float64
type Doubles = NDArray[np.float64]
type Singles = NDArray[np.float32]
type Indices = NDArray[np.int32]  # row numbers or cluster ids
type Longs = NDArray[np.int64]
type Flags = NDArray[np.bool_]
type Bytes = NDArray[np.uint8]

CACHE_LINE = 64


class WeightedPoints(NamedTuple):
    """Holds points with their weights. A summary of several rows has a scatter: their squared error about it."""

    points: Points
    weights: Doubles = np.empty(0)  # empty when all are 1
    scatters: Doubles = np.empty(0)  # empty when all are 0


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view. Points always go in as one, since Numba compiles again for each kind of array."""
    view = array.view()
    view.setflags(write=False)
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    """Return zeros that start at a cache line, so that no vector straddles two lines."""
    spare = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, spare, -spare.ctypes.data % CACHE_LINE)
