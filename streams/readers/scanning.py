"""Scans delimited text, in compiled code, for where records end and what their fields are.

A quote opens a field only at its start, after any spaces; anywhere else it is an ordinary character. A space as
the delimiter means runs of spaces and tabs.
"""

import numpy as np

from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Bytes, Indices, Longs
from evermeans.kernels.runtime.jit import inline, kernel

TAB, LF, CR, SPACE, QUOTE = b'\t\n\r "'
NO_QUOTES = 0  # as the delimiter, for text in which a quote never hides a line end
STRIDE = 32
BYTE_ORDER_MARK = tuple("\ufeff".encode())


@inline
def _separates(byte: int, delimiter: int) -> bool:
    return byte == delimiter or (byte == TAB and delimiter == SPACE)


@inline
def _opens_field(data: Bytes, position: int, record_start: int, delimiter: int) -> bool:
    position -= 1
    while position >= record_start and data[position] == SPACE and delimiter != SPACE:
        position -= 1
    return position < record_start or _separates(data[position], delimiter)


@inline
def _next_quote_or_line_end(data: Bytes, position: int) -> int:
    """Return the place of the first quote or line end from `position` on, or the length of the data."""
    while position + STRIDE <= len(data):
        text = simd.load(data, position, STRIDE)
        found = simd.lane_bits((text == LF) | (text == CR) | (text == QUOTE))
        if found:
            return position + int(simd.lowest_bit(found))
        position += STRIDE
    while position < len(data) and data[position] != LF and data[position] != CR and data[position] != QUOTE:
        position += 1
    return position


@kernel
def has_carriage_return(data: Bytes) -> bool:
    """Tell whether any of the bytes is a carriage return."""
    found = False
    for position in range(len(data)):
        found |= data[position] == CR
    return found


@inline
def _past_line_end(data: Bytes, position: int) -> int:
    return position + (2 if data[position] == CR and position + 1 < len(data) and data[position + 1] == LF else 1)


@kernel
def find_records(data: Bytes, delimiter: int, line: int, offsets: Indices, lines: Longs) -> tuple[int, bool]:
    """Fill in where each whole record starts and on which line, plus one more entry for what follows them.

    Return their number, and whether it stopped at a stray quote: one that swallowed a line end, and whose
    partner does not end a field.
    """
    count = 0
    position = 0
    is_quoted = False
    opened_on = line
    offsets[0] = 0
    lines[0] = line
    while count + 1 < len(offsets):
        position = _next_quote_or_line_end(data, position)
        if position == len(data):
            break
        if data[position] != QUOTE:
            position = _past_line_end(data, position)
            line += 1
            if not is_quoted:
                count += 1
                offsets[count] = position
                lines[count] = line
            continue
        position += 1
        if not is_quoted:
            is_quoted = delimiter != NO_QUOTES and _opens_field(data, position - 1, offsets[count], delimiter)
            opened_on = line
        elif position < len(data):
            following = data[position]
            is_quoted = following == QUOTE
            position += is_quoted
            if line > opened_on and following > SPACE and following != delimiter and not is_quoted:
                return count, True
    return count, False


@kernel
def tidy_records(
    data: Bytes, offsets: Indices, delimiter: int, width: int, out: Bytes, ends: Indices, counts: Indices, used: Indices
) -> None:
    """Write each record again with exactly `width` fields, single delimiters and LF, for a strict parser.

    `counts` gets how many fields each had, and `used` how many up to its last that is not blank.
    """
    size = 0
    for record in range(len(offsets) - 1):
        position = offsets[record]
        stop = offsets[record + 1]
        fields = 0
        last_used = 0
        while stop > position and (data[stop - 1] == LF or data[stop - 1] == CR):
            stop -= 1
        while delimiter == SPACE and stop > position and _separates(data[stop - 1], SPACE):
            stop -= 1
        while position <= stop:
            start = position
            while position < stop and (data[position] == SPACE or (data[position] == TAB and delimiter == SPACE)):
                position += 1
            is_quoted = position < stop and data[position] == QUOTE
            if is_quoted or delimiter == SPACE:
                start = position
            is_blank = True
            position += is_quoted
            while position < stop and (is_quoted or not _separates(data[position], delimiter)):
                if is_quoted and data[position] == QUOTE:
                    is_quoted = position + 1 < stop and data[position + 1] == QUOTE
                    position += is_quoted
                    is_blank &= not is_quoted
                else:
                    is_blank &= data[position] <= SPACE
                position += 1
            fields += 1
            is_lone_gap = fields == 1 and position == stop == start + 2 and data[start] == QUOTE  # a row, written ""
            last_used = last_used if is_blank and not is_lone_gap else fields
            if fields <= width:
                for source in range(np.uint64(start), np.uint64(position)):
                    out[np.uint64(size)] = data[source]
                    size += 1
                out[size] = delimiter
                size += 1
            position += 1
        for _ in range(fields, width):
            out[size] = delimiter
            size += 1
        out[size - 1] = LF
        ends[record] = size
        counts[record] = fields
        used[record] = last_used


@kernel
def split_fields(data: Bytes, offsets: Indices, delimiter: int, width: int, out: Bytes, ends: Indices) -> None:
    """Write the fields of tidy records one after another, without their quotes. `ends` gets where each ends."""
    size = 0
    for record in range(len(offsets) - 1):
        position, stop = offsets[record], offsets[record + 1] - 1
        if position + 2 < stop and (data[position], data[position + 1], data[position + 2]) == BYTE_ORDER_MARK:
            position += 3
        for field in range(width):
            is_quoted = position < stop and data[position] == QUOTE
            position += is_quoted
            while position < stop:
                byte = data[np.uint64(position)]
                position += 1
                if not is_quoted:
                    if byte == delimiter:
                        break
                elif byte == QUOTE:
                    is_quoted = position < stop and data[position] == QUOTE
                    if not is_quoted:
                        continue
                    position += 1
                out[np.uint64(size)] = byte
                size += 1
            ends[record * width + field] = size
