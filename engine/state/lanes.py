"""Writes and reads one place's store as a lane: its columns, its labels and, if it is large, its caches.

What does not fit raises ValueError, KeyError or TypeError.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from evermeans.data.block import Block
from evermeans.distributed.placement import own_part
from evermeans.kernels.narrow import NARROW_DTYPES
from evermeans.kernels.nearest.labels import GONE
from evermeans.kernels.runtime.arrays import Doubles, Longs
from evermeans.parameters import MOST_ROWS
from evermeans.shard.erasing import erase_removed
from evermeans.shard.growable import GrowingArray
from evermeans.shard.key_index import KeyColumn
from evermeans.shard.local import LocalShard
from evermeans.shard.results import PointCounts
from evermeans.shard.store import PointStore
from evermeans.shard.table import PointTable
from evermeans.shard.transfer import table_of
from evermeans.solver.lloyd import Clustering
from evermeans.state import lane_caches
from evermeans.state.column_files import Erasure, read_column, saved_bytes, write_column
from evermeans.state.folder import StateFolder, reporting_damage
from evermeans.state.parts import check_values, record_of, require
from evermeans.state.patches import read_patched, write_patched
from evermeans.state.segments import segment_blocks

LEAST_CACHED = 2**21  # bytes of points; below it, a pass is quicker than files
MOST_READ = 2**23  # bytes of a column that loading reads and checks at once
MAPPED_SHARE = 1 / 8  # of the memory, past which a column is left in the state's files
PLAIN_COLUMNS = {"rows", "ordinals", "offsets"}  # which tell nothing of a row but when it came, and its key's length
NOT_TEXT = 0xFF  # fills an erased key, since no key has it

type Lane = dict[str, Any]


class SavedRows(NamedTuple):
    """This says where a checkpoint has a model's points."""

    folder: StateFolder
    lanes: list[Lane]
    held: Longs  # row numbers
    clustering: Clustering  # which tells whether the model has learnt since


class WrittenLane(NamedTuple):
    """This is what one place has written."""

    lane: Lane
    will_be_read: bool  # its store may come to lie in these files


def write_lane(folder: StateFolder, lanes: list[Lane], is_last: bool, store: PointStore, place: int) -> WrittenLane:
    """Write the store of one place. `lanes` are those of the checkpoint that this one continues, or none.

    Unless it `is_last` of a run, it leaves out the caches that would take much rewriting.
    """
    if (folder.manifest() or {}).get("id") != folder.state_id:
        raise folder.error("a shard cannot see this state. Save to a folder that every machine of the cluster shares.")
    earlier = lanes[place] if place < len(lanes) and "columns" in lanes[place] else {"columns": {}}
    table = store.table
    columns = _columns_of(table)
    has_caches = table.nbytes >= LEAST_CACHED
    if table.source == "inputs" and not has_caches:
        columns.pop("points", None)
    least_mapped = table.allowance.quota.memory * MAPPED_SHARE
    mapped = {
        name for name, column in columns.items() if store.maps_states and (column.pages or column.nbytes > least_mapped)
    }

    erase_removed(store)
    token, count = earlier.get("erased", (None, 0))
    known = count - table.erased_before if token == table.erased.token else 0
    saved = earlier["columns"] if known >= 0 else {}  # or they hold rows that were erased before this store was read
    erasures = _erasures(table, known)
    lane = {
        "layout": table.layout,
        "counts": store.counts._asdict(),
        "erased": [table.erased.token, table.erased_before + len(table.erased)],
        "columns": {
            name: write_column(folder, name, column, saved.get(name), erasures.get(name), leans=name in mapped)
            for name, column in columns.items()
        },
    }
    if has_caches or store.counts.held or store.counts.points < len(table):  # else loading finds them all anyway
        lane["labels"] = write_patched(folder, "labels", store.labels, earlier.get("labels", []))
    if has_caches:
        lane["caches"] = lane_caches.write(folder, store, earlier.get("caches", {}), is_last)
    return WrittenLane(lane, bool(mapped) or table.nbytes > least_mapped / 2)


