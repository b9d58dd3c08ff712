"""Takes one increment: check, append, settle, relocate. The caller commits the snapshot that comes back."""

import math
import time
from collections.abc import Iterable

import numpy as np

from evermeans import relocation
from evermeans.errors import InputError
from evermeans.intake import Intake
from evermeans.kernels.arrays import Doubles, Longs
from evermeans.kernels.draws import derive_key
from evermeans.kernels.moments import Moments
from evermeans.numbering import Numbering, spread
from evermeans.parameters import MOST_ROWS, Parameters
from evermeans.relocation import Baseline
from evermeans.report import Report
from evermeans.shard import Block, Shard
from evermeans.snapshot import NEVER_LIVE, Snapshot
from evermeans.solver import Clustering, Limits, Solver
from evermeans.start import drawn_centers, given_centers


def take_increment(
    parameters: Parameters,
    before: Snapshot | None,
    numbering: Numbering,
    shard: Shard,
    intake: Intake,
    blocks: Iterable[Block],
    threads: int,
) -> Snapshot:
    began, earlier_rows, columns = time.perf_counter(), len(shard), intake.features.columns
    assert columns
    solver = Solver(shard, before.moments.copy() if before else Moments(parameters.n_clusters, columns.width))
    has_weight = before is not None
    for block in blocks:
        if len(shard) + len(block.points) > MOST_ROWS:
            raise InputError(f"a model holds at most {MOST_ROWS:,} rows.")
        solver.append(block)
        has_weight = has_weight or not len(block.weights) or bool(block.weights.any())
    if not has_weight:
        raise InputError("every row has weight 0, so there is nothing to put a centre on.")

    increments = before.increments + 1 if before else 1
    key = derive_key(int(parameters.random_state), increments)
    clustering, baseline = _cluster(parameters, before, solver, columns.width, key, threads)

    generations, relocated = _generations(before, clustering, solver.renewed)
    changes, labels, skipped = shard.changes(), shard.labels(earlier_rows), intake.skipped
    report = Report(
        rows=len(labels),
        skipped=len(skipped),
        iterations=solver.iterations,
        examined=solver.examined,
        moved=len(changes.rows),
        relocated=relocated,
        inertia=clustering.inertia,
        exact=clustering.exact,
        seconds=time.perf_counter() - began,
    )
    return Snapshot(
        columns=columns,
        clustering=clustering,
        moments=solver.moments,
        generations=generations,
        baseline=baseline,
        increments=increments,
        numbering=numbering.extended(intake.rows, skipped),
        means=intake.means,
        weighted=intake.is_weighted or bool(before and before.weighted),
        labels=spread(labels, skipped, -1),
        changes=changes,
        report=report,
    )


def _cluster(
    parameters: Parameters, before: Snapshot | None, solver: Solver, width: int, key: int, threads: int
) -> tuple[Clustering, Baseline | None]:
    clusters, rows = parameters.n_clusters, len(solver.shard)
    if before:
        centers = before.clustering.centers
    elif isinstance(parameters.init, str):
        centers = drawn_centers(parameters.init, clusters, width, solver, key, threads)
        if parameters.relocate and clusters > 1:
            centers = relocation.improve_start(solver, centers, key, threads)
    else:
        centers = given_centers(parameters.init, clusters, width)

    limits = _limits(parameters, solver, centers)
    settled, baseline = solver.settle(centers, limits), before.baseline if before else None
    if not (parameters.relocate and relocation.has_cause(settled, baseline, rows)):
        return settled, baseline
    return relocation.relocate(solver, settled, baseline, limits, key, threads)


def _limits(parameters: Parameters, solver: Solver, centers: Doubles) -> Limits:
    if not parameters.tol:
        return Limits(parameters.max_iter or math.inf)
    solver.measure(centers)  # so that the variance covers the new rows
    return Limits(parameters.max_iter or math.inf, parameters.tol * solver.mean_variance())


def _generations(before: Snapshot | None, clustering: Clustering, renewed: set[int]) -> tuple[Longs, tuple[int, ...]]:
    """Each id's generation, and the ids that had one meaning before and have another now."""
    if not before:
        return np.where(clustering.live, 0, NEVER_LIVE), ()
    if not renewed:
        return before.generations, ()
    generations, live = before.generations.copy(), clustering.live
    ids = [cluster for cluster in sorted(renewed) if live[cluster]]
    generations[ids] += 1
    return generations, tuple(cluster for cluster in ids if generations[cluster] > 0)
