"""A Ray Dataset as one increment. The actors check its blocks and keep the points; the driver gets stand-ins."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from evermeans.block import Block
from evermeans.columns import Columns
from evermeans.crew import Crew, Keeper, Request
from evermeans.datasets import in_order
from evermeans.errors import InputError
from evermeans.intake import Arrivals, Intake, checked_weights
from evermeans.keys import joint_type
from evermeans.missing import ColumnMeans
from evermeans.parameters import Parameters
from evermeans.placement import own_part


class Portion(NamedTuple):
    """A run of the Dataset's rows, for one actor."""

    parameters: Parameters
    known: tuple[Columns | None, ColumnMeans | None, str | None]  # as `Intake` takes them
    sample_weight: Any
    first: int  # counted in the Dataset
    cuts: list[tuple[int, int]]  # of the blocks that come with the request


class Parked(NamedTuple):
    stand_ins: list[Block]
    arrivals: list[tuple[int, Arrivals]]  # each with its first row


class DatasetIntake(Arrivals):
    def __init__(self, crew: Crew, parameters: Parameters, dataset: Any, sample_weight: Any, *known: Any) -> None:
        columns, means, key_type = known or (None, None, None)
        super().__init__(columns, means, sample_weight is not None, key_type=key_type, is_listed=False)
        self._crew, self._parameters = crew, replace(parameters, init="random", random_state=0)  # without the model
        self._blocks = in_order(dataset).to_arrow_refs()
        # The blocks that each actor counts are mostly those that it goes on to read.
        runs = _runs(len(self._blocks), crew.size)
        sizes = crew.ask([Request(_sizes, (), self._blocks[start:stop]) for start, stop in runs])
        self._bounds = np.cumsum([0, *chain(*sizes)])
        is_array = self.is_weighted and not isinstance(sample_weight, str)
        self._weights = checked_weights(sample_weight, int(self._bounds[-1])) if is_array else sample_weight

    def blocks(self, first_row: int) -> Iterator[Block]:
        crew, self.rows = self._crew, int(self._bounds[-1])
        if not self.rows:
            return
        portions = _runs(self.rows, crew.size)
        if not self.columns:
            self.columns = next(filter(None, crew.ask([self._request(_columns, *portion) for portion in portions])))
        if self._parameters.missing == "mean":
            for means in filter(None, crew.ask([self._request(_means, *portion) for portion in portions])):
                self.means = means.joined(self.means)
        parked = crew.ask([self._request(_park, *portion, first_row) for portion in portions])
        if self._parameters.key is not None:
            shares = [[parts[place] for parts in crew.shared if parts] for place in range(crew.size)]
            crew.ask([Request(_collect, (), share) for share in shares])
        parts = [part for portion in parked for part in portion.arrivals]
        self.skipped = np.concatenate([first + part.skipped for first, part in parts])
        for first, part in parts:
            if (name := self._parameters.key) is not None and part.key_type:
                self.keys.append(pa.concat_arrays(part.keys))
                with _after(first):
                    self.key_type = joint_type(self.key_type, self.keys[-1], part.key_type, name)
        yield from (block for portion in parked for block in portion.stand_ins)

    def _request(self, step: Any, start: int, stop: int, *arguments: Any) -> Request:
        starts, stops = np.maximum(self._bounds[:-1], start), np.minimum(self._bounds[1:], stop)
        used = np.flatnonzero(starts < stops).tolist()
        cuts = [(int(starts[block] - self._bounds[block]), int(stops[block] - self._bounds[block])) for block in used]
        weights = self._weights[start:stop] if isinstance(self._weights, np.ndarray) else self._weights
        portion = Portion(self._parameters, (self.columns, self.means, self.key_type), weights, start, cuts)
        return Request(step, (portion, *arguments), [self._blocks[block] for block in used])


def _runs(count: int, parts: int) -> list[tuple[int, int]]:
    return list(pairwise(count * part // parts for part in range(parts + 1)))


def _sizes(keeper: Keeper) -> list[int]:
    return [len(block) for block in keeper.objects]


def _intakes(keeper: Keeper, portion: Portion) -> Iterator[tuple[int, Intake]]:
    """One for each block, with its first row."""
    done, weights = 0, portion.sample_weight
    for block, (start, stop) in zip(keeper.objects, portion.cuts, strict=True):
        own_weights = weights[done : done + stop - start] if isinstance(weights, np.ndarray) else weights
        intake = Intake(portion.parameters, block[start:stop], own_weights, keeper.threads, *portion.known)
        yield portion.first + done, intake
        done += stop - start


@contextmanager
def _after(first: int) -> Iterator[None]:
    """So that an error's row is counted from the start of the Dataset."""
    try:
        yield
    except InputError as error:
        raise error.after(first) from None


def _columns(keeper: Keeper, portion: Portion) -> Columns | None:
    for first, intake in _intakes(keeper, portion):
        with _after(first):
            next(intake.checked_blocks(), None)
        return intake.columns
    return None


def _means(keeper: Keeper, portion: Portion) -> ColumnMeans | None:
    means = None
    for first, intake in _intakes(keeper, portion):
        with _after(first):
            for _, points, weights, *_ in intake.checked_blocks():
                means = ColumnMeans.of(points, weights).joined(means)
    return means


def _park(keeper: Keeper, portion: Portion, first_row: int) -> Parked:
    """Rows with keys are shared out for the actors that own those."""
    import ray

    keeper.parked, arrivals = [], []
    for first, intake in _intakes(keeper, portion):
        with _after(first):
            keeper.parked += intake.blocks(first_row + first, has_all_means=True)
        found = Arrivals(None, None, skipped=intake.skipped, keys=intake.keys, key_type=intake.key_type)
        arrivals.append((first, found))
    stand_ins = [block.stand_in(keeper.place) for block in keeper.parked]
    if portion.parameters.key is not None and keeper.parked:
        whole, keeper.parked = Block.joined(keeper.parked), []
        keeper.shared = [ray.put(own_part(whole, place, keeper.places)) for place in range(keeper.places)]
    return Parked(stand_ins, arrivals)


def _collect(keeper: Keeper) -> None:
    keeper.parked = [Block.joined(keeper.objects)] if keeper.objects else []
