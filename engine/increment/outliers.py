"""Holds aside the rows that lie far from every real cluster, farthest first, so that they move no centre."""

from typing import NamedTuple

import numpy as np

from evermeans.kernels.distance import pairwise_distances
from evermeans.kernels.runtime.arrays import Doubles, Flags, Longs, read_only
from evermeans.shard.protocol import Among, Shard
from evermeans.shard.results import FarRows
from evermeans.solver.lloyd import Clustering
from evermeans.solver.radii import FAR, LEAST_ROWS, RadiusScorer, least_group_mass, typical_radius

TURNOVER = 0.1  # of the rows, between reviews
PROBES = 128  # far rows that may be the heart of a group
MOST_COMPARED = 4096  # far rows that are counted round those
GROUP_REACH = 2  # typical radii; two rows of one cluster lie about 1.4 apart


class Review(NamedTuple):
    """This is how things stood at the last review of all the rows."""

    turnover: int = 0
    held: int = 0


class Outliers(NamedTuple):
    """This decides which of a shard's rows are held aside."""

    shard: Shard
    share: float
    dropped: float  # held rows that a fold had no room for, which still count against the share
    room: float  # for held rows

    @property
    def quota(self) -> int:
        """Return the most rows that may be held."""
        return max(int(self.share * (self.shard.counts.rows + self.dropped) - self.dropped), 0)

    def screen(self, clustering: Clustering) -> bool:
        """Judge the new rows, once they have labels and before they move a centre. Return whether any row changed."""
        new = self._far("new", clustering)
        held = self.shard.counts.held
        if held + len(new.rows) > self.quota or held <= 4 * new.candidates:
            old = self._far("held", clustering)
            return self._hold_only(np.append(old.rows, new.rows), np.append(old.scores, new.scores), clustering.centers)
        if len(new.rows):
            self.shard.hold(new.rows)
        return len(new.rows) > 0

    def is_due(self, last: Review, turnover: int, clustering: Clustering) -> bool:
        """Return whether the rows have changed much, or so many more are held that they could be a group."""
        counts = self.shard.counts
        half_a_group = self._group_mass(clustering) / clustering.mass * counts.rows / 2
        return bool(turnover - last.turnover >= TURNOVER * counts.rows or counts.held - last.held >= half_a_group)

    def review(self, clustering: Clustering) -> bool:
        """Judge every row by these clusters, which are the last sweep's. Return whether any row changed."""
        rows, scores, _ = self._far("all", clustering)
        alone = ~self._are_grouped(rows, clustering)
        return self._hold_only(rows[alone], scores[alone], clustering.centers)

    def _group_mass(self, clustering: Clustering) -> float:
        """Return the mass that makes far rows a group. It is small enough to show before its rows would be dropped."""
        rows = max(self.shard.counts.rows, 1)
        return min(least_group_mass(clustering, rows), max(self.room / 2, LEAST_ROWS) * clustering.mass / rows)

    def _far(self, among: Among, clustering: Clustering) -> FarRows:
        scorer = RadiusScorer.of_real_clusters(clustering, self.shard.counts.rows, self.share)
        return self.shard.far_rows(among, scorer.scores, FAR)

    def _are_grouped(self, rows: Longs, clustering: Clustering) -> Flags:
        """Return which far rows lie among enough others, and closely enough, to be a cluster."""
        shard = self.shard
        grouped = np.zeros(len(rows), bool)
        if len(rows) < 2:
            return grouped
        reach = (GROUP_REACH * typical_radius(clustering)) ** 2
        stride = -(-len(rows) // MOST_COMPARED)
        compared = shard.points_of(rows[::stride])
        probes = shard.points_of(rows[:: -(-len(rows) // PROBES)]).points.astype(np.float64)
        are_near = pairwise_distances(read_only(compared.points), probes, shard.threads) <= reach
        masses = stride * (are_near * compared.weights[:, None]).sum(axis=0)
        hearts = probes[(masses >= self._group_mass(clustering)) & (are_near.sum(axis=0) > 1)]
        for start in range(0, len(rows) if len(hearts) else 0, MOST_COMPARED):
            part = slice(start, start + MOST_COMPARED)
            some = read_only(shard.points_of(rows[part]).points)
            grouped[part] = pairwise_distances(some, hearts, shard.threads).min(axis=1) <= 4 * reach
        return grouped

    def _hold_only(self, rows: Longs, scores: Doubles, centers: Doubles) -> bool:
        wanted = np.sort(rows[np.argsort(-scores, kind="stable")[: self.quota]])
        now = self.shard.held_rows().rows
        held, released = np.setdiff1d(wanted, now), np.setdiff1d(now, wanted)
        if len(held):
            self.shard.hold(held)
        if len(released):
            self.shard.release(released, centers)
        return len(held) + len(released) > 0
