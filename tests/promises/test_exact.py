"""Promise 1, beside the naive version of the published method."""

import math

import numpy as np
import pytest
from hypothesis import given, settings

from evermeans import StreamingKMeans
from evermeans.kernels.nearest import bounds
from evermeans.kernels.sums.moments import Moments
from evermeans.solver.lloyd import Limits, Solver

from support import naive
from support.samples import SEEDS, assert_fixed_point, column, feed, fingerprint, labels_of, mixture, streams


def all_centers(model):
    gaps = model.n_clusters - len(model.cluster_centers_)
    return np.pad(model.cluster_centers_, ((0, gaps), (0, 0)), constant_values=np.nan)


def check_against_twin(batches, start):
    model, twin = StreamingKMeans(len(start), init=start, relocate=False), naive.IncrementalKMeans(start)
    for points, weights in batches:
        model.partial_fit(points, sample_weight=weights)
        twin.partial_fit(points, weights)

        np.testing.assert_array_equal(labels_of(model), twin.labels)
        np.testing.assert_array_equal(all_centers(model), twin.centers)
        assert model.n_iter_ == twin.iterations
        assert model.exact_
    return model


@settings(max_examples=150)
@given(streams(most_rows=500, most_columns=4), SEEDS)
def test_the_published_method_agrees_with_its_twin_after_every_increment(stream, seed):
    batches, clusters = stream
    first = batches[0][0]
    check_against_twin(batches, first[np.random.default_rng(seed).integers(len(first), size=clusters)])


@settings(max_examples=40)
@given(streams(most_rows=60, most_columns=35))
def test_so_does_it_on_wide_rows(stream):
    batches, clusters = stream
    check_against_twin(batches, np.resize(batches[0][0], (clusters, batches[0][0].shape[1])))


@settings(max_examples=150)
@given(streams(most_rows=400, most_columns=6), SEEDS)
def test_with_the_defaults_every_increment_ends_at_a_fixed_point(stream, seed):
    batches, clusters = stream
    model = StreamingKMeans(clusters, random_state=seed)
    points, weights, previous = np.empty((0, batches[0][0].shape[1])), np.empty(0), []
    for batch, batch_weights in batches:
        model.partial_fit(batch, sample_weight=batch_weights)
        points = np.vstack([points, batch])
        weights = np.append(weights, np.ones(len(batch)) if batch_weights is None else batch_weights)

        assert_fixed_point(model, points, weights)
        labels, centers = labels_of(model), model.cluster_centers_
        assert model.n_clusters_ == min(clusters, len(np.unique(points[weights > 0], axis=0)))
        assert model.inertia_ == math.fsum(
            naive.scatter(points[labels == cluster], weights[labels == cluster], centers[cluster])
            for cluster in set(labels)
        )
        np.testing.assert_allclose(model.cluster_sizes_, np.bincount(labels, weights), rtol=1e-12)
        np.testing.assert_array_equal(model.labels_, labels[-len(batch) :])
        pairs = enumerate(zip([*previous, *[None] * len(batch)], labels.tolist(), strict=True))
        changed = [{"row": row, "previous": old, "cluster": new} for row, (old, new) in pairs if old != new]
        assert model.changes().to_pylist() == changed
        assert model.report_.moved == len(changed) - len(batch)
        previous = labels.tolist()


@pytest.mark.parametrize(("width", "clusters", "spread"), [(1, 5, 1), (2, 12, 2), (16, 8, 0.5), (48, 160, 0.6)])
@pytest.mark.parametrize("order", ["random", "sorted"])
def test_rows_in_the_discard_set_keep_their_nearest_centre(width, clusters, spread, order):
    points = mixture(24_000 if width < 48 else 6000, width, clusters, spread)
    points = points[np.argsort(points[:, 0])] if order == "sorted" else points
    model, examined, unsieved = StreamingKMeans(clusters), 0, 0
    for batch in np.array_split(points, 30) if width < 48 else np.split(points, range(5900, 6000, 10)):
        report, seen = model.partial_fit(batch).report_, model.n_samples_seen_
        examined, unsieved = examined + report.examined, unsieved + report.iterations * seen

        np.testing.assert_array_equal(labels_of(model), naive.nearest(points[:seen], model.cluster_centers_))
    assert examined < 0.9 * unsieved


@pytest.mark.parametrize(
    "options", [{}, {"window": 1500}, {"outliers": 0.02}, {"memory": "8MiB"}, {"metric": "cosine"}]
)
def test_wide_rows_give_the_same_bits_with_their_bounds_and_without(options, monkeypatch):
    points = mixture(3000, 100, 30, 0.5) * np.linspace(1, 2, 3000, dtype=np.float32)[:, None]
    points[::97] *= 6
    plain = feed(StreamingKMeans(40, **options), points, 8)
    monkeypatch.setattr(bounds, "LEAST_VALUES", 0)
    bounded = feed(StreamingKMeans(40, **options), points, 8)

    assert fingerprint(bounded) == fingerprint(plain)
    assert bounded._model.backend.shard.spare_bytes() < plain._model.backend.shard.spare_bytes()


@pytest.mark.parametrize("limit", [{"max_iter": 2}, {"tol": 1e-2}])
def test_a_run_cut_short_says_so_and_its_labels_and_inertia_still_hold(limit):
    points = mixture(5000, 4, 1, 0)
    full, model = (
        StreamingKMeans(20, relocate=False).fit(points),
        StreamingKMeans(20, relocate=False, **limit).fit(points),
    )

    assert not model.exact_
    assert model.n_iter_ < full.n_iter_
    np.testing.assert_array_equal(model.labels_, naive.nearest(points, model.cluster_centers_))
    assert model.inertia_ == pytest.approx(-model.score(points), rel=1e-12)

    model.max_iter, model.tol = None, 0
    assert_fixed_point(model.partial_fit(points[:1]), np.vstack([points, points[:1]]))


def test_centres_that_cycle_end_the_run_as_not_exact():
    class Cycling(Moments):
        def means(self):
            self.turn = getattr(self, "turn", 0) + 1
            return np.ones(1), np.array([[self.turn % 5.0]]), 0

        def scatters(self):
            return np.zeros(1)

    class Idle:
        moments = Cycling(1, 1)

        def sweep(self, centers):
            return 0

    solver = Solver(Idle(), is_spherical=False)
    assert not solver.settle(np.array([[9.0]]), Limits()).exact
    assert solver.iterations < 20


def test_transform_score_and_assignments_use_the_one_distance():
    points = mixture(300, 5, 4, 3)
    model = StreamingKMeans(4).fit(points)
    squared = naive.squared_distances(points, model.cluster_centers_)

    np.testing.assert_array_equal(model.transform(points), np.sqrt(squared))
    np.testing.assert_array_equal(model.assignments()["distance"], np.sqrt(squared.min(axis=1)))
    np.testing.assert_array_equal(model.nearest(points)[1], np.sqrt(squared.min(axis=1)))
    assert model.score(points) == -squared.min(axis=1).sum()


def test_a_limit_never_leaves_a_centre_without_rows():
    points = column(17, 17, 16, 17, 1, 16)
    model = StreamingKMeans(3, init=column(17, 17, 16), relocate=False, max_iter=1).fit(points)
    assert sorted(model.cluster_sizes_) == [1, 2, 3]
