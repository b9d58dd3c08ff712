"""Decides from its start how a text table is laid out: its delimiter, title rows, header and number style."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from evermeans.errors import InputError, quote
from evermeans.kernels.runtime.arrays import Bytes, Doubles, Flags
from evermeans.parameters import MOST_COLUMNS
from evermeans.streams.options import ReadOptions
from evermeans.streams.readers import byte_strings
from evermeans.streams.readers.numbers import FRACTION, GROUPED, MISSING, NO_MARK, TEXT, WHOLE, NumberReader
from evermeans.streams.readers.records import Records, split
from evermeans.streams.readers.selection import Kind, distinct_names

SAMPLE_RECORDS = 1000
GUESS_BYTES = 2**15
DELIMITERS = [",", ";", "\t", "|"]
BOM = "\ufeff"


@dataclass
class Dialect:
    """A dialect is the layout of one text table."""

    delimiter: str
    names: list[str]
    kinds: list[Kind]
    least_fields: int  # the rest have no name and no values, and a row may leave them off
    header: bytes | None  # tidy, without its line end
    preamble: set[bytes]  # the header and the titles, which turn up again where files were joined end to end
    header_has_numbers: bool
    doubt: str  # what the user should know about the guess at the header
    first_line: int  # of the rows
    first_rows: Records  # tidy
    line_end: bytes
    decimal: str  # NO_MARK until the first number that shows it


def detect(head: bytes, options: ReadOptions, numbers: NumberReader) -> Dialect | None:
    """Return the dialect of a table that starts with `head`, or None if that holds no row yet."""
    skipped = options.skip_rows or 0
    head = b"".join(head.splitlines(keepends=True)[skipped:]) if skipped else head
    delimiter = options.delimiter or _guess_delimiter(head, options.decimal, numbers)
    sample = _Sample(head, skipped + 1, delimiter, numbers)
    if not len(sample.records):
        return None
    header, start = _find_header(sample, options)
    if start == len(sample.records):
        return None

    names: list[str | None] = [None] * sample.width
    if header is not None:
        titles = sample.tidy[header : header + 1].cells(delimiter, sample.width, range(sample.width))
        first, *rest = (byte_strings.as_text(title).strip() for title in titles.to_pylist())
        names = [first.lstrip(BOM).removeprefix("# "), *rest]
    rows = sample.fits & (np.arange(len(sample.records)) >= start)
    kinds = sample.kinds[:, rows]
    tidy_header = None if header is None else sample.tidy.text[header].as_py()[:-1]
    return Dialect(
        delimiter=delimiter,
        names=distinct_names(names),
        kinds=list(map(Kind.of, (kinds >= WHOLE).sum(axis=1).tolist(), (kinds == TEXT).sum(axis=1).tolist())),
        least_fields=sample.least_fields,
        header=tidy_header,
        preamble={byte_strings.as_bytes(sample.original.line(row).lstrip(BOM)) for row in range(start)},
        header_has_numbers=header is not None and bool((sample.kinds[:, header] != TEXT)[sample.numeric].all()),
        doubt="" if options.header is not None else _doubt(sample, header),
        first_line=int(sample.records.lines[start]),
        first_rows=sample.tidy.where(rows),
        line_end=b"\r\n" if sample.original.text[start].as_py().endswith(b"\r\n") else b"\n",
        decimal=options.decimal or NO_MARK,
    )


def _doubt(sample: "_Sample", header: int | None) -> str:
    if header is None:
        return "has no header; if its first row is one, say --header"
    if (sample.kinds[:, header] >= WHOLE).any():
        return f"has numbers in its header, line {sample.records.lines[header]}; if that is a row, say --no-header"
    return ""


def _guess_delimiter(head: bytes, decimal: str | None, numbers: NumberReader) -> str:
    import clevercsv  # a tenth of a second, which other formats need not pay

    lines = head[:GUESS_BYTES].splitlines()
    whole_lines = lines[:-1] if len(head) > GUESS_BYTES and len(lines) > 1 else lines
    text = b"\n".join(whole_lines[:100]).decode(errors="replace")
    candidates = DELIMITERS[1:] if decimal == "," and '"' not in text else DELIMITERS
    guess = clevercsv.Detector().detect(text + "\n", candidates)
    delimiter: str = (guess and guess.delimiter) or candidates[0]
    delimited = _Sample(head, 1, delimiter, numbers)
    is_stray_tab = delimiter == "\t" and 2 * delimited.fits.sum() <= len(delimited.fits)
    is_sound = delimiter in text and delimited.numeric.any() and not is_stray_tab
    if is_sound and (delimited.numeric.all() or delimiter != ","):
        return delimiter
    spaced = _Sample(head, 1, " ", numbers)
    # Commas that leave text, where spaces leave only numbers, are decimal commas.
    return " " if spaced.width > 1 and (spaced.numeric.all() if is_sound else spaced.numeric.any()) else delimiter


class _Sample:
    """A sample holds the first records that are not blank, cut into the number of fields that most rows have."""

    def __init__(self, head: bytes, line: int, delimiter: str, numbers: NumberReader) -> None:
        records = split(head, ord(delimiter), line)[0][:SAMPLE_RECORDS]
        self.original = records.where(records.tidy(delimiter, 1)[2] > 0)
        lines = self.original.text.to_pylist()
        if lines and delimiter == " ":
            lines[0] = lines[0].removeprefix(b"# ")  # how NumPy and gnuplot write a header
        self._measure(lines, delimiter, numbers)
        if self._lacks_index_name():
            self._measure([b'""' + delimiter.encode() + lines[0], *lines[1:]], delimiter, numbers)

    def _measure(self, lines: list[bytes], delimiter: str, numbers: NumberReader) -> None:
        self.records = Records(byte_strings.from_bytes(lines), self.original.lines)
        _, self.counts, used = self.records.tidy(delimiter, 1)
        with_digits = [int(count) for count, line in zip(self.counts, lines, strict=True) if re.search(rb"\d", line)]
        tally = Counter(with_digits or self.counts.tolist() or [1])
        self.width = max(tally, key=lambda count: (tally[count], count))
        if self.width > MOST_COLUMNS:
            raise InputError(f"there are {self.width:,} columns, and the limit is {MOST_COLUMNS:,}.")
        self.tidy = self.records.tidy(delimiter, self.width)[0]
        cells = self.tidy.cells(delimiter, self.width, range(self.width))
        by_point, by_comma = (numbers.read(cells, mark) for mark in ".,")
        needs_comma = by_point.kinds == TEXT
        shape = (self.width, len(lines))
        self.kinds: Bytes = np.where(needs_comma, by_comma.kinds, by_point.kinds).reshape(shape)
        self.values: Doubles = np.where(needs_comma, by_comma.values(), by_point.values()).reshape(shape)
        # Trailing fields that are blank in every full row may be there or not.
        self.least_fields = int(used[self.counts == self.width].max(initial=0))
        self.fits: Flags = (self.counts >= self.least_fields) & (used <= self.width)
        later = self.kinds[:, self.fits][:, int(self.fits.sum()) // 2 :]  # past any titles and header
        self.numeric: Flags = (later >= WHOLE).sum(axis=1) >= np.maximum((later == TEXT).sum(axis=1), 1)

    def _lacks_index_name(self) -> bool:
        """Tell whether the header is one name short because the rows start with their own names, as R writes them."""
        if self.width < 3 or len(self.counts) < 3 or self.fits[0] or self.counts[0] != self.width - 1:
            return False
        is_index = (self.kinds[0, 1:] == TEXT).all() or (np.diff(self.values[0, 1:]) == 1).all()
        return bool(is_index and (self.kinds[:-1, 0] == TEXT).all() and self.kinds[1:, 1].max() >= WHOLE)


def _find_header(sample: _Sample, options: ReadOptions) -> tuple[int | None, int]:
    """Return the header's place among the sample's records, if there is one, and the first row's."""
    if options.header is False:
        return None, 0
    kinds = sample.kinds[sample.numeric]
    number_counts = (kinds >= WHOLE).sum(axis=0)
    filled = (sample.kinds != MISSING).sum(axis=0)
    is_all_numbers = (number_counts == filled) & (2 * number_counts == len(kinds))
    solid = np.flatnonzero(sample.fits & ((2 * number_counts > len(kinds)) | (is_all_numbers & (filled > 0))))
    if not len(solid) or (options.header and options.skip_rows is not None):
        return 0, 1
    first = int(solid[0])
    worded = [row for row in range(first) if sample.fits[row] and (kinds[:, row] == TEXT).any()]
    while len(worded) > 1 and number_counts[worded[-1]] and filled[worded[-2]] >= filled[worded[-1]]:
        worded.pop()  # a row with a bad cell, under a better header
    has_only_titles = not worded or filled[first] > 2 * filled[worded].max()
    if has_only_titles and (options.header or _is_header_of_numbers(sample, first)):
        return first, first + 1
    if worded:
        # Of the rows of words that stand together above the numbers, the first of the fullest.
        lines = sample.records.lines
        block = worded[-1:]
        while block[0] - 1 in worded and lines[block[0]] - lines[block[0] - 1] == 1:
            block.insert(0, block[0] - 1)
        header = max(block, key=lambda row: filled[row])
        return header, header + 1
    start = next((row for row in range(first) if not sample.original.line(row).startswith("#")), first)
    if len(odd := np.flatnonzero(~sample.fits[start:first])):
        row = start + int(odd[-1])
        raise InputError(
            f"the rows below have {sample.width} fields and this line has {sample.counts[row]}, so it is not their "
            "header. Correct it, pass it by with --skip-rows, or name the --delimiter or the --decimal mark.",
            line=int(sample.records.lines[row]),
        )
    return None, start


