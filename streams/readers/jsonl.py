"""Reads JSON Lines: pyarrow takes clean pieces, and Python's parser finds what is wrong with the others."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from evermeans.data.columns import loosely
from evermeans.errors import InputError, printable, quote
from evermeans.streams.readers import byte_strings
from evermeans.streams.readers.csv_dialect import SAMPLE_RECORDS
from evermeans.streams.readers.piece import Piece, not_a_number
from evermeans.streams.readers.records import Records, read_records, split
from evermeans.streams.readers.scanning import NO_QUOTES
from evermeans.streams.readers.selection import Kind, Selection, late_number
from evermeans.streams.sources.feed import Feed

FIRST_LINES = 20  # that tell JSON Lines from a table


@dataclass(frozen=True)
class JsonRows:
    """These are `Rows` of JSON Lines."""

    records: Records
    keys: tuple[str, ...]  # of the first rows
    types: dict[str, pa.DataType]  # of the features, which may look like integers for a while
    is_sound: bool  # whether every line is known to be an object
    format = "jsonl"

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, part: slice) -> "JsonRows":
        return replace(self, records=self.records[part])

    def error(self, cause: str, row: int, column: str | None) -> InputError:
        """Return an error that names the row's line."""
        return InputError(cause, column=column, line=int(self.records.lines[row]))

    def text(self, row: int) -> str:
        """Return the row's line as it came."""
        return self.records.line(row)

    def content(self) -> tuple[Sequence[str], pa.Array]:
        """Return no names, since each line has its own, and the lines as they came."""
        return (), self.records.text

    def objects(self) -> list[dict[str, Any] | None]:
        """Parse each line, with None for one that is not an object."""
        return [_parse(line) for line in self.records.text.to_pylist()]

    def table(self) -> pa.Table:
        """Return a table that has a column for each key."""
        # Not by pyarrow's parser, which would turn text that looks like a date into a timestamp.
        objects = [found or {} for found in self.objects()]
        columns = {}
        for key in dict.fromkeys([*self.keys, *(key for found in objects for key in found)]):
            values = [found.get(key) for found in objects]
            if key in self.types:
                columns[key] = pa.array(
                    [_as_floats(value) if _fits(value, self.types[key]) else None for value in values], self.types[key]
                )
            else:
                columns[key] = _any_column(values)
        return pa.table(columns)


