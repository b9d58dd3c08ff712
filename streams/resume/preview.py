"""Reads an input a first time, before any of it is learnt, and only as far as it is asked to."""

import tempfile
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from evermeans.errors import InputError
from evermeans.streams.options import ReadOptions
from evermeans.streams.readers.dispatch import unjudged_pieces
from evermeans.streams.readers.piece import Rows
from evermeans.streams.resume.fingerprints import Sums
from evermeans.streams.resume.old_digest import first_row_hash
from evermeans.streams.resume.row_hashes import Hashes, hash_rows, last_line
from evermeans.streams.sources.inputs import Input
from evermeans.streams.sources.prefetch import Finish

HASH_BYTES = 8
HASHES_IN_MEMORY = 2**20


class Preview:
    """A preview keeps the hash of each row that it has read, and the rows of the latest piece."""

    def __init__(self, given: Input, options: ReadOptions, finish: Finish) -> None:
        self.given = given
        self.rows = 0  # read so far
        self.first_hash = ""  # as version 0.1 hashed a first row
        self._options = options
        self._finish = finish
        self._pieces = unjudged_pieces(given, [], options, finish)
        self._latest: Rows | None = None
        self._hashes = tempfile.SpooledTemporaryFile(HASHES_IN_MEMORY * HASH_BYTES)  # noqa: SIM115

    def close(self) -> None:
        """Stop reading, and drop the hashes."""
        self._pieces.close()
        self._hashes.close()

    def has(self, rows: int) -> bool:
        """Tell whether the input has that many rows. It reads on until it knows."""
        while self.rows < rows and (piece := next(self._pieces, None)):
            self._hashes.seek(self.rows * HASH_BYTES)
            self._hashes.write(hash_rows(piece.rows).data)
            self._latest = piece.rows
            self.first_hash = self.first_hash or first_row_hash(piece.rows)
            self.rows += len(piece.rows)
        return self.rows >= rows

    def hashes(self, start: int, stop: int) -> Hashes:
        """Return the hashes of the rows in that range that have been read."""
        self._hashes.seek(start * HASH_BYTES)
        return np.frombuffer(self._hashes.read(max(stop - start, 0) * HASH_BYTES), np.uint64)

    def blocks(self, start: int, stop: int) -> Iterator[Hashes]:
        """Yield the hashes of that range, a few megabytes at a time."""
        for first in range(start, stop, HASHES_IN_MEMORY):
            yield self.hashes(first, min(first + HASHES_IN_MEMORY, stop))

    def summed(self, start: int, sums: Sums, rows: int) -> Sums:
        """Carry sums that began at row `start` on, until they cover that many rows."""
        for hashes in self.blocks(start + sums.rows, start + rows):
            sums = sums.plus(hashes)
        return sums

    def distinct_rows(self, start: int, stop: int, most: int) -> int:
        """Return how many different rows that range has, counting no further than `most`."""
        seen: list[np.uint64] = []
        for hashes in self.blocks(start, stop):
            others = hashes[~np.isin(hashes, np.array(seen, np.uint64))]
            while len(others):
                seen.append(others[0])
                if len(seen) == most:
                    return most
                others = others[others != others[0]]
        return len(seen)

    def rows_from(self, row: int) -> Rows:
        """Return that row, which has been read, and the rest of its piece. An earlier piece is read again."""
        assert self._latest is not None
        if row >= (first := self.rows - len(self._latest)):
            return self._latest[row - first :]
        with closing(Preview(self.given, self._options, self._finish)) as again:
            if not again.has(row + 1):
                raise changed_meanwhile(self.given.name)
            return again.rows_from(row)

    def line(self, row: int) -> tuple[bytes, bool]:
        """Return that row's text without its line end, and whether the end is missing."""
        return last_line(self.rows_from(row)[:1])

    def error(self, cause: str, row: int) -> InputError:
        """Return an error that names the input, and where in it that row is."""
        return self.rows_from(row).error(cause, 0, None).within(self.given.name)

    def ends_too_soon(self, learnt_rows: int, start: int = 0) -> InputError:
        """Return the error for an input that starts like a learnt stretch, but is shorter."""
        cause = (
            f"it starts like {learnt_rows:,} rows that have been learnt, but ends after {self.rows - start:,}. "
            "Give all of it or, if it is new input, give it alone with --again."
        )
        return InputError(cause, source=self.given.name)


def changed_meanwhile(source: str) -> InputError:
    """Return the error for an input that differs from one reading to the next."""
    return InputError("it changed while it was being read. Run again.", source=source)
