"""Carries centres on past their means, which shortens the long crawl that Lloyd's method makes on wide rows.

There, each pass moves the centres a little further the same way. Going ahead takes about half the passes, and ends at a
lower error. A run always ends with plain passes, so its fixed point is Lloyd's.
"""

import numpy as np

from evermeans.kernels.runtime.arrays import Doubles
from evermeans.kernels.runtime.threads import run_chunks

LEAST_WIDTH = 32  # narrow rows settle cheaply, since the discard set passes most of them by
FIRST_UPDATE, LAST_UPDATE = 3, 64  # that may go ahead; a run that ends sooner is not crawling
LEAST_MOVING = 0.2  # of the clusters; once fewer move, the run is near its end
STEADY = 0.25  # a cluster whose mass changes by more of itself could be carried off all its rows


class Momentum:
    """This follows the means of one run."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._last: tuple[Doubles, Doubles] | None = None  # masses and means
        self.is_spent = False

    def ahead(self, masses: Doubles, means: Doubles, update: int) -> Doubles:
        """Return where the centres go in that update, which counts from 1: the means, or a last move further."""
        last, self._last = self._last, (masses, means)
        if last is None or update < FIRST_UPDATE:
            return means
        last_masses, last_means = last
        is_moving = np.abs(masses - last_masses) < STEADY * masses
        ahead = np.empty_like(means)

        def go_ahead(part: slice) -> None:
            moves = np.subtract(means[part], last_means[part], out=ahead[part])
            is_moving[part] &= moves.any(axis=1)
            moves[~is_moving[part]] = 0
            moves += means[part]

        run_chunks(go_ahead, len(means), 2 * len(means[0]), self._threads)
        self.is_spent = update > LAST_UPDATE or int(is_moving.sum()) < LEAST_MOVING * len(masses)
        return means if self.is_spent else ahead
