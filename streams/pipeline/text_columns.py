"""Reads keys and times from a text input, whose cells come as bytes and have no types."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from evermeans.data.arrow import to_numpy
from evermeans.data.checks import Fault
from evermeans.data.keys import are_missing, pick
from evermeans.errors import InputError, quote
from evermeans.streams.readers import byte_strings
from evermeans.streams.readers.piece import Piece

ROUNDED = r"^-?\d([.,]\d+)?E\+\d\d$"  # what a spreadsheet makes of a long number


def is_text(piece: Piece) -> bool:
    """Return whether the piece was read from text, and not from typed columns."""
    return not isinstance(piece.rows.content()[1], pa.RecordBatch)


def as_given(piece: Piece, column: pa.Array, name: str) -> pa.Array:
    """Return a piece's key or time column as a caller of the library would give it: text as trimmed strings."""
    if not is_text(piece):
        return column
    try:
        return pc.utf8_trim_whitespace(column.cast(pa.string()))
    except pa.ArrowInvalid:
        row = next(
            row
            for row, cell in enumerate(column.to_pylist())
            if cell and byte_strings.as_text(cell) != cell.decode(errors="replace")
        )
        raise InputError("this is not text in the input's encoding. Name its --encoding.", row, name) from None


def type_of_keys(keys: pa.Array, name: str) -> tuple[str, list[Fault]]:
    """Return the type that these keys are written in, and a fault for each that a spreadsheet has rounded."""
    missing = are_missing(keys)
    if _are_integers(pick(keys, ~missing) if missing.any() else keys):
        return "int64", []
    rows = to_numpy(pc.indices_nonzero(pc.match_substring_regex(keys, ROUNDED)), 0).tolist()
    advice = "is a key that has lost digits. Save the column as text."
    return "string", [Fault(row, f"{quote(keys[row].as_py())} {advice}", name) for row in rows]


def _are_integers(texts: pa.Array) -> bool:
    """Return whether they are written as whole numbers are, so that 007 stays text."""
    with suppress(pa.ArrowInvalid):
        return bool(texts.cast(pa.int64()).cast(pa.large_string()).equals(texts))
    return False
