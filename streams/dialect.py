"""How a text table is laid out: delimiter, title rows, header and number style, decided once from its start."""

import re
from collections import Counter
from dataclasses import dataclass

import clevercsv
import numpy as np
import pyarrow as pa

from evermeans.errors import InputError, quote
from evermeans.kernels.arrays import Bytes, Doubles, Flags
from evermeans.parameters import MOST_COLUMNS
from evermeans.streams import binary
from evermeans.streams.numbers import GROUPED, MISSING, NO_MARK, TEXT, WHOLE, NumberReader
from evermeans.streams.options import ReadOptions
from evermeans.streams.records import Records, split
from evermeans.streams.selection import Kind, distinct_names

SAMPLE_RECORDS = 1000
DELIMITERS = [",", ";", "\t", "|"]
BOM = "\ufeff"


@dataclass
class Dialect:
    delimiter: str
    names: list[str]
    kinds: list[Kind]
    least_fields: int  # the rest have no name and no values, and a row may leave them off
    header: bytes | None  # tidy, without its line end
    preamble: set[bytes]  # the header and the titles, which turn up again where files were joined end to end
    header_has_numbers: bool
    first_line: int  # of the rows
    first_rows: Records  # tidy
    line_end: bytes
    decimal: str  # NO_MARK until the first number that shows it


def detect(head: bytes, options: ReadOptions, numbers: NumberReader) -> Dialect | None:
    """The dialect of a table that starts with `head`; None if that holds no row yet."""
    skipped = options.skip_rows or 0
    head = b"".join(head.splitlines(keepends=True)[skipped:]) if skipped else head
    delimiter = options.delimiter or _guess_delimiter(head, numbers)
    sample = _Sample(head, skipped + 1, delimiter, numbers)
    if not len(sample.records):
        return None
    header, start = _find_header(sample, options)
    if start == len(sample.records):
        return None

    titles = [binary.as_text(column[header].as_py()) for column in sample.cells] if header is not None else None
    names = [title.lstrip(BOM).strip() for title in titles] if titles else [None] * sample.width
    rows = sample.fits & (np.arange(len(sample.records)) >= start)
    tidy_header = None if header is None else sample.tidy.text[header].as_py()[:-1]
    return Dialect(
        delimiter=delimiter,
        names=distinct_names(names),
        kinds=[Kind.of(int((kinds >= WHOLE).sum()), int((kinds == TEXT).sum())) for kinds in sample.kinds[:, rows]],
        least_fields=sample.least_fields,
        header=tidy_header,
        preamble={binary.as_bytes(sample.original.line(row).lstrip(BOM)) for row in range(start)},
        header_has_numbers=header is not None and bool((sample.kinds[:, header] != TEXT)[sample.numeric].all()),
        first_line=int(sample.records.lines[start]),
        first_rows=sample.tidy.where(rows),
        line_end=b"\r\n" if sample.original.text[start].as_py().endswith(b"\r\n") else b"\n",
        decimal=options.decimal or NO_MARK,
    )


def _guess_delimiter(head: bytes, numbers: NumberReader) -> str:
    lines = head[: 2**15].splitlines()
    text = b"\n".join((lines[:-1] or lines if len(head) > 2**15 else lines)[:100]).decode(errors="replace")
    guess = clevercsv.Detector().detect(text + "\n", DELIMITERS)
    delimiter: str = (guess and guess.delimiter) or ","
    delimited = _Sample(head, 1, delimiter, numbers)
    is_stray_tab = delimiter == "\t" and 2 * delimited.fits.sum() <= len(delimited.fits)
    if delimiter in text and delimited.numeric.any() and not is_stray_tab:
        return delimiter
    spaced = _Sample(head, 1, " ", numbers)
    return " " if spaced.width > 1 and spaced.numeric.any() else delimiter


