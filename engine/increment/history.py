"""Keeps the reports so far, thinned so that they take little room."""

from collections.abc import Sequence
from operator import add
from typing import NamedTuple

import numpy as np

from evermeans.kernels.runtime.arrays import Doubles
from evermeans.report import Report

MOST_ENTRIES = 1000
SUMS = ("increments", "rows", "moved", "examined", "passes", "seconds")  # passes: what a full sweep each would meet
FIELDS = (*SUMS, "drift", "inertia")  # the run's largest, and its last


class History(NamedTuple):
    """A history has an entry for each run of increments. The runs double when there are too many."""

    stride: int = 1  # increments in each whole entry
    whole: Doubles = np.empty((0, len(FIELDS)))
    latest: tuple[float, ...] = ()  # an entry of fewer, kept apart so that most increments copy no array

    @classmethod
    def of(cls, stride: int, entries: Doubles) -> "History":
        """Return the history that has these entries, of which the last may be for a shorter run."""
        return cls(stride, entries[:-1], tuple(entries[-1].tolist())) if len(entries) else cls()

    @property
    def entries(self) -> Doubles:
        """Return a row for each entry, with a column for each of FIELDS."""
        return np.concatenate([self.whole, [self.latest]]) if self.latest else self.whole

    def extended(self, report: Report, points: int, most: int = MOST_ENTRIES) -> "History":
        """Return the history with the report of one more increment, on that many points, in at most `most` entries."""
        stride, whole, latest = self
        entry = (
            1,
            report.rows,
            report.moved,
            report.examined,
            report.iterations * points,
            report.seconds,
            report.drift,
            report.inertia,
        )
        if latest and latest[0] < stride:
            return History(stride, whole, _joined(latest, entry))
        whole = self.entries
        while len(whole) >= most:
            pairs = [*map(_joined, whole[::2].tolist(), whole[1::2].tolist()), *whole[len(whole) // 2 * 2 :].tolist()]
            stride, whole = 2 * stride, np.array(pairs)
        return History(stride, whole, entry)

    def column(self, name: str) -> Doubles:
        """Return one of FIELDS for every entry."""
        return self.entries[:, FIELDS.index(name)]


def _joined(earlier: Sequence[float], later: Sequence[float]) -> tuple[float, ...]:
    return (*map(add, earlier[: len(SUMS)], later), max(earlier[-2], later[-2]), later[-1])
