"""NGAC (Kamalavalli, Vinothini and Jaganathan): one pass, around centroids taken from the data that never move."""

import threading
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evermeans.errors import InputError
from evermeans.estimator import Estimator
from evermeans.features import Features
from evermeans.intake import Intake
from evermeans.kernels.arrays import Doubles, Longs, Points, read_only
from evermeans.kernels.draws import derive_key
from evermeans.kernels.grouping import close_radii, group
from evermeans.kernels.survey import survey
from evermeans.numbering import spread
from evermeans.parameters import CommonParameters
from evermeans.projection import Projection, Spread
from evermeans.report import NgacReport
from evermeans.sample import Sample
from evermeans.shard import Block
from evermeans.snapshot import Snapshot
from evermeans.solver import Clustering
from evermeans.start import NO_WEIGHT, first_centers


@dataclass(frozen=True)
class NgacSnapshot(Snapshot):
    radii: Doubles
    held: Block | None  # the distinct rows so far, with their weights, while they are too few to fix the centroids
    lasting: dict[str, object]
    batches: int


class NgacModel:
    """It keeps no rows, so assigning `snapshot` is all there is to a commit."""

    def __init__(self) -> None:
        self.snapshot: NgacSnapshot | None = None
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return NgacModel, (), {"snapshot": self.snapshot}

    @property
    def batches(self) -> int:
        return self.snapshot.batches if self.snapshot else 0

    def learn(self, parameters: CommonParameters, data: Any, sample_weight: Any, threads: int) -> None:
        with self._lock:
            self.snapshot = _take(parameters, self.snapshot, data, sample_weight, threads)


@dataclass(eq=False)
class NGAC(Estimator):
    """Labels each row once, by its nearest fixed centroid, in memory that does not grow.

    The projection and the centroids are fixed together: from all of X in `fit`, or else as soon as there are
    `n_clusters` distinct rows. The parameters are those of `StreamingKMeans` that apply.
    """

    def _new_model(self) -> NgacModel:
        return NgacModel()


def _take(
    parameters: CommonParameters, before: NgacSnapshot | None, data: Any, sample_weight: Any, threads: int
) -> NgacSnapshot | None:
    began = time.perf_counter()
    if before:
        parameters.check_unchanged(before.lasting)
    features = Features(data, before.columns if before else None, parameters.columns)
    intake = Intake(features, sample_weight, parameters.missing, before.means if before else None)
    blocks, state = intake.blocks(), before
    if before is None or before.held:
        if not (fresh := list(blocks)) and before is None:
            return None
        blocks, state = iter(fresh), _fix(parameters, before, fresh, intake, threads)
    assert state
    centers, masses, errors = state.clustering.centers, state.clustering.masses.copy(), state.clustering.errors.copy()
    labels, discarded, computed = [np.empty(0, np.int32)], 0, 0
    for block in blocks:
        points = state.projection.apply(block.points, threads) if state.projection else block.points
        found, distances, close, met = group(points, centers, state.radii, threads)
        weights = block.row_weights
        masses += np.bincount(found, weights, len(centers))
        errors += np.bincount(found, weights * distances, len(centers))
        labels, discarded, computed = [*labels, found], discarded + close, computed + met

    clustering, rows, skipped = Clustering(centers, masses, errors, exact=False), sum(map(len, labels)), intake.skipped
    report = NgacReport(
        rows=rows,
        skipped=len(skipped),
        iterations=1,
        examined=rows,
        moved=0,
        relocated=tuple(np.flatnonzero(state.generations).tolist()) if before and before.held else (),
        inertia=clustering.inertia,
        exact=False,
        seconds=time.perf_counter() - began,
        discarded=discarded,
        distances=computed,
    )
    return replace(
        state,
        clustering=clustering,
        means=intake.means,
        rows=state.rows + rows,
        weighted=state.weighted or intake.is_weighted,
        labels=spread(np.concatenate(labels), skipped, -1),
        report=report,
        batches=state.batches + 1,
    )


def _fix(
    parameters: CommonParameters, before: NgacSnapshot | None, fresh: list[Block], intake: Intake, threads: int
) -> NgacSnapshot:
    """A state with new centroids, whose clusters hold the earlier rows but not yet the fresh ones."""
    columns, held = intake.features.columns, [before.held] if before and before.held else []
    assert columns
    parameters.check_size(columns.width)
    points = np.concatenate([block.points for block in held + fresh])
    weights = np.concatenate([block.row_weights for block in held + fresh])
    if not weights.any():
        raise InputError(NO_WEIGHT)
    projection = None
    if parameters.scale or parameters.pca:
        parts = ((block.points, block.weights) for block in held + fresh)
        seen = Spread.of_nothing(columns.width, parameters.pca is not None).extended(parts)
        projection = seen.projection(parameters.scale, parameters.pca)
    images = projection.apply(read_only(points), threads) if projection else read_only(points)

    is_given, generations = not isinstance(parameters.init, str), np.zeros(parameters.n_clusters, np.int64)
    still_held = _if_too_few(points, weights, parameters.n_clusters) if projection or not is_given else None
    if still_held and not is_given:
        centers = (projection.apply(still_held.points, threads) if projection else still_held.points).astype(np.float64)
    else:
        centers = _choose_centroids(parameters, Sample(images, weights, threads), columns.width, projection)
        generations[: len(held[0].points) if held and not is_given else 0] = 1
    radii, earlier = close_radii(centers, threads), slice(len(held[0].points) if held else 0)
    labels, distances, _, _ = group(images[earlier], centers, radii, threads)
    masses, errors = (np.bincount(labels, weights[earlier] * values, len(centers)) for values in (1, distances))
    return NgacSnapshot(
        columns=columns,
        projection=projection,
        clustering=Clustering(centers, masses.astype(np.float64), errors.astype(np.float64), exact=False),
        generations=generations[: len(centers)],
        means=None,
        rows=before.rows if before else 0,
        weighted=bool(before and before.weighted),
        labels=labels,
        report=NgacReport(0, 0, 0, 0, 0, (), 0.0, False, 0.0, 0, 0),
        radii=radii,
        held=still_held,
        lasting=parameters.lasting_parameters,
        batches=before.batches if before else 0,
    )


def _choose_centroids(parameters: CommonParameters, rows: Sample, width: int, projection: Projection | None) -> Doubles:
    """As `init` says. A draw that comes up short, or repeats a row, is topped up with the farthest rows."""
    solver, key = rows.solver(parameters.n_clusters), derive_key(int(parameters.random_state), "ngac")
    centers = first_centers(parameters, solver, width, projection, key, rows.threads)
    if not isinstance(parameters.init, str):
        return centers
    while len(empty := np.flatnonzero(solver.measure(centers).masses == 0)):
        if not len(farthest := solver.shard.farthest(centers, len(empty))):
            break
        centers[empty[: len(farthest)]] = farthest
    return np.delete(centers, empty, axis=0)


def _if_too_few(points: Points, weights: Doubles, clusters: int) -> Block | None:
    """The distinct rows that have weight, in the order that they first came, if they are fewer than `clusters`."""
    rows = np.flatnonzero(weights)
    if len(np.unique(points[rows[: 4 * clusters]], axis=0)) >= clusters:  # spares sorting them all
        return None
    points, weights = points[rows], weights[rows]
    _, first, copies = np.unique(points, axis=0, return_index=True, return_inverse=True)
    if len(first) >= clusters:
        return None
    order: Longs = np.argsort(first)
    points, weights = read_only(points[first[order]]), np.bincount(copies, weights)[order].astype(np.float64)
    return Block(points, weights, survey(points), survey(weights))
