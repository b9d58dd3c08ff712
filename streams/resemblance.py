"""Tells an edited copy of some rows from new rows, by the rows' tokens. Agreement counts only beyond chance."""

import math

import numpy as np
from numpy.typing import NDArray

from evermeans.streams.fingerprints import TOKEN

Tokens = NDArray[np.uint16]

TELLING_ROWS = 3  # different ones; fewer may be the same by chance
MANY_ROWS = 32  # tell as much as that, even if they are all alike
MOST_CHANCE = 1e-3  # that unrelated rows look like an edit


def tokens_in(data: bytes) -> Tokens:
    return np.frombuffer(data, TOKEN)


def distinct_rows(tokens: Tokens) -> int:
    return len(set(tokens.tolist()))


def common_start(old: Tokens, new: Tokens) -> int:
    """How many rows are the same before the first that is not."""
    rows = min(len(old), len(new))
    return int(np.append(old[:rows] != new[:rows], True).argmax())


def differ_in_one_row(old: Tokens, new: Tokens) -> bool:
    rows = min(len(old), len(new))
    is_enough = rows >= MANY_ROWS or distinct_rows(old[:rows]) >= TELLING_ROWS + (len(old) != len(new))
    return is_enough and int(np.count_nonzero(old[:rows] != new[:rows])) == 1


def are_mostly_same(old: Tokens, new: Tokens) -> bool:
    """Whether over half of the rows of the shorter are in the other, in their places or moved up or down."""
    rows = min(len(old), len(new))
    if rows < TELLING_ROWS:
        return False
    counts = np.unique(old, return_counts=True)[1]
    chance = max(float(counts @ (counts - 1)) / (len(old) * (len(old) - 1)), 1 / 2 ** (8 * TOKEN.itemsize))
    same = int(np.count_nonzero(old[:rows] == new[:rows]))
    if chance == 1:
        return same == rows >= MANY_ROWS
    if 2 * same > rows * (1 + chance) and chance**same < MOST_CHANCE:
        return True
    # A run of rows this long is in both only if it was copied.
    length = max(math.ceil(math.log(MOST_CHANCE / (len(old) * len(new)), chance)), 2)
    return 2 * _rows_in_shared_runs(old, new, length) > rows


def _rows_in_shared_runs(old: Tokens, new: Tokens, length: int) -> int:
    known = set(_runs(new, length))
    is_shared = np.zeros(len(old), bool)
    for start, run in enumerate(_runs(old, length)):
        if run in known:
            is_shared[start : start + length] = True
    return int(is_shared.sum())


def _runs(tokens: Tokens, length: int) -> list[bytes]:
    data, size = tokens.tobytes(), TOKEN.itemsize
    return [data[size * start : size * (start + length)] for start in range(len(tokens) - length + 1)]
