"""Reads one input of any format as pieces."""

import logging
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import IO

import pyarrow as pa

from evermeans.errors import InputError, printable
from evermeans.streams.options import MOST_RECORD_BYTES, ReadOptions
from evermeans.streams.readers import csv, csv_dialect, jsonl, numbers, parquet, records, tables
from evermeans.streams.readers.piece import Piece
from evermeans.streams.readers.selection import Selection
from evermeans.streams.readers.text_decoder import TextDecoder
from evermeans.streams.sources.feed import Feed
from evermeans.streams.sources.formats import Unpacked, unpack
from evermeans.streams.sources.inputs import Input
from evermeans.streams.sources.prefetch import Finish, Pipeline
from evermeans.streams.sources.protocol import BatchContent

HEAD_BYTES = 2**20


def read_input(given: Input, selection: Selection, options: ReadOptions, pipeline: Pipeline) -> Iterator[Piece]:
    """Yield the input's rows as pieces, with the columns that `selection` chooses."""
    content = given.source.open(options.query, selection, pipeline.finish)
    if isinstance(content, BatchContent):
        with closing(content.batches) as batches:
            yield from tables.table_pieces(batches, "arrow" if content.is_batched else "csv", selection)
        return
    if options.query:
        raise InputError("--query is for a database, and this is not one.")
    try:
        yield from _byte_pieces(unpack(given, content, pipeline), given, selection, options)
    except UnicodeError as error:
        raise InputError(f"the text cannot be decoded ({error}). Name its --encoding.") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot be read: {printable(getattr(error, 'strerror', None) or str(error))}") from None


def unjudged_pieces(
    given: Input, key_and_time: list[str], options: ReadOptions, finish: Finish
) -> Generator[Piece, None, None]:
    """Yield the input's rows with just those key and time columns. No other cell is read, so none can be bad."""
    pipeline = Pipeline(finish=finish)
    try:
        yield from (
            piece
            for piece in read_input(given, Selection([], key_and_time=key_and_time), options, pipeline)
            if len(piece.rows)
        )
    except InputError as error:
        if not finish.has_cut:
            raise error.within(given.name) from None
    finally:
        pipeline.stopped.set()


def _byte_pieces(unpacked: Unpacked, given: Input, selection: Selection, options: ReadOptions) -> Iterator[Piece]:
    if unpacked.format == "text":
        yield from _text_pieces(unpacked.feed, given, selection, options)
    elif unpacked.format == "arrow":
        batches = tables.arrow_stream_batches(unpacked.feed, given, options.needs_end_marker)
        yield from tables.table_pieces(batches, "arrow", selection)
    else:
        with unpacked.seekable() as file:
            for piece in _file_pieces(file, unpacked.format, selection):
                given.bytes_read = file.tell() if unpacked.path else given.bytes_read
                yield piece


def _file_pieces(file: IO[bytes], file_format: str, selection: Selection) -> Iterator[Piece]:
    """Read one of the formats that cannot be read from start to end."""
    if file_format == "parquet":
        return parquet.parquet_pieces(file, selection)
    if file_format == "npy":
        return tables.table_pieces(tables.npy_batches(file), "csv", selection)
    return tables.table_pieces(tables.arrow_file_batches(file), "arrow", selection)


def _text_pieces(feed: Feed, given: Input, selection: Selection, options: ReadOptions) -> Iterator[Piece]:
    head = feed.take(HEAD_BYTES, options.flush_after)
    decoder = TextDecoder(head, options.encoding)
    number_reader = numbers.NumberReader(options.na)
    feed.put_back(head)
    feed.recode(decoder.decode)
    for head in _growing_heads(feed, options.flush_after):
        if (nul := head.find(b"\0", 0, HEAD_BYTES)) >= 0:
            raise InputError(
                "this is not text, Arrow, Parquet or .npy, since it has a NUL byte here. "
                "If it is text, remove that, or name its --encoding.",
                line=len(head[: nul + 1].splitlines()),
            )
        if re.match(rb"\s*\[\s*([\[{]|-?[\d.]+\s*,)", head):
            raise InputError("this holds JSON arrays. Write it as JSON Lines, one object on each line.")
        if jsonl.is_json_lines(head):
            return (yield from jsonl.JsonReader(head, selection, number_reader.missing).pieces(feed))
        if found := csv_dialect.detect(head, options, number_reader):
            if found.doubt:
                given.say(found.doubt, logging.INFO)
            return (yield from csv.CsvReader(found, decoder, selection, number_reader).pieces(feed))
    # No row was found. Reading on says why, if an open quote or an endless line is the cause.
    is_all = len(feed.peek(3 * MOST_RECORD_BYTES)) < 3 * MOST_RECORD_BYTES
    for _ in records.read_records(feed, ord(options.delimiter or ",")):
        if not is_all:
            raise InputError(f"there is no row in the first {3 * MOST_RECORD_BYTES // 2**20} MiB.")


def _growing_heads(feed: Feed, patience: float) -> Iterator[bytes]:
    """Yield ever longer starts of the feed, each cut at a line end. All of it stays in the feed."""
    head = feed.take(HEAD_BYTES, 0)
    while True:
        is_all = feed.is_drained
        feed.put_back(head)
        whole = head + b"\n" if is_all else head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
        if whole.strip():
            yield whole
        if is_all or len(head) > 3 * MOST_RECORD_BYTES:
            return
        head = feed.take(len(head)) + feed.take(max(len(head), HEAD_BYTES), patience)
