"""Defines what a shard's operations take and return. None of these names a slot."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from evermeans.data.block import Block
from evermeans.data.keys import pick
from evermeans.data.projection import FeatureStats, Projection
from evermeans.errors import DiskError
from evermeans.kernels.nearest.labels import GONE
from evermeans.kernels.runtime.arrays import Doubles, Flags, Indices, Longs, Points

NEVER = 2**63 - 1  # a stamp that does not expire
SLOT_BYTES = 13  # that each point takes beside its columns: two labels, and a place in the discard set
HELD_SHARE = 1 / 8  # of the room in a fold; the oldest held rows beyond it are dropped


class PointCounts(NamedTuple):
    """These are the counts of what a shard has that is not gone."""

    points: int = 0
    rows: int = 0  # that the points stand for
    summaries: int = 0
    held: int = 0
    key_bytes: int = 0


class Footprint(NamedTuple):
    """This says how much room a place's points take."""

    failure: DiskError | None  # of its disk, since the last commit
    size: int  # without gaps or caches


class Added(NamedTuple):
    """These counts say what became of the rows that a shard was given."""

    rows: int = 0  # that it stored
    replaced: int = 0  # earlier rows with their keys
    unchanged: int = 0  # that were the same as the row with their key, and were not stored


class Changes(NamedTuple):
    """These are rows whose label has changed, in order of arrival.

    GONE is the label of a row that was not there before, or is not there now.
    """

    rows: Longs = np.empty(0, np.int64)
    keys: pa.Array | None = None
    previous: Indices = np.empty(0, np.int32)
    current: Indices = np.empty(0, np.int32)

    @property
    def moved(self) -> int:
        """Return how many of the rows were there before, and still are."""
        return int(np.count_nonzero((self.previous != GONE) & (self.current != GONE))) if len(self.rows) else 0

    def where(self, keep: Flags) -> "Changes":
        """Return just the flagged rows."""
        keys = None if self.keys is None else pick(self.keys, keep)
        return Changes(self.rows[keep], keys, self.previous[keep], self.current[keep])


class Assignments(NamedTuple):
    """These are rows in order of arrival, each with its cluster, or -1 if it is in none."""

    rows: Longs = np.empty(0, np.int64)
    keys: pa.Array | None = None
    labels: Indices = np.empty(0, np.int32)
    distances: Doubles = np.empty(0)  # squared

    def of_all(self, numbers: range) -> "Assignments":
        """Return these rows, which have no keys, with the others of those numbers as being in no cluster."""
        if len(self.rows) == len(numbers):
            return self
        labels, distances = np.full(len(numbers), -1, np.int32), np.empty(len(numbers))
        labels[self.rows - numbers.start], distances[self.rows - numbers.start] = self.labels, self.distances
        return Assignments(np.arange(numbers.start, numbers.stop, dtype=np.int64), None, labels, distances)


class HeldRows(NamedTuple):
    """These are the rows that are held aside as outliers, in order of arrival."""

    rows: Longs
    keys: pa.Array | None


class FarRows(NamedTuple):
    """These are the rows with high scores, in order of arrival."""

    rows: Longs
    scores: Doubles
    candidates: int  # the points that they were chosen from


class LabelledRows(NamedTuple):
    """These are rows in order of arrival, each with its cluster, or -1 if it is in none."""

    rows: Longs
    labels: Indices


class NumberedPoints(NamedTuple):
    """These are copies of points in feature space, in order of arrival."""

    rows: Longs
    points: Points
    weights: Doubles


class FarthestPoints(NamedTuple):
    """These are the points that lie farthest from their centres: one for each cluster, from each place."""

    clusters: Longs
    distances: Doubles  # squared; 0 where the cluster has no point off its centre
    rows: Longs
    points: Doubles

    def best(self, count: int) -> Doubles:
        """Return up to that many of them, no two from one cluster. The farthest come first, then the lowest rows."""
        order = np.lexsort((self.rows, -self.distances))[: np.count_nonzero(self.distances)]
        firsts = np.sort(np.unique(self.clusters[order], return_index=True)[1])
        return np.asarray(self.points[order[firsts[:count]]])


class Flows(NamedTuple):
    """These are the weights of the earlier rows that went from one id to another, or stayed, for each pair of ids."""

    previous: Longs
    current: Longs
    weights: Doubles

    def added_up(self) -> "Flows":
        """Return the same flows with one entry for each pair."""
        pairs, places = np.unique(self.previous << 32 | self.current, return_inverse=True)
        weights = np.bincount(places, self.weights, len(pairs)).astype(np.float64)
        return Flows(pairs >> 32, pairs & (2**32 - 1), weights)


class Slicing(NamedTuple):
    """This cuts the rows' lifetime into slices. Rows fold only within a slice, so that a summary can expire whole."""

    column: str  # of the metadata: "times" or "ordinals"
    length: int
    slices: int  # that can be in scope at once


class FoldPlan(NamedTuple):
    """This says how to fold."""

    centers: Doubles
    slicing: Slicing | None
    room: int  # well under this many points are left in each place
    seed: int
    projection: Projection | None


class Folded(NamedTuple):
    """This says what a fold did."""

    rows: int  # that became parts of summaries for the first time
    residuals: list[FeatureStats]  # of the points about their new summaries, from each place that keeps inputs


class ExportedRows(NamedTuple):
    """This is a copy of a shard's points, without the labels and caches that follow from them and the centres."""

    layout: dict[str, str]  # the dtype of each stored column
    blocks: Iterable[Block]  # in order of arrival
    held: Longs  # row numbers
