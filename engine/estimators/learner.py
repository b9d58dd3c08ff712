"""What the models behind both estimators share: a lock, a snapshot, and the care that a batch counts once."""

import secrets
import threading
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np

from evermeans.data.frames import is_dataset
from evermeans.errors import ParameterError, not_fitted
from evermeans.estimators.forking import renew_lock_after_fork
from evermeans.estimators.predict import Inference
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.snapshot import Snapshot
from evermeans.kernels.runtime.arrays import Doubles, Indices
from evermeans.out_of_memory import raise_if_out_of_memory
from evermeans.parameters import CommonParameters

Kind = TypeVar("Kind", bound=Snapshot)


class Learner(ABC, Generic[Kind]):
    """Assigning `snapshot` is the commit. Readers of the snapshot alone need no lock."""

    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None  # a plain one has nothing to learn from
        self.batches = 0  # empty ones too
        self.lock = threading.RLock()
        self.lineage = secrets.token_hex(8)  # shared with the states that this model has come from, or saved
        self.checkpoints: dict[str, list[str]] = {}  # the last that it loaded or wrote, for each folder
        self.notes: dict[str, Any] = {}  # saved for the command line
        renew_lock_after_fork(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())
        renew_lock_after_fork(self)

    @property
    def published(self) -> Snapshot:
        if (snapshot := self.snapshot) is None:
            raise not_fitted()
        return snapshot

    def learn(
        self, parameters: Any, data: Any, sample_weight: Any, batch_id: Any, threads: int, is_bounded: bool = True
    ) -> None:
        with self.lock:
            batches = self.batches + 1  # now, since nothing may fail after the commit
            try:
                before = self.resumed(parameters)
                batch_ids = before.batch_ids if before else BatchIds()
                if batch_id is not None and batch_ids.has(batch_id):
                    assert before
                    self.snapshot = _with_duplicate(before, parameters, data, threads)
                else:
                    batch_ids = batch_ids.including(batch_id)
                    self._learn(parameters, before, data, sample_weight, batch_ids, threads, is_bounded)
            except Exception as error:
                raise_if_out_of_memory(error)
                raise
            self.batches = batches

    def sample(self, size: int) -> tuple[Doubles, Doubles, Indices]:
        """About that many of the points that it keeps, in feature space, with their weights and labels."""
        return np.empty((0, self.published.clustering.centers.shape[1])), np.empty(0), np.empty(0, np.int32)

    def resumed(self, parameters: CommonParameters) -> Kind | None:
        """The snapshot to go on from."""
        if (before := self.snapshot) is not None:
            if type(before) is Snapshot:
                raise ParameterError("this model has no rows, so it only predicts. Load the whole state, or call fit.")
            parameters.check_unchanged(before.lasting)
        return before  # type: ignore[return-value]

    @abstractmethod
    def _learn(
        self,
        parameters: Any,
        before: Kind | None,
        data: Any,
        sample_weight: Any,
        batch_ids: BatchIds,
        threads: int,
        is_bounded: bool,
    ) -> None: ...


def _with_duplicate(before: Snapshot, parameters: Any, data: Any, threads: int) -> Snapshot:
    """Return the snapshot after a batch that was learnt earlier, whose rows are only labelled."""
    if before.is_empty or is_dataset(data):
        return before.passed_by(np.empty(0, np.int32), duplicate=True)
    return before.passed_by(Inference(before, parameters, threads).predict(data), duplicate=True)
