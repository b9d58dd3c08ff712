"""What shortens a fit of many centres on wide rows: the two-level start, momentum, and a search that stops early."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from evermeans import ParameterError, StreamingKMeans
from evermeans.kernels.runtime.arrays import read_only
from evermeans.solver import momentum, seeding, split_join, two_level
from evermeans.solver.lloyd import Limits, Solver
from evermeans.solver.sample import Sample

from support import naive
from support.pretend_ray import pretend_ray
from support.samples import assert_fixed_point, blobs, fingerprint, mixture

CROWDED = mixture(4000, 32, 1, 0) * np.geomspace(1, 0.05, 32, dtype=np.float32)  # no clusters, so Lloyd's method crawls


def sample_of(points, threads=2):
    return Sample(read_only(points), np.ones(len(points)), False, threads)


@pytest.fixture
def always_two_levels(monkeypatch):
    monkeypatch.setattr(two_level, "MANY_CLUSTERS", 4)
    monkeypatch.setattr(two_level, "MUCH_WORK", 0)


def test_two_levels_give_all_the_centres_and_a_better_start_than_k_means_plus_plus():
    sample = sample_of(CROWDED)
    centers = two_level.two_level_centers(sample, 150, 0)
    assert len(np.unique(centers, axis=0)) == 150
    assert sample.solver().measure(centers).inertia < sample.solver().measure(sample.spread_out_rows(150, 0)).inertia
    np.testing.assert_array_equal(centers, two_level.two_level_centers(sample_of(CROWDED, threads=1), 150, 0))


def test_a_default_fit_on_two_levels_finds_every_planted_cluster():
    planted = np.random.default_rng(0).normal(0, 2, (260, 128))
    points = np.random.default_rng(1).permutation(blobs(planted, 35)).astype(np.float32)
    assert two_level.two_level_size(260, 128, len(points), 16_384)
    assert StreamingKMeans(260).fit(points).cluster_sizes_.tolist() == [35] * 260


@pytest.mark.usefixtures("always_two_levels")
@pytest.mark.filterwarnings("ignore:only")
@pytest.mark.parametrize("distinct", [1, 3, 30, 40, 300])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_two_levels_fill_as_many_ids_as_there_are_distinct_rows(distinct, metric):
    points = CROWDED[np.arange(600) % distinct] * np.where(np.arange(600) % distinct == 2, 1e6, 1)[:, None]
    model = StreamingKMeans(40, metric=metric).fit(points, sample_weight=np.arange(600) // distinct % 2 == 0)
    assert (model.n_clusters_, model.exact_) == (min(distinct, 40), True)


@pytest.mark.usefixtures("always_two_levels")
def test_threads_and_shards_change_no_bit_and_the_end_is_a_fixed_point(monkeypatch):
    pretend_ray(monkeypatch)
    points = CROWDED[:1500]
    models = [
        StreamingKMeans(40, **options).fit(points) for options in ({"n_threads": 1}, {"n_threads": 3}, {"shards": 2})
    ]
    assert fingerprint(models[0]) == fingerprint(models[1]) == fingerprint(models[2])
    assert_fixed_point(models[0], points)


def test_momentum_takes_fewer_passes_to_an_error_that_is_no_higher():
    passes, errors = np.zeros((2, 2))
    for seed in range(4):
        for hurries in False, True:
            solver = Solver(sample_of(CROWDED).shard(), is_spherical=False, hurries=hurries)
            found = solver.settle(sample_of(CROWDED).spread_out_rows(24, seed), Limits())
            assert found.exact
            passes[int(hurries)] += solver.iterations
            errors[int(hurries)] += found.inertia
    assert (passes[1] < passes[0], errors[1] < errors[0]) == (True, True)


@pytest.mark.parametrize("increments", [1, 30])
def test_costly_searches_still_find_every_faint_cluster(increments):
    rng = np.random.default_rng(0)
    planted = rng.integers(48, size=4500)
    points = (rng.normal(0, 0.25, (48, 384))[planted] + rng.normal(size=(4500, 384))).astype(np.float32)
    model = StreamingKMeans(48)
    for batch in np.array_split(points, increments):
        model.partial_fit(batch)
    assert split_join.is_costly(4096, model.cluster_centers_)
    assert model.exact_
    assert adjusted_rand_score(planted, model.predict(points)) > 0.85


@pytest.mark.parametrize("options", [{}, {"n_init": 2}, {"metric": "cosine"}, {"outliers": 0.01}], ids=str)
def test_a_rough_start_is_settled_though_its_search_finds_nothing(options, monkeypatch):
    monkeypatch.setattr(split_join, "COSTLY_WORK", 0)
    monkeypatch.setattr(split_join.Search, "run", lambda *_: None)
    model = StreamingKMeans(12, **options).fit(CROWDED)
    assert (model.exact_, model.n_iter_ > seeding.ROUGH_UPDATES + 1) == (True, True)


@pytest.mark.parametrize(("max_iter", "searches"), [(3, False), (4, True)])
def test_a_short_fit_leaves_out_a_costly_search(max_iter, searches, monkeypatch):
    calls = []
    monkeypatch.setattr(split_join, "COSTLY_WORK", 0)
    monkeypatch.setattr(split_join.Search, "run", lambda *_: calls.append(1))
    model = StreamingKMeans(12, max_iter=max_iter).fit(CROWDED)
    assert (bool(calls), model.n_iter_, model.exact_) == (searches, max_iter + 1, False)


@pytest.mark.parametrize("options", [{"relocate": False}, {}], ids=["published", "given centres"])
def test_without_relocation_every_pass_is_plain(options):
    points, start = CROWDED[:600], CROWDED[:6].astype(np.float64)
    model, twin = StreamingKMeans(6, init=start, **options).fit(points), naive.IncrementalKMeans(start)
    twin.partial_fit(points)
    assert model.n_iter_ == twin.iterations > 2 * momentum.FIRST_UPDATE
    np.testing.assert_array_equal(model.cluster_centers_, twin.centers)


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"scale": True, "missing": "skip"}], ids=str)
def test_nearest_gives_the_lowest_distances_of_transform_in_order(options):
    model, rows = StreamingKMeans(6, **options).fit(CROWDED[:300]), CROWDED[300:400].copy()
    if "missing" in options:
        rows[7, 3] = np.nan
    labels, distances = model.nearest(rows, n=8)

    every = model.transform(rows)
    are_whole = ~np.isnan(every[:, 0])
    np.testing.assert_array_equal(labels[:, :6], np.where(are_whole[:, None], every.argsort(axis=1, kind="stable"), -1))
    np.testing.assert_array_equal(distances[:, :6], np.sort(every, axis=1))
    assert (labels[:, 6:] == -1).all()
    assert np.isinf(distances[are_whole, 6:]).all()
    assert [part.shape for part in model.nearest(rows[:0], n=3)] == [(0, 3), (0, 3)]


@pytest.mark.parametrize("n", [0, 257, 2.5, True])
def test_nearest_refuses_a_count_that_is_out_of_range(n):
    with pytest.raises(ParameterError, match="n must be a whole number from 1 to 256"):
        StreamingKMeans(1).fit([[1.0]]).nearest([[1.0]], n=n)
