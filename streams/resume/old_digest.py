"""Computes the running hash of rows that version 0.1 saved. It may never change, or old states learn rows twice."""

import numpy as np
import pyarrow as pa
import xxhash

from evermeans.data.arrow import decoded, to_flags
from evermeans.kernels.runtime.arrays import read_only
from evermeans.streams.readers import byte_strings
from evermeans.streams.readers.piece import Rows
from evermeans.streams.readers.scanning import has_carriage_return
from evermeans.streams.writers.cells import as_text


class Digest:
    """A digest is one hash of all the rows that have been added to it, however they were cut into pieces."""

    def __init__(self) -> None:
        self.rows = 0
        self._names = ""
        self._counts: dict[str, int] = {}
        self._streams: dict[str, xxhash.xxh3_128] = {}
        self._garbled_lines = xxhash.xxh3_128()

    @property
    def value(self) -> str:
        """Return the hash of the rows so far."""
        streams = [(name, stream.hexdigest()) for name, stream in sorted(self._streams.items())]
        return xxhash.xxh3_128_hexdigest(ascii((self._names, streams)).encode())

    def add(self, rows: Rows) -> None:
        """Take in the next rows."""
        if not len(rows):
            return
        self.note_names(rows)
        self.rows += len(rows)
        content = rows.content()[1]
        if isinstance(content, pa.RecordBatch):
            for position, column in enumerate(content.columns):
                self._add_column(str(position), column)
        else:
            lines = bytes(_lines_of(content))
            self._update("lines", lines)
            self._garbled_lines.update(byte_strings.as_bytes(lines.decode("cp1252", "surrogateescape")))

    @property
    def garbled_value(self) -> str:
        """Return what version 0.1 saved for UTF-8 text with a long ASCII start, which it took for Windows-1252."""
        twin = Digest()
        twin._names = self._names
        twin._streams = {"lines": self._garbled_lines}
        return twin.value

    def value_with(self, line: bytes) -> str:
        """Return what `value` would be after one more line of text."""
        twin = Digest()
        twin._names = self._names
        twin._streams = {name: stream.copy() for name, stream in self._streams.items()}
        twin._update("lines", line + b"\n")
        return twin.value

    def note_names(self, rows: Rows) -> None:
        """Take the columns' names from these rows, unless it has them already."""
        self._names = self._names or ascii(list(rows.content()[0]))

    def _add_column(self, name: str, column: pa.Array) -> None:
        column = decoded(column)
        if pa.types.is_string_view(column.type):
            column = column.cast(pa.large_string())
        gaps = np.flatnonzero(to_flags(column.is_null())) if column.null_count else np.empty(0, np.int64)
        self._update(f"{name} gaps", gaps + self._count(name, len(column)))
        kind = column.type
        column = column.drop_null() if column.null_count else column
        if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            self._add_column(f"{name} items", column.flatten())
        elif pa.types.is_primitive(kind) and not (pa.types.is_boolean(kind) or pa.types.is_null(kind)):
            size = kind.byte_width
            self._update(
                name, column.buffers()[1].slice(column.offset * size, len(column) * size) if len(column) else b""
            )
        else:
            text = as_text(column)
            self._update(name, byte_strings.joined(text))
            self._update(f"{name} lengths", np.diff(byte_strings.unpack(text)[1]))

    def _count(self, name: str, more: int) -> int:
        """Count more values for that column, and return how many it had before."""
        self._counts[name] = self._counts.get(name, 0) + more
        return self._counts[name] - more

    def _update(self, name: str, data: object) -> None:
        self._streams.setdefault(name, xxhash.xxh3_128()).update(data)  # type: ignore[arg-type]


def first_row_hash(rows: Rows) -> str:
    """Return the digest of the first of these rows alone."""
    digest = Digest()
    digest.add(rows[:1])
    return digest.value


def _lines_of(records: pa.Array) -> bytes | pa.Buffer:
    text = byte_strings.joined(records)
    has_returns = has_carriage_return(read_only(np.frombuffer(text, np.uint8)))
    return bytes(text).replace(b"\r\n", b"\n").replace(b"\r", b"\n") if has_returns else text
