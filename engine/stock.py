"""A shard's points without its labels and caches, which follow from them and the centres."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from evermeans import listing
from evermeans.block import Block
from evermeans.kernels.arrays import Longs
from evermeans.kernels.relabel import HELD
from evermeans.local_shard import LocalShard
from evermeans.refresh import project
from evermeans.shard import Shard
from evermeans.snapshot import StreamSnapshot
from evermeans.table import PointTable


class Stock(NamedTuple):
    layout: dict[str, str]
    blocks: Iterable[Block]
    held: Longs  # row numbers


def stock_of(shard: Shard) -> Stock:
    """A copy."""
    return shard.each(_copied)[0]


def restored(stock: Stock, snapshot: StreamSnapshot, threads: int) -> LocalShard:
    centers, is_projected = snapshot.clustering.centers, "inputs" in stock.layout
    shard = LocalShard(
        PointTable.empty(snapshot.columns.width if is_projected else len(centers[0]), stock.layout), threads
    )
    for block in stock.blocks:
        shard.append(block)
    if is_projected:
        assert snapshot.projection
        project(shard, snapshot.projection, is_new=True)
    if len(stock.held):
        numbers = shard.table.row_numbers(np.arange(len(shard.table)))
        shard.set_aside(np.flatnonzero(np.isin(numbers, stock.held)).astype(np.int32), HELD)
    if not snapshot.is_empty:
        shard.sweep(centers)
    shard.commit(math.inf)
    return shard


def _copied(shard: LocalShard) -> Stock:
    return Stock(
        shard.table.layout, [block.copy() for block in shard.table.blocks(shard.slots())], listing.held(shard)[0]
    )
