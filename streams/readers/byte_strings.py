"""Shows Arrow arrays of byte strings as the offsets and bytes that compiled scans work on."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from evermeans.kernels.runtime.arrays import Bytes, Indices, read_only


def unpack(array: pa.Array) -> tuple[Bytes, Indices]:
    """Return the array's bytes and its strings' offsets, without a copy."""
    _, offsets, data = array.buffers()
    return read_only(np.frombuffer(data or b"", np.uint8)), read_only(
        np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
    )


def pack(data: bytes | Bytes, offsets: Indices) -> pa.Array:
    """Return the array of the strings between these offsets, without a copy."""
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def from_bytes(values: Sequence[bytes]) -> pa.Array:
    """Return what `pa.array` would, without its import of pandas."""
    return pack(b"".join(values), np.cumsum([0, *map(len, values)], dtype=np.int32))


def scalar(value: bytes) -> pa.Scalar:
    """Return the bytes as an Arrow scalar."""
    return from_bytes([value])[0]


def joined(array: pa.Array) -> pa.Buffer:
    """Return all the strings end to end, without a copy."""
    data, offsets = unpack(array)
    return pa.py_buffer(data[offsets[0] : offsets[-1]])


def as_file(array: pa.Array) -> pa.BufferReader:
    """Return the strings as a file for pyarrow to parse.

    It is a copy in Arrow's own memory: a parser's thread that lets go of Python's at exit aborts the process.
    """
    text = joined(array)
    copy = pa.allocate_buffer(len(text))
    pa.FixedSizeBufferWriter(copy).write(text)
    return pa.BufferReader(copy)


def as_text(value: bytes) -> str:
    """Decode UTF-8, so that other bytes survive and `as_bytes` gives them back."""
    return value.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    """Encode text as UTF-8, undoing `as_text`."""
    return text.encode(errors="surrogateescape")
