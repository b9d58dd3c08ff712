"""Decides where a model's points lie, in this process or on Ray, and brings them back after an actor is lost."""

import logging
import math
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from evermeans.data.batch import Batch, DataBatch, Known
from evermeans.data.block import Block
from evermeans.data.frames import is_dataset
from evermeans.data.row_types import type_of
from evermeans.errors import ShardError, StateError
from evermeans.increment.budget import Budget
from evermeans.increment.snapshot import Snapshot, StreamSnapshot
from evermeans.kernels.narrow import NarrowRows
from evermeans.kernels.runtime.threads import available_threads
from evermeans.settings import Settings
from evermeans.shard.local import LocalShard
from evermeans.shard.protocol import Shard
from evermeans.shard.results import ExportedRows
from evermeans.shard.transfer import joint_layout
from evermeans.state.lanes import SavedRows, is_taken_whole, read_lanes
from evermeans.units import size_text

if TYPE_CHECKING:
    from evermeans.distributed.actors import ActorPool


class Backend:
    """A backend makes and holds a model's shard: on that many Ray actors, or else in this process."""

    def __init__(self, shards: int | None = None, n_threads: int | None = None) -> None:
        self.shards = shards
        self.shard: Shard | None = None  # until there are rows; NGAC never has one
        self.saved: SavedRows | None = None  # what this shard last wrote or read
        self.pool: ActorPool | None = None
        self._n_threads = n_threads
        if shards:
            from evermeans.distributed import actors

            self.pool = actors.ActorPool(int(shards), n_threads)

    def use_threads(self, n_threads: int | None) -> None:
        """Use that many threads in each place from now on."""
        self._n_threads = n_threads
        if self.pool:
            self.pool.threads = n_threads

    def batch_of(
        self, settings: Settings, data: Any, sample_weight: Any, keys: pa.ChunkedArray | None, known: Known
    ) -> Batch:
        """Return the data as a batch. Actors read a Ray Dataset for themselves."""
        if self.pool and is_dataset(data):
            from evermeans.distributed.dataset import DatasetBatch

            return DatasetBatch(self.pool, settings, data, sample_weight, known)
        return DataBatch(settings, data, sample_weight, settings.threads, known, keys)

    def start(self, settings: Settings, width: int, first: Block | None) -> Shard:
        """Make an empty shard for rows of that width, and return it. It is as narrow as the first block."""
        row_type = type_of(first.points) if first and isinstance(first.points, NarrowRows) else "float32"
        layout = {"inputs" if settings.is_projected else "points": row_type}
        if settings.forgets or settings.key is not None:  # rows can leave, so their slots will not be their numbers
            layout["rows"] = "int64"
        self.shard = self._new_shard(layout, width)
        return self.shard

    def take_in(self, exported: ExportedRows, snapshot: StreamSnapshot) -> None:
        """Make a shard of the points that another has exported."""
        self.shard = _restored(self._shard_for(exported.layout, snapshot), exported, snapshot)

    def load(self, saved: SavedRows, snapshot: StreamSnapshot) -> None:
        """Make a shard of a checkpoint's points."""
        layout = joint_layout([lane["layout"] for lane in saved.lanes])
        shard = self._shard_for(layout, snapshot)
        shard.in_each_place(partial(read_lanes, saved, snapshot.clustering.centers, shard.places))
        held = saved.held[:0] if is_taken_whole(saved, shard.places) else saved.held
        _restored(shard, ExportedRows(layout, (), held), snapshot)
        if not (snapshot.is_empty or np.array_equal(shard.moments.means()[0], snapshot.clustering.masses)):
            raise saved.folder.damage("", "its rows do not add up to its clusters")
        self.shard = shard
        self.saved = saved

    def note_saved(self, saved: SavedRows) -> None:
        """Note that a checkpoint has this shard's points."""
        self.saved = saved

    def budget_after_move(self, settings: Settings, snapshot: StreamSnapshot, earlier_places: int) -> dict[str, int]:
        """Return a larger `memory` or `disk` (each is for one place) if rows that have come to fewer would fold."""
        assert self.shard
        if self.shard.places >= earlier_places:
            return {}
        budget = Budget.resolve(settings, snapshot.progress.budget).with_disk()
        disk = budget.usable_disk(snapshot.progress.summaries)
        if self.shard.footprint().size <= (budget.total + disk) / 2:
            return {}
        size = math.ceil((budget.total + disk) * earlier_places / self.shard.places)
        name, size = ("disk", size - int(budget.total)) if disk else ("memory", size)
        logging.getLogger("evermeans").warning(
            f"{name} is now {size_text(size)}, to hold the rows of {earlier_places} shards."
        )
        return {name: size}

    def revive(self, snapshot: Snapshot | None) -> None:
        """If an actor has been lost, start new ones from a checkpoint that has just the snapshot's rows, or raise."""
        if not self.pool:
            return
        self.pool.check_process()
        if not (loss := self.pool.loss):
            return
        if not isinstance(snapshot, StreamSnapshot):
            self._become(Backend(self.shards, self._n_threads))
            return
        if self.saved and self.saved.clustering is snapshot.clustering:
            with suppress(StateError):  # another writer has moved on
                fresh = Backend(self.shards, self._n_threads)
                fresh.load(self.saved, snapshot)
                self._become(fresh)
                return
        way = f"Load {self.saved.folder.path}, and send what came after it" if self.saved else "Start afresh"
        raise ShardError(f"{loss}, with rows that no checkpoint has. This model still predicts. {way}.")

    def recover(self, error: ShardError, snapshot: Snapshot | None, will_retry: bool) -> None:
        """Revive the shard after this error in a call. Unless the call will be retried, tell its caller to do that."""
        self.revive(snapshot)
        if not will_retry:
            advice = "The shards are rebuilt, and the model is as it was before this call: make it again."
            raise ShardError(f"{error}. {advice}") from error
        logging.getLogger("evermeans").warning(f"{error}. The shards are rebuilt, and the increment taken again.")

    def _become(self, other: "Backend") -> None:
        vars(self).update(vars(other))  # in one call, which no interrupt can split

    def _shard_for(self, layout: dict[str, str], snapshot: StreamSnapshot) -> Shard:
        """Return an empty shard for the snapshot's points, which are in input units or in feature space."""
        shard = self._new_shard(
            layout, snapshot.columns.width if "inputs" in layout else snapshot.clustering.centers.shape[1]
        )
        shard.allow(snapshot.progress.quota)
        return shard

    def _new_shard(self, layout: dict[str, str], width: int) -> Shard:
        threads = int(self._n_threads or available_threads())
        if not self.pool:
            return LocalShard.empty(layout, width, threads)
        from evermeans.distributed.shard import RayShard

        return RayShard(self.pool, threads, layout, width)


def _restored(shard: Shard, exported: ExportedRows, snapshot: StreamSnapshot) -> Shard:
    centers = None if snapshot.is_empty else snapshot.clustering.centers
    shard.restore(exported.blocks, exported.held, snapshot.projection, centers)
    shard.commit(math.inf)
    return shard
