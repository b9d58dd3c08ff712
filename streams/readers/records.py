"""Cuts UTF-8 text into records, and numbers them by line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from evermeans.data.arrow import from_numpy
from evermeans.errors import InputError
from evermeans.kernels.runtime.arrays import Flags, Indices, Longs
from evermeans.streams.options import MOST_RECORD_BYTES, PIECE_BYTES
from evermeans.streams.readers import byte_strings
from evermeans.streams.readers.scanning import find_records, split_fields, tidy_records
from evermeans.streams.sources.feed import Feed
from evermeans.streams.sources.prefetch import POLL_SECONDS

PIECE_RECORDS = 2**18
MISSING_LINE_END = b"\r"  # for a last line that has none; the rarest kind, so that it shows


@dataclass(frozen=True)
class Records:
    """These are records of text, each with the number of its first line. Quotes let a record span lines."""

    text: pa.Array  # each with its line end
    lines: Longs

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, part: slice) -> "Records":
        return Records(self.text[part], self.lines[part])

    def where(self, keep: Flags) -> "Records":
        """Return the records that `keep` marks."""
        return self if keep.all() else Records(self.text.take(from_numpy(np.flatnonzero(keep))), self.lines[keep])

    def line(self, row: int) -> str:
        """Return one record's text, without its line end."""
        return byte_strings.as_text(self.text[int(row)].as_py()).rstrip("\r\n")

    def tidy(self, delimiter: str, width: int) -> tuple["Records", Indices, Indices]:
        """Return the records with exactly `width` fields, how many each had, and how many less trailing blanks."""
        data, offsets = byte_strings.unpack(self.text)
        out = np.empty(int(offsets[-1] - offsets[0]) + len(self) * (width + 1), np.uint8)
        ends = np.zeros(len(self) + 1, np.int32)
        counts, used = np.empty((2, len(self)), np.int32)
        tidy_records(data, offsets, ord(delimiter), width, out, ends[1:], counts, used)
        return Records(byte_strings.pack(out, ends), self.lines), counts, used

    def spanning_lines(self) -> Longs:
        """Return the places of the records that may have a line end inside quotes."""
        rows = np.flatnonzero(np.diff(self.lines) > 1)
        last = self.line(-1)
        return np.append(rows, len(self) - 1) if "\n" in last or "\r" in last else rows

    def parse(self, delimiter: str, width: int, types: dict[int, pa.DataType], **conversions: object) -> pa.Table:
        """Parse the fields at the positions in `types`, with pyarrow."""
        block_size = max(PIECE_BYTES // 8, 2 * int(np.diff(byte_strings.unpack(self.text)[1]).max()), 256 * width)
        return pyarrow.csv.read_csv(
            byte_strings.as_file(self.text),
            pyarrow.csv.ReadOptions(column_names=[str(position) for position in range(width)], block_size=block_size),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=len(self.spanning_lines()) > 0, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types={str(position): kind for position, kind in types.items()},
                include_columns=[str(position) for position in types],
                **conversions,
            ),
        )

    def cells(self, delimiter: str, width: int, positions: Sequence[int]) -> pa.Array:
        """Return those fields of tidy records as bytes, in one array that holds column after column."""
        data, offsets = byte_strings.unpack(self.text)
        out = np.empty(int(offsets[-1] - offsets[0]), np.uint8)
        ends = np.zeros(len(self) * width + 1, np.int32)
        split_fields(data, offsets, ord(delimiter), width, out, ends[1:])
        places = np.add.outer(np.array(positions, np.int32), width * np.arange(len(self), dtype=np.int32))
        return byte_strings.pack(out, ends).take(from_numpy(places.ravel()))


def as_columns(cells: pa.Array, count: int) -> list[pa.Array]:
    """Cut an array that holds column after column into that many columns."""
    rows = len(cells) // max(count, 1)
    return [cells.slice(column * rows, rows) for column in range(count)]


def split(data: bytes, delimiter: int, line: int) -> tuple[Records, int, bool]:
    """Return the whole records at the start of `data`, the line after them, and whether a stray quote follows."""
    room = min(len(data), PIECE_RECORDS) + 1
    offsets = np.empty(room, np.int32)
    lines = np.empty(room, np.int64)
    count, is_stray = find_records(np.frombuffer(data, np.uint8), delimiter, line, offsets, lines)
    return (
        Records(byte_strings.pack(data, offsets[: count + 1].copy()), lines[:count].copy()),
        int(lines[count]),
        is_stray,
    )


def read_records(feed: Feed, delimiter: int) -> Iterator[Records]:
    """Yield all of a feed's records, a few megabytes at a time, or as a slow pipe brings them."""
    line = 1
    rest = b""
    after_cr = False
    while rest or not feed.is_drained:
        data = feed.take(PIECE_BYTES, POLL_SECONDS, after=rest)
        if after_cr:
            data = data.removeprefix(b"\n")
        if (is_last := feed.is_drained) and not feed.pipeline.finish.has_cut:
            data = data.removesuffix(b"\x1a")  # the end-of-file mark of DOS
            data += MISSING_LINE_END * (not data.endswith((b"\n", b"\r")) and bool(data))
        rest = data
        while True:
            records, line, is_stray = split(rest, delimiter, line)
            offsets = byte_strings.unpack(records.text)[1]
            if len(too_long := np.flatnonzero(np.diff(offsets) > MOST_RECORD_BYTES)):
                raise _too_long(int(records.lines[too_long[0]]))
            rest = rest[offsets[-1] :]
            if len(records):
                yield records
            if len(records) < PIECE_RECORDS:
                break
        after_cr = data.endswith(b"\r") and not rest
        if is_stray or (is_last and rest):
            raise InputError('a quote (") opens a field here and is not closed. Close it, or remove it.', line=line)
        if len(rest) > MOST_RECORD_BYTES:
            raise _too_long(line)


def _too_long(line: int) -> InputError:
    cause = f"this record is longer than the limit of {MOST_RECORD_BYTES // 2**20} MiB. Is a quote left open?"
    return InputError(cause, line=line)
