"""Centres move to where they are needed, and only the ids that change their meaning are named."""

import numpy as np

from evermeans import StreamingKMeans

from support.samples import column, feed, labels_of, mixture


def test_a_small_far_group_late_in_a_long_stream_gets_a_centre_and_one_id_changes_its_meaning():
    points = np.repeat([[0.0, 0], [6, 0], [60, 0]], 30_000, axis=0) + mixture(90_000, 2, 1, 0)
    model = feed(StreamingKMeans(3), np.random.default_rng(0).permutation(points), 10)
    lone, generations = model.predict([[60, 0]])[0], model.generations_

    model.partial_fit(mixture(20, 2, 1, 0) + 500)

    (moved,) = model.report_.relocated
    assert model.predict([[60, 0], [500, 500]]).tolist() == [lone, moved]
    assert model.cluster_sizes_[[lone, moved]].tolist() == [30_000, 20]
    np.testing.assert_array_equal(model.generations_ - generations, np.arange(3) == moved)


def test_a_steady_stream_keeps_its_ids():
    batches = np.array_split(mixture(200_000, 8, 12, 4), 100)
    model = StreamingKMeans(12).partial_fit(batches[0])
    first = model.labels_

    assert not any(model.partial_fit(batch).report_.relocated for batch in batches[1:])
    assert (labels_of(model)[: len(first)] == first).mean() > 0.999


def test_an_id_first_filled_is_not_relocated_but_one_refilled_is():
    model = StreamingKMeans(3, relocate=False).partial_fit(column(20)).partial_fit(column(0, 21, 40))
    assert (model.report_.relocated, model.generations_.tolist()) == ((), [0, 0, 0])

    model = StreamingKMeans(3, init=column(7, 20, 33), relocate=False).partial_fit(column(7, 14, 26, 33))
    model.partial_fit(column(*[9] * 9, *[31] * 9, 0))
    assert (model.report_.relocated, model.generations_.tolist()) == ((1,), [0, 1, 0])


def test_an_id_without_rows_is_a_gap():
    model = StreamingKMeans(4, init=column(0, 100, 10, 200)).partial_fit(column(0, 0, 10))

    np.testing.assert_array_equal(model.cluster_centers_, column(0, np.nan, 10))
    assert (model.cluster_sizes_.tolist(), model.n_clusters_) == ([2, 0, 1], 2)
    assert model.predict(column(99)).tolist() == [2]
    assert model.transform(column(4)).tolist() == [[4, np.inf, 6]]


def test_the_scale_of_the_weights_does_not_stop_relocation():
    model = StreamingKMeans(3)
    for start in 0, 100, 200:
        model.partial_fit(column(0, 1, 2, 3) + start, sample_weight=[1e-170] * 4)
    assert sorted(model.cluster_centers_[:, 0]) == [1.5, 101.5, 201.5]
