"""Records which rows have been learnt, so that a run takes just the others.

An input is known by its rows, whatever its name: where it starts with a stretch of learnt rows, those are passed by.
"""

import logging
from contextlib import closing

from evermeans.data.columns import loosely
from evermeans.errors import InputError
from evermeans.streams.pipeline.batches import InputBatch, Reader
from evermeans.streams.resume.copies import Copies
from evermeans.streams.resume.cursor import Cursor
from evermeans.streams.resume.fingerprints import HEAD_ROWS
from evermeans.streams.resume.old_ledger import OldLedger
from evermeans.streams.resume.originals import Originals, as_shown
from evermeans.streams.resume.preview import Preview
from evermeans.streams.resume.recognition import Fit, Match, Recognition
from evermeans.streams.resume.stretches import Catalogue, Stretch
from evermeans.streams.sources.databases import QUERY_PREFIX
from evermeans.streams.sources.files import FILE_PREFIX
from evermeans.streams.sources.inputs import Input

ALL_ROWS = 2**62
MOST_NAMES = 4  # of a stretch
FULL_HEADS_BYTES = 2**16  # for the latest stretches; earlier ones keep SHORT_HEAD_ROWS, so that the notes stay small
SHORT_HEAD_ROWS = 32

_logger = logging.getLogger("evermeans")


