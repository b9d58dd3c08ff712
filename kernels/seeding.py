"""Seeds by greedy k-means++: each new centre is the best of a few rows drawn by weight times squared distance."""

import math

import numpy as np

from evermeans.kernels.draws import uniform
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Indices, Points, Singles
from evermeans.kernels.runtime.jit import kernel
from evermeans.kernels.runtime.threads import CHUNK_MULTIPLE, run_chunks

BLOCK = CHUNK_MULTIPLE  # points whose errors are added first, in an order that no thread count or CPU changes
LANES = 8


class GreedySeeder:
    """Chooses centres among some weighted points."""

    def __init__(self, points: Points, weights: Doubles, threads: int) -> None:
        # Float32 about the median is ample for a draw, and has the same bits on every CPU.
        origin = np.median(points[:: -(-len(points) // BLOCK)].astype(np.float64), axis=0)
        reach = float(np.maximum(points.max(axis=0) - origin, origin - points.min(axis=0)).max())
        self._threads = threads
        scale = math.ldexp(1, min(40 - math.frexp(reach)[1], 1000))
        self._weights = np.pad(weights, (0, -len(weights) % BLOCK))
        self._panels = np.zeros((len(self._weights) // BLOCK, points.shape[1], BLOCK), np.float32)
        _lay_out(points, origin, scale, self._panels)

    def choose(self, count: int, trials: int, seed: int) -> Indices:
        """Return `count` rows to start centres at, each after the first the best of `trials` draws.

        There are fewer if every point lies on a centre by then, as far as float32 can tell.
        """
        errors = self._weights
        chosen: list[int] = []
        for step in range(count):
            is_first = step == 0
            candidates = np.empty(1 if is_first else trials, np.int32)
            if not _draw(errors, seed, step * trials, candidates):
                break
            outcomes, totals = self._try(candidates, np.full_like(errors, np.inf) if is_first else errors)
            best = int(totals.sum(axis=0).argmin())
            chosen.append(candidates[best])
            errors = outcomes[best]
        return np.array(chosen, np.int32)

    def _try(self, candidates: Indices, errors: Doubles) -> tuple[Doubles, Doubles]:
        targets = self._panels[candidates // BLOCK, :, candidates % BLOCK]
        outcomes = np.empty((len(targets), len(errors)))
        totals = np.empty((len(errors) // BLOCK, len(targets)))
        run_chunks(
            lambda part: _errors_with(
                targets, self._panels, self._weights, errors, part.start, part.stop, outcomes, totals
            ),
            len(errors),
            len(targets) * (targets.shape[1] + 8) / 40,
            self._threads,
        )
        return outcomes, totals


@kernel
def _lay_out(points: Points, origin: Doubles, scale: float, panels: Singles) -> None:
    for row in range(len(points)):
        for column in range(points.shape[1]):
            panels[row // BLOCK, column, row % BLOCK] = (points[row, column] - origin[column]) * scale


@kernel
def _draw(errors: Doubles, seed: int, counter: int, candidates: Indices) -> bool:
    """Fill `candidates` with rows drawn in proportion to their errors. Return False if all errors are zero."""
    running = np.empty(len(errors))
    total = 0.0
    for row in range(len(errors)):
        total += errors[row]
        running[row] = total
    for trial in range(len(candidates)):
        target = uniform(seed, counter + trial) * total
        low, high = 0, len(errors) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if running[middle] > target or running[middle] == total else (middle + 1, high)
        candidates[trial] = low
    return total > 0


@kernel
def _errors_with(
    targets: Singles,
    panels: Singles,
    weights: Doubles,
    errors: Doubles,
    start: int,
    stop: int,
    outcomes: Doubles,
    totals: Doubles,
) -> None:
    """Write each point's error to `outcomes`, and each block's to `totals`, as if one target joined the centres."""
    for block in range(start, stop, BLOCK):
        for target in range(len(targets)):
            squares = simd.splat(np.float32(0), BLOCK)
            for column in range(targets.shape[1]):
                simd.prefetch(panels, (block // BLOCK + 1, column, 16 * (target % 4)))
                difference = simd.load(panels, (block // BLOCK, column, 0), BLOCK) - targets[target, column]
                squares += difference * difference
            new = simd.convert(squares, np.float64) * simd.load(weights, block, BLOCK)
            simd.store(outcomes, (target, block), simd.smaller(new, simd.load(errors, block, BLOCK)))
            partial = simd.splat(0.0, LANES)
            for row in range(block, block + BLOCK, LANES):
                partial += simd.load(outcomes, (target, row), LANES)
            totals[block // BLOCK, target] = simd.add_lanes(partial)