def read_lanes(saved: SavedRows, centers: Doubles, places: int, store: PointStore, place: int) -> None:
    """Fill one place's empty store. With as many places as lanes each takes its own; else each its share of all."""
    folder, lanes, empty = saved.folder, saved.lanes, store.table
    with reporting_damage(folder):
        if is_taken_whole(saved, places):
            _read_store(folder, lanes[place], centers, store)
            if "caches" in lanes[place]:
                lane_caches.read(folder, lanes[place]["caches"], store, centers)
            return
        if len(lanes) == places:
            blocks = _blocks(folder, lanes[place], centers, store)
        else:
            every = (block for lane in lanes for block in _blocks(folder, lane, centers, store))
            blocks = (own for block in every if len((own := own_part(block, place, places)).points))
        store.adopt(table_of(blocks, empty, store.threads))


def is_taken_whole(saved: SavedRows, places: int) -> bool:
    """Return whether that many places take the lanes as they are, with their labels."""
    return len(saved.lanes) == places and all("columns" in lane for lane in saved.lanes)


def _columns_of(table: PointTable) -> dict[str, GrowingArray]:
    return table.columns | ({} if table.keys is None else {"keys": table.keys.text, "offsets": table.keys.offsets})


def _erasures(table: PointTable, known: int) -> dict[str, Erasure]:
    """Return what each column's files must leave out. The last checkpoint left out the first `known` slots."""
    if table.keys is None:
        return {}
    order = table.erased.view().argsort()
    slots = table.erased.view()[order]
    is_new = order >= known
    erasures = {"keys": Erasure(*table.keys.spans(slots), is_new, NOT_TEXT)}
    for name in table.columns.keys() - PLAIN_COLUMNS:
        starts = slots * np.int64(size := table.columns[name].row_bytes)
        erasures[name] = Erasure(starts, starts + size, is_new, 0)
    return erasures


def _read_store(folder: StateFolder, lane: Lane, centers: Doubles, store: PointStore) -> None:
    table = PointTable.empty(store.table.width, lane["layout"], store.table.allowance)
    saved = lane["columns"]
    table.erased.token, table.erased_before = str(lane["erased"][0]), int(lane["erased"][1])
    if table.source == "inputs" and "points" in saved:
        table.columns["points"] = table.new_column(np.float64, centers.shape[1])
    if table.row_type in NARROW_DTYPES and "factors" in saved:
        table.columns["factors"] = table.new_column(np.float64)
    if "keys" in saved:
        table.keys = KeyColumn(table.allowance)
        table.keys.offsets.truncate(0)
    columns = _columns_of(table)
    require(columns.keys() == saved.keys(), "its rows have the wrong columns")
    for name, column in columns.items():
        size = saved_bytes(saved[name])
        read_column(
            folder,
            saved[name],
            column,
            store.maps_states and size > min(MOST_READ, table.allowance.quota.memory * MAPPED_SHARE),
            store.threads,
        )
        if size <= MOST_READ:
            check_values(name, column.view(), store.threads)
    lengths = {len(column) for column in table.columns.values()} | {len(table if table.keys is None else table.keys)}
    require(len(lengths) == 1 and len(table) <= MOST_ROWS, "its columns differ in length")
    if table.keys is not None and table.keys.offsets.nbytes <= MOST_READ:
        require(table.keys.offsets.view()[-1] == len(table.keys.text), "its keys are out of range")
    labels = read_patched(folder, lane["labels"], GONE, len(centers)) if "labels" in lane or "caches" in lane else None
    store.adopt(table, labels, record_of(PointCounts, lane["counts"]))
    points = sum(np.count_nonzero(store.labels[part] != GONE) for part in table.parts())
    require(len(store.labels) == len(table) and points == store.counts.points, "its rows do not add up")


def _blocks(folder: StateFolder, lane: Lane, centers: Doubles, like: PointStore) -> Iterator[Block]:
    """Yield a lane's points that are not gone."""
    if "segments" in lane:
        yield from segment_blocks(folder, lane, like.table.width, like.threads)
    else:
        _read_store(folder, lane, centers, store := LocalShard(like.table, like.threads))
        yield from map(store.table.block, store.slot_steps())
