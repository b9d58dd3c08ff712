"""merge."""

import copy

import numpy as np
import pyarrow as pa
import pytest

from evermeans import NGAC, ParameterError, StreamingKMeans

from support.samples import assert_fixed_point, blobs, column, feed, fingerprint, mixture

CENTERS = np.random.default_rng(0).normal(0, 8, (12, 4))
POINTS = blobs(CENTERS, 400)


@pytest.mark.parametrize("points", [POINTS, np.random.default_rng(0).permutation(POINTS)], ids=["apart", "alike"])
def test_it_is_a_fixed_point_over_the_union_and_as_good_as_one_model(points):
    weights = np.append(np.ones(2400), np.random.default_rng(0).random(2400))
    first, other = (
        StreamingKMeans(12).fit(points[:2400]),
        StreamingKMeans(5).fit(points[2400:], sample_weight=weights[2400:]),
    )
    untouched = fingerprint(other)

    assert first.merge(other) is first
    assert_fixed_point(first, points, weights)
    assert first.inertia_ < 1.01 * StreamingKMeans(12).fit(points, sample_weight=weights).inertia_
    assert (fingerprint(other), first.report_.rows, first.n_samples_seen_) == (untouched, 2400, 4800)


def test_the_first_models_ids_hold():
    first, other = (StreamingKMeans(12, random_state=seed).fit(blobs(CENTERS, 100, seed)) for seed in (0, 1))
    ids = first.predict(CENTERS)
    np.testing.assert_array_equal(first.merge(other).predict(CENTERS), ids)


def test_folded_models_merge_with_every_row_accounted_for():
    first, other = (feed(StreamingKMeans(12, memory="30kB"), part, 4) for part in np.split(POINTS, 2))
    merged = StreamingKMeans(12).merge(first).merge(other)

    assert (merged.exact_, merged.n_samples_seen_, merged.cluster_sizes_.sum()) == (False, 4800, 4800)
    assert merged.inertia_ == pytest.approx(StreamingKMeans(12).fit(POINTS).inertia_, rel=0.01)


def test_columns_are_matched_by_name_and_the_others_keys_win():
    first = StreamingKMeans(1, key="id").fit(pa.table({"id": [1, 2], "x": [0, 0], "y": [10, 10]}))
    other = StreamingKMeans(1, key="name").fit(pa.table({"y": [20], "x": [4], "name": [2]}))
    assert first.merge(other).cluster_centers_.tolist() == [[2, 15]]


def test_the_others_rows_keep_their_times_and_weights():
    def model(times):
        table = pa.table({"at": times, "x": np.array(times, float)})
        return StreamingKMeans(1, time_column="at", time_unit="s", half_life="1s").fit(table)

    merged, whole = model([60, 70]).merge(model([62, 63])), model([60, 70, 62, 63])
    assert (merged.cluster_centers_, merged.cluster_sizes_) == (whole.cluster_centers_, whole.cluster_sizes_)


def test_what_cannot_be_merged_is_refused_and_changes_nothing():
    points = mixture(8000, 3, 2, 5)
    folded, other = (feed(StreamingKMeans(2, scale=True, memory="20kB"), part, 2) for part in np.split(points, 2))
    plain, before = StreamingKMeans(2).fit(points), fingerprint(folded)
    for one, another, cause in [
        (folded, other, "different projection"),
        (plain, folded, "different projection"),
        (folded, StreamingKMeans(2, metric="cosine").fit(points), "metric"),
        (folded, StreamingKMeans(2).fit(column(1, 2)), "columns"),
        (folded, NGAC(2).fit(points), "takes a StreamingKMeans"),
    ]:
        with pytest.raises(ParameterError, match=cause):
            one.merge(another)

    assert fingerprint(folded) == before
    assert folded.merge(copy.deepcopy(folded)).merge(plain).n_rows_ == 16_000


def test_now_is_the_latest_time_that_either_has_seen():
    def model(ids, times):
        table = pa.table({"id": ids, "at": times, "x": np.zeros(len(ids))})
        return StreamingKMeans(1, key="id", time_column="at", time_unit="s", window="10s").fit(table)

    assert model([1], [100]).merge(model([2, 2], [110, 105])).assignments()["id"].to_pylist() == [2]
