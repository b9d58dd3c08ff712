"""The seam between the solver and whatever owns the points."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar

from evermeans.data.block import Block
from evermeans.kernels.runtime.arrays import Doubles
from evermeans.kernels.sums.moments import Moments

if TYPE_CHECKING:
    from evermeans.shard.local import LocalShard

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class PointCounts(NamedTuple):
    """What a shard has that is not gone."""

    points: int = 0
    rows: int = 0  # that they stand for
    summaries: int = 0
    held: int = 0
    key_bytes: int = 0

    @classmethod
    def total(cls, parts: Iterable["PointCounts"]) -> "PointCounts":
        return cls(*map(sum, zip(*parts, strict=True)))


class Shard(Protocol):
    """Owns weighted points and their labels."""

    threads: int
    places: int  # where its points lie, each in a LocalShard

    @property
    def counts(self) -> PointCounts: ...

    @property
    def moments(self) -> Moments:
        """Of the clusters as the last sweep left them, less the points set aside since."""

    def deal(
        self,
        step: Callable[Concatenate["LocalShard", Block, Arguments], Result],
        blocks: Iterable[Block],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> list[Result]:
        """Hand each point to a step that stores it, at the place where it belongs."""

    def sweep(self, centers: Doubles) -> int:
        """Label every point by its nearest centre, and return how many were examined. The centres must never change."""

    def each(
        self,
        step: Callable[Concatenate["LocalShard", Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> list[Result]:
        """Run a step wherever there are points, and give what it returned at each place."""

    def commit(self, most_bytes: float) -> None:
        """Keep everything since the last commit, in at most this much memory at each place. Safe to call again."""

    def roll_back(self) -> None:
        """Forget everything since the last commit. Safe to call again."""
