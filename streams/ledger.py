"""How far each input has been learnt, so that a run takes just the rows that no earlier run has."""

import logging
import os
import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from evermeans.errors import InputError, printable, quote
from evermeans.streams.databases import Database
from evermeans.streams.digest import Digest, lines_of
from evermeans.streams.increments import Increment, Reader
from evermeans.streams.inputs import Input
from evermeans.streams.piece import Piece, Rows
from evermeans.streams.reading import unjudged_pieces
from evermeans.streams.records import MISSING_LINE_END

Entry = dict[str, Any]
_logger = logging.getLogger("evermeans")


@dataclass
class Cursor:
    """Where a run is in one input. `name` is None for one that is not kept track of."""

    name: str | None
    beside: str = ""  # a file's path from the state
    known: Entry | None = None  # what earlier runs have learnt of it
    _digest: Digest = field(default_factory=Digest)
    _first: str = ""

    @property
    def known_rows(self) -> int:
        return int(self.known["rows"]) if self.known else 0

    def advance(self, increment: Increment) -> Entry:
        for part in increment.parts:
            assert part.rows is not None
            if is_first := not self._digest.rows:
                self._digest.add(part.rows[:1])
                self._first = self._digest.value
            self._digest.add(part.rows[int(is_first) :])
        if self.known and self._digest.rows == self.known_rows and self._digest.value != self.known["hash"]:
            raise InputError("it changed while it was being read. Run again.", source=part.source)
        assert part.rows is not None
        last = part.rows[len(part) - 1 :].content()[1]
        is_open = not isinstance(last, pa.RecordBatch) and last[0].as_py().endswith(MISSING_LINE_END)
        return {
            "rows": self._digest.rows,
            "hash": self._digest.value,
            "first_hash": self._first,
            "open_bytes": len(lines_of(last)) - 1 if is_open else None,
            "last_is_learnt": bool(part.usable[-1]),
            "beside": self.beside,
        }


@dataclass
class Ledger:
    entries: dict[str, Entry]  # changed in place; the model saves them with its next checkpoint
    folder: Path
    reader: Reader
    source_id: str | None
    again: bool

    def name_of(self, given: Input) -> str | None:
        if isinstance(given.source, Database):
            # Neither the password nor the query's values are written down.
            place = given.source.file or re.sub(r":[^/@]*@|password=[^&]*", "", given.source.address)
            return "query " + xxhash.xxh3_128_hexdigest(
                ascii(
                    (str(place), (self.reader.options.query or "").strip("; \t\r\n").split(), self.source_id)
                ).encode()
            )
        if given.is_repeatable:
            return f"file {given.source.resolve()}"
        return None if self.source_id is None else f"pipe {self.source_id}"

    def open(self, given: Input, is_keyed: bool) -> Cursor:
        name = self.name_of(given)
        if isinstance(given.source, Database):
            if name in self.entries and not (is_keyed or self.again):
                cause = (
                    "this query has been learnt, and its rows would count twice. Give a new --source-id, or --again."
                )
                raise InputError(cause, source=given.name)
            return Cursor(name)
        cursor = Cursor(name, _beside(given.source, self.folder) if given.is_repeatable else "")
        if self.again or name is None:
            return cursor
        if name in self.entries:
            given.record()
            if known := self._verified(given, self.entries[name]):
                return replace(cursor, known=known)
        # With a key, rows that come again do no harm, and may be meant to undo a later change.
        if given.is_repeatable and not is_keyed and (known := self._under_another_name(given, cursor)):
            return replace(cursor, known=known)
        if name in self.entries and not self.reader.finish.is_asked:
            _logger.info(f"{given.name} is not what was learnt under that name, so it is new input")
        return cursor

    def note(self, cursor: Cursor, entry: Entry) -> None:
        assert cursor.name
        old = self.entries.get(cursor.name, {})
        if old.get("beside") and old["first_hash"] != entry["first_hash"]:  # a rotated log may turn up again
            self.entries["former " + cursor.name.partition(" ")[2]] = old
        self.entries[cursor.name] = entry

    def _under_another_name(self, given: Input, cursor: Cursor) -> Entry | None:
        """The entry of a file that has since been renamed, rotated or compressed, or moved with the state."""
        own = {cursor.name, f"former {given.source.resolve()}"}
        others = {name: entry for name, entry in self.entries.items() if entry.get("beside") and name not in own}
        first = Digest()
        with self._pieces(given) as pieces:
            if others and (piece := next(pieces, None)):
                first.add(piece.rows[:1])
        alike = [
            (name.partition(" ")[2], entry) for name, entry in others.items() if entry["first_hash"] == first.value
        ]
        for path, entry in sorted(alike, key=lambda pair: -pair[1]["rows"]):
            if known := self._verified(given, entry):
                original = Input(printable(path), Path(path))
                is_copy = original.is_file and not given.source.samefile(path) and entry["beside"] != cursor.beside
                if is_copy and self._verified(original, entry):
                    _logger.warning(
                        f"{given.name} repeats the rows of {original.name}, which is still there, so both count"
                    )
                    continue
                _logger.info(f"{given.name} starts with the rows that were learnt from {original.name}")
                return known
        return None

    def _verified(self, given: Input, entry: Entry) -> Entry | None:
        """The entry, if the input starts with its rows."""
        digest = Digest()
        with self._pieces(given) as pieces:
            for piece in pieces:
                rows, wanted = piece.rows, entry["rows"] - digest.rows
                if not digest.rows and wanted > 1:
                    digest.add(rows[:1])
                    if digest.value != entry["first_hash"]:
                        return None
                    rows, wanted = rows[1:], wanted - 1
                digest.add(rows[: wanted - 1])
                if len(rows) >= wanted:
                    return _with_last(digest, rows[wanted - 1 : wanted], entry, given.name)
        if digest.rows and not (given.is_repeatable or self.reader.finish.is_asked):
            cause = (
                f"it starts like the {entry['rows']:,} rows of this --source-id, but ends after {digest.rows:,}. "
                "Replay it all or, if it is new input, give a new --source-id or --again."
            )
            raise InputError(cause, source=given.name)
        return None

    def _pieces(self, given: Input) -> "closing[Generator[Piece, None, None]]":
        return closing(unjudged_pieces(given, [], self.reader.options, self.reader.finish))


def _beside(file: Path, folder: Path) -> str:
    try:
        return os.path.relpath(file.resolve(), folder.resolve())
    except ValueError:  # on another drive
        return str(file.resolve())


def _with_last(digest: Digest, last: Rows, entry: Entry, source: str) -> Entry | None:
    digest.name(last)
    content, before = last.content()[1], digest.value
    if entry["open_bytes"] is not None and not isinstance(content, pa.RecordBatch):
        line, size = bytes(lines_of(content))[:-1], entry["open_bytes"]
        if len(line) > size and digest.value_with(line[:size]) == entry["hash"]:
            if not entry["last_is_learnt"]:
                return entry | {"rows": digest.rows, "hash": before}
            found = quote(line[:size].decode(errors="replace"))
            cause = (
                f"this line was learnt when it was half written, as {found}. Cut it back to that to go on, or start a "
                "new state. To take the whole file once more, as a model with a key can, give --again."
            )
            raise last.error(cause, 0, None).within(source)
    digest.add(last)
    return entry if digest.value == entry["hash"] else None