def _is_header_of_numbers(sample: _Sample, row: int) -> bool:
    """Tell whether a row of rising numbers names the columns, as years do, or 0, 1, 2, or wavelengths."""
    columns = sample.kinds[:, row] >= WHOLE
    names = sample.values[columns, row]
    values = sample.values[columns].T
    kinds = sample.kinds[columns].T
    others = sample.fits & (np.arange(len(values)) > row) & (values != names).any(axis=1)
    values = values[others]
    kinds = kinds[others]
    steps = np.diff(names)
    if not (others.any() and (steps > 0).all()):
        return False
    with np.errstate(all="ignore"):
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        is_far = 2 * np.sum((names < 2 * low - high) | (names > 2 * high - low)) > len(names) and len(values) > 1
        has_like = len(names) > 1 and np.isclose(np.diff(values, axis=1), steps).all(axis=1).any()
    is_whole = (sample.kinds[columns, row] == WHOLE).all()
    is_odd_kind = is_whole and not (kinds == WHOLE).any()
    is_count = is_whole and (names == np.arange(len(names))).all()
    is_years = is_whole and len(names) > 1 and names[0] >= 1800 and names[-1] <= 2200
    is_even = len(names) >= 4 and np.isclose(steps, steps[0]).all()
    is_beside_name = (sample.kinds[sample.numeric, row] < WHOLE).any()  # of an index, which may be blank
    if is_count and len(names) == 1 and not is_beside_name:
        is_suspect = is_odd_kind and len(values) >= 10
    elif (is_count or is_years or is_even) and not has_like:
        if is_beside_name or is_odd_kind or len(names) >= 8 or (is_years and is_far):
            return True
        is_suspect = True
    else:
        is_suspect = len(names) >= 3 and is_far and (is_odd_kind or len(values) >= 10)
    if is_suspect:
        cause = f"{quote(sample.original.line(row))} could be a header or the first row. Say --header or --no-header."
        raise InputError(cause, line=int(sample.records.lines[row]))
    return False


