"""`drift`: near 1 while the rows stay alike, and high once they do not, whatever the size of the increments."""

import numpy as np
import pytest

from evermeans import NGAC, StreamingKMeans

from support.samples import feed, keyed_table, mixture


def drifts(model, points, batch_rows):
    return np.array([model.partial_fit(batch).report_.drift for batch in np.split(points, len(points) // batch_rows)])


def test_it_is_the_new_rows_error_on_arrival_over_the_models_own():
    old, new, weights = mixture(50_000, 2, 3, 9), mixture(100, 2, 3, 9) + 1, np.arange(100) % 3
    model = StreamingKMeans(3).partial_fit(old)
    expected = -model.score(new, sample_weight=weights) / weights.sum() / (model.inertia_ / len(old))
    assert model.report_.drift == 1
    assert model.partial_fit(new, sample_weight=weights).report_.drift == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("batch_rows", [1, 5, 100])
@pytest.mark.parametrize(("width", "clusters"), [(1, 3), (2, 3), (64, 20)])
@pytest.mark.parametrize("kind", [StreamingKMeans, NGAC])
def test_steady_rows_stay_under_one_threshold_from_the_first_row_on(kind, width, clusters, batch_rows):
    found = drifts(kind(clusters), mixture(1000, width, clusters, 1), batch_rows)
    assert found.max() < 3
    assert np.median(found) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("batch_rows", [1, 5, 100])
def test_shifted_rows_pass_that_threshold_within_fifty_rows(batch_rows):
    points = mixture(20_100, 4, 3, 20)
    model = StreamingKMeans(3).fit(points[:20_000])
    assert (drifts(model, points[20_000:] + 3, batch_rows)[50 // batch_rows :] > 3).all()


def test_one_far_row_does_not_linger():
    points = mixture(5020, 8, 3, 20)
    model = StreamingKMeans(3).fit(points[:5000])
    assert model.partial_fit(points[:1] + 30).report_.drift > 3
    assert drifts(model, points[5000:], 1)[2:].max() < 3


def test_it_is_at_most_a_million_where_the_model_had_no_error():
    model = StreamingKMeans(1).fit(np.zeros((100, 1)))
    assert model.partial_fit(np.zeros((100, 1))).report_.drift == 1
    assert feed(model, np.ones((100, 1)), 1).report_.drift == 1e6


@pytest.mark.parametrize("scale", [False, True])
def test_replaced_rows_are_compared_with_the_model_as_it_was(scale):
    rng, points = np.random.default_rng(0), np.exp(mixture(3000, 3, 5, 1) / 2)
    model = StreamingKMeans(5, key="id", scale=scale).fit(keyed_table(points))
    for share in 1, 0.999, 0.9, 0.5, 0.1:
        changed = rng.random(len(points)) < share
        points[changed] *= rng.lognormal(0, 0.02, (changed.sum(), 3))
        assert model.partial_fit(keyed_table(points)).report_.drift == pytest.approx(1, abs=0.3)
    assert model.partial_fit(keyed_table(points * [100, 1, 1])).report_.drift > 100
