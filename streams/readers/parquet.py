"""Reads Parquet in pieces of a few megabytes, however far its columns expand."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa

from evermeans.streams.options import PIECE_BYTES
from evermeans.streams.readers.joined_files import PARQUET, refuse_joined
from evermeans.streams.readers.piece import Piece
from evermeans.streams.readers.selection import Selection
from evermeans.streams.readers.table_types import hashable_schema, recast
from evermeans.streams.readers.tables import TableRows, table_pieces

# The footer does not tell how long texts and lists are once decoded, so those are read in steps of few rows.
PROBE_ROWS = 16
MOST_STEP_ROWS = 8192
REPEATED_STEP_BYTES = 2**25  # where text repeats: each piece keeps a dictionary, so few and large ones take less room
LEAST_COLUMN_BYTES = 256  # in a piece, since each column of each piece has its own cost
LONG_TEXT_BYTES = 256
LARGE_EXPANSION = 16  # from the file to memory, which only text that repeats can reach


@dataclass(frozen=True)
class ParquetRows(TableRows):
    """These rows hold their long, repeated texts as dictionaries, since an increment keeps many rows at once."""

    schema: pa.Schema  # without those dictionaries
    hashed_schema: pa.Schema  # with INT96 times in nanoseconds, the unit of the hashes in saved states

    def content(self) -> tuple[Sequence[str], pa.RecordBatch]:
        """Return the columns' names, and the columns in the types that saved states have hashed."""
        return self.schema.names, recast(self.batch, self.hashed_schema)

    def table(self) -> pa.Table:
        """Return the rows in the file's own types."""
        return pa.Table.from_batches([recast(self.batch, self.schema)])


def parquet_pieces(file: IO[bytes], selection: Selection) -> Iterator[Piece]:
    """Yield all the rows of a Parquet file."""
    import pyarrow.parquet

    open_file = partial(
        pyarrow.parquet.ParquetFile, file, pre_buffer=False, buffer_size=2**20, page_checksum_verification=True
    )
    parquet = open_file()
    metadata = parquet.metadata
    refuse_joined(file, PARQUET, _rows_end(metadata))
    hashed_schema = hashable_schema(parquet.schema_arrow)
    if old_times := [leaf.path for leaf in parquet.schema if leaf.physical_type == "INT96"]:
        in_microseconds = open_file(metadata=metadata, coerce_int96_timestamp_unit="us")
        parquet = parquet if _needs_nanoseconds(parquet, in_microseconds, old_times) else in_microseconds
    stored_row_bytes = file.seek(0, 2) / max(metadata.num_rows, 1)
    for piece in table_pieces(_batches(parquet, stored_row_bytes), "parquet", selection):
        rows = piece.rows
        assert isinstance(rows, TableRows)
        is_expanded = rows.batch.get_total_buffer_size() > LARGE_EXPANSION * stored_row_bytes * len(rows)
        held = _with_dictionaries(rows.batch) if is_expanded else rows.batch
        yield replace(piece, rows=ParquetRows(held, "parquet", None, rows.first_row, rows.batch.schema, hashed_schema))


def _rows_end(metadata: Any) -> int:
    """Return where the last column of the last row group ends."""
    if not (metadata.num_row_groups and metadata.num_columns):
        return 0
    chunk = metadata.row_group(metadata.num_row_groups - 1).column(metadata.num_columns - 1)
    return int((chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size)


def _needs_nanoseconds(in_nanoseconds: Any, in_microseconds: Any, paths: list[str]) -> bool:
    """Tell whether these INT96 times have nanoseconds, and all lie within the years 1678 to 2261 that those span."""
    if b"org.apache.spark.version" in (in_nanoseconds.metadata.metadata or {}):  # Spark has only microseconds
        return False
    return any((ticks % 1000).any() for ticks in _ticks(in_nanoseconds, paths)) and not any(
        (np.abs(ticks) >= 2**63 // 1000).any() for ticks in _ticks(in_microseconds, paths)
    )


def _ticks(parquet: Any, paths: list[str]) -> Iterator[Any]:
    """Yield the times in these columns as integers, however deeply they are nested."""
    for path in paths:
        for batch in parquet.iter_batches(columns=[path]):
            times = batch.column(0)
            while pa.types.is_nested(times.type):
                times = times.field(0) if pa.types.is_struct(times.type) else times.values
            yield np.from_dlpack(times.drop_null().cast(pa.int64()))


def _batches(parquet: Any, stored_row_bytes: float) -> Iterator[pa.RecordBatch]:
    leaves = list(parquet.schema)
    piece_bytes = max(PIECE_BYTES, LEAST_COLUMN_BYTES * len(leaves))
    piece_rows = max(piece_bytes // max(8 * len(leaves), 16), 1)
    if not any(leaf.max_repetition_level or "BYTE_ARRAY" in leaf.physical_type for leaf in leaves):
        yield from parquet.iter_batches(piece_rows)
        return
    if not (probe := next(_steps(parquet, PROBE_ROWS), None)):
        return
    row_bytes = _decoded_bytes(probe) / len(probe)
    step_bytes = REPEATED_STEP_BYTES if row_bytes > LARGE_EXPANSION * stored_row_bytes else piece_bytes
    step = min(max(int(step_bytes / row_bytes), 1), MOST_STEP_ROWS, piece_rows)
    for batches in _runs(_steps(parquet, step), piece_rows, piece_bytes):
        yield from pa.Table.from_batches(batches).combine_chunks().to_batches()


def _steps(parquet: Any, rows: int) -> Iterator[pa.RecordBatch]:
    """Yield batches that stay within a row group, since pyarrow 26 cannot join categories in lists across them."""
    for group in range(parquet.num_row_groups):
        yield from parquet.iter_batches(rows, row_groups=[group])


def _runs(batches: Iterable[pa.RecordBatch], most_rows: int, most_bytes: int) -> Iterator[list[pa.RecordBatch]]:
    """Group batches into pieces. Those of one piece share their dictionaries, so that joining them is a plain copy."""
    run: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        added = _decoded_bytes(batch)
        if run and (rows + len(batch) > most_rows or size + added > most_bytes or _coding(batch) != _coding(run[0])):
            yield run
            run = []
            rows = size = 0
        run.append(batch)
        rows += len(batch)
        size += added
    if run:
        yield run


def _coding(batch: pa.RecordBatch) -> list[pa.Array]:
    return [column.dictionary for column in batch.columns if isinstance(column, pa.DictionaryArray)]


def _decoded_bytes(batch: pa.RecordBatch) -> int:
    sizes = (
        len(column) * column.dictionary.nbytes // max(len(column.dictionary), 1)
        if isinstance(column, pa.DictionaryArray)
        else column.get_total_buffer_size()
        for column in batch.columns
    )
    return max(int(sum(sizes)), 1)


def _with_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    texts = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()
    columns = [
        column.dictionary_encode() if column.type in texts and column.nbytes > LONG_TEXT_BYTES * len(column) else column
        for column in batch.columns
    ]
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)
