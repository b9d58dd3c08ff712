"""Rows that lie far from every real cluster are held aside, farthest first, and move no centre."""

from typing import NamedTuple

import numpy as np

from evermeans.kernels.distance import pairwise_distances
from evermeans.kernels.nearest.labels import HELD
from evermeans.kernels.runtime.arrays import Doubles, Flags, Indices, read_only
from evermeans.shard.local import LocalShard
from evermeans.solver.lloyd import Clustering
from evermeans.solver.radii import FAR, LEAST_ROWS, RadiusScorer, least_group_mass, typical_radius

TURNOVER = 0.1  # of the rows, between reviews
PROBES, MOST_COMPARED = 128, 4096  # far rows that may be the heart of a group, and those counted round them
GROUP_REACH = 2  # typical radii; two rows of one cluster lie about 1.4 apart


class Review(NamedTuple):
    """How things stood at the last review of all the rows."""

    turnover: int = 0
    held: int = 0


class Outliers(NamedTuple):
    shard: LocalShard
    share: float
    dropped: float  # held rows that a fold had no room for, which still count against the share
    room: float  # for held rows

    @property
    def quota(self) -> int:
        return max(int(self.share * (self.shard.counts.rows + self.dropped) - self.dropped), 0)

    def screen(self, clustering: Clustering) -> None:
        """Judge the new rows, once they have labels and before they move any centre."""
        shard, first = self.shard, len(self.shard.labelling.committed)
        new = first + np.flatnonzero(shard.labels[first:] >= 0).astype(np.int32)
        slots, scores = self._far(new, clustering)
        if len(shard.held) + len(slots) > self.quota or len(shard.held) <= 4 * len(new):
            held, held_scores = self._far(shard.held, clustering)
            self._hold_only(np.append(held, slots), np.append(held_scores, scores), clustering.centers)
        elif len(slots):
            shard.set_aside(slots, HELD)

    def is_due(self, last: Review, turnover: int, clustering: Clustering) -> bool:
        """Whether the rows have changed much, or so many more are held that they could be a group."""
        counts = self.shard.counts
        half_a_group = self._group_mass(clustering) / clustering.mass * counts.rows / 2
        return bool(turnover - last.turnover >= TURNOVER * counts.rows or counts.held - last.held >= half_a_group)

    def review(self, clustering: Clustering) -> bool:
        """Judge every row by these clusters, which are the last sweep's. Returns whether that changed any."""
        slots, scores = self._far(self.shard.slots(), clustering)
        alone = ~self._are_grouped(slots, clustering)
        return self._hold_only(slots[alone], scores[alone], clustering.centers)

    def _group_mass(self, clustering: Clustering) -> float:
        """A group must show before its rows would be dropped."""
        rows = max(self.shard.counts.rows, 1)
        return min(least_group_mass(clustering, rows), max(self.room / 2, LEAST_ROWS) * clustering.mass / rows)

    def _far(self, slots: Indices, clustering: Clustering) -> tuple[Indices, Doubles]:
        table, scorer = self.shard.table, RadiusScorer.of_real_clusters(clustering, self.shard.counts.rows, self.share)
        slots = self.shard.unfolded(slots)
        scores = np.empty(len(slots))
        for start in range(0, len(slots), table.step):
            part = slice(start, start + table.step)
            scores[part] = scorer.scores(read_only(table.weighted_points.points[slots[part]]), self.shard.threads)
        return slots[scores > FAR], scores[scores > FAR]

    def _are_grouped(self, slots: Indices, clustering: Clustering) -> Flags:
        """Which far rows lie among enough others, and closely enough, to be a cluster."""
        (points, weights, _), threads, grouped = (
            self.shard.table.weighted_points,
            self.shard.threads,
            np.zeros(len(slots), bool),
        )
        if len(slots) < 2:
            return grouped
        stride, reach = -(-len(slots) // MOST_COMPARED), (GROUP_REACH * typical_radius(clustering)) ** 2
        compared, probes = slots[::stride], points[slots[:: -(-len(slots) // PROBES)]].astype(np.float64)
        are_near = pairwise_distances(read_only(points[compared]), probes, threads) <= reach
        masses = stride * (are_near * (weights[compared, None] if len(weights) else 1)).sum(axis=0)
        hearts = probes[(masses >= self._group_mass(clustering)) & (are_near.sum(axis=0) > 1)]
        for start in range(0, len(slots) if len(hearts) else 0, MOST_COMPARED):
            some = read_only(points[slots[start : start + MOST_COMPARED]])
            grouped[start : start + MOST_COMPARED] = pairwise_distances(some, hearts, threads).min(axis=1) <= 4 * reach
        return grouped

    def _hold_only(self, slots: Indices, scores: Doubles, centers: Doubles) -> bool:
        wanted = np.sort(slots[np.argsort(-scores, kind="stable")[: self.quota]])
        held, released = np.setdiff1d(wanted, self.shard.held), np.setdiff1d(self.shard.held, wanted)
        if len(held):
            self.shard.set_aside(held, HELD)
        if len(released):
            self.shard.take_in(released, centers)
        return len(held) + len(released) > 0
