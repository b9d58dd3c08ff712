"""Writes input rows back, each with its cluster and distance, in each output format."""

import codecs
import json
import logging
from contextlib import closing, suppress
from typing import IO, Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from evermeans.data.columns import find_columns
from evermeans.data.uuids import uuids_as_text
from evermeans.errors import InputError
from evermeans.streams.readers import byte_strings
from evermeans.streams.readers.csv import CsvRows
from evermeans.streams.readers.jsonl import JsonRows
from evermeans.streams.readers.piece import Rows
from evermeans.streams.readers.selection import unused_name
from evermeans.streams.readers.tables import TableRows
from evermeans.streams.readers.text_decoder import WESTERN
from evermeans.streams.writers.cells import (
    as_json,
    as_text,
    concatenate,
    escape_formula,
    escape_formulas,
    json_key,
    quoted,
    trimmed,
)
from evermeans.streams.writers.files import SUFFIXES
from evermeans.streams.writers.tables import extended_schema, open_writer, storable

Results = dict[str, pa.Array]  # the columns to add


class Sink(Protocol):
    """A sink writes rows in one format. The first rows settle its columns."""

    def write(self, rows: Rows, results: Results) -> None:
        """Write the rows, each with its results after its own columns."""

    def close(self) -> None:
        """Finish the output, and leave its file open."""


def write_listing(file: IO[bytes], suffix: str, listing: pa.RecordBatchReader) -> None:
    """Write rows' numbers or keys, and what is known of each. It is CSV unless the suffix says otherwise."""
    output_format = SUFFIXES.get(suffix, "csv")

    def split(batch: pa.RecordBatch, start: int) -> tuple[TableRows, Results]:
        results = dict(zip(batch.schema.names[1:], batch.columns[1:], strict=True))
        return TableRows(batch.select([0]), "csv", None, start), results

    nothing = pa.record_batch([pa.nulls(0, field.type) for field in listing.schema], listing.schema)
    written = escaped = 0
    with closing(open_sink(file, output_format, suffix, *split(nothing, 0))) as sink:
        for batch in filter(len, listing):
            if output_format == "csv" and pa.types.is_string(batch[0].type):
                names, count = escape_formulas(batch[0])
                batch, escaped = batch.set_column(0, batch.schema.field(0), names), escaped + count
            sink.write(*split(batch, written))
            written += len(batch)
    if escaped:
        logging.getLogger("evermeans").warning(
            f"{escaped:,} keys could run as formulas, so in CSV they start with '. JSON Lines and Parquet keep them"
        )


def open_sink(file: IO[bytes], output_format: str, suffix: str, first: Rows, results: Results) -> Sink:
    """Return a sink for that format, laid out for rows and results like these first ones."""
    if output_format == "csv":
        return CsvSink(file, first, results, suffix)
    if output_format == "jsonl":
        return JsonSink(file, first, results)
    is_arrow_file = output_format == "arrow" and suffix in (".arrow", ".feather")
    return TableSink(file, first, results, "arrow-file" if is_arrow_file else output_format)


class TableSink:
    """This sink writes Arrow or Parquet."""

    def __init__(self, file: IO[bytes], first: Rows, results: Results, output_format: str) -> None:
        table = first.table()
        self._format = output_format
        kinds = [storable(column[:0], output_format).type for column in table.columns]
        self._schema = pa.schema(map(pa.Field.with_type, table.schema, kinds), table.schema.metadata)
        names = _added_names(results, table.column_names)
        added = [pa.field(name, column.type) for name, column in zip(names, results.values(), strict=True)]
        self._labelled = extended_schema(self._schema, added)
        self._writer = open_writer(file, output_format, self._labelled, [*table.columns, *results.values()])

    def write(self, rows: Rows, results: Results) -> None:
        """Write the rows in the first ones' types, or refuse them if that would change a cell."""
        columns = [storable(column, self._format) for column in _aligned(rows, self._schema.names)]
        for position, field in enumerate(self._schema):
            if (column := _recast(columns[position], field.type)) is None:
                cause = f"this was {field.type} and is now {columns[position].type}. Write --to csv or --to jsonl."
                raise rows.error(cause, 0, field.name)
            columns[position] = column
        self._writer.write_table(pa.table([*columns, *results.values()], schema=self._labelled))

    def close(self) -> None:
        """Write the footer or the end marker."""
        self._writer.close()


