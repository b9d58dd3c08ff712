"""Reads delimited text. Clean pieces go straight through pyarrow; others are tidied first, to the same result."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evermeans.data.arrow import from_numpy, to_flags
from evermeans.errors import InputError, quote
from evermeans.kernels.runtime.arrays import Flags
from evermeans.streams.readers import byte_strings
from evermeans.streams.readers.csv_dialect import BOM, Dialect, decide_decimal
from evermeans.streams.readers.numbers import NO_MARK, TEXT, NumberReader
from evermeans.streams.readers.piece import Piece, not_a_number
from evermeans.streams.readers.records import Records, as_columns, read_records
from evermeans.streams.readers.selection import Selection, late_number
from evermeans.streams.readers.text_decoder import TextDecoder
from evermeans.streams.sources.feed import Feed

MOST_PARSED_COLUMNS = 5000  # pyarrow spends about 20 kB on each column of a piece, however few the rows
UNDECODED = re.compile("[\udc80-\udcff]")
TOTALS = re.compile(
    r"""[\s,;|"]*((grand )?totals?|sum|summe|gesamt|totale|totaal):?"?\s*[,;|\t ][\s,;|"]*[-+\d]""", re.I
)


@dataclass(frozen=True)
class CsvRows:
    """These are `Rows` of delimited text."""

    records: Records  # each with a field for every name
    original: Records
    dialect: Dialect
    encoding: str | None  # None while the input has been all ASCII
    format = "csv"

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, part: slice) -> "CsvRows":
        return replace(self, records=self.records[part], original=self.original[part])

    def error(self, cause: str, row: int, column: str | None) -> InputError:
        """Return an error that names the row's line."""
        return InputError(cause, column=column, line=int(self.records.lines[row]))

    def text(self, row: int) -> str:
        """Return the row's line as it came."""
        return self.original.line(row)

    def content(self) -> tuple[Sequence[str], pa.Array]:
        """Return the columns' names, and the lines as they came."""
        return self.dialect.names, self.original.text

    def table(self) -> pa.Table:
        """Return a table that has every cell as the text that it was."""
        names = self.dialect.names
        delimiter = self.dialect.delimiter
        cells = self.records.tidy(delimiter, len(names))[0].cells(delimiter, len(names), range(len(names)))
        try:
            return pa.table(as_columns(cells.cast(pa.string()), len(names)), names)
        except (pa.ArrowInvalid, UnicodeError):
            row = next((row for row in range(len(self)) if UNDECODED.search(self.text(row))), 0)
            raise self.error(f"this is not {self.encoding} text. Name its --encoding.", row, None) from None


