"""Checks the blocks of a column that lies in a state's files, each when it is first read."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evermeans.kernels.checksums import BLOCK, Checksums, first_damaged
from evermeans.kernels.runtime.arrays import Bytes, read_only
from evermeans.kernels.runtime.threads import run_chunks

type Places = slice | NDArray[Any]  # rows of a column, in any order

BLOCK_NS = 600


class UnreadBlocks:
    """These are the checksums of a column's first blocks. `damage` makes the error for a byte that is wrong."""

    def __init__(self, memory: Bytes, sums: Checksums, damage: Callable[[int], Exception], threads: int) -> None:
        self._words = read_only(memory[: len(sums) * BLOCK].view(np.uint64))
        self._sums = sums
        self._is_checked = np.zeros(len(sums), bool)
        self._damage = damage
        self._threads = threads

    def check(self, rows: Places, row_bytes: int) -> None:
        """Check the blocks that hold these rows, of that size. Rows past the last block were never in the files."""
        if isinstance(rows, slice):
            first, stop = rows.start * row_bytes // BLOCK, -(-rows.stop * row_bytes // BLOCK)
            rows, row_bytes = first + np.flatnonzero(~self._is_checked[first:stop]), BLOCK
        wanted = read_only(np.ascontiguousarray(rows, np.int64).reshape(-1))
        row_ns = min(len(self._sums) / max(len(wanted), 1), 1 + row_bytes // BLOCK) * BLOCK_NS

        def check_part(part: slice) -> int:
            return first_damaged(self._words, self._sums, self._is_checked, wanted[part], row_bytes)

        if len(wanted) and (block := max(run_chunks(check_part, len(wanted), row_ns, self._threads))) >= 0:
            raise self._damage(block * BLOCK)