class CsvSink:
    """This sink writes CSV. Rows laid out like the first ones keep their very bytes; others go cell by cell."""

    def __init__(self, file: IO[bytes], first: Rows, results: Results, suffix: str) -> None:
        like = first if isinstance(first, CsvRows) else None
        self._file = file
        self._names = like.dialect.names if like else first.table().column_names
        self._delimiter = "\t" if suffix == ".tsv" else like.dialect.delimiter if like else ","
        if suffix == ".csv" and self._delimiter.isspace():
            self._delimiter = ","
        self._line_end = like.dialect.line_end if like else b"\n"
        self._has_decimal_commas = bool(like and like.dialect.decimal == ",")
        self._encoding = like.encoding if like else "utf-8"
        self._encoder: codecs.IncrementalEncoder | None = None
        if like and like.dialect.header is None:
            return
        header = like.dialect.header if like and self._is_alike(like) else None
        names = [] if header else [escape_formula(name) for name in self._names]
        cells = quoted(
            byte_strings.from_bytes([*map(byte_strings.as_bytes, names + _added_names(results, self._names))]),
            self._delimiter,
        )
        self._send(self._delimiter.encode().join([header] * bool(header) + cells.to_pylist()) + self._line_end, first)

    def write(self, rows: Rows, results: Results) -> None:
        """Write a line for each row, in the first input's style and encoding."""
        if isinstance(rows, CsvRows) and self._is_alike(rows):
            cells = [trimmed(rows.records.text, "\r\n")]
        else:
            columns = map(uuids_as_text, _aligned(rows, self._names))
            cells = [quoted(as_text(column), self._delimiter) for column in columns]
        for text in map(as_text, results.values()):
            text = pc.replace_substring(text, ".", ",") if self._has_decimal_commas else text
            cells.append(quoted(text, self._delimiter) if self._delimiter == " " or self._has_decimal_commas else text)
        cells[-1] = concatenate(cells[-1], self._line_end)
        self._send(
            byte_strings.joined(pc.binary_join_element_wise(*cells, byte_strings.scalar(self._delimiter.encode()))),
            rows,
        )

    def close(self) -> None:
        """Flush the file."""
        self._file.flush()

    def _is_alike(self, rows: CsvRows) -> bool:
        return rows.dialect.names == self._names and rows.dialect.delimiter == self._delimiter

    def _send(self, text: Any, rows: Rows) -> None:
        if self._encoding is None:  # all so far is ASCII, so either of its supersets may follow
            found = rows.encoding if isinstance(rows, CsvRows) else "utf-8"
            self._encoding = found if found in (None, WESTERN) else "utf-8"
        if self._encoding is None or self._encoding == "utf-8":
            self._file.write(text)
            return
        self._encoder = self._encoder or codecs.getincrementalencoder(self._encoding)("surrogateescape")
        try:
            self._file.write(self._encoder.encode(byte_strings.as_text(bytes(text))))
        except UnicodeEncodeError:
            cause = f"these rows cannot be written in the first input's encoding, {self._encoding}. Write --to jsonl."
            raise rows.error(cause, 0, None) from None


class JsonSink:
    """This sink writes JSON Lines. Rows that came as JSON keep their text."""

    def __init__(self, file: IO[bytes], first: Rows, results: Results) -> None:
        self._file = file
        self._added = _added_names(
            results, list(first.keys) if isinstance(first, JsonRows) else first.table().column_names
        )

    def write(self, rows: Rows, results: Results) -> None:
        """Write an object for each row, with the results as its last keys."""
        if isinstance(rows, JsonRows):
            parts: list[Any] = [_open_objects(rows, self._added)]
        else:
            table = rows.table()
            parts = [b"{"]
            if clash := [name for name in self._added if name in table.column_names]:
                raise rows.error("the first input has no such column. Put this input first.", 0, clash[0])
            for name, column in zip(table.column_names, table.columns, strict=True):
                parts += [json_key(name), as_json(column.combine_chunks()), b","]
        for name, column in zip(self._added, results.values(), strict=True):
            parts += [json_key(name), as_json(column), b","]
        parts[-1] = b"}\n"
        self._file.write(byte_strings.joined(concatenate(*parts)))

    def close(self) -> None:
        """Flush the file."""
        self._file.flush()


def _added_names(results: Results, names: list[str]) -> list[str]:
    taken = {name.casefold() for name in names}  # to a database, Cluster and cluster are one name
    return [unused_name(name, taken) for name in results]


def _aligned(rows: Rows, names: list[str]) -> list[pa.Array]:
    """Return the rows' columns in the output's order, with nulls for any that they lack."""
    table = rows.table()
    columns = [column.combine_chunks() for column in table.columns]
    if table.column_names == names:
        return columns
    aligned = [pa.nulls(len(table))] * len(names)
    try:
        for column, position in zip(columns, find_columns(table.column_names, names), strict=True):
            aligned[position] = column
    except InputError as error:
        raise rows.error(f"a column would be lost, as in the output {error.cause}", 0, None) from None
    return aligned


def _recast(column: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Return the column as another type, or None if that would change a cell."""
    if column.type == kind or column.null_count == len(column):
        return column if column.type == kind else pa.nulls(len(column), kind)
    with suppress(pa.ArrowException):
        if (recast := column.cast(kind)).cast(column.type).equals(column):
            return recast
    return None


def _open_objects(rows: JsonRows, added: list[str]) -> pa.Array:
    """Return each line up to where more keys can follow. A line that is no object goes under the key "rejected"."""
    text = rows.records.text
    is_plain = pc.all(pc.match_substring_regex(text, r"^\s*\{\s*\".*\}\s*$")).as_py()
    may_clash = pc.any(pc.match_substring_regex(text, rf'"({"|".join(added)})"\s*:')).as_py()
    if is_plain and rows.is_sound and not may_clash:
        return pc.binary_replace_slice(trimmed(text, " \t\r\n"), -1, 2**30, ",")
    lines = []
    for row, found in enumerate(rows.objects()):
        if clash := [name for name in added if name in (found or {})]:
            raise rows.error("the first rows have no such key, so it would be overwritten. Rename it.", row, clash[0])
        line = json.dumps({"rejected": rows.text(row)}) if found is None else rows.text(row).rstrip()
        lines.append(byte_strings.as_bytes(line[:-1] + "," * (found != {})))
    return byte_strings.from_bytes(lines)