class CsvReader:
    """This reads one input of delimited text, whose dialect is known."""

    def __init__(self, dialect: Dialect, decoder: TextDecoder, selection: Selection, numbers: NumberReader) -> None:
        self._dialect = dialect
        self._decoder = decoder
        self._numbers = numbers
        self._choice = selection.choose(dialect.names, dialect.kinds)
        self._shape = dialect.delimiter, len(dialect.names)
        self._is_clean = dialect.delimiter != " "  # whether the last piece was; only speed depends on it
        self._settle_decimal(dialect.first_rows, dialect.first_rows.cells(*self._shape, self._choice.numeric))

    def pieces(self, feed: Feed) -> Iterator[Piece]:
        """Yield all the feed's rows, without the titles and the header."""
        for records in read_records(feed, ord(self._dialect.delimiter)):
            records = records[int(np.searchsorted(records.lines, self._dialect.first_line)) :]
            if self._dialect.header_has_numbers:
                records = records.where(~self._are_preamble(records))
            if len(records):
                piece = self._read_clean(records) if self._is_clean else None
                piece = piece or self._read_with_care(records)
                if self._choice.numeric:
                    self._refuse_swallowed_rows(records)
                if len(piece.rows) and (feed.is_drained or not (feed.is_live or feed.peek(1))):
                    self._mark_totals(piece)
                yield piece

    def _read_clean(self, records: Records) -> Piece | None:
        """Parse the records with pyarrow, or return None if they need more care."""
        choice = self._choice
        dialect = self._dialect
        types = dict.fromkeys(choice.numeric, pa.float64()) | dict.fromkeys(choice.watched, pa.null())
        types |= dict.fromkeys(choice.key_and_time, pa.binary())
        if len(types) > MOST_PARSED_COLUMNS:
            return None
        records = self._without_blanks(records)
        if not types:  # only the rows themselves are wanted
            records = records.where(~self._are_preamble(records))
            return Piece(self._rows(records, records), choice, [])
        try:
            table = records.parse(*self._shape, types, null_values=self._numbers.missing, decimal_point=dialect.decimal)
        except pa.ArrowInvalid:
            return None
        if table.num_rows != len(records):
            return None
        numbers = table.columns[: len(choice.numeric)]
        key_and_time = [table[str(position)].combine_chunks() for position in choice.key_and_time]
        return Piece(self._rows(records, records), choice, numbers, key_and_time)

    def _rows(self, records: Records, original: Records) -> CsvRows:
        return CsvRows(records, original, self._dialect, self._decoder.encoding)

    def _without_blanks(self, records: Records) -> Records:
        data, offsets = byte_strings.unpack(records.text)
        first = data[offsets[:-1]]
        second = data[np.minimum(offsets[:-1] + 1, len(data) - 1)]
        is_empty_quote = (first == ord('"')) & (second <= ord('"'))
        may_be_blank = (first <= ord(" ")) | (first == ord(self._dialect.delimiter)) | is_empty_quote
        if may_be_blank.any():
            may_be_blank[may_be_blank] = records.where(may_be_blank).tidy(self._dialect.delimiter, 1)[2] == 0
        return records.where(~may_be_blank)

    def _read_with_care(self, records: Records) -> Piece:
        """Tidy the records and read them cell by cell, noting each bad row."""
        choice = self._choice
        dialect = self._dialect
        delimiter, width = self._shape
        tidy, counts, used = records.tidy(delimiter, width)
        keep = (used > 0) & ~self._are_preamble(records)
        records = records.where(keep)
        tidy = tidy.where(keep)
        counts = counts[keep]
        used = used[keep]
        piece = Piece(self._rows(tidy, records), choice, [])
        for row in np.flatnonzero((counts < dialect.least_fields) | (used > width)).tolist():
            cause = f"expected {width} fields, found {counts[row]}. Correct the line, or set it aside with --rejects."
            piece.faults[row] = cause, None
        columns = tidy.cells(delimiter, width, choice.numeric + choice.watched + choice.key_and_time)
        numeric_end = len(choice.numeric) * len(tidy)
        watched_end = numeric_end + len(choice.watched) * len(tidy)
        cells = columns[:numeric_end]
        self._settle_decimal(tidy, cells)
        found = self._numbers.read(cells, dialect.decimal)
        for cell in np.flatnonzero(found.kinds == TEXT).tolist():
            column, row = divmod(cell, len(tidy))
            name = dialect.names[choice.numeric[column]]
            cause = not_a_number(quote(byte_strings.as_text(cells[cell].as_py())), quote(name))
            piece.faults.setdefault(row, (cause, name))
        piece.numbers = as_columns(from_numpy(found.values()), len(choice.numeric))
        piece.key_and_time = as_columns(columns[watched_end:], len(choice.key_and_time))
        self._refuse_late_numbers(piece, columns[numeric_end:watched_end])
        has_shrunk = np.diff(byte_strings.unpack(found.plain)[1]) < np.diff(byte_strings.unpack(cells)[1])
        is_styled = (has_shrunk & found.are_numbers).any()  # as by thousands separators
        self._is_clean = delimiter != " " and bool((counts == width).all()) and not is_styled
        return piece

    def _refuse_late_numbers(self, piece: Piece, watched: pa.Array) -> None:
        late = self._numbers.read(watched, ".").are_numbers | self._numbers.read(watched, ",").are_numbers
        for cell in np.flatnonzero(late).tolist():
            column, row = divmod(cell, len(piece.rows))
            if row not in piece.faults:
                name = self._dialect.names[self._choice.watched[column]]
                raise piece.rows.error(late_number(name), row, name)

    def _refuse_swallowed_rows(self, records: Records) -> None:
        """Refuse a record in which two stray quotes have made one legal field of all the rows between them."""
        delimiter, width = self._shape
        if not len(rows := records.spanning_lines()):
            return
        marks = np.from_dlpack(pc.count_substring(records.text.take(from_numpy(rows)), delimiter))
        for row in rows[marks >= 2 * (width - 1)].tolist():
            lines = [line.split(delimiter.encode()) for line in records.text[row].as_py().splitlines()]
            if all(len(cells) == width for cells in lines):
                features = byte_strings.from_bytes(
                    [cells[position] for cells in lines for position in self._choice.numeric]
                )
                if self._numbers.read(features, self._dialect.decimal).are_numbers.all():
                    cause = f'a quote (") here joins {len(lines):,} lines that each look like a row. Remove it.'
                    raise InputError(cause, line=int(records.lines[row]))

    def _mark_totals(self, piece: Piece) -> None:
        last = len(piece.rows) - 1
        if TOTALS.match(piece.rows.text(last)):
            cause = "this last line looks like a row of totals. Remove it, or set it aside with --rejects."
            piece.faults[last] = cause, None

    def _settle_decimal(self, tidy: Records, cells: pa.Array) -> None:
        """Choose the decimal mark by the first rows that hold more than whole numbers, however far in those come."""
        if (dialect := self._dialect).decimal == NO_MARK:
            names = [dialect.names[position] for position in self._choice.numeric]
            dialect.decimal = decide_decimal(cells, names, tidy, dialect.delimiter, self._numbers)

    def _are_preamble(self, records: Records) -> Flags:
        """Tell which records repeat the header or a title, as where files were joined end to end."""
        found = np.zeros(len(records), bool)
        preamble = self._dialect.preamble
        spellings = [
            bom + line + end for line in preamble for bom in (b"", BOM.encode()) for end in (b"\n", b"\r\n", b"\r")
        ]
        alike = np.flatnonzero(
            np.isin(np.diff(byte_strings.unpack(records.text)[1]), [len(line) for line in spellings])
        )
        if len(alike):
            matches = pc.is_in(records.text.take(from_numpy(alike)), value_set=byte_strings.from_bytes(spellings))
            found[alike] = to_flags(matches)
        return found
