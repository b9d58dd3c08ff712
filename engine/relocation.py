"""Moves centres out of a poor fixed point: when there is cause, and only if the error over all rows falls."""

import math
from typing import NamedTuple

import numpy as np

from evermeans.kernels.arrays import Doubles
from evermeans.kernels.draws import derive_key
from evermeans.sample import Sample, sample_size
from evermeans.search import TOLERANCE, Proposal, Search, trial_limits, worthwhile
from evermeans.solver import Clustering, Limits, Solver

SURPRISE = 0.01  # of the squared error
THOROUGH_GROWTH = 1.25  # of the rows, between thorough searches
SECOND_SAMPLE = 4  # times as large as the first


class Baseline(NamedTuple):
    """The clusters as they were after the last search."""

    masses: Doubles
    errors: Doubles
    rows: int
    thorough_rows: int  # at the last thorough one
    next_rows: int  # at which growth alone is cause for another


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
    return _search(solver, solver.measure(centers), True, derive_key(key, "first"), threads).proposal().centers


def relocate(
    solver: Solver, settled: Clustering, baseline: Baseline | None, limits: Limits, key: int, threads: int
) -> tuple[Clustering, Baseline]:
    """A better clustering of the solver's points, or else `settled` itself, with the points labelled to match."""
    rows, best = len(solver.shard), settled
    thorough_rows = baseline.thorough_rows if baseline and rows < THOROUGH_GROWTH * baseline.thorough_rows else rows
    proposal = _propose(solver, settled, thorough_rows == rows, key, threads)
    if proposal and (centers := _second_opinion(solver, settled, proposal, key, threads)) is not None:
        renewed = solver.renewed
        solver.renewed = renewed | proposal.renewed
        best = solver.settle(centers, limits)
        if not best.inertia < settled.inertia:
            solver.measure(settled.centers)
            best, solver.renewed = settled, renewed
    return best, Baseline(best.masses, best.errors, rows, thorough_rows, rows * (4 if best is settled else 2))


def _propose(solver: Solver, settled: Clustering, is_thorough: bool, key: int, threads: int) -> Proposal | None:
    search = _search(solver, settled, is_thorough, key, threads)
    return search.proposal() if worthwhile(search.start, search.best, len(settled.centers)) else None


def _second_opinion(solver: Solver, settled: Clustering, proposal: Proposal, key: int, threads: int) -> Doubles | None:
    """A small gain may be the sample's own noise, and a fresh sample is cheaper to ask than all the rows."""
    clusters, size = len(settled.centers), SECOND_SAMPLE * _sample_size(solver, settled)
    if len(solver.shard) <= 3 * size or proposal.error_ratio < 0.95:
        return proposal.centers
    judge = Sample.draw(solver.shard, settled, size, derive_key(key, "judge"), threads).solver(clusters)
    close = trial_limits(settled, clusters, TOLERANCE / 10)
    current, proposed = judge.settle(settled.centers, close), judge.settle(proposal.centers, close)
    return proposed.centers if worthwhile(current, proposed, clusters) else None


def _search(solver: Solver, clustering: Clustering, is_thorough: bool, key: int, threads: int) -> Search:
    sample = Sample.draw(solver.shard, clustering, _sample_size(solver, clustering), derive_key(key, "sample"), threads)
    search = Search(sample, clustering.centers, key)
    search.run(is_thorough)
    return search


def _sample_size(solver: Solver, clustering: Clustering) -> int:
    return max(sample_size(64, clustering.centers, len(solver.shard)), len(solver.shard) // 64)
