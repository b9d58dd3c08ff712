"""Reads and writes sizes and spans as people write them, such as "16MiB" and "1h30m"."""

import re
from datetime import timedelta
from numbers import Real
from typing import Any, NamedTuple

from evermeans.errors import ParameterError

MICROSECONDS = {"us": 1, "ms": 10**3, "s": 10**6, "min": 60 * 10**6, "h": 3600 * 10**6, "d": 86_400 * 10**6}
MICROSECONDS |= {"m": MICROSECONDS["min"], "w": 7 * MICROSECONDS["d"]}
LONGEST_SPAN = 2**55  # rows or microseconds; 64 of them fit in an int64, beside any time
_NUMBER = r"(\d+(?:\.\d*)?(?:e\d\d?)?)"
_SPAN_PART = rf"{_NUMBER}\s*({'|'.join(sorted(MICROSECONDS, key=len, reverse=True))})\s*"


class Span(NamedTuple):
    """A span is the length of a window or a half-life, in rows or in time."""

    length: int  # rows, or microseconds
    is_time: bool


def parse_span(name: str, value: Any) -> Span:
    """Return the span that a parameter gives: a whole number of rows, or a time."""
    length = value
    is_time = isinstance(value, timedelta)
    if isinstance(value, timedelta):
        length = value // timedelta(microseconds=1)
    elif isinstance(value, str):
        length, is_time = _span_in(value)
    if not _is_whole(length) or not 1 <= length <= LONGEST_SPAN:
        raise ParameterError(f'{name} must be a number of rows, or a span such as "90s", "1h" or "7d", not {value!r}.')
    return Span(int(length), is_time)


def parse_size(name: str, value: Any, least: int = 1) -> int:
    """Return the bytes that a parameter gives. "1kB" is 1,000, and both "1KiB" and "1k" are 1,024."""
    size = _size_in(value) if isinstance(value, str) else value
    if isinstance(size, bool) or not (isinstance(size, int | Real) and least <= float(size) < 2**63):
        raise ParameterError(f'{name} must be "auto", a number of bytes, or a size such as "512MiB", not {value!r}.')
    return int(float(size))


def _size_in(text: str) -> int | None:
    found = re.fullmatch(rf"{_NUMBER}\s*([kmgt]?)(ib|b|i|)", text.strip().lower())
    return found and int(float(found[1]) * (1000 if found[3] == "b" else 1024) ** " kmgt".index(found[2] or " "))


def _span_in(text: str) -> tuple[float | None, bool]:
    if re.fullmatch(f"(?:{_SPAN_PART})+", text):
        return round(sum(float(number) * MICROSECONDS[unit] for number, unit in re.findall(_SPAN_PART, text))), True
    return float(text) if re.fullmatch(_NUMBER, text) else None, False


def size_text(size: int) -> str:
    """Return the size, rounded up, in a form that `parse_size` reads."""
    power = next((power for power in (3, 2, 1) if size >= 10 * 1024**power), 0)
    return f"{-(-size // 1024**power)}{('B', 'KiB', 'MiB', 'GiB')[power]}"


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | Real) and not isinstance(value, bool) and value % 1 == 0
