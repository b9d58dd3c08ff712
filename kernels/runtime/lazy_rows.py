"""Lets kernels read rows that are not kept as floats, by working out a few at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evermeans.kernels.runtime.arrays import Doubles, Indices, Points, WeightedPoints, read_only
from evermeans.kernels.runtime.threads import run_chunks

STEP_VALUES = 2**17  # worked out at a time, so that they are still in the cache when a kernel reads them
STEP_MULTIPLE = 64  # whole tiles


class LazyRows:
    """Stands for a matrix of floats. Indexing it by rows works those out, and gives them as an array."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.floating]  # of the floats
    itemsize: int  # the bytes that a value is kept in

    def fill(self, rows: Indices, floats: Points) -> None:
        """Write these rows to `floats`."""
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | NDArray[np.integer]) -> Points:
        picked = np.arange(*rows.indices(len(self)), dtype=np.int32) if isinstance(rows, slice) else rows
        floats = np.empty((len(picked), self.shape[1]), self.dtype)
        self.fill(np.ascontiguousarray(picked, np.int32), floats)
        return read_only(floats)


type Rows = Points | LazyRows


class WeightedRows(NamedTuple):
    """Holds what `WeightedPoints` does, for points that may be lazy."""

    points: Rows
    weights: Doubles = np.empty(0)
    scatters: Doubles = np.empty(0)


type Weighted = WeightedPoints | WeightedRows


def as_floats(points: Rows, threads: int = 1) -> Points:
    """Return all the rows as an array. Lazy rows take new memory for it, so they should be few."""
    return (
        points if isinstance(points, np.ndarray) else copy_of(points, np.arange(len(points), dtype=np.int32), threads)
    )


def copy_of(points: Rows, rows: Indices, threads: int, out: Points | None = None) -> Points:
    """Return points[rows] in `out`, or else as a new array."""
    floats = np.empty((len(rows), points.shape[1]), points.dtype) if out is None else out

    def fill(part: slice) -> None:
        if isinstance(points, np.ndarray):
            points.take(rows[part], axis=0, out=floats[part], mode="clip")  # the default mode would copy twice
        else:
            points.fill(rows[part], floats[part])

    run_chunks(fill, len(rows), 2 + points.shape[1] / 8, threads)
    return read_only(floats)


def step_rows(width: int) -> int:
    """Return how many lazy rows of that width are worked out at a time."""
    return max(STEP_VALUES // max(width, 8) // STEP_MULTIPLE, 1) * STEP_MULTIPLE


def runs(points: Rows, part: slice) -> Iterable[tuple[slice, Points]]:
    """Return points[part] in steps, each as its own slice of the points and the floats there.

    An array takes one step. The floats of lazy rows last only until the next step.
    """
    if isinstance(points, np.ndarray):
        return [(part, points[part])]
    steps = _worked_out(points, np.arange(part.start, part.stop, dtype=np.int32))
    return ((slice(part.start + some.start, part.start + some.stop), floats) for some, floats, _ in steps)


def gathered(points: Rows, rows: Indices) -> Iterable[tuple[slice, Points, Indices]]:
    """Return points[rows] in steps, each as a slice of `rows`, some floats, and the places of those rows among them.

    An array takes one step, and is not copied. The floats of lazy rows last only until the next step.
    """
    return [(slice(0, len(rows)), points, rows)] if isinstance(points, np.ndarray) else _worked_out(points, rows)


def gathered_weighted(weighted: Weighted, rows: Indices) -> Iterable[tuple[slice, WeightedPoints, Indices]]:
    """Return what `gathered` does, with weights and scatters that go with the floats."""
    points, weights, scatters = weighted
    if isinstance(points, np.ndarray):
        return [(slice(0, len(rows)), WeightedPoints(points, weights, scatters), rows)]
    return (
        (some, WeightedPoints(floats, part_of(weights, rows[some]), part_of(scatters, rows[some])), places)
        for some, floats, places in _worked_out(points, rows)
    )


def part_of(column: NDArray[Any], rows: slice | NDArray[Any]) -> NDArray[Any]:
    """Return those rows of a column that is empty if it would hold only its default."""
    return column[rows] if len(column) else column


def _worked_out(points: LazyRows, rows: Indices) -> Iterator[tuple[slice, Points, Indices]]:
    step = step_rows(points.shape[1])
    places = np.arange(min(step, len(rows)), dtype=np.int32)
    scratch = np.empty((len(places), points.shape[1]), points.dtype)
    floats = read_only(scratch)
    for start in range(0, len(rows), step):
        count = min(step, len(rows) - start)
        points.fill(rows[start : start + count], scratch[:count])
        yield slice(start, start + count), floats[:count], places[:count]
