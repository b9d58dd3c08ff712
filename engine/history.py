"""The reports so far, thinned: each entry sums up a run of increments, and the runs double when there are too many."""

from typing import NamedTuple

import numpy as np

from evermeans.kernels.arrays import Doubles
from evermeans.report import Report

MOST_ENTRIES = 1000
SUMS = ("increments", "rows", "moved", "examined", "passes", "seconds")  # passes: what a full sweep each would meet
FIELDS = (*SUMS, "drift", "inertia")  # the run's largest, and its last


class History(NamedTuple):
    stride: int = 1  # increments in each entry but the last
    entries: Doubles = np.empty((0, len(FIELDS)))

    def extended(self, report: Report, points: int, most: int = MOST_ENTRIES) -> "History":
        stride, entries = self
        counts = report.rows, report.moved, report.examined, report.iterations * points
        latest = np.array([[1, *counts, report.seconds, report.drift, report.inertia]])
        if len(entries) and entries[-1, 0] < stride:
            return History(stride, np.concatenate([entries[:-1], _joined(entries[-1:], latest)]))
        while len(entries) >= most:
            even = len(entries) // 2 * 2
            stride, entries = 2 * stride, np.concatenate([_joined(entries[:even:2], entries[1::2]), entries[even:]])
        return History(stride, np.concatenate([entries, latest]))

    def column(self, name: str) -> Doubles:
        return self.entries[:, FIELDS.index(name)]


def _joined(earlier: Doubles, later: Doubles) -> Doubles:
    joined = later.copy()
    joined[:, : len(SUMS)] += earlier[:, : len(SUMS)]
    joined[:, len(SUMS)] = np.maximum(earlier[:, len(SUMS)], later[:, len(SUMS)])
    return joined
