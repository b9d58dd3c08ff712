"""Turns columns into the bytes of CSV cells and JSON values."""

import csv
import io
import json
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from evermeans.data.arrow import decoded
from evermeans.data.uuids import uuids_as_text
from evermeans.streams.readers import byte_strings


def as_csv(rows: list[list[Any]]) -> bytes:
    """Return a few rows as lines of CSV."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return byte_strings.as_bytes(text.getvalue())


def escape_formula(text: str) -> str:
    """Return the text in a form that a spreadsheet will not run as a formula."""
    return "'" + text if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else text


def escape_formulas(cells: pa.Array) -> tuple[pa.Array, int]:
    """Return a column of text with its formulas escaped, and their count. A signed number is no formula."""
    is_risky = pc.and_not(
        pc.match_substring_regex(cells, r"^ *[-=+@\t\r\n]"), pc.match_substring_regex(cells, r"^[-+][\d.]+$")
    )
    count = pc.sum(is_risky).as_py() or 0
    return pc.if_else(is_risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells) if count else cells, count


def quoted(cells: pa.Array, delimiter: str) -> pa.Array:
    """Put quotes round just the cells that need them."""
    needs = pc.match_substring_regex(cells, r'["\s]|^$' if delimiter == " " else rf'["\r\n\x{ord(delimiter):02x}]')
    if not pc.any(needs).as_py():
        return cells
    mark = byte_strings.scalar(b'"')
    wrapped = pc.binary_join_element_wise(mark, pc.replace_substring(cells, '"', '""'), mark, byte_strings.scalar(b""))
    return pc.if_else(needs, wrapped, cells)


def concatenate(*parts: pa.Array | bytes) -> pa.Array:
    """Join the parts row by row. A part that is bytes goes into every row."""
    scalars = [byte_strings.scalar(part) if isinstance(part, bytes) else part for part in parts]
    return pc.binary_join_element_wise(*scalars, byte_strings.scalar(b""))


def trimmed(text: pa.Array, characters: str) -> pa.Array:
    """Return the cells without any of those characters at their ends."""
    return pc.ascii_rtrim(text.view(pa.string()), characters).view(pa.binary())


def as_text(column: pa.Array, null: bytes = b"") -> pa.Array:
    """Return each cell as the bytes of its text, with `null` for a null."""
    column = _plain(column)
    kind = column.type
    if pa.types.is_nested(kind):
        return pc.if_else(column.is_valid(), as_json(column), byte_strings.scalar(null))
    if not ("binary" in str(kind) or pa.types.is_duration(kind)):  # a cast would give raw bytes, or drop the unit
        with suppress(pa.ArrowException):
            text = column.cast(pa.string()).view(pa.binary())
            return pc.coalesce(text, byte_strings.scalar(null)) if text.null_count else text
    cells = (value.hex() if isinstance(value, bytes) else value for value in column.to_pylist())
    return byte_strings.from_bytes([null if cell is None else str(cell).encode() for cell in cells])


def _plain(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else decoded(column)


def json_key(name: str) -> bytes:
    """Return the name as a JSON key, with its colon."""
    return json.dumps(name).encode() + b":"


def as_json(column: pa.Array) -> pa.Array:
    """Return each cell as the bytes of a JSON value."""
    column = _plain(uuids_as_text(column))
    kind = column.type
    if pa.types.is_floating(kind):  # JSON has no NaN or infinity
        column = pc.if_else(pc.is_finite(column.cast(pa.float64())), column, pa.nulls(len(column), kind))
    if (
        pa.types.is_floating(kind)
        or pa.types.is_integer(kind)
        or pa.types.is_decimal(kind)
        or pa.types.is_boolean(kind)
    ):
        return as_text(column, b"null")
    if pa.types.is_nested(kind):
        return byte_strings.from_bytes([json.dumps(cell, default=str).encode() for cell in column.to_pylist()])
    text = as_text(column)
    if pc.any(pc.match_substring_regex(text, r'["\\\x00-\x1f]')).as_py():
        text = byte_strings.from_bytes(
            [json.dumps(cell.decode(), ensure_ascii=False).encode() for cell in text.to_pylist()]
        )
    else:
        text = concatenate(b'"', text, b'"')
    return pc.if_else(column.is_valid(), text, byte_strings.scalar(b"null"))
