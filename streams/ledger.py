"""How far each input has been learnt, so that a run takes just the rows that no earlier run has."""

import logging
import os
import re
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from evermeans.errors import InputError, quote
from evermeans.streams.databases import Database
from evermeans.streams.digest import Digest, lines_of
from evermeans.streams.increments import Increment, Reader
from evermeans.streams.inputs import Input

Entry = dict[str, Any]


@dataclass
class Cursor:
    """Where a run is in one input. `name` is None for one that is not kept track of."""

    name: str | None
    file_id: str = ""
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
        return {
            "rows": self._digest.rows,
            "hash": self._digest.value,
            "first_hash": self._first,
            "last_bytes": None if isinstance(last, pa.RecordBatch) else len(lines_of(last)) - 1,
            "last_is_learnt": bool(part.usable[-1]),
            "file_id": self.file_id,
        }


@dataclass
class Ledger:
    entries: dict[str, Entry]  # changed in place; the model saves them with its next checkpoint
    reader: Reader
    source_id: str | None
    again: bool

    def name_of(self, given: Input) -> str | None:
        if isinstance(given.source, Database):
            # Neither the password nor the query's values are written down.
            place = given.source.file or re.sub(r":[^/@]*@|password=[^&]*", "", given.source.address)
            return "query " + xxhash.xxh3_128_hexdigest(
                ascii((str(place), (self.reader.options.query or "").split(), self.source_id)).encode()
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
        status = given.status()
        cursor = Cursor(name, f"{status.st_dev}:{status.st_ino}" if status and given.is_repeatable else "")
        for entry in [] if self.again or name is None else self._candidates(name, cursor.file_id):
            given.record()
            if known := self._verified(given, entry):
                return replace(cursor, known=known)
        if name in self.entries and not (self.again or self.reader.finish.is_asked):
            logging.getLogger("evermeans").info(
                f"{given.name} is not what was learnt under that name, so it is new input"
            )
        return cursor

    def _candidates(self, name: str, file_id: str) -> list[Entry]:
        """Its own entry; or, for a file, that of one which may have been renamed or moved here."""
        own, base = [self.entries[name]] if name in self.entries else [], os.path.basename(name)
        moved = [
            entry
            for other, entry in self.entries.items()
            if file_id
            and other != name
            and other.startswith(("file ", "former "))
            and (
                entry["file_id"] == file_id
                or (os.path.basename(other) == base and not Path(other.partition(" ")[2]).exists())
            )
        ]
        return own + sorted(moved, key=lambda entry: -entry["rows"])

    def note(self, cursor: Cursor, entry: Entry) -> None:
        assert cursor.name
        old = self.entries.get(cursor.name)
        if old and old.get("file_id") not in (None, cursor.file_id):  # a rotated log may turn up under another name
            self.entries["former " + cursor.name.partition(" ")[2]] = old
        self.entries[cursor.name] = entry

    def _verified(self, given: Input, entry: Entry) -> Entry | None:
        """The entry, if the input starts with its rows."""
        quiet = replace(
            self.reader.screen,
            reject=lambda _error, _text: None,
            missing_cells=type(self.reader.screen.missing_cells)(),
        )
        digest = Digest()
        try:
            with closing(replace(self.reader, screen=quiet).pieces(given)) as pieces:
                for piece in filter(None, pieces):
                    assert piece.rows is not None
                    rows, wanted = piece.rows, entry["rows"] - digest.rows
                    if not digest.rows and wanted > 1:
                        digest.add(rows[:1])
                        if digest.value != entry["first_hash"]:
                            return None
                        rows, wanted = rows[1:], wanted - 1
                    digest.add(rows[: wanted - 1])
                    if len(rows) >= wanted:
                        return _with_last(digest, rows[wanted - 1 : wanted], entry)
        except InputError as error:
            raise error.within(given.name) from None
        return None


def _with_last(digest: Digest, last: Any, entry: Entry) -> Entry | None:
    digest.name(last)
    content, before = last.content()[1], digest.value
    if entry["last_bytes"] is not None and not isinstance(content, pa.RecordBatch):
        line, size = bytes(lines_of(content))[:-1], entry["last_bytes"]
        if len(line) > size and digest.value_with(line[:size]) == entry["hash"]:
            if not entry["last_is_learnt"]:
                return entry | {"rows": digest.rows, "hash": before}
            found = quote(line[:size].decode(errors="replace"))
            cause = (
                f"this line was learnt when it was half written, as {found}. Cut it back to that to go on, or start a "
                "new state. To take the whole file once more, as a model with a key can, give --again."
            )
            raise last.error(cause, 0, None)
    digest.add(last)
    return entry if digest.value == entry["hash"] else None
