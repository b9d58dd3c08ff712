"""Spherical k-means."""

import numpy as np
import pytest
from hypothesis import given, settings

from evermeans import InputError, StreamingKMeans
from evermeans.kernels.sphere import unit_centers, unit_rows

from support import naive
from support.samples import feed, labels_of, mixture, streams


def cosine(clusters, **options):
    return StreamingKMeans(clusters, metric="cosine", **options)


@settings(max_examples=100)
@given(streams(most_rows=200, most_columns=12))
def test_every_increment_ends_at_a_fixed_point_on_the_sphere(stream):
    (batches, clusters), kept = stream, []
    model = cosine(clusters, missing="skip")
    for points, weights in batches:
        points[0, 0] = points[0, 0] or 1
        model.partial_fit(points, sample_weight=weights)
        kept.append((points, np.ones(len(points)) if weights is None else weights))
        points, weights = map(np.concatenate, zip(*kept, strict=True))
        labels, centers, has_length = labels_of(model), model.cluster_centers_, points.any(axis=1)
        units = unit_rows(points[has_length], 1)

        np.testing.assert_allclose(units, naive.unit(points[has_length]), rtol=1e-14)
        assert (labels[~has_length] == -1).all()
        np.testing.assert_array_equal(labels[has_length], naive.nearest(units, centers))
        np.testing.assert_array_equal(labels, model.predict(points))
        means = naive.means(units, weights[has_length], labels[has_length], len(centers))
        np.testing.assert_array_equal(centers, unit_centers(means))
        np.testing.assert_allclose(np.linalg.norm(centers[model.cluster_sizes_ > 0], axis=1), 1, rtol=1e-14)
        assert model.exact_


def test_length_does_not_count():
    points = mixture(6000, 24, 10, 1)
    lengths = 10.0 ** np.random.default_rng(0).uniform(-100, 100, (len(points), 1))
    plain, scaled = (feed(cosine(10), rows, 10) for rows in (points, points * lengths))
    assert scaled.inertia_ == pytest.approx(plain.inertia_, rel=1e-4)
    assert plain.inertia_ == pytest.approx(-plain.score(points), rel=1e-12)


def test_multiples_of_a_row_are_one_cluster_and_rows_that_cancel_still_have_a_unit_centre():
    assert cosine(4).partial_fit(np.outer(np.arange(1, 50), [3, 7, 11])).n_clusters_ == 1
    assert cosine(1).fit([[0, 2], [0, -5]]).cluster_centers_.tolist() == [[1, 0]]


@pytest.mark.parametrize("first", [[1, 0], [-1, 0], [0, 1], [3, 4]])
def test_rows_that_cancel_are_parted_when_an_id_is_free(first):
    model = cosine(2).partial_fit([first]).partial_fit([np.negative(first)])
    assert (model.inertia_, model.cluster_sizes_.tolist()) == (pytest.approx(0, abs=1e-30), [1, 1])


def test_a_row_at_the_mean_has_no_direction_to_give_a_free_id():
    model = cosine(3, scale=True, relocate=False, init=[[1, 0], [-1, 0], [1, 0]])
    assert model.fit([[0, 0.5], [9, 1], [9, 0], [-9, 1], [-9, 0]]).n_clusters_ == 3


def test_a_zero_vector_is_a_missing_row():
    model = cosine(2).fit([[1, 0], [0, 1]])
    for call in model.partial_fit, model.predict:
        with pytest.raises(InputError, match=r"row 1 .*no direction"):
            call([[1, 1], [0, 0]])


def test_it_combines_with_pca_and_folding():
    points = mixture(30_000, 20, 6, 2)
    model = feed(cosine(6, pca=8, memory="200kB"), points, 10)
    assert not model.exact_
    assert model.predict(model.cluster_centers_).tolist() == list(range(6))
    assert sorted(model.cluster_sizes_) == pytest.approx([5000] * 6, rel=0.05)
