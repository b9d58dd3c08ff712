"""Reads a column of times as microseconds from 1970. A time without a zone is in UTC."""

import math
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import decoded, to_numpy
from evermeans.errors import InputError, printable, quote
from evermeans.kernels.runtime.arrays import Longs

NO_TIME = -(2**63)  # for a cell that is missing or cannot be read
LATEST = 2**58  # past the year 9999
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def read_times(column: pa.Array, name: str, unit: str | None, pattern: str | None) -> Longs:
    """Return each cell's time, or NO_TIME where it is missing or cannot be read."""
    column = decoded(column)
    kind = column.type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if pa.types.is_date(kind) or pa.types.is_null(kind):
        column, kind = column.cast(pa.timestamp("ms")), pa.timestamp("ms")
    if pa.types.is_timestamp(kind):
        return _from_numbers(column.view(pa.int64()), kind.unit)
    if is_number and unit:
        return _from_numbers(
            column if pa.types.is_signed_integer(kind) else column.cast(pa.float64(), safe=False), unit
        )
    if not (is_number or "string" in str(kind)):
        raise InputError(f"expected times, found {printable(str(kind))}.", column=name)
    text = column.cast(pa.string())
    whole_column_kinds = [pa.int64(), pa.float64()] if unit else [pa.timestamp("us"), pa.timestamp("us", "UTC")]
    for kind in [] if pattern else whole_column_kinds:
        with suppress(pa.ArrowInvalid):
            return read_times(text.cast(kind), name, unit, pattern)
    coded = text.dictionary_encode(null_encoding="encode")
    times = np.array([_read_cell(cell, unit, pattern) for cell in coded.dictionary.to_pylist()], np.int64)
    return np.asarray(times[to_numpy(coded.indices, 0)])


def describe_time(cell: pa.Scalar, unit: str | None, pattern: str | None) -> str:
    """Return why that cell gave NO_TIME."""
    shown = str(cell.value if pa.types.is_timestamp(cell.type) and cell.is_valid else cell)
    if not (cell.is_valid and shown.strip()):
        return "the time is missing. Fill it in, or drop the row."
    if unit or pattern:
        expected = f"a time as {quote(pattern)}" if pattern else f"a number of {unit} from 1970, before the year 9999"
        return f"expected {expected}, found {quote(shown)}."
    return f"expected an ISO 8601 time, found {quote(shown)}. Give a time_unit for numbers, or else a time_format."


def time_text(time: int) -> str:
    """Return the time in ISO 8601, to the second."""
    return f"{np.datetime64(int(time), 'us').astype('datetime64[s]')}Z"


def _from_numbers(numbers: pa.Array, unit: str) -> Longs:
    is_whole = pa.types.is_integer(numbers.type)
    nanoseconds = NANOSECONDS[unit]
    values = to_numpy(numbers.cast(pa.int64()), NO_TIME) if is_whole else to_numpy(numbers, np.nan)
    rough = values * (nanoseconds / 1000)
    known = (np.abs(rough) < LATEST) & (values != NO_TIME)
    if not is_whole:
        return np.where(known, np.rint(rough), NO_TIME).astype(np.int64)
    return np.where(known, values // 1000 if unit == "ns" else values * (nanoseconds // 1000), NO_TIME)


def _read_cell(cell: str | None, unit: str | None, pattern: str | None) -> int:
    text = (cell or "").strip()
    with suppress(ValueError, OverflowError):
        if unit:
            time = int(text) * NANOSECONDS[unit] // 1000 if text.isdigit() else float(text) * NANOSECONDS[unit] / 1000
            return round(time) if math.fabs(time) < LATEST else NO_TIME
        if pattern or "-" in text[1:] or "T" in text:  # ISO's basic form could take an epoch number for a date
            moment = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
            return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)
    return NO_TIME
