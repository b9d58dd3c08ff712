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
TILE_COST, READ_COST, LONE_CENTER_COST = 130, 100, 12
WEAR = 2.5  # times its cost, since a move that is left to the bounds makes later proofs harder too
WORTHWHILE = 0.85  # of the cost of meeting every centre, since rows that change their label do that as well


def far_move(bounds: Bounds, labels: Indices, moves: Doubles) -> float | None:
    """Return the move beyond which a centre is best met directly, or None if the rows had best meet them all."""
    far, cost = _cheapest(bounds, labels, moves, np.sort(np.append(0, moves[moves > 0])))
    return far if cost < WORTHWHILE * (TILE_COST + len(moves)) else None


@kernel
def _cheapest(bounds: Bounds, labels: Indices, moves: Doubles, steps: Doubles) -> tuple[float, float]:
    """Try some of the `steps`, which are 0 and then the moves in rising order. Return the best, and a row's cost."""
    best, tile, proof = np.inf, 0.0, _proof_cost(bounds, labels, moves, np.inf)
    for share in SHARES:
        far, its_tile = steps[int(share * len(steps))], TILE_COST + (1 - share) * len(steps)
        if far < np.inf and its_tile < min(tile + WEAR * proof, WORTHWHILE * (TILE_COST + len(moves))):
            its_proof = _proof_cost(bounds, labels, moves, far)
            if its_tile + WEAR * its_proof < tile + WEAR * proof:
                best, tile, proof = far, its_tile, its_proof
    return best, tile + proof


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
        own = outer[row, OWN] + center_travel[label]
        least, spoilt = np.inf, 0
        for group in range(lower.shape[1]):
            bound = lower[row, group] - group_travel[group] - travel[group]
            least = min(least, bound)
            spoilt += bound <= own
        if least <= own + (moves[label] if moves[label] <= far else 0):
            total += READ_COST + min(spoilt * size * LONE_CENTER_COST, whole)
    return total / PROBED_ROWS
