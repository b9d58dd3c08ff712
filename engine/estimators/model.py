"""A shard and the snapshot that describes it, kept in step whatever interrupts an increment."""

import logging
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from evermeans.data.batch import Batch, DataBatch
from evermeans.data.frames import is_dataset
from evermeans.errors import NotFittedError, ShardError
from evermeans.estimators.backend import Backend, make_room
from evermeans.estimators.learner import Learner
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.snapshot import Progress, Snapshot, StreamSnapshot
from evermeans.increment.take import Increment
from evermeans.kernels.nearest.assign import nearest_centers
from evermeans.kernels.runtime.arrays import Doubles, Indices, read_only
from evermeans.out_of_memory import SafeToLeave, raise_if_out_of_memory
from evermeans.parameters import Parameters
from evermeans.shard.protocol import Shard
from evermeans.shard.transfer import stock_of
from evermeans.solver.sample import weighted_points
from evermeans.solver.seeding import seed_of


class Model(Learner[StreamSnapshot]):
    def __init__(self) -> None:
        super().__init__()
        self.shard: Shard | None = None
        self.backend = Backend()
        self._pending: tuple[Snapshot | None] | None = None  # what the shard matched when it was last in step
        self._most_bytes = math.inf
        self._given = 0  # rows skipped before there was a snapshot

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            self._catch_up()
            self._revive()
            exported = self.shard and stock_of(self.shard)
            return super().__getstate__() | {"shard": exported, "backend": Backend()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"shard": None})
        if state["shard"]:
            self.shard = self.backend.restocked(state["shard"], state["snapshot"])

    def in_step(self) -> AbstractContextManager[tuple[StreamSnapshot, Shard]]:
        """No increment runs meanwhile."""
        return SafeToLeave(self._in_step())

    def recovering(self) -> AbstractContextManager[None]:
        """If an actor is lost or memory runs out meanwhile, the error says what can be done."""
        return SafeToLeave(self._recovering())

    @contextmanager
    def _in_step(self) -> Iterator[tuple[StreamSnapshot, Shard]]:
        with self.lock:
            self._catch_up()
            self._revive()
            if not isinstance(snapshot := self.published, StreamSnapshot) or not self.shard:
                raise NotFittedError("this model has no rows, so it only predicts. Load the whole state to list them.")
            with self._recovering():
                yield snapshot, self.shard

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        try:
            yield
        except ShardError as error:
            self._revive()
            raise _call_again(error) from error
        except Exception as error:
            raise_if_out_of_memory(error)
            raise

    def sample(self, size: int) -> tuple[Doubles, Doubles, Indices]:
        if not self.shard:
            return super().sample(size)
        with self.in_step() as (snapshot, shard):
            centers, masses = snapshot.clustering.centers, snapshot.clustering.masses
            # Half by weight, and half evenly among the clusters, so that small ones show.
            shares = (
                np.divide(1 / np.count_nonzero(masses), masses, np.zeros(len(masses)), where=masses > 0)
                + 1 / masses.sum()
            )
            points, weights = weighted_points(shard, centers, shares * size / 2, 0.0, 0)
            labels = nearest_centers(read_only(points), snapshot.packed_for(points.dtype), shard.threads)
        return points.astype(np.float64), weights, labels

    def take(
        self,
        parameters: Parameters,
        before: StreamSnapshot | None,
        batch: Batch,
        batch_ids: BatchIds,
        threads: int,
        is_bounded: bool = True,
    ) -> None:
        """One increment. Hold the lock from `resumed`, which gives `before`."""
        progress = before.progress if before else Progress(seed_of(parameters.random_state), given=self._given)
        blocks = batch.blocks(progress.given)
        first = next(blocks, None)
        takes_out = batch.keys or batch.removals is not None or batch.taken_back is not None
        if first is None and not (before and takes_out):
            return self._pass_by(before, batch.rows, batch_ids)
        try:
            if not (before and self.shard):
                assert batch.columns
                parameters.check_size(batch.columns.width)
                self.shard = self.backend.empty(parameters, batch.columns.width)
            self.shard.threads, self._pending = threads, (before,)
            increment = Increment(parameters, before, progress, self.shard, batch)
            snapshot = increment.take(chain([first] if first else [], blocks), batch_ids, is_bounded)
            self._most_bytes, self.snapshot = increment.most_bytes, snapshot
        except Exception as error:
            raise_if_out_of_memory(error)  # before the rollback, which needs the memory that this frees
            raise
        finally:
            try:  # noqa: SIM105, as `suppress` could itself fail for lack of memory
                self._catch_up()
            except Exception:  # the snapshot has decided the outcome, and the shard's next user tries again
                pass

    def _learn(
        self,
        parameters: Parameters,
        before: StreamSnapshot | None,
        data: Any,
        sample_weight: Any,
        batch_ids: BatchIds,
        threads: int,
        is_bounded: bool,
    ) -> None:
        known = (before.columns, before.means_for(parameters.missing), before.progress.key_type) if before else ()

        def take_once() -> None:
            if is_dataset(data) and (pool := self.backend.pool):
                from evermeans.distributed.dataset import DatasetBatch

                batch: Batch = DatasetBatch(pool, parameters, data, sample_weight, *known)
            else:
                batch = DataBatch(parameters, data, sample_weight, threads, *known)
            self.take(parameters, before, batch, batch_ids, threads, is_bounded)

        try:
            take_once()
        except ShardError as error:
            self._revive()
            if not (is_dataset(data) or hasattr(data, "__len__")):  # a stream is read only once
                raise _call_again(error) from error
            logging.getLogger("evermeans").warning(f"{error}. The shards are rebuilt, and the increment taken again.")
            take_once()

    def _pass_by(self, before: StreamSnapshot | None, rows: int, batch_ids: BatchIds) -> None:
        """Note a call that brought no row to learn."""
        if not before:
            self._given += rows
            return
        passed = before.passed_by(np.full(rows, -1, np.int32), skipped=rows)
        progress = replace(before.progress, given=before.progress.given + rows)
        self.snapshot = replace(
            passed, progress=progress, batch_ids=batch_ids, lists_new=before.lasting["key"] is not None
        )

    def _catch_up(self) -> None:
        """Commit the shard or roll it back, to match the snapshot. If that fails, it can be done again."""
        if self._pending is None:
            return
        if self.snapshot is None or self.shard is None:
            self.shard = None
        elif self.snapshot is self._pending[0]:
            self.shard.roll_back()
        else:
            self.shard.commit(self._most_bytes)
        self._pending = None

    def _revive(self) -> None:
        if self.backend.pool:
            self.backend.pool.check_process()
        if self.backend.loss:
            backend, shard = self.backend.rebuilt(self.snapshot)
            vars(self).update(backend=backend, shard=shard)

    def resumed(self, parameters: Any) -> StreamSnapshot | None:
        """With the points where the parameters want them."""
        self._catch_up()  # in case an interrupt, a fork or a lack of memory cut the last increment short
        before = super().resumed(parameters)
        self._revive()
        if parameters.shards != self.backend.shards:
            backend = Backend(parameters.shards, parameters.n_threads)
            shard = backend.restocked(stock_of(self.shard), before) if self.shard and before else None
            if shard and self.shard and before:
                make_room(parameters, shard, before, self.shard.places)
            vars(self).update(shard=shard, backend=backend)
        elif self.backend.pool:
            self.backend.n_threads = self.backend.pool.threads = parameters.n_threads
        return before


def _call_again(error: ShardError) -> ShardError:
    return ShardError(f"{error}. The shards are rebuilt, and the model is as it was before this call: make it again.")
