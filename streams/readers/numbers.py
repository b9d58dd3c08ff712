"""Reads cells of text as numbers, however their decimals and thousands are written."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from evermeans.kernels.runtime.arrays import Bytes, Doubles, Flags, Indices
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.streams.readers import byte_strings

# fmt: off
USUAL_MISSING = (
    "", "NA", "N/A", "n/a", "N/a", "na", "n.a.", "N.A.", "null", "NULL", "Null",
    "None", "none", "nil", "missing", "<NA>", "\\N", "#N/A", "#NA", "#NULL!", "?", ".", "..", "-", "--",
    "\N{EN DASH}", "\N{EM DASH}",
)
# fmt: on

TEXT, MISSING, WHOLE, FRACTION, GROUPED = range(5)  # what a cell is; GROUPED is whole, with separators
SPACE, APOSTROPHE, PLUS, COMMA, MINUS, POINT, ZERO, NINE, EXPONENT = b" '+,-.09e"
NAN = tuple(b"nan")
NO_MARK = "\x01"  # as the decimal mark, while only whole numbers have been seen


class Cells(NamedTuple):
    """These are cells that have been read: what kind each is, and its number."""

    kinds: Bytes
    plain: pa.Array  # each number as C would write it, and "nan" for anything else

    @property
    def are_numbers(self) -> Flags:
        """Tell which cells hold a number."""
        return self.kinds >= WHOLE

    def values(self) -> Doubles:
        """Return each cell's number, or NaN where it has none."""
        return np.asarray(np.from_dlpack(self.plain.view(pa.string()).cast(pa.float64())), np.float64)


class NumberReader:
    """This reads cells as numbers, and knows the spellings of a missing value."""

    def __init__(self, extra_missing: Sequence[str]) -> None:
        self.missing = [*USUAL_MISSING, *(spelling.strip() for spelling in extra_missing)]
        self._spellings = byte_strings.unpack(
            byte_strings.from_bytes([byte_strings.as_bytes(spelling) for spelling in self.missing])
        )

    def read(self, cells: pa.Array, decimal: str) -> Cells:
        """Read the cells, taking `decimal` for their decimal mark."""
        data, offsets = byte_strings.unpack(cells)
        out = np.empty(int(offsets[-1] - offsets[0]) + 3 * len(cells), np.uint8)
        ends = np.zeros(len(cells) + 1, np.int32)
        kinds = np.empty(len(cells), np.uint8)
        _read_cells(data, offsets, ord(decimal), *self._spellings, out, ends[1:], kinds)
        return Cells(kinds, byte_strings.pack(out, ends))


def missing_values(spellings: Sequence[str]) -> Doubles:
    """Return the values of those spellings of a missing value that are numbers."""
    cells = byte_strings.from_bytes([byte_strings.as_bytes(spelling) for spelling in spellings])
    reader = NumberReader(())
    values = reader.read(cells, ".").values()
    values = np.where(np.isnan(values), reader.read(cells, ",").values(), values)
    return values[~np.isnan(values)]


@inline
def _space_at(data: Bytes, position: int, stop: int) -> int:
    """Return the length in UTF-8 of the space at `position`, be it plain, no-break or narrow; else 0."""
    byte = data[position]
    if byte == 0xC2 and position + 1 < stop:
        return 2 if data[position + 1] == 0xA0 else 0
    if byte == 0xE2 and position + 2 < stop:
        return 3 if data[position + 1] == 0x80 and (data[position + 2] == 0xAF or data[position + 2] == 0x89) else 0
    return int(byte <= SPACE and byte != 0)


@inline
def _is_at(data: Bytes, position: int, stop: int, character: tuple[int, int, int]) -> bool:
    return position + 2 < stop and (data[position], data[position + 1], data[position + 2]) == character


@inline
def _copy_digits(data: Bytes, position: int, stop: int, out: Bytes, size: int) -> int:
    count = 0
    while position + count < stop and ZERO <= data[np.uint64(position + count)] <= NINE:
        out[np.uint64(size + count)] = data[np.uint64(position + count)]
        count += 1
    return count


