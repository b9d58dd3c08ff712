"""Holds the stretches of rows that have been learnt, and an index that finds those which an input could start with."""

import bisect
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from evermeans.streams.resume.fingerprints import HEAD_ROWS, TOKEN, Fingerprint, Sums
from evermeans.streams.resume.resemblance import distinct_rows, tokens_in

PAIRED_ROWS = 8  # at the start of a stretch; any two neighbours among them lead to it
OPENING_ROWS = 4  # whose tokens make one 64-bit number
MOST_ALIKE = 4  # stretches that are tried for each clue, so that many with the same start cost no more than a few


@dataclass
class OpenLine:
    """An open line is a last line that had no line end, and so may have been half written."""

    size: int  # in bytes
    hash: int
    is_learnt: bool
    row: int | None = None  # the model's number for it, while it may be taken back


@dataclass(eq=False)
class Stretch:
    """A stretch is the rows that have been learnt from one input, from its first row on."""

    fingerprint: Fingerprint
    names: list[str]  # under which it has been met, the latest last
    first_hash: str  # as `old_ledger` has it, so that a merge can compare the two
    open_line: OpenLine | None = None

    @property
    def rows(self) -> int:
        """Return how many rows it has."""
        return self.fingerprint.rows

    @property
    def whole_lines(self) -> Sums:
        """Return the sums without a last line that is open."""
        sums = self.fingerprint.sums
        return sums.without_last(self.open_line.hash) if self.open_line else sums

    def encode(self, head_rows: int = HEAD_ROWS) -> dict[str, Any]:
        """Return it as an entry for the notes."""
        saved = {"names": list(self.names), "first_hash": self.first_hash} | self.fingerprint.encode(head_rows)
        return saved | ({"open_line": asdict(self.open_line)} if self.open_line else {})

    @classmethod
    def decode(cls, saved: dict[str, Any]) -> "Stretch":
        """Return the stretch that `encode` wrote."""
        open_line = OpenLine(**saved["open_line"]) if "open_line" in saved else None
        return cls(Fingerprint.decode(saved), list(saved["names"]), saved["first_hash"], open_line)


class Catalogue:
    """A catalogue indexes stretches in the order of their learning. Take one out before changing its rows or names."""

    def __init__(self, stretches: Iterable[Stretch] = ()) -> None:
        self._stretches: dict[Stretch, list[Hashable]] = {}  # with their keys in the index
        self._index: dict[Hashable, dict[Stretch, None]] = {}
        self._lengths: list[int] = []  # sorted; a stretch may end after that many rows
        self._reach: dict[Sums, int] = {}  # no stretch with that mark has more rows
        self.openings: set[int] = set()  # of the stretches whose first rows are varied enough to be searched for
        for stretch in stretches:
            self.add(stretch)

    def __iter__(self) -> Iterator[Stretch]:
        return iter(self._stretches)

    def __len__(self) -> int:
        return len(self._stretches)

    def add(self, stretch: Stretch) -> None:
        """Put the stretch in, as the latest."""
        fingerprint = stretch.fingerprint
        ends = {fingerprint.sums, stretch.whole_lines}
        keys: list[Hashable] = [*stretch.names, *_pairs(fingerprint.head), *fingerprint.marks]
        self._stretches[stretch] = keys = [*keys, *(("end", sums) for sums in ends)]
        for key in keys:
            self._index.setdefault(key, {})[stretch] = None
        for mark in fingerprint.marks:
            self._reach[mark] = max(self._reach.get(mark, 0), stretch.rows)
        if distinct_rows(tokens_in(fingerprint.head)[:PAIRED_ROWS]) == PAIRED_ROWS:
            self.openings.add(int.from_bytes(fingerprint.head[: OPENING_ROWS * TOKEN.itemsize], "little"))
        for sums in ends:
            if self.next_length(sums.rows - 1) != sums.rows:
                bisect.insort(self._lengths, sums.rows)

    def remove(self, stretch: Stretch) -> None:
        """Take the stretch out."""
        for key in self._stretches.pop(stretch):
            self._index[key].pop(stretch, None)

    def named(self, name: str) -> list[Stretch]:
        """Return the stretches that have been met under that name, the latest last."""
        return list(self._index.get(name, ()))

    def ending_at(self, sums: Sums) -> list[Stretch]:
        """Return the stretches that have just these rows, with or without an open line after them."""
        return list(self._index.get(("end", sums), ()))

    def next_length(self, rows: int) -> int | None:
        """Return the least number of rows above this one at which a stretch may end, if there is one."""
        place = bisect.bisect_right(self._lengths, rows)
        return self._lengths[place] if place < len(self._lengths) else None

    def reach(self, mark: Sums) -> int:
        """Return how far a stretch that starts with these rows may go, or 0 if none does."""
        return self._reach.get(mark, 0)

    def alike(self, name: str | None, mark: Sums, head: bytes) -> list[Stretch]:
        """Return the latest stretches that have this name, or this mark, or two neighbouring rows from this head."""
        clues = [name, mark, *_pairs(head)]
        latest = (islice(reversed(self._index.get(clue, {})), MOST_ALIKE) for clue in clues)
        return list(dict.fromkeys(stretch for stretches in latest for stretch in stretches))


def _pairs(head: bytes) -> list[bytes]:
    size = TOKEN.itemsize
    return [head[start : start + 2 * size] for start in range(0, min(len(head), PAIRED_ROWS * size) - size, size)]
