"""A shard and the snapshot that describes it, kept in step whatever interrupts an increment."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from evermeans.columns import Columns
from evermeans.errors import ParameterError
from evermeans.features import Features
from evermeans.increment import take_increment
from evermeans.kernels.arrays import Doubles, Indices
from evermeans.local_shard import LocalShard
from evermeans.parameters import MOST_CENTER_VALUES, Parameters
from evermeans.report import Report
from evermeans.shard import Changes
from evermeans.snapshot import Snapshot


class Model:
    """Assigning `snapshot` is the commit. Readers of the snapshot alone need no lock."""

    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None
        self._shard: LocalShard | None = None
        self._pending: int | None = None  # the increment that the shard has yet to commit or roll back
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def learn(self, parameters: Parameters, data: Any, sample_weight: Any, threads: int) -> None:
        with self._in_step():
            before = self.snapshot
            features = Features(data, before.columns if before else None, parameters.columns)
            blocks = features.blocks(sample_weight)
            if (first := next(blocks, None)) is None:
                self.snapshot = before and _after_no_rows(before)
                return
            assert features.columns
            _check_shape(parameters, features.columns, before)
            if not (before and self._shard):
                self._shard = LocalShard(parameters.n_clusters, features.columns.width, threads)
            self._shard.threads, self._pending = threads, before.increments + 1 if before else 1
            self.snapshot = take_increment(parameters, before, self._shard, features.columns, chain([first], blocks), threads)

    def assignments(self) -> tuple[Indices, Doubles]:
        """Every row's label and squared distance."""
        with self._in_step():
            assert self._shard and self.snapshot
            return self._shard.labels(0), self._shard.distances(self.snapshot.clustering.centers)

    @contextmanager
    def _in_step(self) -> Iterator[None]:
        with self._lock:
            self._catch_up()  # in case an interrupt cut the last one short
            try:
                yield
            finally:
                self._catch_up()

    def _catch_up(self) -> None:
        if self._pending is None:
            return
        if self.snapshot is None or self._shard is None:
            self._shard = None
        elif self.snapshot.increments == self._pending:
            self._shard.commit(self.snapshot.changes)
        else:
            self._shard.roll_back()
        self._pending = None


def _check_shape(parameters: Parameters, columns: Columns, before: Snapshot | None) -> None:
    clusters = parameters.n_clusters
    if before and clusters != len(before.generations):
        raise ParameterError(f"n_clusters was {len(before.generations)} and is now {clusters}. Call fit to start afresh.")
    if parameters.columns is not None and columns.names != tuple(parameters.columns):
        raise ParameterError("columns has changed since the first increment. Call fit to start afresh.")
    if clusters * columns.width > MOST_CENTER_VALUES:
        raise ParameterError(
            f"{clusters:,} clusters of {columns.width:,} columns are more than {MOST_CENTER_VALUES:,} values. "
            "Ask for fewer clusters, or give fewer columns."
        )


def _after_no_rows(before: Snapshot) -> Snapshot:
    none = np.empty(0, np.int32)
    report = Report(0, 0, 0, 0, (), before.report.inertia, before.report.exact, 0.0)
    return replace(before, labels=none, changes=Changes(none, none, none), report=report)
