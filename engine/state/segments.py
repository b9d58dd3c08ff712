"""Writes and reads one place's points as a lane: segments of rows by number, and lists of the rows since gone.

A checkpoint adds a segment and a list. It rewrites a segment only when that is much gone, or holds a removed row, or
is one of many small ones.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import from_numpy, to_numpy
from evermeans.data.block import COLUMN_TYPES, Block
from evermeans.data.row_types import ROW_DTYPES, factors_of, kept_rows, values_of
from evermeans.data.times import LATEST
from evermeans.distributed.placement import own_part
from evermeans.kernels.narrow import NO_FACTORS
from evermeans.kernels.nearest.labels import GONE
from evermeans.kernels.runtime.arrays import Indices, Longs
from evermeans.kernels.sums.value_range import value_range
from evermeans.parameters import LARGEST_VALUE, LARGEST_WEIGHT, MOST_ROWS
from evermeans.shard.store import PointStore
from evermeans.shard.table import PointTable
from evermeans.shard.transfer import table_of
from evermeans.solver.lloyd import Clustering
from evermeans.state.folder import Entry, StateFolder

SEGMENT_BYTES = 2**25
MOST_SMALL = 16  # segments in a row, or lists
MOST_GONE = 1 / 3  # of a segment
FIRST_ROW = -(2**62)  # below the number of any row or summary
LARGEST = {"weights": LARGEST_WEIGHT * 2.0**64, "scatters": np.inf, "folded": 2**62, "ordinals": 2**62, "times": LATEST}
POINT_TYPES = [pa.from_numpy_dtype(dtype) for dtype in ROW_DTYPES.values()]

type Lane = dict[str, Any]


class SavedRows(NamedTuple):
    """This says where a checkpoint has a model's points."""

    folder: StateFolder
    lanes: list[Lane]
    held: Longs  # row numbers
    clustering: Clustering  # which tells whether the model has learnt since


def write_lane(
    folder: StateFolder, state_id: str, lanes: list[Lane], next_row: int, purges: bool, store: PointStore, place: int
) -> Lane:
    """Write the points of one place, and return its lane. `lanes` are those of an earlier checkpoint, or none."""
    if (folder.manifest() or {}).get("id") != state_id:
        raise folder.error("a shard cannot see this state. Save to a folder that every machine of the cluster shares.")
    return LaneWriter(folder, state_id, store).write(lanes[place] if lanes else None, next_row, purges)


