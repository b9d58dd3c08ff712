"""Defines the shard whose points lie on Ray actors. The driver sees their sums, and the few points near a border."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, Concatenate

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import from_numpy
from evermeans.data.block import Block
from evermeans.data.projection import FeatureStats, Projection
from evermeans.distributed.actors import ActorPool, Request, ShardActor
from evermeans.distributed.border import Border, BorderPart, border_of
from evermeans.distributed.placement import owners
from evermeans.kernels.distance import are_same
from evermeans.kernels.nearest.discard_set import slack
from evermeans.kernels.runtime.arrays import Doubles, Flags, Indices, Longs, Points
from evermeans.kernels.sums.moments import Moments
from evermeans.shard import edits, feature_space, folding, listing, queries, transfer
from evermeans.shard.allowance import Quota
from evermeans.shard.protocol import Among
from evermeans.shard.results import (
    Added,
    Assignments,
    Changes,
    ExportedRows,
    FarRows,
    FarthestPoints,
    Flows,
    Folded,
    FoldPlan,
    Footprint,
    HeldRows,
    NumberedPoints,
    PointCounts,
)
from evermeans.shard.store import PointStore

MESSAGE_BYTES = 2**26  # of points that the driver deals out at a time


class RayShard:
    """This shard runs each operation on every actor's store, and joins the results. `Shard` says what each does."""

    def __init__(self, pool: ActorPool, threads: int, layout: dict[str, str], width: int) -> None:
        self.threads = threads
        self.places = pool.size
        self._pool = pool
        self._quota = Quota()
        self._moments: Moments | None = None
        self._centers: Doubles | None = None  # of the last sweep, while nothing else has happened
        self._border: Border | None = None
        self._behind: Doubles | None = None  # centres that only the border has been swept with
        self.counts = self._kept = PointCounts(*_summed(pool.ask([Request(_install, (layout, width))] * pool.size)))

    def allow(self, quota: Quota) -> None:
        if quota != self._quota:
            self._pool.tell(Request(_on_store, (PointStore.allow, (quota,), {})))
            self._quota = quota

    def footprint(self) -> Footprint:
        failures, sizes = zip(*self._each(queries.footprint), strict=True)
        return Footprint(next(filter(None, failures), None), max(sizes))

    def add(
        self, blocks: Iterable[Block], projection: Projection | None, to_unit_length: bool, rounds: bool = False
    ) -> Added:
        return Added(*_summed(self._deal(edits.add, blocks, projection, to_unit_length, rounds)))

    def remove(self, keys: pa.Array) -> int:
        return sum(self._each(edits.remove, keys))

    def take_back(self, row: int) -> int:
        return sum(self._each(edits.take_back, row))

    def expire(self, cutoffs: dict[str, int]) -> int:
        return sum(self._each(edits.expire, cutoffs))

    def halve_weights(self, times: int) -> None:
        self._each(edits.halve_weights, times)

    def fold(self, plan: FoldPlan) -> Folded:
        parts = self._each(folding.fold, plan)
        return Folded(sum(part.rows for part in parts), [stats for part in parts for stats in part.residuals])

    def project_new(self, projection: Projection) -> None:
        self._each(feature_space.project_new, projection)

    def reproject(self, projection: Projection, stretch: float) -> None:
        self._each(feature_space.reproject, projection, stretch)

    def feature_stats(self, nothing: FeatureStats) -> FeatureStats:
        return reduce(FeatureStats.joined, self._each(feature_space.feature_stats, nothing))

    def updated_stats(self, stats: FeatureStats) -> FeatureStats:
        return reduce(FeatureStats.plus, self._each(feature_space.stats_change, stats.emptied()), stats)

    def sweep(self, centers: Doubles) -> int:
        last = self._centers if self._centers is not None and self._centers.shape == centers.shape else None
        if last is not None and are_same(centers, last):
            return 0
        if self._border and last is not None and self._border.holds_for(centers):
            self._centers = self._behind = centers
            return self._border.sweep(centers)
        self._behind = None
        last_move = 0.0 if last is None else slack(centers, last)
        examined, moments, parts = zip(*self._each(_sweep, centers, last_move), strict=True)
        self._moments = reduce(Moments.joined, moments)
        self._centers = centers
        self._border = Border(parts, centers, self.moments, self.threads) if all(parts) else None
        return int(sum(examined))

    @property
    def moments(self) -> Moments:
        if self._moments is None:
            self._moments = reduce(Moments.joined, self._each(_moments_of))
        return self._moments

    def unlabel(self) -> None:
        self._each(PointStore.unlabel)

    def sample(self, centers: Doubles, per_weight: Doubles, per_error: float, seed: int) -> NumberedPoints:
        return _in_order(self._each(queries.sample, centers, per_weight, per_error, seed, by_number=self.places > 1))

    def farthest(self, centers: Doubles, count: int, is_spherical: bool) -> Doubles:
        return FarthestPoints(*_end_to_end(self._each(queries.farthest_points, centers, is_spherical))).best(count)

    def latest(self, count: int) -> NumberedPoints:
        rows, points, weights = _in_order(self._each(queries.latest, count))
        return NumberedPoints(rows[-count:], points[-count:], weights[-count:])

    def hidden_error(self) -> float:
        return math.fsum(self._each(queries.hidden_error))

    def far_rows(self, among: Among, score: Callable[[Points, int], Doubles], least: float) -> FarRows:
        parts = self._each(queries.far_rows, among, score, least)
        rows, scores = _end_to_end([part[:2] for part in parts])
        order = np.argsort(rows)
        return FarRows(rows[order], scores[order], sum(part.candidates for part in parts))

    def points_of(self, rows: Longs) -> NumberedPoints:
        return _in_order(self._each(queries.points_of, rows))

    def hold(self, rows: Longs) -> None:
        self._each(edits.hold, rows)

    def release(self, rows: Longs, centers: Doubles) -> None:
        self._each(edits.release, rows, centers)

    def held_rows(self) -> HeldRows:
        return _in_order(self._each(listing.held_rows))

    def new_labels(self) -> Indices:
        return _in_order(self._each(listing.new_rows)).labels

    def labels_of(self, keys: pa.Array) -> Indices:
        return reduce(np.maximum, self._each(listing.labels_of, keys))

    def has_keys(self, keys: pa.Array) -> Flags:
        return reduce(np.logical_or, self._each(listing.has_keys, keys))

    def assignments(self, centers: Doubles, rows: range) -> Assignments:
        return _in_order(self._each(listing.assignments, centers, rows))

    def next_row(self, row: int) -> int:
        return min(self._each(listing.next_row, row))

    def changes(self, with_new: bool) -> Changes:
        return _in_order(self._each(listing.changes, with_new))

    def count_moved(self, with_new: bool) -> int:
        return sum(self._each(listing.count_moved, with_new))

    def outflow(self, ids: int) -> Doubles | None:
        parts = [part for part in self._each(listing.outflow, ids) if part is not None]
        return reduce(np.add, parts) if parts else None

    def flows(self) -> Flows:
        return Flows(*_end_to_end(self._each(listing.flows))).added_up()

    def export(self) -> ExportedRows:
        return transfer.joined_exports(self._each(transfer.export), self.threads)

    def restore(
        self, blocks: Iterable[Block], held: Longs, projection: Projection | None, centers: Doubles | None
    ) -> None:
        self._deal(transfer.append_all, blocks)
        self._each(transfer.restore, (), held, projection, centers)

    def in_each_place[Result](self, step: Callable[[PointStore, int], Result]) -> list[Result]:
        return self._ask([Request(_on_store, (step, (place,), {})) for place in range(self.places)])

    def commit(self, most_bytes: float) -> None:
        self._pool.tell(self._after_catching_up(Request(_on_store, (PointStore.commit, (most_bytes,), {}))))
        self._kept = self.counts
        self._behind = None
        self._forget()

    def roll_back(self) -> None:
        self._pool.tell(Request(_roll_back))
        self.counts = self._kept
        self._behind = None
        self._forget()

    def _each[**Arguments, Result](
        self,
        step: Callable[Concatenate[PointStore, Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> list[Result]:
        """Run a step on every actor's store, and return what it gave on each."""
        return self._ask([Request(_on_store, (step, arguments, keywords))] * self.places)

    def _deal[Result](self, step: Callable[..., Result], blocks: Iterable[Block], *arguments: Any) -> list[Result]:
        """Hand each point to the actor where it belongs, which runs a step on its share. It may take rounds."""
        rounds = (
            self._ask([Request(_take_hand, (step, hand, arguments)) for hand in hands]) for hands in self._hands(blocks)
        )
        return [result for results in rounds for result in results]

    def _hands(self, blocks: Iterable[Block]) -> Iterator[list[list[Block]]]:
        """Yield some blocks for each actor, a round at a time."""
        hands = [list[Block]() for _ in range(self.places)]
        size = 0
        for block in blocks:
            if block.parked_at is not None and block.keys is None:
                hands[block.parked_at].append(block)
            else:
                places = owners(block, self.places)
                for place in np.flatnonzero(np.bincount(places)).tolist():
                    hands[place].append(block.take(np.flatnonzero(places == place)))
            if (size := size + block.points.nbytes) >= MESSAGE_BYTES:
                yield hands
                hands = [[] for _ in hands]
                size = 0
        if any(hands):
            yield hands

    def _ask(self, requests: list[Request]) -> list[Any]:
        self._forget()
        results, counts = zip(*self._pool.ask(list(map(self._after_catching_up, requests))), strict=True)
        self.counts = PointCounts(*_summed(counts))
        self._behind = None
        return list(results)

    def _after_catching_up(self, request: Request) -> Request:
        return Request(_in_turn, (self._behind, request))

    def _forget(self) -> None:
        self._moments = self._centers = self._border = None


def _summed(records: Sequence[tuple[int, ...]]) -> Iterator[int]:
    return map(sum, zip(*records, strict=True))


def _end_to_end(records: Sequence[tuple[Any, ...]]) -> Iterator[Any]:
    return map(np.concatenate, zip(*records, strict=True))


def _in_order[Record: tuple[Any, ...]](records: list[Record]) -> Record:
    """Return several stores' lists as one, in order of their first column, which has the rows' numbers."""
    if len(filled := [record for record in records if len(record[0])]) <= 1:
        return (filled or records)[0]
    order = np.argsort(np.concatenate([record[0] for record in filled]), kind="stable")
    columns: list[Any] = []
    for values in zip(*filled, strict=True):
        if isinstance(values[0], np.ndarray):
            columns.append(np.concatenate(values)[order])
        else:
            columns.append(values[0] and pa.concat_arrays(values).take(from_numpy(order)))
    return type(filled[0])(*columns)


# The rest runs on the actors.


def _install(actor: ShardActor, layout: dict[str, str], width: int) -> PointCounts:
    actor.store = PointStore.empty(layout, width, actor.threads)
    return actor.store.counts


def _in_turn(actor: ShardActor, behind: Doubles | None, request: Request) -> tuple[Any, PointCounts]:
    actor.store.threads = actor.threads
    if behind is not None:
        actor.store.sweep(behind)
    return request.step(actor, *request.arguments), actor.store.counts


def _on_store(actor: ShardActor, step: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return step(actor.store, *arguments, **keywords)


def _take_hand(actor: ShardActor, step: Callable[..., Any], hand: list[Block], arguments: tuple[Any, ...]) -> Any:
    parked, actor.parked = actor.parked, []
    return step(actor.store, (block.with_points_from(parked) for block in hand), *arguments)


def _roll_back(actor: ShardActor) -> None:
    actor.parked = []
    actor.store.roll_back()


def _moments_of(store: PointStore) -> Moments:
    store.moments.means()  # which carries, so that the digits can be added
    return store.moments


def _sweep(store: PointStore, centers: Doubles, last_move: float) -> tuple[int, Moments, BorderPart | None]:
    """Sweep, and return a border too, unless that would not outlast one more move like the last."""
    return store.sweep(centers), _moments_of(store), border_of(store, last_move)