@inline
def _read_number(data: Bytes, position: int, stop: int, decimal: int, out: Bytes, size: int) -> tuple[int, int]:
    """Write a trimmed cell's number at out[size:]. Return its kind, and the new size."""
    if data[position] == MINUS or _is_at(data, position, stop, (0xE2, 0x88, 0x92)):
        out[size] = MINUS
        size += 1
        position += 1 if data[position] == MINUS else 3
    elif data[position] == PLUS:
        position += 1
    kind = WHOLE
    digits = _copy_digits(data, position, stop, out, size)
    may_group = 0 < digits <= 3 and data[position] != ZERO
    group = 3
    position += digits
    size += digits
    other_mark = COMMA if decimal == POINT else POINT if decimal == COMMA else APOSTROPHE
    while may_group and position < stop and data[position] != decimal:
        gap = _space_at(data, position, stop) + 3 * _is_at(data, position, stop, (0xE2, 0x80, 0x99))
        gap += data[position] == other_mark or data[position] == APOSTROPHE
        if not gap:
            break
        group = _copy_digits(data, position + gap, stop, out, size)
        if group != 3 and not (group == 2 and data[position] == COMMA):  # lakhs and crores come in twos
            return TEXT, size
        kind = GROUPED
        position += gap + group
        size += group
    if position < stop and data[position] == decimal:
        out[size] = POINT
        places = _copy_digits(data, position + 1, stop, out, size + 1)
        kind = FRACTION
        digits += places
        position += 1 + places
        size += 1 + places
    if position + 1 < stop and data[position] | SPACE == EXPONENT:
        has_sign = data[position + 1] == MINUS or data[position + 1] == PLUS
        out[size], out[size + 1] = EXPONENT, data[position + 1]
        places = _copy_digits(data, position + 1 + has_sign, stop, out, size + 1 + has_sign)
        if places:
            position += 1 + has_sign + places
            size += 1 + has_sign + places
    return (kind if digits and group == 3 and position == stop else TEXT), size


@inline
def _is_among(data: Bytes, start: int, stop: int, spellings: Bytes, offsets: Indices) -> bool:
    for spelling in range(len(offsets) - 1):
        if offsets[spelling + 1] - offsets[spelling] == stop - start:
            same = 0
            while same < stop - start and data[start + same] == spellings[offsets[spelling] + same]:
                same += 1
            if same == stop - start:
                return True
    return False


@inline
def _is_nan(data: Bytes, start: int, stop: int) -> bool:
    """Tell whether this is NaN as C reads it, and so pyarrow: in any case, with a sign, or as in -nan(ind)."""
    start += start < stop and (data[start] == MINUS or data[start] == PLUS)
    if stop - start < 3 or (data[start] | SPACE, data[start + 1] | SPACE, data[start + 2] | SPACE) != NAN:
        return False
    for position in range(start + 4, stop - 1):
        if not (
            ZERO <= data[position] <= NINE
            or ord("a") <= data[position] | SPACE <= ord("z")
            or data[position] == ord("_")
        ):
            return False
    return stop - start == 3 or (data[start + 3] == ord("(") and data[stop - 1] == ord(")"))


@kernel
def _read_cells(
    data: Bytes,
    offsets: Indices,
    decimal: int,
    spellings: Bytes,
    spelling_offsets: Indices,
    out: Bytes,
    ends: Indices,
    kinds: Bytes,
) -> None:
    size = 0
    for cell in range(len(kinds)):
        start, stop = offsets[cell], offsets[cell + 1]
        while start < stop and _space_at(data, start, stop):
            start += _space_at(data, start, stop)
        while start < stop and (data[stop - 1] <= SPACE or (start + 1 < stop and _space_at(data, stop - 2, stop) == 2)):
            stop -= 1 if data[stop - 1] <= SPACE else 2
        kind, end = _read_number(data, start, stop, decimal, out, size) if start < stop else (TEXT, size)
        if kind == TEXT:
            is_missing = _is_among(data, start, stop, spellings, spelling_offsets) or _is_nan(data, start, stop)
            kind = MISSING if is_missing else TEXT
            out[size], out[size + 1], out[size + 2] = NAN
            end = size + 3
        kinds[cell] = kind
        ends[cell] = end
        size = end
