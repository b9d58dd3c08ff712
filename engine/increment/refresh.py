"""Keeps the feature space up with the rows.

The sums behind it follow every row that comes or goes. The space is made anew, with no wait, whenever the one that a
fresh fit would use differs by enough to matter to the clusters.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from evermeans.data.projection import FeatureStats, Projection, Within
from evermeans.increment.staleness import is_stale
from evermeans.kernels.nearest.labels import GONE, UNLABELLED
from evermeans.kernels.runtime.arrays import Doubles, Indices, WeightedPoints, read_only
from evermeans.kernels.sums.value_range import value_range
from evermeans.parameters import Parameters
from evermeans.shard import queries
from evermeans.shard.growable import GrowingArray
from evermeans.shard.local import LocalShard
from evermeans.shard.protocol import Shard
from evermeans.shard.table import ABSENT
from evermeans.solver.lloyd import Clustering

# A look at the space takes an eigendecomposition, so wide rows get fewer.
LOOK_TURNOVER_PER_COLUMN, MOST_LOOK_TURNOVER = 2**-14, 0.01  # of the rows
LOOK_CHANGE = 0.01  # of a column's variance, which calls for a look however few rows made it
CANCELLED = 2.0**-20  # of its peak: a sum that rows have left this little of is mostly rounding


class Space(NamedTuple):
    """What the feature space is made from."""

    stats: FeatureStats | None = None  # of the points in clusters; None when it must be summed afresh
    within: Within | None = None  # what summaries hide from it
    peaks: Doubles = np.empty(0)  # the largest that its sizes have been since it was summed afresh
    variances: Doubles = np.empty(0)  # at the last look
    looked_at: int = 0  # the turnover: the rows that had come or gone

    def following(self, shard: Shard, parameters: Parameters, width: int) -> "Space":
        """With the points that have come and gone since the last commit."""
        if self.stats and self.stats.weight:
            stats = reduce(FeatureStats.plus, shard.each(_turnover, self.stats.emptied()), self.stats)
            peaks = np.maximum(self.peaks, sizes := stats.sizes)
            if (sizes >= CANCELLED * peaks).all():
                return Space(stats, self.within, peaks, self.variances, self.looked_at)
        nothing = FeatureStats.of_nothing(width, parameters.pca is not None)
        stats = reduce(FeatureStats.joined, shard.each(_summed, nothing)).about_mean()
        return Space(stats, self.within, stats.sizes)

    def after_fold(self, shard: Shard, parameters: Parameters, residuals: list[FeatureStats | None]) -> "Space":
        """The same rows, now that new summaries stand for them. Each shard's `residuals` are what those hide."""
        assert self.stats
        folded = Space().following(shard, parameters, len(self.stats.origin))
        assert folded.stats
        hidden_before = self.stats.emptied()._replace(scatter=self.stats.scatter).with_hidden(self.within)
        hidden = reduce(FeatureStats.plus, filter(None, residuals), hidden_before)
        within = Within.of(hidden, folded.stats.scatter)
        return folded._replace(within=within, variances=self.variances, looked_at=self.looked_at)

    def is_due(self, is_scaled: bool, rows: float, turnover: int) -> bool:
        """Whether the rows have changed enough for a look."""
        assert self.stats
        share = min(LOOK_TURNOVER_PER_COLUMN * len(self.variances), MOST_LOOK_TURNOVER)
        if turnover - self.looked_at >= share * rows:
            return True
        change = np.abs(self.stats.mean_squares(self.within) - self.variances)
        return bool((change > LOOK_CHANGE * (self.variances if is_scaled else self.variances.max())).any())


class Look(NamedTuple):
    space: Space
    projection: Projection
    is_new: bool  # every point has a new image


def look(
    parameters: Parameters,
    shard: Shard,
    space: Space,
    projection: Projection | None,
    clustering: Clustering | None,
    turnover: int,
) -> Look:
    """Compare the space in use with a fresh one, and move all the points there if that matters to these clusters."""
    assert space.stats
    stats = space.stats.about_mean()
    whole = stats.with_hidden(space.within)
    space = space._replace(stats=stats, variances=whole.variances, looked_at=turnover)
    fresh = whole.projection(parameters.scale, parameters.pca, parameters.is_spherical)
    if projection and not (whole.weight and (not clustering or is_stale(projection, fresh, whole, clustering))):
        return Look(space, projection.following(whole.origin), is_new=False)
    # Unit images are no linear map of the rows, so their summaries' scatters stay as they are.
    stretch = space.within.size_under(fresh) if space.within and not fresh.is_spherical else 0.0
    if space.within and stretch > 0:
        space = space._replace(stats=stats._replace(scatter=stats.scatter * stretch), within=space.within.over(stretch))
    shard.each(_move_to, fresh, stretch or 1.0)
    return Look(space, fresh, is_new=True)


def project(shard: LocalShard, projection: Projection, is_new: bool) -> None:
    """Work out the images of the rows that have none in this space."""
    table = shard.table
    if is_new:
        table.columns["points"] = GrowingArray(np.float64, projection.width)
        shard.drop_caches()
    for start in range(len(table.columns["points"]), len(table), table.step):
        part = slice(start, start + table.step)
        inputs, is_gone = table.view("inputs")[part], shard.labels[part] == GONE
        if is_gone.any():  # they may lie anywhere in the new space
            inputs = np.where(is_gone[:, None], projection.mean, inputs)
        images = projection.apply(read_only(inputs), shard.threads)
        table.columns["points"].extend(len(images), images)
        shard.cover(value_range(images), table.view("weights")[part])


def _move_to(shard: LocalShard, projection: Projection, stretch: float) -> None:
    """The clusters start again from the rows that they had, so a change of units moves none."""
    table = shard.table
    if "scatters" in table.columns:
        scatters = np.where(shard.labels == GONE, 0, table.view("scatters")) * stretch
        table.columns["scatters"] = GrowingArray.filled(np.float64, len(table), scatters)
    if table.keys is not None:
        replaced, heirs = queries.heirs(shard, shard.labelling.changed())
        labels = shard.labelling.committed.view()[replaced]
        are_members = (labels >= 0) & (shard.labels[heirs] >= 0)
        shard.labels[heirs[are_members]] = labels[are_members]
    project(shard, projection, is_new=True)


def _summed(shard: LocalShard, nothing: FeatureStats) -> FeatureStats:
    return nothing.extended(_in_input_units(shard, shard.slots(UNLABELLED)))


def _turnover(shard: LocalShard, nothing: FeatureStats) -> FeatureStats:
    """The sums of the points that have joined the clusters, less those of the points that have left them."""
    labels, before = shard.labels, shard.labelling.committed.view()
    come = len(before) + np.flatnonzero(labels[len(before) :] >= UNLABELLED).astype(np.int32)
    if not len(changed := shard.labelling.changed()):
        return nothing.extended(_in_input_units(shard, come))
    was_in, is_in = before[changed] >= UNLABELLED, labels[changed] >= UNLABELLED
    stats = nothing.extended(_in_input_units(shard, np.append(changed[is_in & ~was_in], come)))
    return stats.extended(_in_input_units(shard, changed[was_in & ~is_in]), sign=-1)


def _in_input_units(shard: LocalShard, slots: Indices) -> Iterator[WeightedPoints]:
    """Those points, in input units."""
    for block in shard.table.blocks(slots):
        yield WeightedPoints(block.points, block.weights, block.metadata.get("scatters", ABSENT))
