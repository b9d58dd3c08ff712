"""Copies points out of a store and into another, as pickling, merging, loading and a new number of shards do."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

import numpy as np

from evermeans.data.block import Block
from evermeans.data.projection import Projection
from evermeans.data.row_types import joint_row_type
from evermeans.kernels.runtime.arrays import Doubles, Longs
from evermeans.shard.edits import hold
from evermeans.shard.feature_space import project_all
from evermeans.shard.results import ExportedRows
from evermeans.shard.store import PointStore
from evermeans.shard.table import PointTable

# Makes the table that one place starts with, given its threads, its number, and the number of places.
type NewTable = Callable[[int, int, int], PointTable]


def empty_table(layout: dict[str, str], width: int, _threads: int, _place: int, _places: int) -> PointTable:
    """Return a table with no points. Given a layout and a width, this is a `NewTable`."""
    return PointTable.empty(width, layout)


def export(store: PointStore) -> ExportedRows:
    """Return a copy of the points that are not gone."""
    blocks = [block.copy() for block in store.table.blocks(store.slots())]
    return ExportedRows(store.table.layout, blocks, store.table.row_numbers(store.held))


def joined_exports(exports: Sequence[ExportedRows], threads: int) -> ExportedRows:
    """Return several stores' exports as one, in order of arrival."""
    filled = [exported for exported in exports if exported.blocks]
    if len(exports) == 1 or not filled:
        return exports[0]
    width = next(iter(filled[0].blocks)).points.shape[1]
    layout = joint_layout([exported.layout for exported in filled])
    table = table_of(chain.from_iterable(exported.blocks for exported in filled), layout, width, threads)
    held = np.sort(np.concatenate([exported.held for exported in filled]))
    return export(PointStore(table, threads))._replace(held=held)


def joint_layout(layouts: Sequence[dict[str, str]]) -> dict[str, str]:
    """Return a layout that has room for all of these."""
    joint = dict(sorted(column for layout in layouts for column in layout.items()))
    source = "inputs" if "inputs" in joint else "points"
    return joint | {source: joint_row_type(layout[source] for layout in layouts)}


def table_of(blocks: Iterable[Block], layout: dict[str, str], width: int, threads: int) -> PointTable:
    """Return a table of these blocks, which may come from several stores, in order of arrival."""
    table = PointTable.empty(width, layout)
    for block in blocks:
        table.extend(block, block.value_range(threads).fits_float32, threads)
    if (np.diff(table.view("rows")) <= 0).any():
        table = table.compacted(np.argsort(table.view("rows"), kind="stable").astype(np.int32))
        summaries = table.first_slot(0)
        table.view("rows")[:summaries] = np.arange(-summaries, 0)  # each store numbered its own
    return table


def restore(
    store: PointStore, blocks: Iterable[Block], held: Longs, projection: Projection | None, centers: Doubles | None
) -> None:
    """Append the blocks, and then give all the points their images and labels."""
    append_all(store, blocks)
    if store.table.source == "inputs":
        assert projection
        project_all(store, projection)
    hold(store, held)
    if centers is not None:
        store.sweep(centers)


def append_all(store: PointStore, blocks: Iterable[Block]) -> None:
    """Append the blocks as they are. No row replaces another."""
    for block in blocks:
        store.append(block)
