"""Makes pieces of batches whose columns have types, and reads such batches from Arrow and .npy."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evermeans.data.arrow import from_numpy
from evermeans.data.features import is_numeric
from evermeans.errors import InputError
from evermeans.parameters import MOST_COLUMNS
from evermeans.streams.options import PIECE_BYTES
from evermeans.streams.readers.joined_files import ARROW, refuse_joined
from evermeans.streams.readers.piece import Piece
from evermeans.streams.readers.selection import Kind, Selection, distinct_names, late_number
from evermeans.streams.readers.table_types import hashable_schema, recast
from evermeans.streams.sources.feed import Feed
from evermeans.streams.sources.inputs import Input


@dataclass(frozen=True)
class TableRows:
    """These are `Rows` whose columns have types."""

    batch: pa.RecordBatch
    format: str
    number: int | None  # of the batch, where the input comes in batches
    first_row: int  # within that batch, or else within the input

    def __len__(self) -> int:
        return int(self.batch.num_rows)

    def __getitem__(self, part: slice) -> "TableRows":
        return replace(self, batch=self.batch[part], first_row=self.first_row + (part.start or 0))

    def error(self, cause: str, row: int, column: str | None) -> InputError:
        """Return an error that names the row, and its batch if the input comes in batches."""
        return InputError(cause, self.first_row + row, column, f"batch {self.number}" if self.number else "")

    def text(self, row: int) -> str:
        """Return the row's cells, joined by commas."""
        return ", ".join(str(column[row]) for column in self.batch.columns)

    def content(self) -> tuple[Sequence[str], pa.RecordBatch]:
        """Return the columns' names, and the columns in types that can be hashed."""
        return self.batch.schema.names, recast(self.batch, hashable_schema(self.batch.schema))

    def table(self) -> pa.Table:
        """Return the rows in their own types."""
        return pa.Table.from_batches([self.batch])


def table_pieces(batches: Iterator[pa.RecordBatch], output_format: str, selection: Selection) -> Iterator[Piece]:
    """Yield a piece for each batch that has rows. If the format is "arrow", each is one increment."""
    is_batched = output_format == "arrow"
    first_row = 0
    schema = None
    for number, batch in enumerate(batches, 1):
        rows = TableRows(batch, output_format, number if is_batched else None, first_row)
        first_row += 0 if is_batched else len(rows)
        try:
            batch.validate(full=True)
            if not len(rows):
                continue
            if schema is None or batch.schema != schema:
                schema = batch.schema
                names = distinct_names(batch.schema.names)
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
        numbers, key_and_time = (
            [batch.column(position) for position in some] for some in (choice.numeric, choice.key_and_time)
        )
        yield Piece(rows, choice, numbers, key_and_time, is_batch=is_batched)


def _kind(column: pa.Array, selection: Selection) -> Kind:
    if column.null_count == len(column) and (is_numeric(column.type) or pa.types.is_null(column.type)):
        return Kind.EMPTY
    return (
        Kind.NUMBERS
        if is_numeric(column.type) or (pa.types.is_boolean(column.type) and not selection.guess)
        else Kind.TEXT
    )


def arrow_stream_batches(feed: Feed, given: Input, needs_end_marker: bool) -> Iterator[pa.RecordBatch]:
    """Yield the batches of the Arrow streams in the feed. A missing end marker brings a warning, or an error."""
    count = 0
    while feed.peek(1):  # streams may follow one another
        try:
            for batch in pa.ipc.open_stream(feed):
                count += 1
                yield batch
        except (pa.ArrowException, OSError) as error:
            cause = "cut off here. Check that its writer finished." if feed.ran_out else f"damaged: {error}"
            raise InputError(f"the Arrow stream is {cause}", source=f"batch {count + 1}") from None
    if not feed.ran_out:  # a stream with an end marker stops at it, before the end of the bytes is seen
        return
    if needs_end_marker:
        raise InputError(
            "the Arrow stream has no end marker, so it may be cut off here, and --snapshot would remove the keys that "
            "it lacks. Have its writer close it, or give the table as Parquet or an Arrow file.",
            source=f"batch {count + 1}",
        )
    if not feed.pipeline.finish.has_cut:
        remark = f"has no end marker after batch {count:,}, so it is whole only if its writer finished"
        given.say(remark, logging.WARNING)


def arrow_file_batches(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    """Yield the batches of an Arrow file."""
    reader = pa.ipc.open_file(file)
    count = reader.num_record_batches
    try:  # reading the last batch shows where the rows end
        last = [reader.get_batch(count - 1)] if count else []
    finally:
        refuse_joined(file, ARROW, file.tell() if count else 0)
    yield from map(reader.get_batch, range(count - 1))
    yield from last


class NpyArray(NamedTuple):
    """This says where an array lies in a .npy file, and what it holds."""

    start: int
    rows: int
    width: int
    dtype: np.dtype[Any]
    is_by_column: bool


def npy_batches(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    """Yield the rows of every array in a .npy file, a few megabytes at a time."""
    for start, rows, width, dtype, is_by_column in _npy_arrays(file):
        names = distinct_names([None] * width)
        step = max(PIECE_BYTES // (8 * width), 256)
        for first in range(0, rows, step):
            # Mapped afresh each time, so that the pages already read do not count as this process's memory.
            mapped = np.memmap(file, dtype, "r", start, (rows, width), "F" if is_by_column else "C")
            columns = mapped[first : first + step].T.astype("u1" if dtype.kind == "b" else dtype.newbyteorder("="), "C")
            file.seek(start + first * width * dtype.itemsize)  # which is how progress is told
            yield pa.RecordBatch.from_arrays([from_numpy(column) for column in columns], names)


def _npy_arrays(file: IO[bytes]) -> list[NpyArray]:
    """Find all the arrays, since each call of `np.save` on an open file adds one."""
    arrays: list[NpyArray] = []
    size = file.seek(0, 2)
    position = 0
    while file.seek(position) < size:
        try:
            array = _npy_header(file, size)
            if arrays and array.width != arrays[0].width:
                cause = f"expected {arrays[0].width:,} columns as in the first array, found {array.width:,}."
                raise InputError(f"{cause} Save each array to a file of its own.")
        except InputError as error:
            raise error.within(f"array {len(arrays) + 1}" if arrays else "") from None
        arrays.append(array)
        position = array.start + array.rows * array.width * array.dtype.itemsize
    return arrays


def _npy_header(file: IO[bytes], file_size: int) -> NpyArray:
    try:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, is_by_column, dtype = read_header(file)
    except (ValueError, TokenError) as error:
        raise InputError(f"the .npy header is damaged: {error}") from None
    if dtype.kind not in "biuf" or len(shape) not in (1, 2) or dtype.itemsize > 8 or min(shape) < 0:
        raise InputError(f"expected a 1-D or 2-D array of numbers, found {dtype} of shape {shape}.")
    rows, width = (*shape, 1)[:2]
    if not 0 < width <= MOST_COLUMNS:
        raise InputError(f"expected from 1 to {MOST_COLUMNS:,} columns, found {width:,}.")
    if file_size < file.tell() + rows * width * dtype.itemsize:
        raise InputError(f"the file is cut off: it is too short for its shape of {shape}.")
    return NpyArray(file.tell(), rows, width, dtype, is_by_column)
