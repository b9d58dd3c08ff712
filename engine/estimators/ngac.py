"""Defines NGAC (Kamalavalli, Vinothini and Jaganathan): one pass, around rows that serve as fixed centroids."""

import time
from dataclasses import dataclass, replace

import numpy as np

from evermeans.data.batch import Batch
from evermeans.data.missing import with_skipped
from evermeans.data.projection import FeatureStats
from evermeans.errors import InputError
from evermeans.estimators.base import Estimator
from evermeans.estimators.model import Model
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.drift import drift
from evermeans.increment.history import History
from evermeans.increment.snapshot import NgacSnapshot, Snapshot
from evermeans.kernels.draws import derive_seed
from evermeans.kernels.ngac import close_radii, group
from evermeans.kernels.runtime.arrays import Doubles, Longs, Points, WeightedPoints, read_only
from evermeans.kernels.runtime.lazy_rows import as_floats
from evermeans.report import NgacReport
from evermeans.settings import Settings
from evermeans.solver.lloyd import Clustering
from evermeans.solver.sample import Sample
from evermeans.solver.seeding import NO_WEIGHT, drawn_centers, given_centers, seed_of


@dataclass(eq=False, repr=False)
class NGAC(Estimator):
    """This method labels each row once, by its nearest fixed centroid, in memory that does not grow.

    The projection and the centroids are fixed together: from all of X in `fit`, or else as soon as there are
    `n_clusters` distinct rows. It is no k-means: the centroids are rows, and never move to their clusters' means.

    Args:
        n_clusters: How many centroids.
        columns: The names of the feature columns. None takes every column.
        scale: Divide each column by its standard deviation.
        pca: Cluster on this many principal components, or on as many as hold this share of the variance.
        init: "k-means++", "random" (rows drawn at random), or an array of centroids.
        missing: What to do with NaN or null: "error", "skip" the row, or fill in the column's "mean" so far.
        random_state: The seed, None, or a NumPy generator.
        n_threads: None uses every core that the process may run on.

    Attributes:
        cluster_centers_: The centroids, in input units.
        labels_: The clusters of the last call's rows.
        report_: A `Report` that also counts the rows `discarded` and the `distances` computed.
        exact_: Always False. The other attributes are those of `StreamingKMeans`.

    Example:
        >>> from evermeans import NGAC
        >>> model = NGAC(2, init=[[0], [10]]).partial_fit([[1], [2], [9]])
        >>> model.labels_.tolist(), model.cluster_centers_.tolist()
        ([0, 0, 1], [[0.0], [10.0]])
    """

    def _new_model(self) -> "NgacModel":
        return NgacModel()


class NgacModel(Model[NgacSnapshot]):
    """This model keeps no rows, so each increment only makes a new snapshot."""

    def take(
        self, settings: Settings, before: NgacSnapshot | None, batch: Batch, batch_ids: BatchIds, is_bounded: bool
    ) -> None:
        snapshot = _take(settings, before, batch, settings.threads)
        self.snapshot = snapshot and replace(snapshot, batch_ids=batch_ids)


def _take(settings: Settings, before: NgacSnapshot | None, batch: Batch, threads: int) -> NgacSnapshot | None:
    began = time.perf_counter()
    blocks = (WeightedPoints(as_floats(block.points, threads), block.row_weights) for block in batch.blocks(0))
    if before is None or before.early:
        if not (fresh := list(blocks)) and before is None:
            return None
        state, images = _fix(settings, before, fresh, batch, threads)
        parts = iter([images])
    else:
        state = before
        projection = before.projection
        parts = (
            block._replace(points=projection.apply(block.points, threads)) if projection else block for block in blocks
        )
    centers = state.clustering.centers
    masses, errors = state.clustering.masses.copy(), state.clustering.errors.copy()
    labels = [np.empty(0, np.int32)]
    discarded = 0
    computed = 0
    for points, weights, _ in parts:
        found, distances, close, met = group(points, centers, state.radii, threads)
        masses += np.bincount(found, weights, len(centers))
        errors += np.bincount(found, weights * distances, len(centers))
        labels.append(found)
        discarded += close
        computed += met

    clustering = Clustering(centers, masses, errors, exact=False)
    rows = sum(map(len, labels))
    report = NgacReport(
        rows=rows,
        skipped=len(batch.skipped),
        iterations=1,
        examined=rows,
        relocated=tuple(np.flatnonzero(state.generations).tolist()) if before and before.early else (),
        inertia=clustering.inertia,
        seconds=time.perf_counter() - began,
        drift=_drift(state, clustering, rows),
        discarded=discarded,
        distances=computed,
    )
    return replace(
        state,
        clustering=clustering,
        means=batch.means,
        seen=state.seen + rows,
        rows=state.rows + rows,
        weighted=state.weighted or batch.is_weighted,
        labels=with_skipped(np.concatenate(labels), batch.skipped, -1),
        report=report,
        history=state.history.extended(report, rows),
    )


