"""A row that was learnt half written can be unlearnt, so that the whole one takes its place."""

import numpy as np
import pytest

from evermeans import StreamingKMeans, load

from support.samples import mixture


@pytest.mark.parametrize("options", [{}, {"window": 150}, {"metric": "cosine"}, {"outliers": 0.05}], ids=str)
@pytest.mark.parametrize("is_saved", [False, True])
def test_the_next_row_takes_the_place_of_a_last_row_that_is_taken_back(options, is_saved, tmp_path):
    points = mixture(200, 3, 3, 20)
    half_written = points[:100].copy()
    half_written[-1, -1] += 0.5
    model = StreamingKMeans(3, **options).partial_fit(half_written)
    if is_saved:
        model.save(tmp_path)
        model = load(tmp_path)

    assert model.inner.take_back(99)
    model.partial_fit(points[99:]).save(tmp_path)

    model, clean = load(tmp_path), StreamingKMeans(3, **options).partial_fit(points)
    assert model.n_samples_seen_ == 200
    assert model.assignments()["row"].equals(clean.assignments()["row"])
    assert sorted(model.cluster_centers_.tolist()) == sorted(clean.cluster_centers_.tolist())


def test_an_earlier_row_that_is_taken_back_is_listed_as_a_skipped_one():
    model = StreamingKMeans(1).partial_fit([[0], [100], [2]])
    assert model.inner.take_back(1)
    assert not model.inner.take_back(1)
    assert model.cluster_centers_.tolist() == [[1]]
    assert model.assignments()["cluster"].to_pylist() == [0, -1, 0]


def test_a_folded_row_cannot_be_taken_back():
    model = StreamingKMeans(2, memory="64KiB").partial_fit(np.arange(20_000.0).reshape(-1, 2))
    assert not model.inner.take_back(9_999)
    assert model.cluster_sizes_.sum() == 10_000
