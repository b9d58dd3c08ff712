"""Defines the model behind an estimator: its lock, its commit, and the care that a batch counts once."""

import math
import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from evermeans import heartbeat
from evermeans.data.batch import Batch, Known
from evermeans.data.frames import is_dataset
from evermeans.data.keys import keys_for_rows
from evermeans.errors import InputError, NotFittedError, ParameterError, ShardError, not_fitted
from evermeans.estimators.backend import Backend
from evermeans.estimators.forking import renew_lock_after_fork
from evermeans.estimators.predict import Predictor
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.snapshot import Snapshot, StreamSnapshot
from evermeans.out_of_memory import SafeToLeave, raise_if_out_of_memory
from evermeans.settings import Settings
from evermeans.shard.protocol import Shard
from evermeans.state.checkpoint import Checkpoint, stage
from evermeans.state.folder import StateFolder
from evermeans.state.model_record import ModelRecord


class Model[Learning: Snapshot](ABC):  # `Learning` is the kind of snapshot that can go on learning
    """A model is all that an estimator has learnt: a snapshot and, for k-means, the shard that it describes.

    Assigning `snapshot` is the commit, and the shard then commits or rolls back to match, whatever interrupts an
    increment. Readers of the snapshot alone need no lock.
    """

    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None  # a plain one has nothing to learn from
        self.backend = Backend()
        self.batches = 0  # empty ones too
        self.lineage = secrets.token_hex(8)  # shared with the states that this model has come from, or saved
        self.checkpoints: dict[str, list[str]] = {}  # the last that it loaded or wrote, for each folder
        self.notes: dict[str, Any] = {}  # saved for the command line
        self.lock = threading.RLock()
        self._pending: tuple[Snapshot | None] | None = None  # what the shard matched when it was last in step
        self._most_bytes = math.inf  # that the shard may keep at its next commit
        renew_lock_after_fork(self)

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            self._catch_up()
            self.backend.revive(self.snapshot)
            shard = self.backend.shard
            return vars(self) | {"lock": None, "backend": shard and shard.export()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock(), backend=Backend())
        if exported := state["backend"]:
            self.backend.take_in(exported, state["snapshot"])
        renew_lock_after_fork(self)

    @property
    def published(self) -> Snapshot:
        """Return the snapshot, or raise a NotFittedError."""
        if (snapshot := self.snapshot) is None:
            raise not_fitted()
        return snapshot

    def learn(
        self, settings: Settings, data: Any, sample_weight: Any, keys: Any, batch_id: Any, is_bounded: bool = True
    ) -> None:
        """Take the data as one increment, unless its `batch_id` has been taken."""
        with self.lock:
            batches = self.batches + 1  # now, since nothing may fail after the commit
            try:
                heartbeat.start()
                keys = None if keys is None else _row_keys(settings, data, keys)
                before = self.resumed(settings)
                batch_ids = before.batch_ids if before else BatchIds()
                if batch_id is not None and batch_ids.has(batch_id) and before:
                    self.snapshot = _after_duplicate(before, settings, data)
                else:
                    batch_ids = batch_ids.including(batch_id)
                    known = before.known_input(settings.missing) if before else Known()
                    given = settings, data, sample_weight, keys, known
                    try:
                        self.take(settings, before, self.backend.batch_of(*given), batch_ids, is_bounded)
                    except ShardError as error:
                        can_reread = is_dataset(data) or hasattr(data, "__len__")  # a stream is read only once
                        self.backend.recover(error, self.snapshot, will_retry=can_reread)
                        self.take(settings, before, self.backend.batch_of(*given), batch_ids, is_bounded)
            except Exception as error:
                raise_if_out_of_memory(error)
                raise
            finally:
                try:  # noqa: SIM105, as `suppress` could itself fail for lack of memory
                    heartbeat.stop()
                except MemoryError:
                    pass
            self.batches = batches

    @abstractmethod
    def take(
        self, settings: Settings, before: Learning | None, batch: Batch, batch_ids: BatchIds, is_bounded: bool
    ) -> None:
        """Take one increment, and commit it. Hold the lock from the call of `resumed` that gave `before`."""

    def resumed(self, settings: Settings) -> Learning | None:
        """Return the snapshot to go on from, with the shard in step, or raise if these settings rule that out."""
        self._catch_up()  # in case an interrupt, a fork or a lack of memory cut the last increment short
        if (before := self.snapshot) is not None:
            if type(before) is Snapshot:
                raise ParameterError("this model has no rows, so it only predicts. Load the whole state, or call fit.")
            settings.check_unchanged(before.lasting)
        self.backend.use_threads(settings.n_threads)
        self.backend.revive(before)
        return before  # type: ignore[return-value]

    def move_points(self, settings: Settings, set_params: Callable[..., object]) -> None:
        """Put the points on as many shards as the settings ask for, once the budget is raised if they need that."""
        with self.lock:
            try:
                before = self.resumed(settings)
                old, new = self.backend, Backend(settings.shards, settings.n_threads)
                if old.shard and isinstance(before, StreamSnapshot):
                    new.take_in(old.shard.export(), before)
                    set_params(**new.budget_after_move(settings, before, old.shard.places))
            except Exception as error:
                raise_if_out_of_memory(error)
                raise
            self.backend = new

    def in_step(self) -> AbstractContextManager[tuple[StreamSnapshot, Shard]]:
        """Return a context that gives the snapshot and its shard, and in which no increment runs."""
        return SafeToLeave(self._in_step())

    def recovering(self) -> AbstractContextManager[None]:
        """Return a context in which the error for a lost actor or a lack of memory says what can be done."""
        return SafeToLeave(self._recovering())

    def stage(
        self, settings: Settings, folder: StateFolder, replace: bool, lists_removals: bool, is_last: bool
    ) -> Checkpoint:
        """Write the files of a checkpoint, and return it to be published."""
        with self.lock, ExitStack() as stack:
            snapshot = self.published
            settings.check_unchanged(snapshot.lasting)
            shard = stack.enter_context(self.in_step())[1] if isinstance(snapshot, StreamSnapshot) else None
            record = ModelRecord(settings, snapshot, self.batches, self.notes, self.lineage, self.checkpoints, None)
            checkpoint = stage(folder, record, shard, self.backend.note_saved, replace, lists_removals, is_last)
            self.checkpoints = self.checkpoints | checkpoint.tokens
        return checkpoint

    def restore(self, record: ModelRecord, settings: Settings) -> dict[str, int]:
        """Become the model that a state holds. Return a larger budget if its points, on fewer shards, need one."""
        self.snapshot = record.snapshot
        self.batches = record.batches
        self.notes = record.notes
        self.lineage = record.lineage or self.lineage
        self.checkpoints = record.checkpoints
        if not (record.saved_rows and isinstance(record.snapshot, StreamSnapshot)):
            return {}
        self.backend = Backend(settings.shards, settings.n_threads)
        self.backend.load(record.saved_rows, record.snapshot)
        return self.backend.budget_after_move(settings, record.snapshot, len(record.saved_rows.lanes))

    @contextmanager
    def _in_step(self) -> Iterator[tuple[StreamSnapshot, Shard]]:
        with self.lock:
            self._catch_up()
            self.backend.revive(self.snapshot)
            if not isinstance(snapshot := self.published, StreamSnapshot) or not self.backend.shard:
                raise NotFittedError("this model has no rows, so it only predicts. Load the whole state to list them.")
            with self._recovering():
                yield snapshot, self.backend.shard

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        try:
            yield
        except ShardError as error:
            self.backend.recover(error, self.snapshot, will_retry=False)
        except Exception as error:
            raise_if_out_of_memory(error)
            raise

    def _catch_up(self) -> None:
        """Commit the shard or roll it back, to match the snapshot. If that fails, it can be done again."""
        if self._pending is None:
            return
        if self.snapshot is None or self.backend.shard is None:
            self.backend.shard = None
        elif self.snapshot is self._pending[0]:
            self.backend.shard.roll_back()
        else:
            self.backend.shard.commit(self._most_bytes)
        self._pending = None


def _row_keys(settings: Settings, data: Any, keys: Any) -> pa.ChunkedArray:
    """Return the keys that are given beside the data as a column, or raise if this model or data can have none."""
    if settings.key is None:
        raise ParameterError('keys= needs a model with a key, such as StreamingKMeans(key="id").')
    if is_dataset(data):
        raise InputError("keys= cannot go with a Ray Dataset. Give the Dataset this column.", column=settings.key)
    return keys_for_rows(keys, settings.key)


def _after_duplicate(before: Snapshot, settings: Settings, data: Any) -> Snapshot:
    """Return the snapshot after a batch that was learnt earlier, whose rows are only labelled."""
    if before.is_empty or is_dataset(data):
        return before.passed_by(np.empty(0, np.int32), duplicate=True)
    labels = Predictor(before, settings.missing, settings.threads, settings.owner).predict(data)
    return before.passed_by(labels, duplicate=True)
