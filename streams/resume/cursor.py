"""Follows a run through one input, and keeps the stretch of rows that it has learnt up to date."""

from dataclasses import dataclass, field, replace

from evermeans.streams.pipeline.batches import InputBatch
from evermeans.streams.resume.fingerprints import Fingerprint, Sums
from evermeans.streams.resume.old_digest import first_row_hash
from evermeans.streams.resume.preview import changed_meanwhile
from evermeans.streams.resume.row_hashes import hash_rows, last_line
from evermeans.streams.resume.stretches import OpenLine, Stretch

EARLIER_ENDS = 4  # of runs, that are kept as marks, so that a copy from that time is known


@dataclass(eq=False)
class Cursor:
    """A cursor says where a run is in the input of that name."""

    name: str
    known_rows: int = 0  # that earlier runs have learnt
    grown: Stretch | None = None  # the stretch that those rows start with, which this input's takes the place of
    last_known: Stretch | None = None  # and the one that they end in
    expected: Sums = field(default_factory=Sums)  # what the first rows added up to when they were checked
    completed: list[Stretch] = field(default_factory=list)  # whose open lines are longer in this input
    _fingerprint: Fingerprint = field(default_factory=Fingerprint)
    _first_hash: str = ""
    _last_hash: int = 0

    def advance(self, batch: InputBatch) -> None:
        """Move past the batch's rows. Raise if the input's first rows are no longer those that were checked."""
        for part in batch.parts:
            assert part.rows is not None
            self._first_hash = self._first_hash or first_row_hash(part.rows)
            hashes = hash_rows(part.rows)
            before = self._fingerprint.sums
            rows_to_check = self.expected.rows - before.rows
            if 0 < rows_to_check <= len(hashes) and before.plus(hashes[:rows_to_check]) != self.expected:
                raise changed_meanwhile(part.source)
            self._fingerprint = self._fingerprint.plus(hashes)
            self._last_hash = int(hashes[-1])

    def stretch(self, batch: InputBatch, is_last_learnt: bool, next_row: int | None) -> Stretch:
        """Return the stretch of rows up to the end of the batch, which the model has just taken."""
        rows = batch.parts[-1].rows
        assert rows is not None
        line, is_open = last_line(rows)
        row = next_row - 1 if is_last_learnt and next_row else None
        open_line = OpenLine(len(line), self._last_hash, is_last_learnt, row) if is_open else None
        if not self.grown:
            return Stretch(self._fingerprint, [self.name], self._first_hash, open_line)
        earlier = (*self.grown.fingerprint.marks, self.expected)
        ends = [mark for mark in earlier if mark.rows.bit_count() > 1 and mark.rows <= self.expected.rows]
        marks = tuple(sorted({*self._fingerprint.marks, *ends[-EARLIER_ENDS:]}))
        return Stretch(replace(self._fingerprint, marks=marks), self.grown.names, self._first_hash, open_line)
