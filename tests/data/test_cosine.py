"""Spherical k-means."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings

from evermeans import InputError, StreamingKMeans, load
from evermeans.data.directions import are_same_direction, without_twins
from evermeans.kernels.sphere import unit_centers, unit_rows

from support import naive
from support.samples import feed, fingerprint, labels_of, mixture, streams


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
        units = naive.rounded_like(points[has_length], units)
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


@pytest.mark.parametrize("first", [[1, 0], [-1, 0], [0, 1], [0.3, 0.4]])
def test_rows_that_cancel_are_parted_when_an_id_is_free(first):
    model = cosine(2).partial_fit([first]).partial_fit([np.negative(first)])
    assert (model.inertia_, model.cluster_sizes_.tolist()) == (pytest.approx(0, abs=1e-30), [1, 1])


def test_rounded_rows_that_cancel_are_parted_and_only_their_rounding_is_left():
    model = cosine(2).partial_fit([[3, 4]]).partial_fit([[-3, -4]])
    assert (model.inertia_, model.cluster_sizes_.tolist()) == (pytest.approx(0, abs=2 * 2.0**-48), [1, 1])


@pytest.mark.parametrize("increments", [1, 7])
@pytest.mark.parametrize(
    "options", [{"clusters": 6}, {"clusters": 6, "init": "random", "relocate": False}, {"clusters": "auto"}], ids=str
)
def test_rounding_parts_no_rows_that_point_the_same_way(options, increments):
    lengths = np.arange(1, 50)
    rows = np.vstack([np.outer(lengths / scale, way) for way in ([3, 7, 11], [5, -1, 0]) for scale in (1, 10)])
    rows = np.random.default_rng(0).permutation(np.vstack([rows, rows.astype(np.float32)]))
    model = feed(cosine(**options), rows, increments)
    assert (model.cluster_sizes_[model.cluster_sizes_ > 0].tolist(), model.exact_) == ([196, 196], True)


@pytest.mark.parametrize("other", [[1, 1e-9], [1.00001, 1]])
def test_one_row_a_little_apart_from_many_gets_a_free_id(other):
    model = cosine(2, relocate=False).partial_fit(np.tile(np.round(other), (10_000, 1))).partial_fit([other])
    assert model.cluster_sizes_.tolist() == [10_000, 1]


@pytest.mark.parametrize("width", [2, 3, 5000])
def test_twins_are_those_that_comparing_all_pairs_finds(width):
    rng = np.random.default_rng(width)
    noise = 10.0 ** rng.uniform(-9, -5, (60, 1)) * rng.uniform(-1, 1, (60, width))
    centers = naive.unit(rng.normal(size=(3, width))[rng.integers(3, size=60)] * (1 + noise))
    centers[::7] = np.nan
    are_twins = np.array([are_same_direction(centers[:row], centers[row]).any() for row in range(60)])

    assert 10 < are_twins.sum() < 48
    np.testing.assert_array_equal(without_twins(centers), np.where(are_twins[:, None], np.nan, centers))


def test_equal_values_give_the_same_bits_in_any_dtype_and_layout():
    points = np.round(mixture(500, 9, 4, 2) * 8)
    forms = [points.astype(dtype) for dtype in (np.float16, np.float32, np.int64)]
    forms += [np.asfortranarray(points), points.tolist(), pa.table({"v": list(points)})]
    expected = cosine(4).fit(points)
    for form in forms:
        assert fingerprint(cosine(4).fit(form)) == fingerprint(expected)
        np.testing.assert_array_equal(expected.transform(form), expected.transform(points))


def test_a_rows_rounding_does_not_depend_on_its_batch():
    points = mixture(400, 200, 4, 2).astype(float) * 1.1
    points[::2] = points[::2].astype(np.float32)
    model = cosine(4, key="id").fit(points, keys=range(400))
    distances = model.assignments()["distance"].to_numpy()

    for rows, keys in (points[::2].astype(np.float32), range(0, 400, 2)), (points[1::2], range(1, 400, 2)):
        np.testing.assert_array_equal(model.nearest(rows)[1], distances[keys])
        assert model.partial_fit(rows, keys=keys).report_.unchanged == 200


def test_float32_rows_take_no_float64_room_in_the_model_or_on_the_way(tmp_path):
    points = mixture(4000, 256, 2, 9).astype(np.float32)
    model = cosine(2, memory=int(1.5 * points.nbytes)).partial_fit(points)
    model.save(tmp_path / "state")
    assert load(tmp_path / "state").partial_fit(points[:10]).exact_

    model.predict(points)
    tracemalloc.start()
    try:
        model.predict(points)
        assert tracemalloc.get_traced_memory()[1] < 1.9 * points.nbytes
    finally:
        tracemalloc.stop()


def test_a_state_whose_unit_rows_are_float64_goes_on_without_rounding(tmp_path):
    source = Path(__file__).parents[1] / "state" / "states" / "3-cosine"
    expected = json.loads((source / "expected.json").read_text())
    rows, later = pa.table(expected["rows"]), pa.table(expected["next"])
    folder = shutil.copytree(source / "state", tmp_path / "state")
    load(folder).without_rows().save(tmp_path / "small")
    assert load(tmp_path / "small").nearest(rows)[1].tolist() == expected["assignments"]["distance"]

    load(folder).partial_fit(later).save(folder)
    for model in load(folder), cosine(3, key="id").merge(load(folder)):
        assert model.partial_fit(later).report_.unchanged == 2
        assert model.partial_fit(rows[4:]).report_.unchanged == 20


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