def _drift(before: Snapshot, after: Clustering, rows: int) -> float:
    own = before.clustering
    return drift(own, before.rows, after.inertia - own.inertia, after.mass - own.mass, rows, before.report.drift)


def _fix(
    settings: Settings, before: NgacSnapshot | None, fresh: list[WeightedPoints], batch: Batch, threads: int
) -> tuple[NgacSnapshot, WeightedPoints]:
    """Return a snapshot with new centroids whose clusters hold just the earlier rows, and the fresh rows' images."""
    columns = batch.columns
    early = [before.early] if before and before.early else []
    assert columns
    settings.check_size(columns.width)
    parts = early + fresh
    clusters = settings.most_clusters
    points = np.concatenate([weighted.points for weighted in parts])
    weights = np.concatenate([weighted.weights for weighted in parts])
    if not weights.any():
        raise InputError(NO_WEIGHT)
    projection = None
    if settings.is_projected:
        seen = FeatureStats.of_nothing(columns.width, settings.pca is not None).extended(
            [WeightedPoints(read_only(points), weights)]
        )
        projection = seen.projection(settings.scale, settings.pca, is_spherical=False)
    images = projection.apply(read_only(points), threads) if projection else read_only(points)

    is_given = not isinstance(settings.init, str)
    generations = np.zeros(clusters, np.int64)
    too_few = _if_too_few(points, weights, clusters) if projection or not is_given else None
    earlier = len(early[0].points) if early else 0
    if is_given:
        centers = given_centers(settings.init, clusters, columns.width, projection)
    elif too_few:
        centers = (projection.apply(too_few.points, threads) if projection else too_few.points).astype(np.float64)
    else:
        centers = _draw_centroids(settings, Sample(images, weights, False, threads))
        generations[:earlier] = 1
    radii = close_radii(centers, threads)
    labels, distances, _, _ = group(images[:earlier], centers, radii, threads)
    masses, errors = (np.bincount(labels, weights[:earlier] * values, len(centers)) for values in (1, distances))
    state = NgacSnapshot(
        lasting=settings.lasting,
        columns=columns,
        projection=projection,
        clustering=Clustering(centers, masses.astype(np.float64), errors.astype(np.float64), exact=False),
        generations=generations[: len(centers)],
        means=None,
        seen=before.seen if before else 0,
        rows=before.rows if before else 0,
        weighted=bool(before and before.weighted),
        weight_unit=1.0,
        labels=labels,
        report=NgacReport(),
        history=before.history if before else History(),
        batch_ids=BatchIds(),
        radii=radii,
        early=too_few,
    )
    return state, WeightedPoints(images[earlier:], weights[earlier:])


def _draw_centroids(settings: Settings, rows: Sample) -> Doubles:
    """Draw the centroids. A draw that comes up short, or repeats a row, is topped up with the farthest rows."""
    solver = rows.solver()
    seed = derive_seed(seed_of(settings.random_state), "ngac")
    centers = drawn_centers(
        settings.init, settings.most_clusters, rows.points.shape[1], solver, seed, must_be_rows=True
    )
    while len(empty := np.flatnonzero(solver.measure(centers).masses == 0)):
        if not len(points := solver.shard.farthest(centers, len(empty), is_spherical=False)):
            break
        centers = centers.copy()
        centers[empty[: len(points)]] = points
    return np.delete(centers, empty, axis=0)


def _if_too_few(points: Points, weights: Doubles, clusters: int) -> WeightedPoints | None:
    """Return the distinct rows that have weight, in the order that they first came, if fewer than `clusters`."""
    rows = np.flatnonzero(weights)
    if len(np.unique(points[rows[: 4 * clusters]], axis=0)) >= clusters:  # spares sorting them all
        return None
    points, weights = points[rows], weights[rows]
    _, first, copies = np.unique(points, axis=0, return_index=True, return_inverse=True)
    if len(first) >= clusters:
        return None
    order: Longs = np.argsort(first)
    points, weights = read_only(points[first[order]]), np.bincount(copies, weights)[order].astype(np.float64)
    return WeightedPoints(points, weights)
