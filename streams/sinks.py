"""Writes input rows back, each with its cluster and distance, in each output format."""

import codecs
import json
from contextlib import suppress
from typing import IO, Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from evermeans.arrow import from_numpy
from evermeans.columns import find_columns
from evermeans.errors import InputError
from evermeans.kernels.arrays import Doubles, Indices
from evermeans.streams import binary
from evermeans.streams.cells import as_json, as_text, concatenate, inert, json_key, quoted, trimmed
from evermeans.streams.csv_reader import CsvRows
from evermeans.streams.json_reader import JsonRows
from evermeans.streams.outputs import SUFFIXES
from evermeans.streams.piece import Rows
from evermeans.streams.screening import Screened
from evermeans.streams.selection import unused_name

ADDED = ("cluster", "distance")


class Sink(Protocol):
    def write(self, rows: Rows, labels: Indices, distances: Doubles) -> None: ...

    def close(self) -> None: ...


class Labeller:
    """Writes in the format asked for, or else the one that the file's suffix or the first rows suggest."""

    def __init__(self, file: IO[bytes], output_format: str | None, suffix: str) -> None:
        self._file, self._format, self._suffix = file, output_format or SUFFIXES.get(suffix), suffix
        self._sink: Sink | None = None

    def write(self, parts: list[Screened], labels: Indices, distances: Doubles) -> None:
        for part in parts:
            assert part.rows is not None
            try:
                self._sink = self._sink or self._open(part.rows)
                self._sink.write(part.rows, labels[: len(part)], distances[: len(part)])
            except InputError as error:
                raise error.within(part.source) from None
            except pa.ArrowException as error:
                raise InputError(f"these rows cannot be written in this format: {error}", source=part.source) from None
            labels, distances = labels[len(part) :], distances[len(part) :]

    def close(self) -> None:
        if self._sink:
            self._sink.close()

    def _open(self, first: Rows) -> Sink:
        chosen = self._format or first.format
        if chosen == "csv":
            return CsvSink(self._file, first, self._suffix)
        if chosen == "jsonl":
            return JsonSink(self._file, first)
        is_arrow_file = chosen == "arrow" and self._suffix in (".arrow", ".feather")
        return TableSink(self._file, first, "arrow-file" if is_arrow_file else chosen)


class TableSink:
    def __init__(self, file: IO[bytes], first: Rows, output_format: str) -> None:
        import pyarrow.parquet

        self._schema = schema = first.table().schema
        for name, kind in zip(_added_names(schema.names), (pa.int32(), pa.float64()), strict=True):
            schema = schema.append(pa.field(name, kind))
        if notes := schema.pandas_metadata:  # which may say that all the columns' names are numbers
            schema = schema.with_metadata(schema.metadata | {b"pandas": json.dumps(notes | {"column_indexes": []})})
        writers = {"parquet": pyarrow.parquet.ParquetWriter, "arrow": pa.ipc.new_stream, "arrow-file": pa.ipc.new_file}
        self._writer, self._labelled = writers[output_format](file, schema), schema

    def write(self, rows: Rows, labels: Indices, distances: Doubles) -> None:
        columns = _aligned(rows, self._schema.names)
        for position, field in enumerate(self._schema):
            if (column := _recast(columns[position], field.type)) is None:
                cause = f"this was {field.type} and is now {columns[position].type}. Write --to csv or --to jsonl."
                raise rows.error(cause, 0, field.name)
            columns[position] = column
        self._writer.write_table(pa.table([*columns, *_results(labels, distances)], schema=self._labelled))

    def close(self) -> None:
        self._writer.close()


