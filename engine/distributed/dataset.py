"""Takes a Ray Dataset as one increment. The actors check its blocks and keep the points; the driver gets stand-ins."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from evermeans.data.batch import Batch, DataBatch, Known, checked_weights
from evermeans.data.block import Block
from evermeans.data.columns import Columns
from evermeans.data.frames import in_order
from evermeans.data.keys import joint_type
from evermeans.data.missing import ColumnMeans
from evermeans.distributed.actors import ActorPool, Request, ShardActor
from evermeans.distributed.placement import own_part
from evermeans.errors import InputError
from evermeans.settings import Settings


class Portion(NamedTuple):
    """A portion is a run of the Dataset's rows, for one actor."""

    settings: Settings
    known: Known
    sample_weight: Any
    first: int  # counted in the Dataset
    cuts: list[tuple[int, int]]  # of the blocks that come with the request


class Parked(NamedTuple):
    """This is what an actor tells the driver of the rows that it has checked."""

    stand_ins: list[Block]
    batches: list[tuple[int, Batch]]  # each with its first row


class DatasetBatch(Batch):
    """This batch is a Ray Dataset, whose points go from its blocks to the actors without passing the driver."""

    def __init__(self, pool: ActorPool, settings: Settings, dataset: Any, sample_weight: Any, known: Known) -> None:
        super().__init__(*known, is_weighted=sample_weight is not None, is_listed=False)
        self._pool = pool
        self._settings = replace(settings, given={}, init="random", random_state=0)  # the actors need no start
        self._blocks = in_order(dataset).to_arrow_refs()
        # The blocks that each actor counts are mostly those that it goes on to read.
        runs = _runs(len(self._blocks), pool.size)
        sizes = pool.ask([Request(_sizes, (), self._blocks[start:stop]) for start, stop in runs])
        self._bounds = np.cumsum([0, *chain(*sizes)])
        is_array = self.is_weighted and not isinstance(sample_weight, str)
        self._weights = checked_weights(sample_weight, int(self._bounds[-1])) if is_array else sample_weight

    def blocks(self, first_row: int) -> Iterator[Block]:
        pool = self._pool
        self.rows = int(self._bounds[-1])
        if not self.rows:
            return
        portions = _runs(self.rows, pool.size)
        if not self.columns:
            self.columns = next(filter(None, pool.ask([self._request(_columns, *portion) for portion in portions])))
        if self._settings.missing == "mean":
            for means in filter(None, pool.ask([self._request(_means, *portion) for portion in portions])):
                self.means = means.joined(self.means)
        parked = pool.ask([self._request(_park, *portion, first_row) for portion in portions])
        if self._settings.key is not None:
            shares = [[parts[place] for parts in pool.shared if parts] for place in range(pool.size)]
            pool.ask([Request(_collect, (), share) for share in shares])
        parts = [part for portion in parked for part in portion.batches]
        self.skipped = np.concatenate([first + part.skipped for first, part in parts])
        for first, part in parts:
            if (name := self._settings.key) is not None and part.key_type:
                self.keys.append(pa.concat_arrays(part.keys))
                with _after(first):
                    self.key_type = joint_type(self.key_type, self.keys[-1], part.key_type, name)
        yield from (block for portion in parked for block in portion.stand_ins)

    def _request(self, step: Any, start: int, stop: int, *arguments: Any) -> Request:
        starts, stops = np.maximum(self._bounds[:-1], start), np.minimum(self._bounds[1:], stop)
        used = np.flatnonzero(starts < stops).tolist()
        cuts = [(int(starts[block] - self._bounds[block]), int(stops[block] - self._bounds[block])) for block in used]
        weights = self._weights[start:stop] if isinstance(self._weights, np.ndarray) else self._weights
        portion = Portion(self._settings, Known(self.columns, self.means, self.key_type), weights, start, cuts)
        return Request(step, (portion, *arguments), [self._blocks[block] for block in used])


def _runs(count: int, parts: int) -> list[tuple[int, int]]:
    return list(pairwise(count * part // parts for part in range(parts + 1)))


def _sizes(actor: ShardActor) -> list[int]:
    return [len(block) for block in actor.objects]


def _batches(actor: ShardActor, portion: Portion) -> Iterator[tuple[int, DataBatch]]:
    """Yield a batch for each block of the portion, with the place of its first row."""
    done = 0
    weights = portion.sample_weight
    for block, (start, stop) in zip(actor.objects, portion.cuts, strict=True):
        own_weights = weights[done : done + stop - start] if isinstance(weights, np.ndarray) else weights
        batch = DataBatch(portion.settings, block[start:stop], own_weights, actor.threads, portion.known)
        yield portion.first + done, batch
        done += stop - start


@contextmanager
def _after(first: int) -> Iterator[None]:
    """Count the row of an error in this context from the start of the Dataset."""
    try:
        yield
    except InputError as error:
        raise error.after(first) from None


def _columns(actor: ShardActor, portion: Portion) -> Columns | None:
    for first, batch in _batches(actor, portion):
        with _after(first):
            next(batch.checked_rows(), None)
        return batch.columns
    return None


def _means(actor: ShardActor, portion: Portion) -> ColumnMeans | None:
    means = None
    for first, batch in _batches(actor, portion):
        with _after(first):
            for _, rows in batch.checked_rows():
                means = rows.column_means().joined(means)
    return means


def _park(actor: ShardActor, portion: Portion, first_row: int) -> Parked:
    """Check a portion and keep its points until they are stored. Rows with keys are shared out for their owners."""
    import ray

    actor.parked = []
    batches = []
    for first, batch in _batches(actor, portion):
        with _after(first):
            actor.parked += batch.blocks(first_row + first, has_all_means=True)
        found = Batch(None, None, skipped=batch.skipped, keys=batch.keys, key_type=batch.key_type)
        batches.append((first, found))
    stand_ins = [block.stand_in(actor.place) for block in actor.parked]
    if portion.settings.key is not None and actor.parked:
        whole = Block.joined(actor.parked)
        actor.parked = []
        actor.shared = [ray.put(own_part(whole, place, actor.places)) for place in range(actor.places)]
    return Parked(stand_ins, batches)


def _collect(actor: ShardActor) -> None:
    actor.parked = [Block.joined(actor.objects)] if actor.objects else []
