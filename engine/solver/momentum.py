"""Carries centres on past their means, which shortens the long crawl that Lloyd's method makes on wide rows.

There, each pass moves the centres a little further the same way. Going ahead takes about half the passes, and ends at a
lower error. A run always ends with plain passes, so its fixed point is Lloyd's.
"""

import numpy as np

from evermeans.kernels.runtime.arrays import Doubles

LEAST_WIDTH = 32  # narrow rows settle cheaply, since the discard set passes most of them by
FIRST_UPDATE, LAST_UPDATE = 3, 64  # that may go ahead; a run that ends sooner is not crawling
SHARE = 1.0  # of each mean's last move
LEAST_MOVING = 0.2  # of the clusters; once fewer move, the run is near its end
STEADY = 0.25  # a cluster whose mass changes by more of itself could be carried off all its rows


class Momentum:
    """This follows the means of one run."""

    def __init__(self) -> None:
        self._last: tuple[Doubles, Doubles] | None = None  # masses and means
        self.is_spent = False

    def ahead(self, masses: Doubles, means: Doubles, update: int) -> Doubles:
        """Return where the centres go in that update, which counts from 1: the means themselves, or further."""
        last, self._last = self._last, (masses, means)
        if last is None or update < FIRST_UPDATE:
            return means
        moves = means - last[1]
        is_moving = moves.any(axis=1) & (np.abs(masses - last[0]) < STEADY * masses)
        self.is_spent = update > LAST_UPDATE or int(is_moving.sum()) < LEAST_MOVING * len(masses)
        if self.is_spent:
            return means
        moves[~is_moving] = 0
        return means + SHARE * moves
