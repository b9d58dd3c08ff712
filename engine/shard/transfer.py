"""Copies points out of a store and into another, as pickling, merging, loading and a new number of shards do."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from evermeans.data.block import Block
from evermeans.data.projection import Projection
from evermeans.data.row_types import joint_row_type
from evermeans.kernels.runtime.arrays import Doubles, Longs
from evermeans.shard.allowance import Allowance
from evermeans.shard.edits import hold
from evermeans.shard.feature_space import project_all
from evermeans.shard.results import ExportedRows
from evermeans.shard.store import PointStore
from evermeans.shard.table import PointTable


class _Blocks:
    """These are all the points of a table that nobody changes. They are pickled as a list."""

    def __init__(self, table: PointTable) -> None:
        self._table = table

    def __iter__(self) -> Iterator[Block]:
        return (self._table.block(np.arange(part.start, part.stop, dtype=np.int32)) for part in self._table.parts())

    def __reduce__(self) -> tuple[type, tuple[list[Block]]]:
        return list, (list(self),)


def export(store: PointStore) -> ExportedRows:
    """Return a copy of the points that are not gone."""
    table = store.table.twin()
    table.allowance = Allowance(table.allowance.quota.for_a_copy())
    if table.source == "inputs":
        table.columns.pop("points", None)
    return ExportedRows(table.layout, _Blocks(table.compacted(store.slot_steps())), table.row_numbers(store.held))


def joined_exports(exports: Sequence[ExportedRows], threads: int) -> ExportedRows:
    """Return several stores' exports as one, in order of arrival."""
    filled = [exported for exported in exports if exported.blocks]
    if len(exports) == 1 or not filled:
        return exports[0]
    width = next(iter(filled[0].blocks)).points.shape[1]
    layout = joint_layout([exported.layout for exported in filled])
    table = table_of(chain.from_iterable(some.blocks for some in filled), PointTable.empty(width, layout), threads)
    held = np.sort(np.concatenate([exported.held for exported in filled]))
    return export(PointStore(table, threads))._replace(held=held)


def joint_layout(layouts: Sequence[dict[str, str]]) -> dict[str, str]:
    """Return a layout that has room for all of these."""
    joint = dict(sorted(column for layout in layouts for column in layout.items()))
    source = "inputs" if "inputs" in joint else "points"
    return joint | {source: joint_row_type(layout[source] for layout in layouts)}


def table_of(blocks: Iterable[Block], like: PointTable, threads: int) -> PointTable:
    """Return a table `like` that one of these blocks, which may come from several stores, in order of arrival."""
    table = PointTable.empty(like.width, like.layout, like.allowance)
    for block in blocks:
        table.extend(block, block.value_range(threads).fits_float32, threads)
    if (np.diff(table.view("rows")) <= 0).any():
        order = np.argsort(table.view("rows"), kind="stable").astype(np.int32)
        table = table.compacted(order[part] for part in table.parts())
        rows, summaries = table.view("rows"), table.first_slot(0)  # each store numbered its own summaries
        table.put_column("rows", np.int64, lambda part: np.where(rows[part] < 0, np.r_[part] - summaries, rows[part]))
    return table


def restore(
    store: PointStore, blocks: Iterable[Block], held: Longs, projection: Projection | None, centers: Doubles | None
) -> None:
    """Append the blocks, and then give all the points their images and labels."""
    append_all(store, blocks)
    if "points" not in store.table.columns:
        assert projection
        project_all(store, projection)
    if len(held):
        hold(store, held)
    if centers is not None:
        store.sweep(centers)


def append_all(store: PointStore, blocks: Iterable[Block]) -> None:
    """Append the blocks as they are. No row replaces another."""
    for block in blocks:
        store.append(block)
