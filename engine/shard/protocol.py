"""Defines the shard: the one seam between the engine and whatever owns the points."""

from collections.abc import Callable, Iterable
from typing import Literal, Protocol

import pyarrow as pa

from evermeans.data.block import Block
from evermeans.data.projection import FeatureStats, Projection
from evermeans.kernels.runtime.arrays import Doubles, Flags, Indices, Longs, Points
from evermeans.kernels.sums.moments import Moments
from evermeans.shard.allowance import Quota
from evermeans.shard.results import (
    Added,
    Assignments,
    Changes,
    ExportedRows,
    FarRows,
    Flows,
    Folded,
    FoldPlan,
    Footprint,
    HeldRows,
    NumberedPoints,
    PointCounts,
)
from evermeans.shard.store import PointStore

type Among = Literal["new", "held", "all"]  # new rows are those added since the last commit


class Shard(Protocol):
    """A shard owns weighted points and their labels. Rows are named by number or by key.

    Each operation returns one result, however many places the points lie in. Nothing that it changes lasts until
    `commit`. `tests/support/shard_suite.py` holds the tests that every kind of shard must pass.
    """

    threads: int
    places: int  # where its points lie: one process, or some actors

    @property
    def counts(self) -> PointCounts:
        """Return how many points, rows and summaries it has."""

    def allow(self, quota: Quota) -> None:
        """Have each place send its points to disk, from now on, once they take more memory than the quota's."""

    def footprint(self) -> Footprint:
        """Return what the points take in the place where they take most, and whether any place's disk has failed."""

    # Rows come and go

    def add(
        self, blocks: Iterable[Block], projection: Projection | None, to_unit_length: bool, rounds: bool = False
    ) -> Added:
        """Store rows, through the projection if one is given, or else at unit length if asked.

        Their numbers rise, and their keys are distinct. Each replaces the row that has its key. They have no label
        until the next sweep. `rounds` is as for `directions`.
        """

    def remove(self, keys: pa.Array) -> int:
        """Take out the rows that have these keys, and return how many there were."""

    def take_back(self, row: int) -> int:
        """Take out the row with this number. Return 1, or 0 if it has left or is part of a summary."""

    def expire(self, cutoffs: dict[str, int]) -> int:
        """Take out the points whose "times" or "ordinals" are at most these, and return how many rows they were."""

    def halve_weights(self, times: int) -> None:
        """Halve every weight and scatter that many times."""

    def fold(self, plan: FoldPlan) -> Folded:
        """Fold the points into summaries."""

    # The feature space, for a shard that keeps its rows in input units and clusters their images

    def project_new(self, projection: Projection) -> None:
        """Give images to the rows that have none yet."""

    def reproject(self, projection: Projection, stretch: float) -> None:
        """Give every point a new image, and multiply the summaries' scatters by `stretch`. Rows keep their clusters."""

    def feature_stats(self, nothing: FeatureStats) -> FeatureStats:
        """Return the statistics of the points that are not held, in input units. `nothing` gives their shape."""

    def updated_stats(self, stats: FeatureStats) -> FeatureStats:
        """Return those statistics of the last commit, with the points that have come and gone since."""

    # Clustering

    def sweep(self, centers: Doubles) -> int:
        """Label every point by its nearest centre, and return how many were examined.

        The shard keeps the array of centres, which must not be changed afterwards.
        """

    @property
    def moments(self) -> Moments:
        """Return the exact sums of the clusters as the last sweep left them, less the points taken out since."""

    def unlabel(self) -> None:
        """Take every point out of its cluster."""

    def sample(self, centers: Doubles, per_weight: Doubles, per_error: float, seed: int) -> NumberedPoints:
        """Return points whose weights make them stand for all those in clusters, drawn as `sample_rows` says.

        They may be a view, which lasts only until the points change.
        """

    def farthest(self, centers: Doubles, count: int, is_spherical: bool) -> Doubles:
        """Return up to `count` points that have weight and lie off their centres, farthest first, one a cluster."""

    def latest(self, count: int) -> NumberedPoints:
        """Return up to that many of the last rows that have weight and are in a cluster."""

    def hidden_error(self) -> float:
        """Return the squared error within the summaries that are in clusters."""

    # Outliers

    def far_rows(self, among: Among, score: Callable[[Points, int], Doubles], least: float) -> FarRows:
        """Return the rows that score above `least`. `score` takes points and a number of threads."""

    def points_of(self, rows: Longs) -> NumberedPoints:
        """Return the rows that have these rising numbers."""

    def hold(self, rows: Longs) -> None:
        """Hold the rows with these rising numbers aside, where no sweep labels them."""

    def release(self, rows: Longs, centers: Doubles) -> None:
        """Put held rows, with these rising numbers, into the clusters of the last sweep, which had these centres."""

    def held_rows(self) -> HeldRows:
        """Return the rows that are held aside."""

    # Labels

    def new_labels(self) -> Indices:
        """Return the cluster of each point that was added since the last commit, or -1 if it is in none."""

    def labels_of(self, keys: pa.Array) -> Indices:
        """Return the cluster of each key's row, or -1 if it is in none or there is no such row."""

    def has_keys(self, keys: pa.Array) -> Flags:
        """Return which of these keys have a row."""

    def assignments(self, centers: Doubles, rows: range) -> Assignments:
        """Return the rows with these numbers that are not folded, each with its cluster and its distance."""

    def next_row(self, row: int) -> int:
        """Return a number from this one on, before which no more rows are listed. After the last row it is NEVER."""

    def changes(self, with_new: bool) -> Changes:
        """Return the rows whose label has changed since the last commit. A replacement is a change to the old row."""

    def count_moved(self, with_new: bool) -> int:
        """Return `changes(with_new).moved`, without bringing the rows to one place."""

    def outflow(self, ids: int) -> Doubles | None:
        """Return two rows: the weight that may have left each id for another, and the weight that has left them all.

        It looks only at the labels that have changed since the last commit, and returns None if none has.
        """

    def flows(self) -> Flows:
        """Return where the rows of the last commit are now. It takes a pass over the labels."""

    # Saving and committing

    def export(self) -> ExportedRows:
        """Return a copy of all the points."""

    def restore(
        self, blocks: Iterable[Block], held: Longs, projection: Projection | None, centers: Doubles | None
    ) -> None:
        """Take in exported points as they are, and give all the points their images and labels."""

    def in_each_place[Result](self, step: Callable[[PointStore, int], Result]) -> list[Result]:
        """Have each place write or read its own points, given its store and its number, and return what each gave."""

    def commit(self, most_bytes: float) -> None:
        """Keep everything since the last commit, within this much memory and disk a place. It may be called again."""

    def roll_back(self) -> None:
        """Forget everything since the last commit. It may be called again."""
