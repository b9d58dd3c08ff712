"""Hashes each row as it came, to 64 bits that depend neither on line ends nor on how the rows were cut into pieces.

States hold sums of these hashes, so they may never change.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evermeans.data.arrow import decoded, to_flags, to_numpy
from evermeans.kernels.draws import scramble
from evermeans.kernels.runtime.arrays import Bytes, Indices, Longs, Points, read_only
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.streams.readers import byte_strings
from evermeans.streams.readers.piece import Rows
from evermeans.streams.readers.records import MISSING_LINE_END
from evermeans.streams.writers.cells import as_text

type Hashes = NDArray[np.uint64]

STEP = np.uint64(0x9E3779B97F4A7C15)  # added for each place, so that order counts
CARRIAGE_RETURN, LINE_FEED = b"\r\n"
EACH_BYTE = np.uint64(0x0101010101010101)


def hash_rows(rows: Rows) -> Hashes:
    """Return a hash for each row, of text or of typed columns."""
    content = rows.content()[1]
    if not isinstance(content, pa.RecordBatch):
        return hash_lines(content)
    hashes = np.zeros(len(content), np.uint64)
    for position, column in enumerate(content.columns):
        column = decoded(column)
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            _add_numbers(hashes, read_only(_as_floats(column)), position)
        else:
            _add_hashes(hashes, _hash_cells(column), position)
    return hashes


def hash_lines(lines: pa.Array) -> Hashes:
    """Return a hash for each line, whatever its line ends."""
    hashes, has_inner_returns = _hash_lines(*byte_strings.unpack(lines))
    if has_inner_returns:  # in quoted cells, which a change of line ends rewrites too
        lines = pc.replace_substring(pc.replace_substring(lines, "\r\n", "\n"), "\r", "\n")
        hashes = _hash_lines(*byte_strings.unpack(lines))[0]
    return hashes


def last_line(rows: Rows) -> tuple[bytes, bool]:
    """Return the last row's text without its line end, and whether that end is missing. A typed row has no text."""
    content = rows.content()[1]
    if isinstance(content, pa.RecordBatch):
        return b"", False
    line = content[-1].as_py()
    return line.rstrip(b"\r\n"), line.endswith(MISSING_LINE_END)


def _as_floats(column: pa.Array) -> Points:
    """Return numbers as floats, since a column of whole numbers is often saved that way once it has a gap."""
    if column.type not in (pa.float32(), pa.float64()):
        column = column.cast(pa.float64(), safe=False)
    return to_numpy(column, np.nan)


def _hash_cells(column: pa.Array) -> Hashes:
    if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        lengths = to_numpy(column.value_lengths(), 0)
        items = _as_fixed_width(column.flatten())
        offsets = np.append(0, np.cumsum(lengths, dtype=np.int64)) * items.itemsize
        hashes = _hash_strings(read_only(items.view(np.uint8)), offsets)
    elif _is_fixed_width(column.type):
        hashes = _as_fixed_width(column).astype(np.uint64)
    else:
        data, ends = byte_strings.unpack(as_text(column))
        hashes = _hash_strings(data, ends.astype(np.int64))
    if column.null_count:
        hashes[to_flags(column.is_null())] = STEP
    return hashes


def _is_fixed_width(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind)) or (
        pa.types.is_temporal(kind) and not pa.types.is_interval(kind)
    )


def _as_fixed_width(column: pa.Array) -> NDArray[Any]:
    """Return each cell's bits as an unsigned number, or its hash where cells differ in length."""
    column = decoded(column)
    if not _is_fixed_width(column.type):
        return _hash_cells(column)
    dtype = np.dtype(f"uint{column.type.bit_width}")
    return to_numpy(column.view(pa.from_numpy_dtype(dtype)), np.iinfo(dtype).max)


@inline
def placed(bits: np.uint64, place: int) -> np.uint64:
    """Return what those bits add to a sum of hashes when they stand in that place."""
    return scramble(bits + STEP * np.uint64(place + 1))


@inline
def _word_at(data: Bytes, position: int) -> np.uint64:
    word = np.uint64(0)
    for byte in range(8):  # which compiles to one load
        word |= np.uint64(data[np.uint64(position + byte)]) << np.uint64(8 * byte)
    return word


@inline
def _marks_returns(word: np.uint64) -> np.uint64:
    """Return a number that is not zero if one of the eight bytes is a carriage return."""
    zeroed = word ^ (EACH_BYTE * np.uint64(CARRIAGE_RETURN))
    return (zeroed - EACH_BYTE) & ~zeroed & (EACH_BYTE << np.uint64(7))


@inline
def _hash_bytes(data: Bytes, start: int, stop: int) -> tuple[np.uint64, np.uint64]:
    """Return the hash of data[start:stop], and a number that is not zero if it holds a carriage return."""
    last = np.uint64(0)
    if stop - start >= 8:
        last = _word_at(data, stop - 8)
    else:
        for position in range(start, stop):
            last = last << np.uint64(8) | np.uint64(data[position])
    total = placed(last, stop - start)
    returns = _marks_returns(last)
    for place in range((stop - start - 1) // 8):
        word = _word_at(data, start + 8 * place)
        total += placed(word, place)
        returns |= _marks_returns(word)
    return total, returns


@kernel
def _hash_lines(data: Bytes, offsets: Indices) -> tuple[Hashes, bool]:
    """Return each line's hash without its line end, and whether any has a carriage return before that."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    all_returns = np.uint64(0)
    for line in range(len(hashes)):
        start, stop = np.int64(offsets[line]), np.int64(offsets[line + 1])
        while stop > start and (data[stop - 1] == LINE_FEED or data[stop - 1] == CARRIAGE_RETURN):
            stop -= 1
        hashes[line], returns = _hash_bytes(data, int(start), int(stop))
        all_returns |= returns
    return hashes, bool(all_returns)


@kernel
def _hash_strings(data: Bytes, offsets: Longs) -> Hashes:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for string in range(len(hashes)):
        hashes[string] = _hash_bytes(data, offsets[string], offsets[string + 1])[0]
    return hashes


@kernel
def _add_numbers(hashes: Hashes, numbers: Points, column: int) -> None:
    for row in range(len(hashes)):
        hashes[row] += placed(np.float64(numbers[row]).view(np.uint64), column)


@kernel
def _add_hashes(hashes: Hashes, cells: Hashes, column: int) -> None:
    for row in range(len(hashes)):
        hashes[row] += placed(cells[row], column)
