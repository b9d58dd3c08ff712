"""Arrow arrays of byte strings, seen as the offsets and bytes that compiled scans work on."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from evermeans.kernels.runtime.arrays import Bytes, Indices, read_only


def unpack(array: pa.Array) -> tuple[Bytes, Indices]:
    _, offsets, data = array.buffers()
    return read_only(np.frombuffer(data or b"", np.uint8)), read_only(
        np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
    )


def pack(data: bytes | Bytes, offsets: Indices) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def from_bytes(values: Sequence[bytes]) -> pa.Array:
    """What `pa.array` gives, without its import of pandas."""
    return pack(b"".join(values), np.cumsum([0, *map(len, values)], dtype=np.int32))


def scalar(value: bytes) -> pa.Scalar:
    return from_bytes([value])[0]


def joined(array: pa.Array) -> pa.Buffer:
    """All the strings end to end, without a copy."""
    data, offsets = unpack(array)
    return pa.py_buffer(data[offsets[0] : offsets[-1]])


def as_file(array: pa.Array) -> pa.BufferReader:
    """A copy in Arrow's own memory: a parser's thread that lets go of Python's at exit aborts the process."""
    text = joined(array)
    copy = pa.allocate_buffer(len(text))
    pa.FixedSizeBufferWriter(copy).write(text)
    return pa.BufferReader(copy)


def as_text(value: bytes) -> str:
    """Bytes that are not UTF-8 survive this, and `as_bytes` gives them back."""
    return value.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