class _Sample:
    """The first records that are not blank, cut into the number of fields that most rows have."""

    def __init__(self, head: bytes, line: int, delimiter: str, numbers: NumberReader) -> None:
        records = split(head, ord(delimiter), line)[0][:SAMPLE_RECORDS]
        self.original = records = records.where(records.tidy(delimiter, 1)[2] > 0)
        lines = records.text.to_pylist()
        if lines and delimiter == " " and lines[0].startswith(b"# "):  # how NumPy and gnuplot write a header
            records = Records(binary.from_bytes([line.removeprefix(b"# ") for line in lines]), records.lines)
        _, self.counts, self.used = records.tidy(delimiter, 1)
        with_digits = [int(count) for count, line in zip(self.counts, lines, strict=True) if re.search(rb"\d", line)]
        tally = Counter(with_digits or self.counts.tolist() or [1])
        self.width = max(tally, key=lambda count: (tally[count], count))
        if self.width > MOST_COLUMNS:
            raise InputError(f"there are {self.width:,} columns, and the limit is {MOST_COLUMNS:,}.", line=line)
        self.records, self.tidy = records, records.tidy(delimiter, self.width)[0]
        self.cells = self.tidy.cells(delimiter, self.width, list(range(self.width)))
        flat = pa.concat_arrays(self.cells)
        by_point, by_comma = numbers.read(flat, "."), numbers.read(flat, ",")
        self.kinds: Bytes = np.where(by_point.kinds == TEXT, by_comma.kinds, by_point.kinds).reshape(self.width, -1)
        self.values: Doubles = np.where(by_point.kinds == TEXT, by_comma.values(), by_point.values()).reshape(
            self.width, -1
        )
        # Trailing fields that are blank in every full row may be there or not.
        self.least_fields = int(self.used[self.counts == self.width].max(initial=0))
        self.fits: Flags = (self.counts >= self.least_fields) & (self.used <= self.width)
        later = self.kinds[:, self.fits][:, int(self.fits.sum()) // 2 :]  # past any titles and header
        self.numeric: Flags = (later >= WHOLE).sum(axis=1) >= np.maximum((later == TEXT).sum(axis=1), 1)


def _find_header(sample: _Sample, options: ReadOptions) -> tuple[int | None, int]:
    """The header's place among the sample's records, if there is one, and the first row's."""
    if options.header is False:
        return None, 0
    kinds = sample.kinds[sample.numeric]
    solid = np.flatnonzero(sample.fits & (2 * (kinds >= WHOLE).sum(axis=0) > len(kinds)))
    if not len(solid) or (options.header and options.skip_rows is not None):
        return 0, 1
    first, filled = int(solid[0]), (sample.kinds != MISSING).sum(axis=0)
    worded = [row for row in range(first) if sample.fits[row] and (kinds[:, row] == TEXT).any()]
    has_only_titles = not worded or filled[first] > 2 * filled[worded].max()
    if has_only_titles and (options.header or _is_header_of_numbers(sample, first)):
        return first, first + 1
    if worded:
        # Of the rows of words that stand together above the numbers, the first of the fullest.
        lines, block = sample.records.lines, worded[-1:]
        while block[0] - 1 in worded and lines[block[0]] - lines[block[0] - 1] == 1:
            block.insert(0, block[0] - 1)
        header = max(block, key=lambda row: filled[row])
        return header, header + 1
    start = next(row for row in range(first + 1) if not sample.original.line(row).startswith("#"))
    if len(odd := np.flatnonzero(~sample.fits[start:first])):
        row = start + int(odd[-1])
        raise InputError(
            f"this line has {sample.counts[row]} fields where the rows below have {sample.width}, so it is not "
            "their header. Correct it, pass it by with --skip-rows, or name the --delimiter.",
            line=int(sample.records.lines[row]),
        )
    return None, start


def _is_header_of_numbers(sample: _Sample, row: int) -> bool:
    """Whether a row of numbers names the columns, as years do, or 0, 1, 2, or evenly spaced wavelengths."""
    columns = sample.kinds[:, row] >= WHOLE
    values, kinds = sample.values[columns][:, sample.fits], sample.kinds[columns][:, sample.fits]
    place = int(sample.fits[:row].sum())
    if len(values) < 2 or place + 1 == values.shape[1]:
        return False
    with np.errstate(invalid="ignore"):
        steps = np.diff(values, axis=0)
        is_even = (steps[0] > 0) & np.isclose(steps, steps[0]).all(axis=0) & (len(values) >= 4)
    is_years = ((values >= 1800) & (values <= 2200) & (kinds == WHOLE)).all(axis=0) & (steps > 0).all(axis=0)
    is_count = (np.arange(len(values)) == values.T).all(axis=1) & (kinds == WHOLE).all(axis=0)
    is_series = is_even | is_years | is_count
    repeats = (values[:, place] == values.T).all(axis=1)  # a header repeated further down is no evidence against
    if not is_series[place] or (is_series & ~repeats).any():
        return False
    has_words = (sample.kinds[sample.numeric, row] == TEXT).any()
    if has_words or len(values) >= 5 or not (kinds[:, ~repeats] == WHOLE).any():
        return True
    raise InputError(
        f"{quote(sample.original.line(row))} could be a header or the first row. Say --header or --no-header.",
        line=int(sample.records.lines[row]),
    )


def decide_decimal(cells: dict[str, pa.Array], records: Records, delimiter: str, numbers: NumberReader) -> str:
    """The decimal mark that these numeric columns show, or NO_MARK if they hold only whole numbers."""
    votes, unclear, mixed, example = {".": 0, ",": 0}, {".": 0, ",": 0}, False, None
    for name, column in cells.items():
        kinds = {mark: numbers.read(column, mark).kinds for mark in votes}
        for mark, other in ".,", ",.":
            votes[mark] += int(((kinds[mark] >= WHOLE) & (kinds[other] == TEXT)).sum())
            if len(
                rows := np.flatnonzero((kinds[other] == GROUPED) & (kinds[mark] != GROUPED) & (kinds[mark] != TEXT))
            ):
                unclear[mark] += len(rows)
                mixed |= bool((kinds[mark] == WHOLE).any())
                example = example or (name, int(rows[0]))
    if votes["."] or votes[","]:
        return max(votes, key=votes.__getitem__)
    if not example:
        return NO_MARK
    # Each mark has three digits after it, as in 1,234.
    mark = max(unclear, key=unclear.__getitem__)
    if mark == "." and (delimiter == "," or (not mixed and (delimiter != ";" or len(cells) == 1))):
        return "."
    if mixed and unclear[mark] >= 100:  # decimals that drop their zeros would not all have three places
        return "," if mark == "." else "."
    name, row = example
    raise InputError(
        f"{quote(binary.as_text(cells[name][row].as_py()))} could have a decimal mark or a thousands separator. "
        "Name the decimal mark with --decimal . or --decimal ,",
        column=name,
        line=int(records.lines[row]),
    )
