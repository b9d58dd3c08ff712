"""Keeps the feature space up with the rows.

The sums behind it follow every row that comes or goes. The space is made anew, with no wait, whenever the one that a
fresh fit would use differs by enough to matter to the clusters.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from evermeans.data.projection import FeatureStats, Projection, Within
from evermeans.increment.staleness import is_stale
from evermeans.kernels.runtime.arrays import Doubles
from evermeans.settings import Settings
from evermeans.shard.protocol import Shard
from evermeans.solver.lloyd import Clustering

# A look at the space takes an eigendecomposition, so wide rows get fewer.
LOOK_TURNOVER_PER_COLUMN, MOST_LOOK_TURNOVER = 2**-14, 0.01  # of the rows
LOOK_CHANGE = 0.01  # of a column's variance, which calls for a look however few rows made it
CANCELLED = 2.0**-20  # of its peak: a sum that rows have left this little of is mostly rounding


class Space(NamedTuple):
    """This holds the statistics that the feature space is made from."""

    stats: FeatureStats | None = None  # of the points in clusters; None when it must be summed afresh
    within: Within | None = None  # what summaries hide from it
    peaks: Doubles = np.empty(0)  # the largest that its sizes have been since it was summed afresh
    variances: Doubles = np.empty(0)  # at the last look
    looked_at: int = 0  # the turnover: the rows that had come or gone

    def following(self, shard: Shard, settings: Settings, width: int) -> "Space":
        """Return the space with the points that have come and gone since the last commit."""
        if self.stats and self.stats.weight:
            stats = shard.updated_stats(self.stats)
            peaks = np.maximum(self.peaks, sizes := stats.sizes)
            if (sizes >= CANCELLED * peaks).all():
                return Space(stats, self.within, peaks, self.variances, self.looked_at)
        nothing = FeatureStats.of_nothing(width, settings.pca is not None)
        stats = shard.feature_stats(nothing).about_mean()
        return Space(stats, self.within, stats.sizes)

    def after_fold(self, shard: Shard, settings: Settings, residuals: list[FeatureStats]) -> "Space":
        """Return the space of the same rows, now that new summaries stand for them and hide these `residuals`."""
        assert self.stats
        folded = Space().following(shard, settings, len(self.stats.origin))
        assert folded.stats
        hidden_before = self.stats.emptied()._replace(scatter=self.stats.scatter).with_hidden(self.within)
        hidden = reduce(FeatureStats.plus, residuals, hidden_before)
        within = Within.of(hidden, folded.stats.scatter)
        return folded._replace(within=within, variances=self.variances, looked_at=self.looked_at)

    def is_due(self, is_scaled: bool, rows: float, turnover: int) -> bool:
        """Return whether the rows have changed enough for a look."""
        assert self.stats
        share = min(LOOK_TURNOVER_PER_COLUMN * len(self.variances), MOST_LOOK_TURNOVER)
        if turnover - self.looked_at >= share * rows:
            return True
        change = np.abs(self.stats.mean_squares(self.within) - self.variances)
        return bool((change > LOOK_CHANGE * (self.variances if is_scaled else self.variances.max())).any())


class Refreshed(NamedTuple):
    """This is the feature space after a refresh."""

    space: Space
    projection: Projection
    is_new: bool  # every point has a new image


def refresh(
    settings: Settings,
    shard: Shard,
    space: Space,
    projection: Projection | None,
    clustering: Clustering | None,
    rows: float,
    turnover: int,
) -> Refreshed:
    """Compare the space in use with a fresh one, and move all the points there if that matters to these clusters.

    `space` must be up to date with the shard, which has that many rows.
    """
    if projection and clustering and not space.is_due(settings.scale, rows, turnover):
        return Refreshed(space, projection, is_new=False)
    assert space.stats
    stats = space.stats.about_mean()
    whole = stats.with_hidden(space.within)
    space = space._replace(stats=stats, variances=whole.variances, looked_at=turnover)
    fresh = whole.projection(settings.scale, settings.pca, settings.is_spherical)
    if projection and not (whole.weight and (not clustering or is_stale(projection, fresh, whole, clustering))):
        return Refreshed(space, projection.following(whole.origin), is_new=False)
    # Unit images are no linear map of the rows, so their summaries' scatters stay as they are.
    stretch = space.within.size_under(fresh) if space.within and not fresh.is_spherical else 0.0
    if space.within and stretch > 0:
        space = space._replace(stats=stats._replace(scatter=stats.scatter * stretch), within=space.within.over(stretch))
    shard.reproject(fresh, stretch or 1.0)
    return Refreshed(space, fresh, is_new=True)
