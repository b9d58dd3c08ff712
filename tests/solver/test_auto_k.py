"""n_clusters="auto"."""

import itertools

import numpy as np
import pytest

from evermeans import StreamingKMeans
from evermeans.kernels.joins import join_cheapest

from support import naive
from support.samples import assert_fixed_point, blobs, column, feed, mixture

GRID = np.array(list(itertools.product(range(6), repeat=2))) * 6.0


@pytest.mark.parametrize("increments", [1, 40])
@pytest.mark.parametrize(
    ("points", "count"),
    [
        (blobs(GRID, 150), 36),
        (blobs(GRID[::5] * 3, [2000] * 3 + [100] * 5), 8),
        (mixture(8000, 16, 12, 2), 12),
        (mixture(8000, 1, 1, 0), 1),
        (mixture(8000, 30, 1, 0), 1),
        (np.c_[blobs(GRID[:3], 500), np.ones((1500, 3))], 3),
        (np.round(blobs(GRID[:3] * 3, 1500)), 3),
        (np.tile(column(1, 5, 6), (100, 1)), 3),
    ],
    ids=["grid", "unbalanced", "wide", "one", "one wide", "constant columns", "rounded", "duplicates"],
)
def test_it_finds_the_planted_count(points, count, increments):
    model = feed(StreamingKMeans("auto", max_clusters=60), points, increments)
    assert model.n_clusters_ == count
    assert_fixed_point(model, points)


@pytest.mark.parametrize("rows", [100, 20_000])
def test_a_new_group_gets_a_new_id_and_the_others_stay(rows):
    centers = GRID[:6] ** 2
    model = feed(StreamingKMeans("auto"), np.random.default_rng(0).permutation(blobs(centers[:5], 2000)), 10)
    ids = model.predict(centers[:5]).tolist()

    report = model.partial_fit(blobs(centers[5:], rows)).report_

    assert model.predict(centers).tolist() == [*ids, 5]
    assert report.relocated == ()
    assert {5, 6, 7} <= report.scores.keys()
    assert max(report.scores, key=report.scores.get) == 6


def test_a_group_that_leaves_the_window_leaves_a_gap_for_the_next():
    model = StreamingKMeans("auto", window=900).fit(np.random.default_rng(0).permutation(blobs([[0], [30], [60]], 300)))
    ids = model.predict(column(0, 30, 60)).tolist()
    staying = np.array([[0], [30], [60]])[np.flatnonzero(ids)]

    feed(model, np.random.default_rng(0).permutation(blobs(staying, 500)), 10)
    assert model.cluster_sizes_[0] == 0
    assert model.partial_fit(blobs([[200]], 100)).report_.relocated == (0,)


def test_max_clusters_is_a_limit():
    assert StreamingKMeans("auto", max_clusters=7).fit(blobs(GRID[:12] ** 2, 100)).n_clusters_ == 7


@pytest.mark.parametrize("seed", range(5))
def test_joining_the_cheapest_pairs_agrees_with_its_twin(seed):
    rng = np.random.default_rng(seed)
    centers, masses, joins = rng.normal(size=(25, 1 + 3 * seed)), rng.random(25), np.empty((24, 3))
    join_cheapest(centers.copy(), masses.copy(), joins)
    np.testing.assert_allclose(joins[:, 0], naive.ward_costs(centers, masses), rtol=1e-10)
