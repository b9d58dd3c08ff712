"""Keeps the feature space up with the rows: it is refreshed when they have moved it, but not too often."""

from typing import NamedTuple

from evermeans.kernels.moments import Moments
from evermeans.parameters import Parameters
from evermeans.projected_shard import ProjectedShard
from evermeans.projection import Projection, Spread

FREE_REFRESHES = 4
GROWTH = 1.25  # of the rows between later refreshes, so that they cost a few passes in all
CHECK_GROWTH = 1.01  # of the rows between looks, each of which takes an eigendecomposition
DISTORTION = 0.1
SMALL_VALUES = 2**16  # up to here a refresh costs about what any increment does, so none is put off


class Space(NamedTuple):
    projection: Projection
    spread: Spread  # of the rows up to the last look
    refreshes: int
    refreshed_at: int  # rows


def refresh(
    parameters: Parameters, space: Space | None, shard: ProjectedShard, moments: Moments, width: int
) -> tuple[Space, Moments]:
    """Give the shard's new rows their images. The moments that come back are new ones if the space is."""
    if space is None or _is_due(space, len(shard)):
        spread = space.spread if space else Spread.of_nothing(width, parameters.pca is not None)
        spread = spread.extended(shard.inputs(spread.rows))
        projection = spread.projection(parameters.scale, parameters.pca)
        if space is None or not spread.distortion(space.projection, projection) <= DISTORTION:
            moments = shard.reproject(space.projection if space else None, projection)
            return Space(projection, spread, space.refreshes + 1 if space else 0, len(shard)), moments
        space = space._replace(spread=spread, projection=space.projection.following(projection.mean))
    shard.project(space.projection, moments)
    return space, moments


def _is_due(space: Space, rows: int) -> bool:
    is_free = space.refreshes < FREE_REFRESHES or rows * len(space.spread.sums) <= SMALL_VALUES
    is_allowed = is_free or rows >= GROWTH * space.refreshed_at
    return is_allowed and rows >= CHECK_GROWTH * space.spread.rows
