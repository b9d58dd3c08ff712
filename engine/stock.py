"""A shard's points without its labels and caches, which follow from them and the centres."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from evermeans import listing
from evermeans.block import Block
from evermeans.kernels.arrays import Doubles, Longs
from evermeans.kernels.relabel import HELD, UNLABELLED
from evermeans.local_shard import LocalShard
from evermeans.projection import Projection
from evermeans.refresh import project
from evermeans.shard import Shard
from evermeans.snapshot import Snapshot
from evermeans.table import PointTable


class Stock(NamedTuple):
    layout: dict[str, str]
    blocks: Iterable[Block]  # in order of arrival, unless they are several shards' and not yet `unpacked`
    held: Longs  # row numbers


def stock_of(shard: Shard) -> Stock:
    """A copy."""
    stocks = shard.each(_copied)
    if len(stocks) == 1 or not (filled := [stock for stock in stocks if stock.blocks]):
        return stocks[0]
    stock = Stock(
        joint_layout([stock.layout for stock in filled]), chain(*(stock.blocks for stock in filled)), stocks[0].held
    )
    return _copied(unpacked(stock, next(iter(filled[0].blocks)).points.shape[1], shard.threads))


def joint_layout(layouts: Sequence[dict[str, str]]) -> dict[str, str]:
    """Of several shards' tables. Where they differ on the points, float64 sorts last."""
    return dict(sorted(column for layout in layouts for column in layout.items()))


def unpacked(stock: Stock, width: int, threads: int) -> LocalShard:
    """With the points in order of arrival, and no labels."""
    shard = LocalShard(PointTable.empty(width, stock.layout), threads)
    for block in stock.blocks:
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


def _copied(shard: LocalShard) -> Stock:
    blocks = [block.copy() for block in shard.table.blocks(shard.slots())]
    return Stock(shard.table.layout, blocks, listing.held(shard)[0])
