"""Turns UUIDs into the text that people and databases write."""

import binascii

import numpy as np
import pyarrow as pa

DASH_PLACES = [8, 12, 16, 20]  # among the 32 digits
TEXT_LENGTH = 36


def uuids_as_text(column: pa.Array) -> pa.Array:
    """Return a column of UUIDs as lower-case text with dashes, and any other column as it is."""
    if getattr(column.type, "extension_name", None) != "arrow.uuid":
        return column
    raw = memoryview(column.buffers()[1] or b"")[16 * column.offset : 16 * (column.offset + len(column))]
    digits = np.frombuffer(binascii.hexlify(raw), np.uint8).reshape(-1, 32)
    text = np.insert(digits, DASH_PLACES, ord("-"), axis=1).tobytes()
    offsets = TEXT_LENGTH * np.arange(len(column) + 1, dtype=np.int64)
    validity = column.is_valid().buffers()[1] if column.null_count else None
    return pa.Array.from_buffers(pa.large_string(), len(column), [validity, pa.py_buffer(offsets), pa.py_buffer(text)])
