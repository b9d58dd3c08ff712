"""Takes one increment: check, append, refresh, settle, relocate. The caller commits the snapshot."""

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
from evermeans.projected_shard import ProjectedShard
from evermeans.refresh import refresh
from evermeans.report import Report
from evermeans.shard import Block, Shard
from evermeans.snapshot import NEVER_LIVE, StreamSnapshot
from evermeans.solver import Clustering, Limits, Solver
from evermeans.start import NO_WEIGHT, first_centers


def take_increment(
    parameters: Parameters,
    before: StreamSnapshot | None,
    numbering: Numbering,
    shard: Shard,
    intake: Intake,
    blocks: Iterable[Block],
    threads: int,
) -> StreamSnapshot:
    began, earlier_rows, columns = time.perf_counter(), len(shard), intake.features.columns
    assert columns
    moments = before.moments.copy() if before else Moments(parameters.n_clusters, columns.width)
    _append(shard, blocks, moments, is_first=before is None)

    centers, space = before.clustering.centers if before else None, before.space if before else None
    if isinstance(shard, ProjectedShard):
        earlier_moments = moments
        space, moments = refresh(parameters, space, shard, moments, columns.width)
        if before and moments is not earlier_moments:
            centers = moments.means()[1]

    solver, increments = Solver(shard, moments), before.increments + 1 if before else 1
    key = derive_key(int(parameters.random_state), increments)
    if centers is None:
        centers = first_centers(parameters, solver, columns.width, space.projection if space else None, key, threads)
        if parameters.relocate and parameters.n_clusters > 1 and isinstance(parameters.init, str):
            centers = relocation.improve_start(solver, centers, key, threads)
    limits = _limits(parameters, solver, centers)
    clustering, baseline = solver.settle(centers, limits), before.baseline if before else None
    if parameters.relocate and relocation.has_cause(clustering, baseline, len(shard)):
        clustering, baseline = relocation.relocate(solver, clustering, baseline, limits, key, threads)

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
    return StreamSnapshot(
        columns=columns,
        space=space,
        projection=space.projection if space else None,
        rows=len(shard),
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


def _append(shard: Shard, blocks: Iterable[Block], moments: Moments, is_first: bool) -> None:
    has_weight = not is_first
    for block in blocks:
        if len(shard) + len(block.points) > MOST_ROWS:
            raise InputError(f"a model holds at most {MOST_ROWS:,} rows.")
        if not isinstance(shard, ProjectedShard):  # which covers its images instead
            moments.cover(block.point_survey, block.weight_survey)
        shard.append(block)
        has_weight = has_weight or block.has_weight
    if not has_weight:
        raise InputError(NO_WEIGHT)


def _limits(parameters: Parameters, solver: Solver, centers: Doubles) -> Limits:
    if not parameters.tol:
        return Limits(parameters.max_iter or math.inf)
    solver.measure(centers)  # so that the variance covers the new rows
    return Limits(parameters.max_iter or math.inf, parameters.tol * solver.mean_variance())


def _generations(
    before: StreamSnapshot | None, clustering: Clustering, renewed: set[int]
) -> tuple[Longs, tuple[int, ...]]:
    """Each id's generation, and the ids that had one meaning before and have another now."""
    if not before:
        return np.where(clustering.live, 0, NEVER_LIVE), ()
    if not renewed:
        return before.generations, ()
    generations, live = before.generations.copy(), clustering.live
    ids = [cluster for cluster in sorted(renewed) if live[cluster]]
    generations[ids] += 1
    return generations, tuple(cluster for cluster in ids if generations[cluster] > 0)
