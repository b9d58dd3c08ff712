"""Picks out the rows whose label a sweep changed."""

from evermeans.kernels.runtime.arrays import Indices
from evermeans.kernels.runtime.jit import kernel

# The labels of points that are in no cluster. A sweep gives one only to the first kind.
UNLABELLED, HELD, GONE = -1, -2, -3


@kernel
def relabel(rows: Indices, found: Indices, labels: Indices, moves: Indices) -> int:
    """Set labels[rows] to `found`, list the changes in moves (3, len(rows)) as row, old and new, and count them."""
    count = 0
    for position in range(len(rows)):
        row = rows[position]
        if labels[row] != found[position] and labels[row] >= UNLABELLED:
            moves[0, count], moves[1, count], moves[2, count] = row, labels[row], found[position]
            labels[row] = found[position]
            count += 1
    return count