class LaneWriter(NamedTuple):
    """This writes one store's points, and reuses the files of its earlier lane where it can."""

    folder: StateFolder
    state_id: str
    store: PointStore

    def write(self, lane: Lane | None, next_row: int, purges: bool) -> Lane:
        """Write the points, whose rows are all below `next_row`, and return their lane. `lane` is an earlier one."""
        segments, gone, start = (lane["segments"], lane["gone"], lane["next_row"]) if lane else ([], [], FIRST_ROW)
        new = self._slots(start, next_row)
        points = self.store.counts.points
        if lane and (points - len(new) < lane["points"] or (purges and gone)):
            segments, gone = self._without_departed(segments, gone, purges)
        segments = [*segments, *self._segments(new)]
        sizes = [segment["bytes"] for segment in segments[-MOST_SMALL:]]
        if len(sizes) == MOST_SMALL and 2 * sizes[0] <= sum(sizes) <= SEGMENT_BYTES:
            segments[-MOST_SMALL:] = self._segments(self._slots(segments[-MOST_SMALL]["first_row"], next_row))
        layout = self.store.table.layout
        return {"layout": layout, "points": points, "next_row": next_row, "segments": segments, "gone": gone}

    def _without_departed(
        self, segments: list[Entry], gone: list[Entry], purges: bool
    ) -> tuple[list[Entry], list[Entry]]:
        kept: list[Entry] = []
        departed = [np.empty(0, np.int64)]
        is_rewritten = False
        for segment in segments:
            slots = self._slots(segment["first_row"], segment["last_row"] + 1)
            if len(slots) < segment["points"] * (1 if purges else 1 - MOST_GONE):
                kept = kept + self._segments(slots)
                is_rewritten = True
                continue
            kept.append(segment)
            if len(slots) < segment["points"]:
                stored = _row_numbers([self.folder.read(segment)])
                departed.append(np.setdiff1d(stored, self.store.table.row_numbers(slots), assume_unique=True))
        rows = np.concatenate(departed)
        listed = _row_numbers([self.folder.read(entry) for entry in gone])
        if purges or len(gone) >= MOST_SMALL or (is_rewritten and len(listed) > len(rows)):
            gone = []
        else:
            rows = np.setdiff1d(rows, listed, assume_unique=True)
        lists = (
            [self.folder.write(self.state_id, "gone", pa.record_batch({"rows": from_numpy(rows)}))] if len(rows) else []
        )
        return kept, gone + lists

    def _slots(self, first_row: int, next_row: int) -> Indices:
        start, stop = map(self.store.table.first_slot, (first_row, next_row))
        return start + np.flatnonzero(self.store.labels[start:stop] != GONE).astype(np.int32)

    def _segments(self, slots: Indices) -> list[Entry]:
        table = self.store.table
        entries = []
        step = max(SEGMENT_BYTES * len(table) // max(table.nbytes, 1), 1)
        for start in range(0, len(slots), step):
            block = table.block(slots[start : start + step])
            entry = self.folder.write(self.state_id, "rows", _as_batch(block, "rows" in table.columns))
            entries.append(
                entry | {"points": len(block.points), "first_row": int(block.rows[0]), "last_row": int(block.rows[-1])}
            )
        return entries


def saved_table(
    saved: SavedRows,
    layout: dict[str, str],
    width: int,
    files: dict[str, pa.Buffer],
    threads: int,
    place: int,
    places: int,
) -> PointTable:
    """Read one place's points. With as many places as lanes each reads its own; else each reads all, for its share."""
    if len(saved.lanes) == places:
        blocks = _read_lane(saved.folder, saved.lanes[place], files, width, threads)
    else:
        every = (block for lane in saved.lanes for block in _read_lane(saved.folder, lane, files, width, threads))
        blocks = (own for block in every if len((own := own_part(block, place, places)).points))
    return table_of(blocks, layout, width, threads)


def _read_lane(
    folder: StateFolder, lane: Lane, files: dict[str, pa.Buffer], width: int, threads: int
) -> Iterator[Block]:
    """Yield checked blocks of the points that are not gone, and let go of each of `files` on the way."""
    gone = np.sort(_row_numbers([folder.read(entry, files.pop(entry["name"], None)) for entry in lane["gone"]]))
    last_row = FIRST_ROW
    points = 0
    for entry in lane["segments"]:
        batch = folder.read(entry, files.pop(entry["name"], None))
        try:
            block = _as_block(batch, entry["first_row"], width, lane["layout"], threads)
            if not (block.rows[0] > last_row and (isinstance(block.rows, range) or (np.diff(block.rows) > 0).all())):
                raise ValueError("its rows are out of order")
        except MemoryError:  # Arrow's is also an ArrowException, and says nothing about the file
            raise
        except (ValueError, KeyError, TypeError, IndexError, AttributeError, pa.ArrowException) as error:
            raise folder.damage(entry["name"], error) from None
        last_row = int(block.rows[-1])
        if len(own := gone[np.searchsorted(gone, block.rows[0]) : np.searchsorted(gone, last_row, side="right")]):
            block = block.take(np.flatnonzero(~np.isin(block.row_numbers, own)))
        points += len(block.points)
        if len(block.points) and points <= MOST_ROWS:
            yield block
    if points != lane["points"]:
        raise folder.damage("", f"it has {points:,} rows, and should have {lane['points']:,}")


def _as_batch(block: Block, has_numbers: bool) -> pa.RecordBatch:
    values = values_of(block.points)
    columns = {"point": pa.FixedSizeListArray.from_arrays(from_numpy(values.reshape(-1)), values.shape[1])}
    columns |= {"factors": from_numpy(factors)} if len(factors := factors_of(block.points)) else {}
    columns |= {"rows": from_numpy(block.row_numbers)} if has_numbers else {}
    columns |= {"weights": from_numpy(block.weights)} if len(block.weights) else {}
    columns |= {name: from_numpy(values) for name, values in block.metadata.items()}
    return pa.record_batch(columns | ({} if block.keys is None else {"key": block.keys}))


def _as_block(batch: pa.RecordBatch, first_row: int, width: int, layout: dict[str, str], threads: int) -> Block:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    values = columns.pop("point").flatten()
    if values.null_count or any(column.null_count for column in batch.columns):
        raise ValueError("it has nulls")
    keys = columns.pop("key", None)
    factors = to_numpy(columns.pop("factors"), 0).astype(float, casting="no") if "factors" in columns else NO_FACTORS
    if values.type not in POINT_TYPES or (keys is not None and keys.type != pa.large_string()):
        raise ValueError("its columns have the wrong types")
    metadata: dict[str, Any] = {
        name: to_numpy(column, 0).astype(COLUMN_TYPES[name], casting="no") for name, column in columns.items()
    }
    if not {"ordinals", "times"} & layout.keys() <= metadata.keys() <= layout.keys():
        raise ValueError("it has the wrong columns")
    rows = metadata.pop("rows") if "rows" in metadata else range(first_row, first_row + len(batch))
    for name, numbers in metadata.items():
        if not ((numbers >= (-LATEST if name == "times" else 0)) & (numbers < LARGEST[name])).all():
            raise ValueError(f"its {name} are out of range")
    points = kept_rows(to_numpy(values, 0).reshape(len(batch), width), factors)
    block = Block(points, value_range(points, threads), metadata.pop("weights", np.empty(0)), rows, metadata, keys)
    if not block.value_range(threads).largest <= LARGEST_VALUE:
        raise ValueError("its values are out of range")
    return block


def _row_numbers(batches: list[pa.RecordBatch]) -> Longs:
    return np.concatenate([np.empty(0, np.int64), *(to_numpy(batch.column("rows"), 0) for batch in batches)])
