"""The seam between the solver and whatever owns the points."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar

from evermeans.block import Block
from evermeans.kernels.arrays import Doubles, Points
from evermeans.kernels.moments import Moments

if TYPE_CHECKING:
    from evermeans.local_shard import LocalShard

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Census(NamedTuple):
    """What a shard has that is not gone."""

    points: int = 0
    rows: int = 0  # that they stand for
    summaries: int = 0
    held: int = 0
    key_bytes: int = 0


class Shard(Protocol):
    """Owns weighted points and their labels."""

    threads: int

    @property
    def census(self) -> Census: ...

    @property
    def moments(self) -> Moments:
        """Of the clusters as the last sweep left them, less the points set aside since."""

    def deal(self, step: Callable[["LocalShard", Block], Result], block: Block) -> list[Result]:
        """Hand each point to a step that stores it, at the place where it belongs."""

    def sweep(self, centers: Doubles) -> int:
        """Label every point by its nearest centre, and return how many had to be examined."""

    def farthest(self, centers: Doubles, count: int) -> Doubles:
        """Up to `count` points of positive weight that lie off their centres, and no two from one cluster.

        The farthest come first, and then the lowest rows.
        """

    def sample(self, centers: Doubles, per_weight: Doubles, per_error: float, key: int) -> tuple[Points, Doubles]:
        """Weighted points that stand for them all, drawn as `kernels.draws.sample_rows` does."""

    def each(
        self,
        step: Callable[Concatenate["LocalShard", Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> list[Result]:
        """Run a step wherever there are points, and give what it returned at each place."""

    def chain(self, step: Callable[["LocalShard", Result, int], Result], value: Result, first_row: int) -> Result:
        """Run a step at one place after another, each on the last one's result."""

    def commit(self, most_bytes: float) -> None:
        """Keep everything since the last commit, in at most this much memory. Safe to call again."""

    def roll_back(self) -> None:
        """Forget everything since the last commit. Safe to call again."""
