"""Defines the model behind `StreamingKMeans`, which keeps its rows in a shard."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from evermeans.data.batch import Batch
from evermeans.estimators.model import Model
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.merge import MergeBatch
from evermeans.increment.progress import Progress
from evermeans.increment.snapshot import StreamSnapshot
from evermeans.increment.take import take_increment
from evermeans.out_of_memory import raise_if_out_of_memory
from evermeans.settings import Settings
from evermeans.shard.results import ExportedRows
from evermeans.solver.seeding import seed_of


class KMeansModel(Model[StreamSnapshot]):
    """This model takes rows, removals and other models' rows, each as one increment on its shard."""

    def __init__(self) -> None:
        super().__init__()
        self._given = 0  # rows skipped before there was a snapshot

    def take(
        self, settings: Settings, before: StreamSnapshot | None, batch: Batch, batch_ids: BatchIds, is_bounded: bool
    ) -> None:
        progress = before.progress if before else Progress(seed_of(settings.random_state), given=self._given)
        blocks = batch.blocks(progress.given)
        first = next(blocks, None)
        takes_out = batch.keys or batch.removals is not None or batch.taken_back is not None
        if first is None and not (before and takes_out):
            return self._pass_by(before, batch.rows, batch_ids)
        try:
            if not (before and (shard := self.backend.shard)):
                assert batch.columns
                settings.check_size(batch.columns.width)
                shard = self.backend.start(settings, batch.columns.width, first)
            shard.threads = settings.threads
            self._pending = (before,)
            all_blocks = chain([first] if first else [], blocks)
            taken = take_increment(settings, before, progress, shard, batch, all_blocks, batch_ids, is_bounded)
            self._most_bytes = taken.most_bytes
            self.snapshot = taken.snapshot
        except Exception as error:
            raise_if_out_of_memory(error)  # before the rollback, which needs the memory that this frees
            raise
        finally:
            try:  # noqa: SIM105, as `suppress` could itself fail for lack of memory
                self._catch_up()
            except Exception:  # the snapshot has decided the outcome, and the shard's next user tries again
                pass

    def take_out(self, settings: Settings, keys: pa.Array | None = None, row: int | None = None) -> None:
        """Remove the rows that have these keys, or unlearn the row with this number, as one increment."""
        with self.in_step() as (before, _):
            batch = Batch(*before.known_input(settings.missing), removals=keys, taken_back=row)
            self.take(settings, self.resumed(settings), batch, before.batch_ids, is_bounded=True)

    def merge(self, settings: Settings, their_settings: Settings, theirs: StreamSnapshot, rows: ExportedRows) -> None:
        """Take the rows that another model has exported as one increment."""
        with self.lock:
            before = self.resumed(settings)
            batch = MergeBatch(settings, before, their_settings, theirs, rows)
            with self.recovering():
                self.take(settings, before, batch, before.batch_ids if before else BatchIds(), is_bounded=True)

    def _pass_by(self, before: StreamSnapshot | None, rows: int, batch_ids: BatchIds) -> None:
        """Note a call that brought no row to learn."""
        if not before:
            self._given += rows
            return
        passed = before.passed_by(np.full(rows, -1, np.int32), skipped=rows)
        progress = before.progress._replace(given=before.progress.given + rows)
        self.snapshot = replace(
            passed, progress=progress, batch_ids=batch_ids, lists_new=before.lasting["key"] is not None
        )
