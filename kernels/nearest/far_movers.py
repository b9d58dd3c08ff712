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
FRACTIONS = 0.0, 1 / 4, 1 / 2, 3 / 4, 7 / 8, 15 / 16  # of the centres that moved, which may be left to the bounds
# What a row costs, where scoring it against one more centre in a tile costs 1.
TILE_COST, READ_COST, LONE_CENTER_COST = 130, 100, 12
WEAR = 2.5  # a proof's cost counts this many times, since a move that is left to the bounds burdens later proofs too
WORTHWHILE = 0.85  # of a full pass, at most, since the rows that change their label get a full pass as well


def far_limit(bounds: Bounds, rows: Indices, labels: Indices, moves: Doubles) -> float | None:
    """Return the move beyond which these rows had best meet a centre, which is infinity if they should meet none.

    Return None if it is quickest to drop the bounds and make a full pass.
    """
    if not len(rows):
        return np.inf
    limit = _cheapest(bounds, rows, labels, moves, np.sort(np.append(0, moves[moves > 0])))
    return None if math.isnan(limit) else limit


@kernel
def _cheapest(bounds: Bounds, rows: Indices, labels: Indices, moves: Doubles, limits: Doubles) -> float:
    """Return the best of infinity and a few of these rising limits, or NaN if none is worthwhile."""
    most = WORTHWHILE * (TILE_COST + len(moves))
    proof_cost = _proof_cost(bounds, rows, labels, moves, np.inf)
    best, least = (np.inf, WEAR * proof_cost) if proof_cost < most else (np.nan, np.inf)
    for fraction in FRACTIONS:
        limit, meeting_cost = limits[int(fraction * len(limits))], TILE_COST + (1 - fraction) * len(limits)
        if limit < np.inf and meeting_cost < min(least, most):
            proof_cost = _proof_cost(bounds, rows, labels, moves, limit)
            if meeting_cost + proof_cost < most and meeting_cost + WEAR * proof_cost < least:
                best, least = limit, meeting_cost + WEAR * proof_cost
    return best


@kernel
def _proof_cost(bounds: Bounds, rows: Indices, labels: Indices, moves: Doubles, limit: float) -> float:
    """Estimate, from a few rows, what it costs a row to renew the bounds that moves of up to `limit` would spoil."""
    outer, lower, center_travel, group_travel, size = bounds
    travel = np.zeros(lower.shape[1], np.float32)
    for center in range(len(moves)):
        if moves[center] <= limit:
            travel[center // size] = max(travel[center // size], moves[center])
    full_pass = TILE_COST + len(moves)
    total = 0.0
    for probe in range(PROBED_ROWS):
        row = rows[probe * len(rows) // PROBED_ROWS]
        label = labels[row]
        if label < 0 or not outer[row, OWN] < np.inf or math.isnan(moves[label]):
            total += full_pass
            continue
        own = outer[row, OWN] + center_travel[label]
        least, spoilt = np.inf, 0
        for group in range(lower.shape[1]):
            bound = lower[row, group] - group_travel[group] - travel[group]
            least = min(least, bound)
            spoilt += bound <= own
        if least <= own + (moves[label] if moves[label] <= limit else 0):
            total += READ_COST + min(spoilt * size * LONE_CENTER_COST, full_pass)
    return total / PROBED_ROWS