def decide_decimal(cells: pa.Array, names: list[str], records: Records, delimiter: str, numbers: NumberReader) -> str:
    """Return the decimal mark that these numeric columns' cells show, or NO_MARK if they hold only whole numbers."""
    kinds = {mark: numbers.read(cells, mark).kinds.reshape(len(names), len(records)) for mark in ".,"}
    others = {".": kinds[","], ",": kinds["."]}
    votes = {mark: int(((kinds[mark] >= WHOLE) & (others[mark] == TEXT)).sum()) for mark in kinds}
    if votes["."] or votes[","]:
        return max(votes, key=votes.__getitem__)
    # Each mark has three digits after it, as in 1,234.
    unclear = {mark: (others[mark] == GROUPED) & (kinds[mark] == FRACTION) for mark in kinds}
    if not len(examples := np.flatnonzero(unclear["."] | unclear[","])):
        return NO_MARK
    mixed = any((kinds[mark][unclear[mark].any(axis=1)] == WHOLE).any() for mark in kinds)
    mark = max(unclear, key=lambda mark: unclear[mark].sum())
    if mark == "." and (delimiter == "," or (not mixed and (delimiter != ";" or len(names) == 1))):
        return "."
    if mixed and unclear[mark].sum() >= 100:  # decimals that drop their zeros would not all have three places
        return "," if mark == "." else "."
    column, row = divmod(example := int(examples[0]), len(records))
    raise InputError(
        f"{quote(byte_strings.as_text(cells[example].as_py()))} could have a decimal mark or a thousands separator. "
        "Name the decimal mark with --decimal . or --decimal ,",
        column=names[column],
        line=int(records.lines[row]),
    )
