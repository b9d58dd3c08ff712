"""A shard's points without its labels and caches, which follow from them and the centres."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from evermeans.data.block import Block
from evermeans.data.projection import Projection
from evermeans.increment.refresh import project
from evermeans.increment.snapshot import Snapshot
from evermeans.kernels.nearest.labels import HELD, UNLABELLED
from evermeans.kernels.runtime.arrays import Doubles, Longs
from evermeans.shard import queries
from evermeans.shard.local import LocalShard
from evermeans.shard.protocol import Shard
from evermeans.shard.table import PointTable


class ExportedRows(NamedTuple):
    layout: dict[str, str]
    blocks: Iterable[Block]  # in order of arrival, unless they are several shards' and not yet `unpacked`
    held: Longs  # row numbers


def stock_of(shard: Shard) -> ExportedRows:
    """A copy."""
    exports = shard.each(_copied)
    if len(exports) == 1 or not (filled := [exported for exported in exports if exported.blocks]):
        return exports[0]
    exported = ExportedRows(
        joint_layout([exported.layout for exported in filled]),
        chain(*(exported.blocks for exported in filled)),
        exports[0].held,
    )
    return _copied(unpacked(exported, next(iter(filled[0].blocks)).points.shape[1], shard.threads))


def joint_layout(layouts: Sequence[dict[str, str]]) -> dict[str, str]:
    """Of several shards' tables. Where they differ on the points, float64 sorts last."""
    return dict(sorted(column for layout in layouts for column in layout.items()))


def unpacked(exported: ExportedRows, width: int, threads: int) -> LocalShard:
    """With the points in order of arrival, and no labels."""
    shard = LocalShard(PointTable.empty(width, exported.layout), threads)
    for block in exported.blocks:
        shard.append(block)
    if (np.diff(shard.table.view("rows")) <= 0).any():
        table = shard.table.compacted(np.argsort(shard.table.view("rows"), kind="stable").astype(np.int32))
        summaries = table.first_slot(0)
        table.view("rows")[:summaries] = np.arange(-summaries, 0)  # each shard numbered its own
        shard.adopt(table, np.full(len(table), UNLABELLED, np.int32))
    return shard


def restore(shard: LocalShard, projection: Projection | None, centers: Doubles | None, held: Longs) -> None:
    """Give unpacked points their images and labels."""
    if shard.table.source == "inputs":
        assert projection
        project(shard, projection, is_new=True)
    if len(held):
        numbers = shard.table.row_numbers(np.arange(len(shard.table)))
        shard.set_aside(np.flatnonzero(np.isin(numbers, held)).astype(np.int32), HELD)
    if centers is not None:
        shard.sweep(centers)


def stored_width(layout: dict[str, str], snapshot: Snapshot) -> int:
    return snapshot.columns.width if "inputs" in layout else len(snapshot.clustering.centers[0])


def _copied(shard: LocalShard) -> ExportedRows:
    blocks = [block.copy() for block in shard.table.blocks(shard.slots())]
    return ExportedRows(shard.table.layout, blocks, queries.held(shard)[0])
