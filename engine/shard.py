"""The seam between the solver and whatever owns the points."""

from typing import NamedTuple, Protocol

import numpy as np

from evermeans.kernels.arrays import Doubles, Indices, Points
from evermeans.kernels.moments import Moments
from evermeans.kernels.survey import Survey


class Block(NamedTuple):
    """Checked points on their way into a shard."""

    points: Points
    weights: Doubles  # empty when all are 1
    point_survey: Survey
    weight_survey: Survey

    @property
    def row_weights(self) -> Doubles:
        return self.weights if len(self.weights) else np.ones(len(self.points))

    @property
    def has_weight(self) -> bool:
        return not len(self.weights) or bool(self.weights.any())


class Changes(NamedTuple):
    """The committed rows that are now in another cluster, in ascending order."""

    rows: Indices
    previous: Indices
    current: Indices


class Shard(Protocol):
    """Owns weighted points, numbered in order of arrival, and their labels."""

    def __len__(self) -> int: ...

    def append(self, block: Block) -> None:
        """Copy points in. They have no label until the next sweep."""

    def sweep(self, centers: Doubles, moments: Moments) -> int:
        """Label every point by its nearest centre, and add what that changes to `moments`.

        Returns how many points had to be examined.
        """

    def farthest(self, centers: Doubles, count: int) -> Doubles:
        """Up to `count` points of positive weight that lie off their centres, and no two from one cluster.

        The farthest come first, and then the lowest rows.
        """

    def sample(self, centers: Doubles, per_weight: Doubles, per_error: float, key: int) -> tuple[Points, Doubles]:
        """Weighted points that stand for them all, drawn as `kernels.draws.sample_rows` does."""

    def labels(self, first_row: int) -> Indices:
        """A copy of the labels from that row on."""

    def distances(self, centers: Doubles) -> Doubles:
        """Each point's squared distance to its own centre."""

    def changes(self) -> Changes:
        """What has changed since the last commit."""

    def commit(self, changes: Changes) -> None:
        """Keep everything since the last commit. Safe to call again if it was interrupted."""

    def roll_back(self) -> None:
        """Forget everything since the last commit. Safe to call again if it was interrupted."""
