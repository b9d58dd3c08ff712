"""Reads one input of any format as pieces."""

import logging
import re
from collections.abc import Generator, Iterator
from contextlib import closing

import pyarrow as pa

from evermeans.arrow import read_batches
from evermeans.errors import InputError, printable
from evermeans.streams import csv_reader, dialect, json_reader, numbers, records, table_reader
from evermeans.streams.databases import Database
from evermeans.streams.feed import Feed
from evermeans.streams.inputs import Input, open_input
from evermeans.streams.options import MOST_RECORD_BYTES, ReadOptions
from evermeans.streams.piece import Piece
from evermeans.streams.prefetch import Finish, Pipeline
from evermeans.streams.selection import Selection
from evermeans.streams.text_decoder import TextDecoder

HEAD_BYTES = 2**20
SEEKING_READERS = {
    "arrow-file": (table_reader.arrow_file_batches, "arrow"),
    "parquet": (table_reader.parquet_batches, "parquet"),
    "npy": (table_reader.npy_batches, "csv"),
}


def read_input(given: Input, selection: Selection, options: ReadOptions, pipeline: Pipeline) -> Iterator[Piece]:
    if given.is_arrow:
        batches = (batch for data in given.source for batch in read_batches(data, selection.needed, selection.tags))
        yield from table_reader.table_pieces(batches, "arrow", selection)
        return
    if isinstance(given.source, Database):
        with closing(given.source.batches(options.query)) as rows:
            yield from table_reader.table_pieces(rows, "csv", selection)
        return
    if options.query:
        raise InputError("--query is for a database, and this is not one.")
    try:
        opened = open_input(given, pipeline)
        if opened.format == "text":
            yield from _text_pieces(opened.feed, given.name, selection, options)
        elif opened.format == "arrow":
            yield from table_reader.table_pieces(table_reader.arrow_stream_batches(opened.feed), "arrow", selection)
        else:
            read, output_format = SEEKING_READERS[opened.format]
            with opened.seekable() as file:
                for piece in table_reader.table_pieces(read(file), output_format, selection):
                    given.bytes_read = file.tell() if opened.path else given.bytes_read
                    yield piece
    except UnicodeError as error:
        raise InputError(f"the text cannot be decoded ({error}). Name its --encoding.") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot be read: {printable(getattr(error, 'strerror', None) or str(error))}") from None


def unjudged_pieces(
    given: Input, tags: list[str], options: ReadOptions, finish: Finish
) -> Generator[Piece, None, None]:
    """Just the rows, and those tags. No other cell is read."""
    pipeline = Pipeline(finish=finish)
    try:
        yield from (
            piece for piece in read_input(given, Selection([], tags=tags), options, pipeline) if len(piece.rows)
        )
    except InputError as error:
        if not finish.has_cut:
            raise error.within(given.name) from None
    finally:
        pipeline.stopped.set()


def _text_pieces(feed: Feed, name: str, selection: Selection, options: ReadOptions) -> Iterator[Piece]:
    head = feed.take(HEAD_BYTES, options.flush_after)
    decoder = TextDecoder(head, options.encoding)
    number_reader = numbers.NumberReader(options.na)
    feed.put_back(head)
    feed.recode(decoder.decode)
    for head in _growing_heads(feed, options.flush_after):
        if b"\0" in head[:HEAD_BYTES]:
            raise InputError("this is not text, Arrow, Parquet or .npy. If it is text, name its --encoding.")
        if re.match(rb"\s*\[\s*([\[{]|-?[\d.]+\s*,)", head):
            raise InputError("this holds JSON arrays. Write it as JSON Lines, one object on each line.")
        if re.match(rb"\s*\{", head):
            return (yield from json_reader.JsonReader(head, selection, number_reader.missing).pieces(feed))
        if found := dialect.detect(head, options, number_reader):
            if found.doubt:
                logging.getLogger("evermeans").info(f"{name} {found.doubt}")
            return (yield from csv_reader.CsvReader(found, decoder, selection, number_reader).pieces(feed))
    # No row was found. Reading on says why, if an open quote or an endless line is the cause.
    is_all = len(feed.peek(3 * MOST_RECORD_BYTES)) < 3 * MOST_RECORD_BYTES
    for _ in records.read_records(feed, ord(options.delimiter or ",")):
        if not is_all:
            raise InputError(f"there is no row in the first {3 * MOST_RECORD_BYTES // 2**20} MiB.")


def _growing_heads(feed: Feed, patience: float) -> Iterator[bytes]:
    """Ever longer starts of the feed, each cut at a line end. All of it stays in the feed."""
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
