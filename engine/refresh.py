"""Keeps the feature space up with the rows: it is refreshed when they have moved it, but not too often."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from evermeans.growing import GrowingArray
from evermeans.kernels.arrays import read_only
from evermeans.kernels.relabel import GONE, UNLABELLED
from evermeans.kernels.survey import survey
from evermeans.local_shard import LocalShard
from evermeans.parameters import Parameters
from evermeans.projection import Projection, Spread
from evermeans.shard import Shard

FREE_REFRESHES = 4
TURNOVER = 0.2  # of the rows between later refreshes, so that they cost a few passes in all
LOOK_TURNOVER = 0.01  # of the rows between looks, each of which takes an eigendecomposition
DISTORTION = 0.1
SMALL_VALUES = 2**16  # up to here a refresh costs about what any increment does, so none is put off


class Space(NamedTuple):
    """The counts are of the turnover: the rows that have come or gone."""

    spread: Spread | None  # of the rows below `next_row`; None once any of them has left
    next_row: int
    refreshes: int
    refreshed_at: int
    looked_at: int


def refresh(
    parameters: Parameters,
    shard: Shard,
    space: Space | None,
    projection: Projection | None,
    width: int,
    next_row: int,
    turnover: int,
) -> tuple[Space, Projection]:
    """Give all the shard's rows new images if the space has changed."""
    if not (space and projection) or _is_due(space, shard.census.rows, width, turnover):
        spread, first_row = (space.spread, space.next_row) if space and space.spread else (None, 0)
        nothing = Spread.of_nothing(width, parameters.pca is not None)
        spread = reduce(Spread.joined, shard.each(_spread, nothing, first_row), spread or nothing)
        found = spread.projection(parameters.scale, parameters.pca, parameters.is_spherical)
        if not (space and projection) or (spread.weight and not spread.distortion(projection, found) <= DISTORTION):
            shard.each(project, found, is_new=True)
            return Space(spread, next_row, space.refreshes + 1 if space else 0, turnover, turnover), found
        space = space._replace(spread=spread, next_row=next_row, looked_at=turnover)
        projection = projection.following(found.mean) if spread.weight else projection
    return space, projection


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
        shard.cover(survey(images), table.view("weights")[part])


def _spread(shard: LocalShard, spread: Spread, first_row: int) -> Spread:
    first = shard.table.first_slot(first_row)
    slots = first + np.flatnonzero(shard.labels[first:] >= UNLABELLED).astype(np.int32)
    return spread.extended((block.points, block.weights) for block in shard.table.blocks(slots))


def _is_due(space: Space, rows: int, width: int, turnover: int) -> bool:
    is_small, since_look = rows * width <= SMALL_VALUES, turnover - space.looked_at
    is_allowed = is_small or space.refreshes < FREE_REFRESHES or turnover - space.refreshed_at >= TURNOVER * rows
    return is_allowed and since_look >= max((LOOK_TURNOVER if space.spread or is_small else TURNOVER) * rows, 1)
