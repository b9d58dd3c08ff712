"""`scale` and `pca` inside the model."""

import copy

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from evermeans import InputError, ParameterError, StreamingKMeans

from support import naive
from support.interrupts import interrupt_at
from support.samples import fingerprint, labels_of, mixture

STRETCH = np.array([1000, 1, 30, 0.01, 5, 1])


def stretched(rows, seed=0):
    return mixture(rows, 6, 5, 3, seed) * STRETCH + 1e7


def projection_of(model):
    return model._snapshot.projection


@pytest.mark.parametrize(("scale", "pca"), [(True, None), (False, 2), (True, 3), (True, 0.9)])
def test_a_fit_clusters_in_the_space_of_scikit_learns_pipeline(scale, pca):
    points = stretched(2000)
    model = StreamingKMeans(5, scale=scale, pca=pca).fit(points)

    scaler = StandardScaler(with_std=scale).fit(points)
    images, centers = scaler.transform(points), scaler.transform(model.cluster_centers_)
    if pca:
        reducer = PCA(pca, svd_solver="full").fit(images)
        images, centers = reducer.transform(images), reducer.transform(centers)
    np.testing.assert_allclose(model.transform(points) ** 2, naive.squared_distances(images, centers), rtol=1e-4)
    assert model.inertia_ == pytest.approx(naive.squared_distances(images, centers).min(axis=1).sum())


def test_weights_count_as_repeated_rows():
    points, weights = stretched(300), np.random.default_rng(0).integers(0, 4, 300)
    weighted = StreamingKMeans(1, scale=True, pca=2).fit(points, sample_weight=weights)
    repeated = StreamingKMeans(1, scale=True, pca=2).fit(np.repeat(points, weights, axis=0))
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


@pytest.mark.parametrize("pca", [None, 3, 0.8])
def test_every_increment_ends_at_a_fixed_point_in_the_current_space(pca):
    points = stretched(600)
    points, model, previous = points[np.argsort(points[:, 0])], StreamingKMeans(4, scale=True, pca=pca), []
    for batch in np.array_split(points, 12):
        seen = points[: model.partial_fit(batch).n_samples_seen_]
        images, labels = projection_of(model).apply(seen, 1), labels_of(model)

        np.testing.assert_array_equal(labels, naive.nearest(images, naive.means(images, np.ones(len(seen)), labels, 4)))
        np.testing.assert_array_equal(labels, model.predict(seen))
        assert model.report_.moved == np.sum(labels[: len(previous)] != previous)
        previous = labels


@pytest.mark.parametrize(("scale", "pca"), [(True, None), (True, 2), (False, 2)])
def test_a_steady_stream_is_refreshed_only_a_few_times(scale, pca):
    model, refreshed_at, last = StreamingKMeans(3, scale=scale, pca=pca), [], None
    for batch in np.array_split(stretched(200_000), 100):
        if (current := projection_of(model.partial_fit(batch)).scales) is not last:
            refreshed_at.append(model.n_samples_seen_)
        last = current
    assert len(refreshed_at) <= 5


def test_constant_columns_and_a_first_batch_too_small_for_the_components():
    model = StreamingKMeans(2, scale=True, pca=5).partial_fit([[0.1, 0, 7]])
    assert model.cluster_centers_.tolist() == [[0.1, 0, 7]]

    model.partial_fit([[0.1, 2, 7], [0.1, 10, 7], [0.1, 12, 7]])
    np.testing.assert_allclose(sorted(model.cluster_centers_.tolist()), [[0.1, 1, 7], [0.1, 11, 7]])


def test_a_start_is_given_in_input_units():
    points = np.array([[0, 0], [0, 1000], [1, 0], [1, 1000]])
    model = StreamingKMeans(2, scale=True, init=[[0, 500], [1, 500]], relocate=False).fit(points)
    assert model.cluster_centers_.tolist() == [[0, 500], [1, 500]]


def test_threads_and_copies_change_no_bit():
    points, models = stretched(60_000), [StreamingKMeans(6, scale=True, pca=3, n_threads=n) for n in (1, 4)]
    for batch in np.array_split(points[np.argsort(points[:, 2])], 4):
        models = [models[0].partial_fit(batch), copy.deepcopy(models[1]).partial_fit(batch)]
        assert fingerprint(models[0]) == fingerprint(models[1])


def test_ctrl_c_during_a_refresh_leaves_the_old_space_or_the_new():
    start, moved = StreamingKMeans(2, scale=True, pca=0.9, relocate=False).fit(stretched(200)), stretched(200, 1) * 3
    outcomes = {
        model.n_samples_seen_: fingerprint(model.partial_fit(moved[:1]))
        for model in (copy.deepcopy(start), copy.deepcopy(start).partial_fit(moved))
    }
    total = interrupt_at(0, lambda: copy.deepcopy(start).partial_fit(moved))
    for step in range(1, total, 3):
        model = copy.deepcopy(start)
        interrupt_at(step, lambda model=model: model.partial_fit(moved))
        assert outcomes[model.n_samples_seen_] == fingerprint(model.partial_fit(moved[:1]))


def test_what_cannot_be_projected_is_refused():
    with pytest.raises(ParameterError, match="at most 5,000 columns"):
        StreamingKMeans(1, pca=2).fit(np.zeros((1, 5001)))
    with pytest.raises(InputError, match="once scaled"):
        StreamingKMeans(1, scale=True).fit([[0], [1e-100]]).predict([[1e100]])
    for pca in 0, 1.0, True, "all":
        with pytest.raises(ParameterError, match="pca"):
            StreamingKMeans(pca=pca).fit([[1]])


def test_the_command_line_names_a_column_that_drowns_the_others(run):
    files = {"a": "flight,a,b\n" + "".join(f"{row * 100},{row % 3},{row % 5}\n" for row in range(20))}
    assert '("flight" 100%, "b" 0%, "a" 0%). Even them out with --scale' in run("fit -k 2 a", files).messages

    done = run("fit -k 1 --scale --pca 0.99 a")
    assert "variance" not in done.messages
    assert [float(cell) for cell in done.lines[1].split(",")] == pytest.approx([0, 20, 950, 0.95, 2])


def test_centres_follow_the_mean_in_the_directions_that_pca_drops():
    points = mixture(1000, 3, 1, 0) * [1, 1, 50]
    model = StreamingKMeans(1, pca=1).partial_fit([[30, 10, 0]]).partial_fit(points).partial_fit(points + 5)
    np.testing.assert_allclose(model.cluster_centers_[0], np.vstack([[30, 10, 0], points, points + 5]).mean(axis=0))
