"""The shard whose points lie on Ray actors. The driver sees only their sums, and the few points nearest a border."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, Concatenate

import numpy as np

from evermeans.data.block import Block
from evermeans.distributed.actors import ActorPool, Request, ShardActor
from evermeans.distributed.border import Border, border_of
from evermeans.kernels.distance import are_same
from evermeans.kernels.nearest.discard_set import slack
from evermeans.kernels.runtime.arrays import Doubles
from evermeans.kernels.sums.moments import Moments
from evermeans.shard.local import LocalShard
from evermeans.shard.placement import owners
from evermeans.shard.protocol import Arguments, PointCounts, Result

MESSAGE_BYTES = 2**26  # of points that the driver deals out at a time


class RayShard:
    """See `Shard` for what its methods promise. `make` gives each actor its own shard."""

    def __init__(self, pool: ActorPool, threads: int, make: Callable[..., LocalShard], *arguments: Any) -> None:
        self.pool, self.places, self.threads = pool, pool.size, threads
        self._moments: Moments | None = None
        self._centers: Doubles | None = None  # of the last sweep, while nothing else has happened
        self._border: Border | None = None
        self._behind: Doubles | None = None  # centres that only the border has been swept with
        self.counts = self._kept = PointCounts.total(pool.ask([Request(_install, (make, arguments))] * pool.size))

    @property
    def moments(self) -> Moments:
        if self._moments is None:
            self._moments = reduce(Moments.joined, self.each(_moments_of))
        return self._moments

    def sweep(self, centers: Doubles) -> int:
        last = self._centers if self._centers is not None and self._centers.shape == centers.shape else None
        if last is not None and are_same(centers, last):
            return 0
        if self._border and last is not None and self._border.holds_for(centers):
            self._centers = self._behind = centers
            return self._border.sweep(centers)
        self._behind = None
        last_move = 0.0 if last is None else slack(centers, last)
        examined, moments, parts = zip(*self.each(_sweep, centers, last_move), strict=True)
        self._moments, self._centers = reduce(Moments.joined, moments), centers
        self._border = Border(parts, centers, self.moments, self.threads) if all(parts) else None
        return int(sum(examined))

    def each(
        self,
        step: Callable[Concatenate[LocalShard, Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> list[Result]:
        return self._ask([Request(_on_shard, (step, arguments, keywords))] * self.places)

    def deal(
        self,
        step: Callable[Concatenate[LocalShard, Block, Arguments], Result],
        blocks: Iterable[Block],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> list[Result]:
        results: list[Result] = []
        for hands in self._hands(blocks):
            for some in self._ask([Request(_deal, (step, hand, arguments, keywords)) for hand in hands]):
                results += some
        return results

    def commit(self, most_bytes: float) -> None:
        self.pool.tell(self._after_catching_up(Request(_on_shard, (LocalShard.commit, (most_bytes,), {}))))
        self._kept, self._behind = self.counts, None
        self._forget()

    def roll_back(self) -> None:
        self.pool.tell(Request(_roll_back))
        self.counts, self._behind = self._kept, None
        self._forget()

    def _hands(self, blocks: Iterable[Block]) -> Iterable[list[list[Block]]]:
        """Some blocks for each actor, a round at a time."""
        hands, size = [list[Block]() for _ in range(self.places)], 0
        for block in blocks:
            if block.parked_at is not None and block.keys is None:
                hands[block.parked_at].append(block)
            else:
                places = owners(block, self.places)
                for place in np.flatnonzero(np.bincount(places)).tolist():
                    hands[place].append(block.take(np.flatnonzero(places == place)))
            if (size := size + block.points.nbytes) >= MESSAGE_BYTES:
                yield hands
                hands, size = [[] for _ in hands], 0
        if any(hands):
            yield hands

    def _ask(self, requests: list[Request]) -> list[Any]:
        self._forget()
        results, each_counts = zip(*self.pool.ask(list(map(self._after_catching_up, requests))), strict=True)
        self.counts, self._behind = PointCounts.total(each_counts), None
        return list(results)

    def _after_catching_up(self, request: Request) -> Request:
        return Request(_in_turn, (self._behind, request))

    def _forget(self) -> None:
        self._moments = self._centers = self._border = None


def _install(actor: ShardActor, make: Callable[..., LocalShard], arguments: tuple[Any, ...]) -> PointCounts:
    actor.shard = make(*arguments, actor.threads, actor.place, actor.places)
    actor.shard.place = actor.place
    return actor.shard.counts


def _in_turn(actor: ShardActor, behind: Doubles | None, request: Request) -> tuple[Any, PointCounts]:
    actor.shard.threads = actor.threads
    if behind is not None:
        actor.shard.sweep(behind)
    return request.step(actor, *request.arguments), actor.shard.counts


def _on_shard(actor: ShardActor, step: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return step(actor.shard, *arguments, **keywords)


def _deal(
    actor: ShardActor, step: Callable[..., Any], hand: list[Block], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> list[Any]:
    parked, actor.parked = actor.parked, []
    return actor.shard.deal(step, (block.with_points_from(parked) for block in hand), *arguments, **keywords)


def _roll_back(actor: ShardActor) -> None:
    actor.parked = []
    actor.shard.roll_back()


def _moments_of(shard: LocalShard) -> Moments:
    shard.moments.means()  # which carries, so that the digits can be added
    return shard.moments


def _sweep(shard: LocalShard, centers: Doubles, last_move: float) -> tuple[Any, ...]:
    """A border that would not outlast one more move like the last is not worth sending."""
    return shard.sweep(centers), _moments_of(shard), border_of(shard, last_move)
