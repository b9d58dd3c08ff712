"""Moves centres out of a poor fixed point: when there is cause, and only if the error over all rows falls."""

import math
from typing import NamedTuple

import numpy as np

from evermeans.kernels.arrays import Doubles
from evermeans.kernels.draws import derive_key
from evermeans.sample import Sample
from evermeans.search import TOLERANCE, Search, trial_limits, worthwhile
from evermeans.solver import Clustering, Limits, Solver

SURPRISE = 0.01  # of the squared error
SECOND_SAMPLE = 4  # times as large as the first


class Baseline(NamedTuple):
    """The clusters as they were after the last search."""

    masses: Doubles
    errors: Doubles
    rows: int
    next_rows: int  # at which growth alone is cause for another


def baseline_after(clustering: Clustering, rows: int, improved: bool) -> Baseline:
    return Baseline(clustering.masses, clustering.errors, rows, rows * (2 if improved else 4))


def has_cause(clustering: Clustering, baseline: Baseline | None, rows: int) -> bool:
    """Whether the stream has grown a lot, or the clusters' errors have grown other than in step with it."""
    clusters, inertia = len(clustering.masses), clustering.inertia
    if clusters == 1 or not inertia:
        return False
    if baseline is None or rows >= baseline.next_rows:
        return True
    # More rows never lower the best error, so while ours has barely risen it is as good as it was.
    if inertia < baseline.errors.sum() * (1 + SURPRISE / 2):
        return False
    expected = baseline.errors / baseline.masses.sum() * clustering.masses.sum()
    chance = 2 * inertia / rows * math.sqrt((rows - baseline.rows) / clusters)
    return bool(np.maximum(np.abs(clustering.errors - expected) - chance, 0).sum() > SURPRISE * inertia)


def improve_start(solver: Solver, centers: Doubles, key: int, threads: int) -> Doubles:
    """Better centres for a first increment, found before any time goes into settling all its rows."""
    search = _search(solver, solver.measure(centers), key, threads)
    search.run()
    return search.result()[0]


def relocate(solver: Solver, settled: Clustering, limits: Limits, key: int, threads: int) -> Clustering:
    """A better clustering of the solver's points, or else `settled` itself, with the points labelled to match."""
    clusters, rows = len(settled.centers), len(solver.shard)
    search = _search(solver, settled, key, threads)
    search.run()
    if not worthwhile(search.start, search.best, clusters):
        return settled
    centers, renewed = search.result()

    # A small gain may be the sample's own noise, and a fresh sample is cheaper to ask than all the rows.
    size = SECOND_SAMPLE * _sample_size(clusters, rows)
    if rows > size and search.best.inertia > 0.95 * search.start.inertia:
        judge = Sample.draw(solver.shard, settled, size, derive_key(key, "judge"), threads).solver(clusters)
        close = trial_limits(settled, clusters, TOLERANCE / 10)
        current, proposed = judge.settle(settled.centers, close), judge.settle(centers, close)
        if not worthwhile(current, proposed, clusters):
            return settled
        centers = proposed.centers

    renewed_before = set(solver.renewed)
    solver.renewed |= renewed
    relocated = solver.settle(centers, limits)
    if relocated.inertia < settled.inertia:
        return relocated
    solver.measure(settled.centers)
    solver.renewed = renewed_before
    return settled


def _search(solver: Solver, clustering: Clustering, key: int, threads: int) -> Search:
    size = _sample_size(len(clustering.centers), len(solver.shard))
    sample = Sample.draw(solver.shard, clustering, size, derive_key(key, "sample"), threads)
    return Search(sample, clustering.centers, key)


def _sample_size(clusters: int, rows: int) -> int:
    return max(4096, 64 * clusters, rows // 32)
