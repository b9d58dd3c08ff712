"""Writes input rows back, each with its cluster and distance, in each output format."""

import codecs
import json
from typing import IO, Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from evermeans.arrow import from_numpy
from evermeans.columns import find_columns
from evermeans.errors import InputError
from evermeans.kernels.arrays import Doubles, Indices
from evermeans.streams import binary
from evermeans.streams.csv_reader import CsvRows
from evermeans.streams.csv_text import inert, quoted
from evermeans.streams.json_reader import JsonRows
from evermeans.streams.piece import Rows
from evermeans.streams.selection import unused_name

ADDED = ("cluster", "distance")


class Sink(Protocol):
    def write(self, rows: Rows, labels: Indices, distances: Doubles) -> None: ...

    def close(self) -> None: ...


def open_sink(file: IO[bytes], output_format: str, first: Rows, delimiter: str | None) -> Sink:
    """A sink whose columns are those of the first rows. `delimiter` is for CSV, and None follows the input."""
    if output_format == "csv":
        return CsvSink(file, first, delimiter)
    return JsonSink(file, first) if output_format == "jsonl" else TableSink(file, first, output_format)


class TableSink:
    def __init__(self, file: IO[bytes], first: Rows, output_format: str) -> None:
        import pyarrow.parquet

        self._schema = schema = first.table().schema
        for name, kind in zip(_added_names(schema.names), (pa.int32(), pa.float64()), strict=True):
            schema = schema.append(pa.field(name, kind))
        writers = {"parquet": pyarrow.parquet.ParquetWriter, "arrow": pa.ipc.new_stream, "arrow-file": pa.ipc.new_file}
        self._writer, self._labelled = writers[output_format](file, schema), schema

    def write(self, rows: Rows, labels: Indices, distances: Doubles) -> None:
        columns = _aligned(rows, self._schema.names)
        for position, field in enumerate(self._schema):
            try:
                columns[position] = columns[position].cast(field.type)
            except pa.ArrowException:
                cause = f"this was {field.type} and is now {columns[position].type}. Write --to csv or --to jsonl."
                raise rows.error(cause, 0, field.name) from None
        self._writer.write_table(pa.table([*columns, *_results(labels, distances)], schema=self._labelled))

    def close(self) -> None:
        self._writer.close()


class CsvSink:
    """Rows laid out like the first ones keep their very bytes. Others are written cell by cell."""

    def __init__(self, file: IO[bytes], first: Rows, delimiter: str | None) -> None:
        like = first if isinstance(first, CsvRows) else None
        self._file, self._names = file, like.dialect.names if like else first.table().column_names
        self._delimiter = delimiter or (like.dialect.delimiter if like else ",")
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
            cells = [_trimmed(rows.records.text, "\r\n")]
        else:
            cells = [quoted(_as_text(column), self._delimiter) for column in _aligned(rows, self._names)]
        cluster, distance = (_as_text(column) for column in _results(labels, distances))
        if self._has_decimal_commas:
            distance = pc.replace_substring(distance, ".", ",")
        if self._delimiter == " " or self._has_decimal_commas:
            cluster, distance = quoted(cluster, self._delimiter), quoted(distance, self._delimiter)
        cells += [cluster, _concatenate(distance, self._line_end)]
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
                parts += [_json_key(name), _as_json(column.combine_chunks()), b","]
        cluster, distance = (_as_json(column) for column in _results(labels, distances))
        parts += [_json_key(self._added[0]), cluster, b"," + _json_key(self._added[1]), distance, b"}\n"]
        self._file.write(binary.joined(_concatenate(*parts)))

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


def _concatenate(*parts: pa.Array | bytes) -> pa.Array:
    scalars = [binary.scalar(part) if isinstance(part, bytes) else part for part in parts]
    return pc.binary_join_element_wise(*scalars, binary.scalar(b""))


def _trimmed(text: pa.Array, characters: str) -> pa.Array:
    return pc.ascii_rtrim(text.view(pa.string()), characters).view(pa.binary())


def _as_text(column: pa.Array, null: bytes = b"") -> pa.Array:
    if pa.types.is_nested(column.type):
        return _as_json(column)
    try:
        text = column.cast(pa.string()).view(pa.binary())
    except pa.ArrowException:  # bytes that are not text, or a type with no cast
        cells = (value.hex() if isinstance(value, bytes) else value for value in column.to_pylist())
        return binary.from_bytes([null if cell is None else str(cell).encode() for cell in cells])
    return pc.coalesce(text, binary.scalar(null)) if text.null_count else text


def _open_objects(rows: JsonRows, added: list[str]) -> pa.Array:
    """Each line up to where more keys can follow. A line that is no object goes under the key "rejected"."""
    text = rows.records.text
    is_plain = pc.all(pc.match_substring_regex(text, r"^\s*\{\s*\".*\}\s*$")).as_py()
    may_clash = pc.any(pc.match_substring_regex(text, rf'"({"|".join(added)})"\s*:')).as_py()
    if is_plain and rows.is_sound and not may_clash:
        return pc.binary_replace_slice(_trimmed(text, " \t\r\n"), -1, 2**30, ",")
    lines = []
    for row, found in enumerate(rows.objects()):
        if clash := [name for name in added if name in (found or {})]:
            raise rows.error("the first rows have no such key, so it would be overwritten. Rename it.", row, clash[0])
        line = json.dumps({"rejected": rows.text(row)}) if found is None else rows.text(row).rstrip()
        lines.append(binary.as_bytes(line[:-1] + "," * (found != {})))
    return binary.from_bytes(lines)


def _json_key(name: str) -> bytes:
    return json.dumps(name).encode() + b":"


def _as_json(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_floating(kind):  # JSON has no NaN or infinity
        column = pc.if_else(pc.is_finite(column.cast(pa.float64())), column, pa.nulls(len(column), kind))
    if (
        pa.types.is_floating(kind)
        or pa.types.is_integer(kind)
        or pa.types.is_decimal(kind)
        or pa.types.is_boolean(kind)
    ):
        return _as_text(column, b"null")
    if pa.types.is_nested(kind):
        return binary.from_bytes([json.dumps(cell, default=str).encode() for cell in column.to_pylist()])
    text = _as_text(column)
    if pc.any(pc.match_substring_regex(text, r'["\\\x00-\x1f]')).as_py():
        text = binary.from_bytes([json.dumps(cell.decode(), ensure_ascii=False).encode() for cell in text.to_pylist()])
    else:
        text = _concatenate(b'"', text, b'"')
    return pc.if_else(column.is_valid(), text, binary.scalar(b"null"))
