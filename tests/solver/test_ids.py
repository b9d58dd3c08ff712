"""An id keeps its rows, gets them back, or is named."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

from evermeans import StreamingKMeans

from support.samples import assert_fixed_point, assert_ids_hold, blobs, clusters_of, column, keyed_table, mixture


@pytest.mark.parametrize(
    "options", [{}, {"metric": "cosine"}, {"relocate": False}, {"window": 700}, {"scale": True}], ids=str
)
@pytest.mark.parametrize("seed", range(4))
def test_topics_that_arrive_one_after_another_change_no_id_unnamed(options, seed):
    points = blobs(np.random.default_rng(seed).normal(0, 0.7, (12, 24)), 150, seed)
    model, before = StreamingKMeans(12, random_state=seed, **options), {}
    for batch in np.array_split(points, 30):
        after = clusters_of(model.partial_fit(batch))
        assert_ids_hold(before, after, model.report_.relocated)
        before = after


def test_an_id_whose_centre_is_dragged_away_goes_back_to_its_rows():
    model = StreamingKMeans(3).fit(column(0, 1, 10, 11, 12, 13, 14, 15, 16, 17, 100, 101))
    ids = model.predict(column(0, 13, 100)).tolist()
    points = column(0, 1, 10, 11, 12, 13, 14, 15, 16, 17, 100, 101, *[-200] * 50)

    assert_fixed_point(model.partial_fit(points[12:]), points)
    assert model.predict(column(-200, 13, 100)).tolist() == ids
    assert model.report_.relocated == (ids[0],)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [{"scale": True}, {"scale": True, "pca": 2}, {"scale": True, "window": 2000}, {"scale": True, "outliers": 0.02}],
    ids=str,
)
def test_a_column_that_goes_from_dollars_to_cents_moves_no_key(options, seed):
    points = mixture(2000, 3, 5, 2, seed) + np.float64(20)
    model = StreamingKMeans(5, key="id", **options).fit(keyed_table(points))
    before = clusters_of(model)

    assert clusters_of(model.partial_fit(keyed_table(points * [100, 1, 1]))) == before
    assert model.report_.relocated == ()


@pytest.mark.parametrize("seed", range(4))
def test_replaced_rows_take_their_id_with_them(seed):
    points = mixture(2000, 2, 5, 30, seed)
    model = StreamingKMeans(5, key="id").fit(keyed_table(points))
    before = clusters_of(model)

    assert clusters_of(model.partial_fit(keyed_table(-points))) == before
    assert model.report_.relocated == ()


def test_given_centres_are_relocated_only_on_request_and_then_named():
    points, classes = load_digits(return_X_y=True)
    means = np.array([points[classes == digit].mean(axis=0) for digit in range(10)])

    model = StreamingKMeans(10, init=means).fit(points)
    np.testing.assert_array_equal(model.labels_, KMeans(10, init=means, n_init=1, tol=0).fit(points).labels_)
    assert (model.labels_ == classes).mean() > 0.85
    assert model.report_.relocated == ()

    relocated = StreamingKMeans(10, init=means, relocate=True).fit(points)
    assert relocated.inertia_ < model.inertia_
    lost = [digit for digit in range(10) if (relocated.labels_[model.labels_ == digit] == digit).mean() < 0.25]
    assert set(relocated.report_.relocated) >= set(lost) != set()


@pytest.mark.parametrize("relocate", ["auto", True, False])
def test_a_given_centre_that_gets_no_row_and_is_filled_again_is_named(relocate):
    model = StreamingKMeans(2, init=column(0, 1000), relocate=relocate).partial_fit(column(0, 1, 10))
    assert model.cluster_centers_[:, 0].tolist() == [0.5, 10]
    assert (model.report_.relocated, model.generations_.tolist()) == ((1,), [0, 1])


def test_later_increments_relocate_given_centres_too():
    model = StreamingKMeans(3, init=column(0, 1, 20)).partial_fit(column(0, 1, 100, 200))
    assert model.inertia_ == 5000
    assert model.partial_fit(column(200)).inertia_ == 0.5