class CsvSink:
    """Rows laid out like the first ones keep their very bytes. Others are written cell by cell."""

    def __init__(self, file: IO[bytes], first: Rows, suffix: str) -> None:
        like = first if isinstance(first, CsvRows) else None
        self._file, self._names = file, like.dialect.names if like else first.table().column_names
        self._delimiter = "\t" if suffix == ".tsv" else like.dialect.delimiter if like else ","
        if suffix == ".csv" and self._delimiter.isspace():
            self._delimiter = ","
        self._line_end = like.dialect.line_end if like else b"\n"
        self._has_decimal_commas = bool(like and like.dialect.decimal == ",")
        self._encoding = codecs.lookup(like.encoding if like else "utf-8").name
        self._encoder = codecs.getincrementalencoder(self._encoding)("surrogateescape")
        if like and like.dialect.header is None:
            return
        header = like.dialect.header if like and self._is_alike(like) else None
        names = [] if header else [inert(name) for name in self._names]
        cells = quoted(binary.from_bytes([*map(binary.as_bytes, names + _added_names(self._names))]), self._delimiter)
        self._send(self._delimiter.encode().join([header] * bool(header) + cells.to_pylist()) + self._line_end, first)

    def write(self, rows: Rows, labels: Indices, distances: Doubles) -> None:
        if isinstance(rows, CsvRows) and self._is_alike(rows):
            cells = [trimmed(rows.records.text, "\r\n")]
        else:
            cells = [quoted(as_text(column), self._delimiter) for column in _aligned(rows, self._names)]
        cluster, distance = (as_text(column) for column in _results(labels, distances))
        if self._has_decimal_commas:
            distance = pc.replace_substring(distance, ".", ",")
        if self._delimiter == " " or self._has_decimal_commas:
            cluster, distance = quoted(cluster, self._delimiter), quoted(distance, self._delimiter)
        cells += [cluster, concatenate(distance, self._line_end)]
        self._send(binary.joined(pc.binary_join_element_wise(*cells, binary.scalar(self._delimiter.encode()))), rows)

    def close(self) -> None:
        self._file.flush()

    def _is_alike(self, rows: CsvRows) -> bool:
        return rows.dialect.names == self._names and rows.dialect.delimiter == self._delimiter

    def _send(self, text: Any, rows: Rows) -> None:
        try:
            self._file.write(text if self._encoding == "utf-8" else self._encoder.encode(binary.as_text(bytes(text))))
        except UnicodeEncodeError:
            cause = f"these rows cannot be written in the first input's encoding, {self._encoding}. Write --to jsonl."
            raise rows.error(cause, 0, None) from None


class JsonSink:
    def __init__(self, file: IO[bytes], first: Rows) -> None:
        self._file = file
        self._added = _added_names(list(first.keys) if isinstance(first, JsonRows) else first.table().column_names)

    def write(self, rows: Rows, labels: Indices, distances: Doubles) -> None:
        if isinstance(rows, JsonRows):
            parts: list[Any] = [_open_objects(rows, self._added)]
        else:
            table, parts = rows.table(), [b"{"]
            if clash := [name for name in self._added if name in table.column_names]:
                raise rows.error("the first input has no such column. Put this input first.", 0, clash[0])
            for name, column in zip(table.column_names, table.columns, strict=True):
                parts += [json_key(name), as_json(column.combine_chunks()), b","]
        cluster, distance = (as_json(column) for column in _results(labels, distances))
        parts += [json_key(self._added[0]), cluster, b"," + json_key(self._added[1]), distance, b"}\n"]
        self._file.write(binary.joined(concatenate(*parts)))

    def close(self) -> None:
        self._file.flush()


def _added_names(names: list[str]) -> list[str]:
    taken = {name.casefold() for name in names}  # to a database, Cluster and cluster are one name
    return [unused_name(name, taken) for name in ADDED]


def _results(labels: Indices, distances: Doubles) -> list[pa.Array]:
    known = None if labels.min() >= 0 else labels >= 0
    return [from_numpy(labels, known), from_numpy(distances, known)]


def _aligned(rows: Rows, names: list[str]) -> list[pa.Array]:
    """The rows' columns in the output's order, with nulls for any that they lack."""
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
    """The column as another type, if that changes no cell."""
    if column.type == kind or column.null_count == len(column):
        return column if column.type == kind else pa.nulls(len(column), kind)
    with suppress(pa.ArrowException):
        if (recast := column.cast(kind)).cast(column.type).equals(column):
            return recast
    return None


def _open_objects(rows: JsonRows, added: list[str]) -> pa.Array:
    """Each line up to where more keys can follow. A line that is no object goes under the key "rejected"."""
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
        lines.append(binary.as_bytes(line[:-1] + "," * (found != {})))
    return binary.from_bytes(lines)