class Ledger:
    """A ledger holds the stretches of rows and the queries that a state has learnt. One run reads and extends it."""

    def __init__(self, reader: Reader, inputs: list[Input], source_id: str | None, again: bool) -> None:
        self._reader = reader
        self._again = again  # whether rows are learnt even if an earlier run has
        self._notes = reader.model.inner.notes
        # With a key, rows that come again do no harm, and may be meant to undo a later change.
        self._key = reader.model.inner.settings().key
        self._catalogue = Catalogue(map(Stretch.decode, self._notes.get("stretches", ())))
        entries = self._notes.get("inputs", {})
        self._queries = {*self._notes.get("queries", ()), *(name for name in entries if name.startswith(QUERY_PREFIX))}
        self._old = OldLedger({name: entry for name, entry in entries.items() if entry}, reader.model.inner.rows_given)
        # An input that is not kept track of has None for its name.
        self.names = [given.source.identity(reader.options.query, source_id) for given in inputs]
        self._originals = Originals(reader, self.names)
        self._latest: tuple[Cursor, Stretch] | None = None  # the one that is growing

    def write_notes(self) -> None:
        """Bring the model's notes up to date, for a checkpoint."""
        room = FULL_HEADS_BYTES
        saved = []
        for stretch in reversed(list(self._catalogue)):
            room -= len(stretch.fingerprint.head)
            saved.append(stretch.encode(HEAD_ROWS if room >= 0 else SHORT_HEAD_ROWS))
        self._notes.update(stretches=saved[::-1], queries=sorted(self._queries), inputs=self._old.entries)

    def forget(self, name: str) -> None:
        """Drop what was learnt under that name, so that its rows count as new."""
        self._old.entries.pop(name, None)
        for stretch in self._catalogue.named(name):
            self._catalogue.remove(stretch)

    def check_query(self, given: Input, name: str) -> None:
        """Refuse a query that has been learnt, if its rows would count twice."""
        if name in self._queries and self._key is None and not self._again:
            cause = "this query has been learnt, and its rows would count twice. Give a new --source-id, or --again."
            raise InputError(cause, source=given.name)

    def note_query(self, name: str) -> None:
        """Record that all of the query's rows have been learnt."""
        self._queries.add(name)

    def open(self, given: Input, name: str) -> Cursor:
        """Return a cursor that says how many of the input's first rows have been learnt."""
        is_name_known = bool(self._catalogue.named(name)) or name in self._old.entries
        is_known_by_rows = given.source.is_repeatable and self._key is None
        if self._again or not (is_name_known or (is_known_by_rows and (self._catalogue or self._old.entries))):
            return Cursor(name)
        given.allow_rereading()
        finish = self._reader.finish
        try:
            with closing(Preview(given, self._reader.options, finish)) as preview:
                cursor = self._recognise(preview, name, is_known_by_rows)
        except InputError:
            if finish.has_cut:  # a signal has ended the pipe, and the run will learn none of it
                return Cursor(name)
            raise
        if is_name_known and preview.rows and not (cursor.known_rows or cursor.grown or finish.has_cut):
            _logger.info(f"{given.name} is not what was learnt under that name, so it is new input")
        return cursor

    def note(self, cursor: Cursor, batch: InputBatch) -> None:
        """Record that the model has taken the batch, which the cursor has been advanced by."""
        last = batch.parts[-1]
        is_last_learnt = bool(last.usable[-1] and not last.checked.take(slice(-1, None)).are_skipped()[0])
        stretch = cursor.stretch(batch, is_last_learnt, self._reader.model.inner.rows_given)
        if self._latest and self._latest[0] is cursor:
            self._catalogue.remove(self._latest[1])
            del self._originals.holds[cursor.name, self._latest[1]]
        else:
            for earlier in self._replaced_by(stretch, cursor):
                self._catalogue.remove(earlier)
            if self._key is not None or self._again or not cursor.name.startswith(FILE_PREFIX):
                self._old.entries.pop(cursor.name, None)
        self._catalogue.add(stretch)
        self._originals.holds[cursor.name, stretch] = True
        self._latest = cursor, stretch

    def _replaced_by(self, stretch: Stretch, cursor: Cursor) -> list[Stretch]:
        named = self._catalogue.named(cursor.name)
        if self._key is not None:
            return named
        if self._again:  # or each such run would leave one more stretch of the same rows
            return [
                earlier for earlier in named[-1:] if _start_alike(earlier.fingerprint.head, stretch.fingerprint.head)
            ]
        return [cursor.grown] if cursor.grown else []

    def _recognise(self, preview: Preview, name: str, is_known_by_rows: bool) -> Cursor:
        is_new_name = not self._catalogue.named(name)
        if is_known_by_rows or is_new_name:
            for stretch in self._old.convert(preview, name, by_name_only=not is_known_by_rows):
                self._catalogue.add(stretch)
        catalogue = self._catalogue if is_known_by_rows else Catalogue(self._catalogue.named(name))
        copies = Copies(preview, name, catalogue, self._originals)
        recognition = Recognition(preview, 0, name, catalogue)
        match = recognition.match(copies.may_start, refuses_edits=self._key is None)
        if not match:
            if is_new_name and self._key is None:
                self._old.refuse_if_cut_short(preview, name)
            copies.warn(known_rows=0)
            return Cursor(name)

        first = match.stretch
        matches = [match]
        if is_known_by_rows:
            joined = copies.joined(match)
            matches = joined.matches
            if len(matches) > 1 or name not in first.names:  # a log that has only grown is spared a second reading
                joined.refuse_learnt_rows_after_new_ones()
        if name not in first.names:
            _logger.info(f"{preview.given.name} starts with rows that were learnt from {as_shown(first.names[-1])}")
        self._add_name(first, name)
        self._originals.holds[name, first] = match.fit is not Fit.CUT_SHORT
        cursor = self._cursor_after(matches, preview, name)
        copies.warn(cursor.known_rows)
        if len(matches) > 1 and self._originals.find(name, first, must_be_near=False):
            cursor.grown = None  # the first part's own file may yet grow, so its stretch stays
        # A first line that was learnt half written has a stretch of its own, even if the whole line was known.
        own = [some for some in recognition.repeated if some is not match and some.stretch.rows == 1]
        cursor.completed = [some.stretch for some in (matches[-1], *own) if some.fit is Fit.LAST_LINE_COMPLETED]
        return cursor

    def _cursor_after(self, matches: list[Match], preview: Preview, name: str) -> Cursor:
        first, last = matches[0], matches[-1]
        if last.fit is Fit.CUT_SHORT:
            _logger.warning(f"{preview.given.name} is shorter than when it was learnt, and has nothing new")
            return Cursor(name, known_rows=ALL_ROWS)  # any that it gains meanwhile are for the next run to check
        expected = first.stretch.fingerprint.sums if first.fit is Fit.WHOLE else first.stretch.whole_lines
        known_rows = sum(match.stretch.rows for match in matches)
        if last.fit is Fit.LAST_LINE_COMPLETED:
            # Half a key may have been another row's key, and only a new reading brings that row back.
            known_rows = 0 if self._is_key_last(preview) else known_rows - 1
        return Cursor(name, known_rows, first.stretch, last.stretch, expected)

    def _is_key_last(self, preview: Preview) -> bool:
        names = preview.rows_from(preview.rows - 1).content()[0]
        return self._key is not None and bool(names) and loosely(names[-1]) == loosely(self._key)

    def _add_name(self, stretch: Stretch, name: str) -> None:
        """Give the stretch one more name, and drop those of files that turned out not to have its rows any more."""
        if name not in stretch.names:
            self._catalogue.remove(stretch)
            kept = [other for other in stretch.names if self._originals.holds.get((other, stretch), True)]
            stretch.names = [*kept, name][-MOST_NAMES:]
            self._catalogue.add(stretch)


def _start_alike(head: bytes, other: bytes) -> bool:
    return head.startswith(other) or other.startswith(head)
