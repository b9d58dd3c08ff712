"""Greedy k-means++: each new centre is the best of a few rows drawn by weight times squared distance."""

import numpy as np

from evermeans.kernels import simd
from evermeans.kernels.arrays import Doubles, Indices, Points
from evermeans.kernels.distance import PANEL, squared_distances_to_panel, to_panels
from evermeans.kernels.draws import uniform
from evermeans.kernels.jit import kernel
from evermeans.kernels.threads import CHUNK_MULTIPLE, run_chunks

BLOCK = CHUNK_MULTIPLE  # points whose errors are added first, in an order that no thread count or CPU changes
LANES = 8


class GreedySeeder:
    """Chooses centres among some weighted points."""

    def __init__(self, points: Points, weights: Doubles, threads: int) -> None:
        self._points, self._threads = points, threads
        self._weights = np.pad(weights, (0, -len(weights) % BLOCK))
        self._panels = to_panels(points, len(self._weights))

    def choose(self, count: int, trials: int, key: int) -> Indices:
        """Up to `count` rows, fewer if every point lies on a centre by then."""
        errors = self._weights
        chosen: list[int] = []
        for step in range(count):
            is_first = step == 0
            candidates = np.empty(1 if is_first else trials, np.int32)
            if not _draw(errors, key, step * trials, candidates):
                break
            outcomes, totals = self._try(candidates, np.full_like(errors, np.inf) if is_first else errors)
            best = int(totals.sum(axis=0).argmin())
            chosen.append(candidates[best])
            errors = outcomes[best]
        return np.array(chosen, np.int32)

    def _try(self, candidates: Indices, errors: Doubles) -> tuple[Doubles, Doubles]:
        targets = self._points[candidates].astype(np.float64)
        outcomes, totals = np.empty((len(targets), len(errors))), np.empty((len(errors) // BLOCK, len(targets)))
        run_chunks(
            lambda part: _errors_with(
                targets, self._panels, self._weights, errors, part.start, part.stop, outcomes, totals
            ),
            len(errors),
            len(targets) * (self._points.shape[1] + 4) / 16,
            self._threads,
        )
        return outcomes, totals


@kernel
def _draw(errors: Doubles, key: int, counter: int, candidates: Indices) -> bool:
    """Draw rows in proportion to their errors; False if all are zero."""
    running, total = np.empty(len(errors)), 0.0
    for row in range(len(errors)):
        total += errors[row]
        running[row] = total
    for trial in range(len(candidates)):
        target, low, high = uniform(key, counter + trial) * total, 0, len(errors) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if running[middle] > target or running[middle] == total else (middle + 1, high)
        candidates[trial] = low
    return total > 0


@kernel
def _errors_with(
    targets: Doubles,
    panels: Points,
    weights: Doubles,
    errors: Doubles,
    start: int,
    stop: int,
    outcomes: Doubles,
    totals: Doubles,
) -> None:
    """Each point's error, and each block's, if one target were added to the centres."""
    for block in range(start, stop, BLOCK):
        for target in range(len(targets)):
            for row in range(block, block + BLOCK, PANEL):
                new = squared_distances_to_panel(targets, target, panels, row // PANEL) * simd.load(weights, row, PANEL)
                old = simd.load(errors, row, PANEL)
                simd.store(outcomes, (target, row), simd.where(new < old, new, old))
            partial = simd.splat(0.0, LANES)
            for row in range(block, block + BLOCK, LANES):
                partial += simd.load(outcomes, (target, row), LANES)
            totals[block // BLOCK, target] = simd.add_lanes(partial)
