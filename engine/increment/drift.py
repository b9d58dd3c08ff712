"""Measures how far new rows lie from the clusters that they meet, so that one threshold serves at any batch size."""

import math

import numpy as np

from evermeans.increment.snapshot import StreamSnapshot
from evermeans.solver.lloyd import Clustering, Solver

LEAST_ROWS = 32  # that a figure rests on; a smaller increment makes up the rest from the last figure
CALM = 2.5  # a last figure above this counts only as far as the new rows bear it out, so one far row does not linger
SURE_ROWS = 16  # more than there are clusters, before a model knows its own error
MOST_DRIFT = 1e6


def drift(own: Clustering, own_rows: float, error: float, mass: float, rows: int, last: float) -> float:
    """Return the mean squared error of that many new rows, over what the clusters' own rows lead one to expect.

    `error` and `mass` are the new rows' in all, and `last` is the figure of the increment before.
    """
    clusters = int(np.count_nonzero(own.masses))
    spare_rows = own_rows - clusters
    if not (mass > 0 and spare_rows > 0):
        return 1.0
    # Centres lie closer to the rows that made them than to others of the same kind.
    expected = own.inertia / own.mass * (own_rows + clusters) / spare_rows
    found = max(error, 0) / mass
    ratio = found / expected if found < MOST_DRIFT * expected else MOST_DRIFT if found else 1.0
    ratio = math.pow(ratio, min(spare_rows / SURE_ROWS, 1))
    share = min(rows / LEAST_ROWS, 1)
    return share * ratio + (1 - share) * min(last, max(CALM, 2 * ratio))


def drift_on_arrival(solver: Solver, before: StreamSnapshot, own_rows: float, rows: int, has_lost_rows: bool) -> float:
    """Label that many new rows by the centres of before, and return their drift. No centre moves."""
    prior = before.clustering
    earlier = solver.as_labelled(prior.centers) if has_lost_rows else prior
    met = solver.measure(prior.centers)
    if not rows:
        return 1.0
    return drift(prior, own_rows, met.inertia - earlier.inertia, met.mass - earlier.mass, rows, before.report.drift)
