"""Tells an edited copy of some rows from new rows, by the rows' tokens. Agreement counts only beyond chance."""

import math

import numpy as np
from numpy.typing import NDArray

from evermeans.kernels.runtime.arrays import Flags
from evermeans.streams.resume.fingerprints import TOKEN

Tokens = NDArray[np.uint16]

TELLING_ROWS = 3  # different ones; fewer may be the same by chance
MANY_ROWS = 32  # tell as much as that, even if they are all alike
MOST_CHANCE = 1e-3  # that unrelated rows look like an edit
EDITED_SHARE = 1 / 8  # of the rows, at most; with more changed, they are a new export that is merely alike
FEW_ROWS = 2  # may be changed, whatever their share


def tokens_in(data: bytes) -> Tokens:
    """Return the tokens that are packed in a fingerprint's head or tail."""
    return np.frombuffer(data, TOKEN)


def distinct_rows(tokens: Tokens) -> int:
    """Return how many different rows the tokens stand for."""
    return len(set(tokens.tolist()))


def common_start(old: Tokens, new: Tokens) -> int:
    """Return how many rows are the same before the first that is not."""
    rows = min(len(old), len(new))
    return int(np.append(old[:rows] != new[:rows], True).argmax())


def agree_in_place(old: Tokens, new: Tokens) -> bool:
    """Tell whether nearly all the rows of the shorter are the same in the other, if only because both are idle."""
    rows = min(len(old), len(new))
    is_enough = rows >= MANY_ROWS or distinct_rows(old[:rows]) >= TELLING_ROWS + (len(old) != len(new))
    return is_enough and _is_nearly_all(int(np.count_nonzero(old[:rows] == new[:rows])), rows)


def are_nearly_same(old: Tokens, new: Tokens) -> bool:
    """Tell whether nearly all the rows of the shorter are in the other, in their places or moved up or down."""
    old, new = _without_repeats(old), _without_repeats(new)
    rows = min(len(old), len(new))
    if min(distinct_rows(old), distinct_rows(new)) < TELLING_ROWS:
        return False
    counts = np.unique(old, return_counts=True)[1]
    chance = max(float(counts @ (counts - 1)) / (len(old) * (len(old) - 1)), 1 / 2 ** (8 * TOKEN.itemsize))
    same = int(np.count_nonzero(old[:rows] == new[:rows]))
    if same >= TELLING_ROWS and _is_nearly_all(same, rows) and chance**same < MOST_CHANCE:
        return True
    # A run of rows this long is in both only if it was copied.
    length = max(math.ceil(math.log(MOST_CHANCE / (len(old) * len(new)), chance)), 2)
    in_old, in_new = _in_shared_runs(old, new, length), _in_shared_runs(new, old, length)
    same = min(int(in_old.sum()), int(in_new.sum()))
    if same < TELLING_ROWS or 2 * same <= rows:
        return False
    if in_old[-1] or in_new[-1]:  # the rows that the other has beyond this end cannot be compared
        rows = min(int(np.flatnonzero(is_shared)[-1]) + 1 for is_shared in (in_old, in_new))
    return _is_nearly_all(same, rows)


def _is_nearly_all(same: int, rows: int) -> bool:
    return 2 * same > rows and rows - same <= max(math.ceil(EDITED_SHARE * rows), FEW_ROWS)


def _without_repeats(tokens: Tokens) -> Tokens:
    """Return one token for each row and its repeats straight after it, which stands for their number too."""
    if not len(tokens):
        return tokens
    starts = np.flatnonzero(np.append(True, tokens[1:] != tokens[:-1]))
    return (tokens[starts] + np.diff(starts, append=len(tokens))).astype(TOKEN)


def _in_shared_runs(tokens: Tokens, other: Tokens, length: int) -> Flags:
    known = set(_runs(other, length))
    is_shared = np.zeros(len(tokens), bool)
    for start, run in enumerate(_runs(tokens, length)):
        if run in known:
            is_shared[start : start + length] = True
    return is_shared


def _runs(tokens: Tokens, length: int) -> list[bytes]:
    data = tokens.tobytes()
    size = TOKEN.itemsize
    return [data[size * start : size * (start + length)] for start in range(len(tokens) - length + 1)]
