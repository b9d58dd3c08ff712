"""Reads the formats whose columns have types: Arrow, Parquet and .npy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evermeans.arrow import from_numpy
from evermeans.errors import InputError
from evermeans.features import is_numeric
from evermeans.parameters import MOST_COLUMNS
from evermeans.streams.feed import Feed
from evermeans.streams.options import PIECE_BYTES
from evermeans.streams.piece import Piece
from evermeans.streams.selection import Kind, Selection, distinct_names, late_number


@dataclass(frozen=True)
class TableRows:
    batch: pa.RecordBatch
    format: str
    number: int | None  # of the batch, where the input comes in batches
    first_row: int  # within that batch, or else within the input

    def __len__(self) -> int:
        return int(self.batch.num_rows)

    def __getitem__(self, part: slice) -> "TableRows":
        return replace(self, batch=self.batch[part], first_row=self.first_row + (part.start or 0))

    def error(self, cause: str, row: int, column: str | None) -> InputError:
        return InputError(cause, self.first_row + row, column, f"batch {self.number}" if self.number else "")

    def text(self, row: int) -> str:
        return ", ".join(str(column[row]) for column in self.batch.columns)

    def content(self) -> tuple[Sequence[str], pa.RecordBatch]:
        return self.batch.schema.names, self.batch

    def table(self) -> pa.Table:
        return pa.Table.from_batches([self.batch])


def table_pieces(batches: Iterator[pa.RecordBatch], output_format: str, selection: Selection) -> Iterator[Piece]:
    is_batched, first_row, schema = output_format == "arrow", 0, None
    for number, batch in enumerate(batches, 1):
        rows = TableRows(batch, output_format, number if is_batched else None, first_row)
        first_row += 0 if is_batched else len(rows)
        try:
            batch.validate(full=True)
            if not len(rows):
                continue
            if schema is None or batch.schema != schema:
                schema, names = batch.schema, distinct_names(batch.schema.names)
                index = (schema.pandas_metadata or {}).get("index_columns", [])
                kinds = [
                    Kind.INDEX if name in index else _kind(batch.column(p), selection) for p, name in enumerate(names)
                ]
                choice = selection.choose(names, kinds)
        except (InputError, pa.ArrowInvalid) as error:
            cause = error if isinstance(error, InputError) else InputError(f"the data is damaged: {error}")
            raise cause.within(f"batch {number}" if is_batched else "") from None
        for position in choice.watched:
            if (column := batch.column(position)).null_count < len(column) and is_numeric(column.type):
                row = pc.indices_nonzero(column.is_valid())[0].as_py()
                raise rows.error(late_number(names[position]), row, names[position])
        numbers, tags = ([batch.column(position) for position in some] for some in (choice.numeric, choice.tags))
        yield Piece(rows, choice, numbers, tags, is_batch=is_batched)


def _kind(column: pa.Array, selection: Selection) -> Kind:
    if column.null_count == len(column) and (is_numeric(column.type) or pa.types.is_null(column.type)):
        return Kind.EMPTY
    return (
        Kind.NUMBERS
        if is_numeric(column.type) or (pa.types.is_boolean(column.type) and not selection.guess)
        else Kind.TEXT
    )


def arrow_stream_batches(feed: Feed) -> Iterator[pa.RecordBatch]:
    count = 0
    while feed.peek(1):  # streams may follow one another
        try:
            for batch in pa.ipc.open_stream(feed):
                count += 1
                yield batch
        except (pa.ArrowException, OSError) as error:
            if not feed.ran_out:
                raise InputError(f"the Arrow stream is damaged: {error}", source=f"batch {count + 1}") from None
        if feed.ran_out:  # a whole stream stops at its end marker, before the end of the bytes is seen
            cause = "the Arrow stream is cut off here, before its end marker. Check that its writer finished."
            raise InputError(cause, source=f"batch {count + 1}")


def arrow_file_batches(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_file(file)
    return (reader.get_batch(number) for number in range(reader.num_record_batches))


def parquet_batches(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet

    parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
    groups = [parquet.metadata.row_group(number) for number in range(parquet.num_row_groups)]
    values = sum(group.column(column).num_values for group in groups[:1] for column in range(group.num_columns))
    row_bytes = max(
        (max(group.total_byte_size, 8 * values) / max(group.num_rows, 1) for group in groups[:1]), default=1
    )
    yield from parquet.iter_batches(max(int(PIECE_BYTES / max(row_bytes, 16)), 1))


def npy_batches(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    try:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, is_by_column, dtype = read_header(file)
    except ValueError as error:
        raise InputError(f"the .npy header is damaged: {error}") from None
    if dtype.kind not in "biuf" or len(shape) not in (1, 2) or dtype.itemsize > 8:
        raise InputError(f"expected a 1-D or 2-D array of numbers, found {dtype} of shape {shape}.")
    (rows, width), start = (*shape, 1)[:2], file.tell()
    if not 0 < width <= MOST_COLUMNS:
        raise InputError(f"expected from 1 to {MOST_COLUMNS:,} columns, found {width:,}.")
    if file.seek(0, 2) < start + rows * width * dtype.itemsize:
        raise InputError(f"the file is cut off: it is too short for its shape of {shape}.")
    names, step = distinct_names([None] * width), max(PIECE_BYTES // (8 * width), 256)
    for first in range(0, rows, step):
        # Mapped afresh each time, so that the pages already read do not count as this process's memory.
        mapped = np.memmap(file, dtype, "r", start, (rows, width), "F" if is_by_column else "C")
        columns = mapped[first : first + step].T.astype("u1" if dtype.kind == "b" else dtype.newbyteorder("="), "C")
        file.seek(start + first * width * dtype.itemsize)  # which is how progress is told
        yield pa.RecordBatch.from_arrays([from_numpy(column) for column in columns], names)
