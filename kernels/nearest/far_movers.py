"""Chooses the centres that every row should meet directly, since their moves would spoil the bounds of most.

After a split, a join or a small increment, a few centres move far and the rest hardly at all. Scoring all rows against
those few is much quicker than scoring most rows against all. The choice changes only the time that a sweep takes.
"""

import math

import numpy as np

from evermeans.kernels.nearest.bounds import OWN, Bounds
from evermeans.kernels.runtime.arrays import Doubles, Indices
from evermeans.kernels.runtime.jit import kernel

PROBED_ROWS = 48
SHARES = 0.0, 1 / 4, 1 / 2, 3 / 4, 7 / 8, 15 / 16  # of the centres that moved, which may be left to the bounds
# What a row costs, where scoring it against one more centre in a tile costs 1.
TILE_COST, READ_COST, LONE_CENTER_COST = 130, 250, 40
WORTHWHILE = 0.85  # of the cost of meeting every centre, since rows that change their label do that as well


def far_move(bounds: Bounds, labels: Indices, moves: Doubles) -> float | None:
    """Return the move beyond which a centre is best met directly, or None if the rows had best meet them all."""
    far = _cheapest(bounds, labels, moves, np.sort(np.append(0, moves[moves > 0])))
    return far if far >= 0 else None


@kernel
def _cheapest(bounds: Bounds, labels: Indices, moves: Doubles, steps: Doubles) -> float:
    """Try some of the `steps`, which are 0 and then the moves in rising order. Return the best, or -1 if none pays."""
    best, least = np.inf, _proof_cost(bounds, labels, moves, np.inf)
    for share in SHARES:
        far = steps[int(share * len(steps))]
        cost = TILE_COST + (1 - share) * len(steps)
        if cost < least and far < np.inf:
            cost += _proof_cost(bounds, labels, moves, far)
            best, least = (far, cost) if cost < least else (best, least)
    return best if least < WORTHWHILE * (TILE_COST + len(moves)) else -1.0


@kernel
def _proof_cost(bounds: Bounds, labels: Indices, moves: Doubles, far: float) -> float:
    """Estimate, from a few rows, what it costs a row to renew the bounds that moves of up to `far` would spoil."""
    outer, lower, center_travel, group_travel, size = bounds
    travel = np.zeros(lower.shape[1], np.float32)
    for center in range(len(moves)):
        if moves[center] <= far:
            travel[center // size] = max(travel[center // size], moves[center])
    whole = TILE_COST + len(moves)
    total = 0.0
    for probe in range(PROBED_ROWS):
        row = probe * len(labels) // PROBED_ROWS
        label = labels[row]
        if label < 0 or not outer[row, OWN] < np.inf or math.isnan(moves[label]):
            total += whole
            continue
        own = outer[row, OWN] + center_travel[label] + (moves[label] if moves[label] <= far else 0)
        spoilt = 0
        for group in range(lower.shape[1]):
            spoilt += lower[row, group] - group_travel[group] - travel[group] <= own
        total += READ_COST + min(spoilt * size * LONE_CENTER_COST, whole) if spoilt else 0
    return total / PROBED_ROWS
