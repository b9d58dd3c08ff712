"""Makes a model's shard, in this process or on Ray: empty, from a stock, or from a checkpoint."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from evermeans.errors import ShardError, StateError
from evermeans.increment.budget import Budget, point_bytes
from evermeans.increment.snapshot import Snapshot, StreamSnapshot
from evermeans.kernels.runtime.arrays import Longs
from evermeans.kernels.runtime.threads import available_threads
from evermeans.parameters import Parameters
from evermeans.shard.local import LocalShard
from evermeans.shard.placement import own_part
from evermeans.shard.protocol import Shard
from evermeans.shard.table import PointTable
from evermeans.shard.transfer import ExportedRows, joint_layout, restore, stored_width, unpacked
from evermeans.solver.lloyd import Clustering
from evermeans.state.folder import StateFolder
from evermeans.state.segments import Lane, read_lane
from evermeans.units import size_text

if TYPE_CHECKING:
    from evermeans.distributed.actors import ActorPool


class SavedRows(NamedTuple):
    """Where a checkpoint has a model's points."""

    folder: StateFolder
    lanes: list[Lane]
    held: Longs
    clustering: Clustering  # which tells whether the model has learnt since


@dataclass
class Backend:
    shards: int | None = None  # Ray actors
    n_threads: int | None = None
    pool: "ActorPool | None" = field(default=None, init=False)
    saved: SavedRows | None = field(default=None, init=False)  # what these shards last wrote or read

    def __post_init__(self) -> None:
        if self.shards:
            from evermeans.distributed.actors import ActorPool

            self.pool = ActorPool(int(self.shards), self.n_threads)

    @property
    def loss(self) -> str:
        """What happened, if an actor is gone."""
        return self.pool.loss if self.pool else ""

    def rebuilt(self, snapshot: Snapshot | None) -> tuple["Backend", Shard | None]:
        """New actors in place of those that have had a loss, if a checkpoint has just their rows."""
        if not isinstance(snapshot, StreamSnapshot):
            return replace(self), None
        if self.saved and self.saved.clustering is snapshot.clustering:
            with suppress(StateError):  # another writer has moved on
                return (backend := replace(self)), backend.loaded(self.saved, snapshot, {})
        way = f"Load {self.saved.folder.path}, and send what came after it" if self.saved else "Start afresh"
        raise ShardError(f"{self.loss}, with rows that no checkpoint has. This model still predicts. {way}.")

    def empty(self, parameters: Parameters, width: int) -> Shard:
        layout = {"inputs" if parameters.scale or parameters.pca else "points": "float32"}
        can_leave = parameters.forgets or parameters.key is not None
        return self._shard(_empty, layout | ({"rows": "int64"} if can_leave else {}), width)

    def restocked(self, exported: ExportedRows, snapshot: StreamSnapshot) -> Shard:
        shard = self._shard(_empty, exported.layout, stored_width(exported.layout, snapshot))
        shard.deal(LocalShard.append, exported.blocks)
        return _restored(shard, snapshot, exported.held)

    def loaded(self, saved: SavedRows, snapshot: StreamSnapshot, files: dict[str, pa.Buffer]) -> Shard:
        """`files` are those that this process has open already. Actors open their own."""
        layout = joint_layout([lane["layout"] for lane in saved.lanes])
        shard = self._shard(_read, saved, layout, stored_width(layout, snapshot), {} if self.pool else files)
        _restored(shard, snapshot, saved.held)
        if not (snapshot.is_empty or np.array_equal(shard.moments.means()[0], snapshot.clustering.masses)):
            raise saved.folder.damage("", "its rows do not add up to its clusters")
        self.saved = saved
        return shard

    def _shard(self, make: Callable[..., LocalShard], *arguments: Any) -> Shard:
        threads = int(self.n_threads or available_threads())
        if not self.pool:
            return make(*arguments, threads, 0, 1)
        from evermeans.distributed.shard import RayShard

        return RayShard(self.pool, threads, make, *arguments)


def _restored(shard: Shard, snapshot: StreamSnapshot, held: Longs) -> Shard:
    shard.each(restore, snapshot.projection, None if snapshot.is_empty else snapshot.clustering.centers, held)
    shard.commit(np.inf)
    return shard


def _empty(layout: dict[str, str], width: int, threads: int, _place: int, _places: int) -> LocalShard:
    return LocalShard(PointTable.empty(width, layout), threads)


def _read(
    saved: SavedRows,
    layout: dict[str, str],
    width: int,
    files: dict[str, pa.Buffer],
    threads: int,
    place: int,
    places: int,
) -> LocalShard:
    """With as many shards as lanes, each reads its own. Otherwise each reads all, and keeps its share."""
    if len(saved.lanes) == places:
        blocks = read_lane(saved.folder, saved.lanes[place], files, width, threads)
    else:
        every = (block for lane in saved.lanes for block in read_lane(saved.folder, lane, files, width, threads))
        blocks = (own for block in every if len((own := own_part(block, place, places)).points))
    return unpacked(ExportedRows(layout, blocks, saved.held), width, threads)


def make_room(parameters: Parameters, shard: Shard, snapshot: StreamSnapshot, earlier_places: int) -> None:
    """`memory` is for each shard, and rows that have come to fewer must not fold for that."""
    total = Budget.resolve(parameters, snapshot.progress.budget).total
    if shard.places < earlier_places and max(shard.each(point_bytes)) > total / 2:
        parameters.memory = size = math.ceil(total * earlier_places / shard.places)
        message = f"memory is now {size_text(size)}, to hold the rows of {earlier_places} shards."
        logging.getLogger("evermeans").warning(message)
