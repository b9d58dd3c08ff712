"""Works out a checksum for each small block of a saved column, so that a few rows can be checked by themselves.

A block's checksum is the top half of the sum of its 64-bit words, each scrambled with its place in the column.
"""

import numpy as np
from numpy.typing import NDArray

from evermeans.kernels.draws import scramble
from evermeans.kernels.runtime.arrays import Flags, Longs
from evermeans.kernels.runtime.jit import inline, kernel

BLOCK = 4096  # bytes
WORDS = BLOCK // 8

type Words = NDArray[np.uint64]
type Checksums = NDArray[np.uint32]


@kernel
def block_sums(words: Words, first_block: int) -> Checksums:
    """Return the checksums of some whole blocks, given the number of the first in its column."""
    sums = np.empty(len(words) // WORDS, np.uint32)
    for block in range(len(sums)):
        sums[block] = _block_sum(words[block * WORDS :], first_block + block)
    return sums


@kernel
def first_damaged(words: Words, sums: Checksums, is_checked: Flags, rows: Longs, row_bytes: int) -> int:
    """Check the blocks that these rows lie in, and mark them in `is_checked`. Return one that fails, or -1."""
    for row in rows:
        for block in range(max(row, 0) * row_bytes // BLOCK, min(((row + 1) * row_bytes - 1) // BLOCK + 1, len(sums))):
            if not is_checked[block]:
                if _block_sum(words[block * WORDS :], block) != sums[block]:
                    return block
                is_checked[block] = True
    return -1


@inline
def _block_sum(words: Words, block: int) -> np.uint32:
    total = np.uint64(0)
    place = np.uint64(block * WORDS) * np.uint64(0x9E3779B97F4A7C15)
    for word in range(WORDS):
        place += np.uint64(0x9E3779B97F4A7C15)
        total += scramble(words[word] + place)
    return np.uint32(total >> np.uint64(32))
