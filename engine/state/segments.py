"""Reads the lanes of formats 1 to 3: segments of rows by number, and lists of the rows since gone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import to_numpy
from evermeans.data.block import COLUMN_TYPES, Block
from evermeans.data.row_types import ROW_DTYPES, kept_rows
from evermeans.kernels.narrow import NO_FACTORS
from evermeans.kernels.runtime.arrays import Longs
from evermeans.kernels.sums.value_range import value_range
from evermeans.parameters import LARGEST_VALUE, MOST_ROWS
from evermeans.state.folder import StateFolder
from evermeans.state.parts import check_values

FIRST_ROW = -(2**62)  # below the number of any row or summary
POINT_TYPES = [pa.from_numpy_dtype(dtype) for dtype in ROW_DTYPES.values()]


def segment_blocks(folder: StateFolder, lane: dict[str, Any], width: int, threads: int) -> Iterator[Block]:
    """Yield checked blocks of the points that are not gone."""
    gone = np.sort(_row_numbers([folder.read(entry) for entry in lane["gone"]]))
    last_row = FIRST_ROW
    points = 0
    for entry in lane["segments"]:
        batch = folder.read(entry)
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
        check_values(name, numbers, threads)
    points = kept_rows(to_numpy(values, 0).reshape(len(batch), width), factors)
    block = Block(points, value_range(points, threads), metadata.pop("weights", np.empty(0)), rows, metadata, keys)
    if not block.value_range(threads).largest <= LARGEST_VALUE:
        raise ValueError("its values are out of range")
    return block


def _row_numbers(batches: list[pa.RecordBatch]) -> Longs:
    return np.concatenate([np.empty(0, np.int64), *(to_numpy(batch.column("rows"), 0) for batch in batches)])
