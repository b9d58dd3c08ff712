"""Reads the keys that a file names."""

import re
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from evermeans.data import keys
from evermeans.data.columns import loosely
from evermeans.errors import InputError, quote
from evermeans.streams.options import ReadOptions
from evermeans.streams.pipeline.text_columns import as_given
from evermeans.streams.readers.csv import CsvRows
from evermeans.streams.readers.csv_dialect import BOM
from evermeans.streams.readers.dispatch import unjudged_pieces
from evermeans.streams.sources.inputs import Input
from evermeans.streams.sources.prefetch import Finish

DELIMITERS = "[,;\t|]"
HEAD_LINES = 100


def read_key_list(given: Input, key: str, key_type: str | None, options: ReadOptions) -> pa.Array:
    """Return the keys in a table that has the key column, or in text with one key on each line."""
    given.allow_rereading()
    try:
        layout = _layout(given, key, ReadOptions(encoding=options.encoding, header=False, delimiter="\x1f"))
        name = key if layout.header is not False else "column_1"
        parts = []
        with closing(unjudged_pieces(given, [name], layout, Finish())) as pieces:
            for piece in pieces:
                for row, (cause, column) in piece.faults.items():
                    raise piece.rows.error(cause, row, column)
                parts.append(keys.read_keys(as_given(piece, piece.key_and_time[0], key), key)[0])
        found = pa.chunked_array(parts, pa.large_string()).combine_chunks()
        keys.joint_type(key_type, found, "string", key)
    except InputError as error:
        raise error if error.source else error.within(given.name) from None
    return found


def _layout(given: Input, key: str, as_lines: ReadOptions) -> ReadOptions:
    """Return the options for reading the file, as a table or as a list.

    A table of text has no numbers to show where its header is, so the key's name has to.
    """
    with closing(unjudged_pieces(given, [], as_lines, Finish())) as pieces:
        rows = first.rows if (first := next(pieces, None)) else None
    if not isinstance(rows, CsvRows):
        return as_lines if rows is None else ReadOptions(encoding=as_lines.encoding)
    lines = [rows.text(row) for row in range(min(len(rows), HEAD_LINES))]
    for row, line in enumerate(lines):
        if loosely(key) in [loosely(cell.strip(f' "{BOM}')) for cell in re.split(DELIMITERS, line)]:
            delimiter = found[0] if (found := re.search(DELIMITERS, line)) else as_lines.delimiter
            return replace(as_lines, header=True, delimiter=delimiter, skip_rows=int(rows.records.lines[row]) - 1)
    if 2 * sum(bool(re.search(DELIMITERS, line)) for line in lines) >= len(lines):
        raise InputError(f"this could be a table or a list, and no line names {quote(key)}. Give it that header.")
    return as_lines
