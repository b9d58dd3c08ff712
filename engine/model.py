"""A shard and the snapshot that describes it, kept in step whatever interrupts an increment."""

import copy
import threading
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from evermeans.errors import NotFittedError
from evermeans.features import Features
from evermeans.increment import take_increment
from evermeans.intake import Intake
from evermeans.kernels.arrays import Doubles, Indices
from evermeans.local_shard import LocalShard
from evermeans.numbering import Numbering, spread
from evermeans.parameters import Parameters
from evermeans.projected_shard import ProjectedShard
from evermeans.report import Report
from evermeans.shard import Changes
from evermeans.snapshot import StreamSnapshot


class Model:
    """Assigning `snapshot` is the commit. Readers of the snapshot alone need no lock."""

    def __init__(self) -> None:
        self.snapshot: StreamSnapshot | None = None
        self.batches = 0  # empty ones too
        self._shard: LocalShard | None = None
        self._pending: int | None = None  # the increment that the shard has yet to commit or roll back
        self._numbering = Numbering()  # of rows skipped before there was a snapshot
        self._lasting: dict[str, object] = {}
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            self._catch_up()
            return vars(self) | {"_lock": None, "_shard": copy.deepcopy(self._shard)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def learn(self, parameters: Parameters, data: Any, sample_weight: Any, threads: int) -> None:
        with self._lock:
            self._catch_up()  # in case an interrupt cut the last one short
            try:
                self._learn(parameters, data, sample_weight, threads)
                self.batches += 1
            finally:
                self._catch_up()

    def assignments(self) -> tuple[Indices, Doubles]:
        """Every row's label and squared distance; -1 and NaN for a skipped one."""
        with self._lock:
            self._catch_up()
            if self._shard is None or self.snapshot is None:
                raise NotFittedError
            skipped = self.snapshot.numbering.skipped
            distances = self._shard.distances(self.snapshot.clustering.centers)
            return spread(self._shard.labels(0), skipped, -1), spread(distances, skipped, np.nan)

    def _learn(self, parameters: Parameters, data: Any, sample_weight: Any, threads: int) -> None:
        before = self.snapshot
        if before:
            parameters.check_unchanged(self._lasting)
        features = Features(data, before.columns if before else None, parameters.columns)
        intake = Intake(features, sample_weight, parameters.missing, before.means if before else None)
        blocks, numbering = intake.blocks(), before.numbering if before else self._numbering
        if (first := next(blocks, None)) is None:
            self._pass_by(intake, numbering.extended(intake.rows, intake.skipped))
            return
        if not (before and self._shard):
            parameters.check_size(first.points.shape[1])
            kind = ProjectedShard if parameters.scale or parameters.pca else LocalShard
            self._shard = kind(parameters.n_clusters, first.points.shape[1], threads)
            self._lasting = parameters.lasting_parameters
        self._shard.threads, self._pending = threads, before.increments + 1 if before else 1
        blocks = chain([first], blocks)
        self.snapshot = take_increment(parameters, before, numbering, self._shard, intake, blocks, threads)

    def _pass_by(self, intake: Intake, numbering: Numbering) -> None:
        """Note a call that brought no row to learn."""
        if not (before := self.snapshot):
            self._numbering = numbering
            return
        none, labels = np.empty(0, np.int32), np.full(intake.rows, -1, np.int32)
        report = Report(0, intake.rows, 0, 0, 0, (), before.report.inertia, before.report.exact, 0.0)
        self.snapshot = replace(
            before, numbering=numbering, labels=labels, changes=Changes(none, none, none), report=report
        )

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