class JsonReader:
    """This reads one input of JSON Lines. The lines in `head` settle its columns and their types."""

    def __init__(self, head: bytes, selection: Selection, missing: list[str]) -> None:
        objects = [
            found for line in split(head, NO_QUOTES, 1)[0].text[:SAMPLE_RECORDS].to_pylist() if (found := _parse(line))
        ]
        if not objects:
            raise InputError("expected JSON Lines, with one whole object on each line.", line=1)
        self._missing = set(missing)
        self._selection = selection
        self._keys = list(dict.fromkeys(key for found in objects for key in found))
        present = set(map(loosely, self._keys))
        self._keys += [name for name in selection.columns or () if loosely(name) not in present]
        values = [[found[key] for found in objects if not self._is_missing(found.get(key))] for key in self._keys]
        numbers = [sum(map(_is_numeric, column)) for column in values]
        self._choice = selection.choose(
            self._keys, [Kind.of(n, len(v) - n) for n, v in zip(numbers, values, strict=True)]
        )
        self._types = {
            self._keys[position]: pa.list_(pa.float64())
            if any(isinstance(v, list) for v in values[position])
            else pa.float64()
            for position in self._choice.numeric
        }
        self._key_and_time = [self._keys[position] for position in self._choice.key_and_time]
        self._key_and_time_types = {
            self._keys[position]: pa.int64() if all(type(v) is int for v in values[position]) else pa.string()
            for position in self._choice.key_and_time
        }
        self._settled = set(self._keys) - {self._keys[position] for position in self._choice.watched}

    def pieces(self, feed: Feed) -> Iterator[Piece]:
        """Yield all the feed's rows."""
        for records in read_records(feed, NO_QUOTES):
            yield self._read_clean(records) or self._read_with_care(records)

    def _read_clean(self, records: Records) -> Piece | None:
        """Parse the records with pyarrow, or return None if they need more care."""
        longest = int(np.diff(byte_strings.unpack(records.text)[1]).max())
        try:
            table = pyarrow.json.read_json(
                byte_strings.as_file(records.text),
                pyarrow.json.ReadOptions(block_size=max(2**19, 2 * longest)),
                pyarrow.json.ParseOptions(explicit_schema=pa.schema(self._types | self._key_and_time_types)),
            )
            unsettled = [field for field in table.schema if self._is_watched(field.name)]
        except (pa.ArrowException, UnicodeError):
            return None
        if table.num_rows != len(records) or any(table[field.name].null_count < len(table) for field in unsettled):
            return None
        numbers, key_and_time = (
            [table[key].combine_chunks() for key in keys] for keys in (self._types, self._key_and_time)
        )
        return Piece(
            self._rows(records, is_sound=True),
            self._choice,
            numbers,
            [column.cast(pa.string()).view(pa.binary()) for column in key_and_time],
        )

    def _read_with_care(self, records: Records) -> Piece:
        """Parse the records one by one, noting each bad row."""
        records = records.where(np.array([bool(line.strip()) for line in records.text.to_pylist()]))
        rows = self._rows(records, is_sound=False)
        piece = Piece(rows, self._choice, [])
        columns: dict[str, list[Any]] = {key: [None] * len(records) for key in self._types}
        for row, found in enumerate(objects := rows.objects()):
            if found is None:
                piece.faults[row] = f"expected a JSON object, found {quote(records.line(row))}.", None
            for key, value in (found or {}).items():
                if key not in columns:
                    if _is_numeric(value) and self._is_watched(key):
                        raise rows.error(late_number(key), row, key)
                elif _fits(value, self._types[key]):
                    columns[key][row] = value
                elif not self._is_missing(value):
                    piece.faults.setdefault(row, (not_a_number(printable(json.dumps(value)[:60]), quote(key)), key))
        piece.numbers = [pa.array(_as_floats(column), self._types[key]) for key, column in columns.items()]
        piece.key_and_time = [
            byte_strings.from_bytes([_as_key_or_time((found or {}).get(key)) for found in objects])
            for key in self._key_and_time
        ]
        return piece

    def _rows(self, records: Records, is_sound: bool) -> JsonRows:
        return JsonRows(records, tuple(self._keys), self._types, is_sound)

    def _is_missing(self, value: Any) -> bool:
        return value is None or (isinstance(value, str) and value.strip() in self._missing)

    def _is_watched(self, key: str) -> bool:
        return key not in self._settled and self._selection.is_watching(key)


def is_json_lines(head: bytes) -> bool:
    """Tell whether text starts with an object, or has mostly objects under a comment or a broken first line."""
    if re.match(rb"\s*\{", head):
        return True
    lines = [line for line in head.split(b"\n", FIRST_LINES)[:FIRST_LINES] if line.strip()]
    return 2 * sum(_parse(line) is not None for line in lines) >= len(lines)


def _parse(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(byte_strings.as_text(line)), dict):
            return found
    return None


def _as_key_or_time(value: Any) -> bytes:
    return str(value).encode(errors="surrogatepass") if type(value) in (int, float, str) else b""


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(item is None or type(item) in (int, float) for item in value)
    return type(value) in (int, float)


def _fits(value: Any, kind: pa.DataType) -> bool:
    return _is_numeric(value) and isinstance(value, list) == bool(pa.types.is_list(kind))


def _any_column(values: list[Any]) -> pa.Array:
    """Return the values as a column of their own type, or of text if they are a mix or nothing but nulls."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        kinds = {float if type(value) is int else type(value) for value in values if value is not None}
        if len(kinds) == 1:
            return pa.array(values)
    texts = (value if value is None or isinstance(value, str) else json.dumps(value) for value in values)
    return pa.array([text and text.encode(errors="backslashreplace") for text in texts], pa.string())


def _as_floats(value: Any) -> Any:
    """Turn integers into floats by way of text, since one too large for float64 has to come out infinite."""
    if isinstance(value, list):
        return [_as_floats(item) for item in value]
    return float(str(value)) if isinstance(value, int) else value
