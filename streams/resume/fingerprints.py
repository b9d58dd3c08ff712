"""Keeps a small record of a run of rows, by which to know them again and to find where others differ from them."""

import base64
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from evermeans.kernels.runtime.arrays import read_only
from evermeans.kernels.runtime.jit import kernel
from evermeans.streams.resume.row_hashes import Hashes, placed

HEAD_ROWS = 1024
TAIL_ROWS = 32
TOKEN = np.dtype("<u2")  # the low bits of a row's hash
MODULUS = 2**64


class Sums(NamedTuple):
    """These are two sums over the hashes of an input's first `rows` rows. Equal sums mean equal rows."""

    rows: int = 0
    plain: int = 0
    by_place: int = 0  # each term times its row's number

    def plus(self, hashes: Hashes) -> "Sums":
        """Return the sums after more rows, which have these hashes."""
        plain, by_place = _sum_terms(read_only(hashes), self.rows)
        return Sums(self.rows + len(hashes), (self.plain + plain) % MODULUS, (self.by_place + by_place) % MODULUS)

    def without_last(self, last_hash: int) -> "Sums":
        """Return the sums as they were before the last row, which has this hash."""
        last = Sums(self.rows - 1).plus(np.array([last_hash], np.uint64))
        return Sums(self.rows - 1, (self.plain - last.plain) % MODULUS, (self.by_place - last.by_place) % MODULUS)

    def only_difference(self, other: "Sums", first_row: int) -> int | None:
        """Return the row where the two differ, if that is just one, from `first_row` on.

        One changed row moves `by_place` by its number times as much as it moves `plain`.
        """
        plain = (self.plain - other.plain) % MODULUS
        by_place = (self.by_place - other.by_place) % MODULUS
        if not plain or by_place % (power := plain & -plain):
            return None
        row = by_place // power * pow(plain // power, -1, MODULUS) % (MODULUS // power)
        return row if first_row <= row < self.rows else None


@dataclass(frozen=True)
class Fingerprint:
    """A fingerprint stands for a run of rows. It takes at most a few kilobytes, however many they are."""

    sums: Sums = field(default_factory=Sums)
    marks: tuple[Sums, ...] = ()  # the sums on the way: after 1, 2, 4, 8 and so on rows, and where some runs ended
    head: bytes = b""  # a token for each of the first rows
    tail: bytes = b""  # and for each of the last

    @property
    def rows(self) -> int:
        """Return how many rows it stands for."""
        return self.sums.rows

    def plus(self, hashes: Hashes) -> "Fingerprint":
        """Return the fingerprint after more rows, which have these hashes."""
        sums = self.sums
        marks = self.marks
        while (done := sums.rows - self.rows) < len(hashes):
            mark = next_mark(sums.rows)
            sums = sums.plus(hashes[done : mark - self.rows])
            marks += (sums,) * (sums.rows == mark)
        head = self.head + as_tokens(hashes[: max(HEAD_ROWS - self.rows, 0)])
        tail = (self.tail + as_tokens(hashes[-TAIL_ROWS:]))[-TAIL_ROWS * TOKEN.itemsize :]
        return Fingerprint(sums, marks, head, tail)

    def encode(self, head_rows: int) -> dict[str, Any]:
        """Return it as an entry for the notes, with the tokens of at most `head_rows` first rows."""
        head = self.head[: head_rows * TOKEN.itemsize]
        parts = {"marks": np.array([*self.marks, self.sums], "<u8").tobytes(), "head": head, "tail": self.tail}
        return {"rows": self.rows} | {name: base64.b64encode(part).decode() for name, part in parts.items()}

    @classmethod
    def decode(cls, saved: dict[str, Any]) -> "Fingerprint":
        """Return the fingerprint that `encode` wrote."""
        numbers, head, tail = (base64.b64decode(saved[name]) for name in ("marks", "head", "tail"))
        *marks, sums = map(Sums._make, np.frombuffer(numbers, "<u8").reshape(-1, 3).tolist())
        return cls(sums, tuple(marks), head, tail)


def next_mark(rows: int) -> int:
    """Return the first power of two above that many rows."""
    return 1 << rows.bit_length()


def as_tokens(hashes: Hashes) -> bytes:
    """Return the low bits of each hash, packed as bytes."""
    return hashes.astype(TOKEN).tobytes()


@kernel
def _sum_terms(hashes: Hashes, first_row: int) -> tuple[int, int]:
    plain = by_place = np.uint64(0)
    for row in range(len(hashes)):
        term = placed(hashes[row], first_row + row)
        plain += term
        by_place += term * np.uint64(first_row + row)
    return int(plain), int(by_place)
