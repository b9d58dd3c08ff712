"""The memory budget."""

import gc
import logging
import re
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evermeans import ParameterError, StreamingKMeans
from evermeans.increment import budget
from evermeans.kernels.runtime.arrays import WeightedPoints, read_only
from evermeans.kernels.summaries import by_group, nearest_seeds, summarize

from support import naive
from support.samples import SEEDS, assert_fixed_point, column, feed, fingerprint, mixture, point_sets, weights_for


@settings(max_examples=60)
@given(st.data(), point_sets(st.integers(1, 300), st.integers(1, 20)), SEEDS)
def test_points_join_the_nearest_seed_of_their_group(data, points, seed):
    rng, rows = np.random.default_rng(seed), np.arange(len(points), dtype=np.int32)
    groups, weights = rng.integers(4, size=len(points), dtype=np.int32), data.draw(weights_for(len(points)))
    weights = np.ones(len(points)) if weights is None else weights
    seeds = by_group(
        np.union1d(rows[rng.random(len(rows)) < 0.2], rows[np.unique(groups, return_index=True)[1]]), groups, 5
    )
    members = by_group(rows, groups, 5)

    partners = nearest_seeds(read_only(points), members, seeds, threads=2)
    found = summarize(WeightedPoints(read_only(points), weights), members, partners, seeds, threads=2)

    distances = naive.squared_distances(points[members.rows], points[seeds.rows].astype(float))
    distances[groups[members.rows, None] != groups[seeds.rows]] = np.inf
    np.testing.assert_array_equal(partners, distances.argmin(axis=1))
    means, masses = naive.means(points[members.rows], weights[members.rows], partners, len(seeds.rows)), found.weights
    np.testing.assert_allclose(masses, np.bincount(partners, weights[members.rows], len(masses)), rtol=1e-12)
    np.testing.assert_allclose(found.points[masses > 0], means[masses > 0], atol=1e-13 * float(np.abs(points).max()))


@pytest.mark.parametrize("order", ["random", "sorted"])
@pytest.mark.parametrize(("width", "clusters", "spread"), [(2, 20, 10), (16, 16, 1)])
def test_a_tenth_of_the_memory_costs_under_a_percent_and_every_row_is_accounted_for(order, width, clusters, spread):
    points = mixture(60_000, width, clusters, spread)
    points = points[np.argsort(points[:, 0])] if order == "sorted" else points
    whole, model = (feed(StreamingKMeans(clusters, memory=size), points, 30) for size in (None, points.size * 8 // 10))

    assert whole.exact_
    assert not model.exact_
    assert -model.score(points) < 1.01 * whole.inertia_
    assert -model.score(points) <= model.inertia_ < 1.1 * whole.inertia_
    assert model.cluster_sizes_.sum() == model.n_rows_ == len(points)
    mean = model.cluster_sizes_ @ model.cluster_centers_ / len(points)
    np.testing.assert_allclose(mean, points.mean(axis=0, dtype=float), atol=1e-12)


def test_folding_loses_no_scatter_at_a_large_offset():
    points = np.tile(column(0, 2, 10, 12), (5000, 1)) + 1.7e12
    model = feed(StreamingKMeans(2, memory="20kB"), points, 20)
    assert (sorted(model.cluster_centers_[:, 0] - 1.7e12), model.inertia_) == ([1, 11], 20_000)


def test_the_first_fold_warns_and_lists_must_then_be_asked_for_in_part(caplog):
    points, model = mixture(20_000, 4, 3, 9), StreamingKMeans(3, memory="100kB")
    with caplog.at_level(logging.WARNING, "evermeans"):
        feed(model, points, 4).partial_fit(points[:10])

    assert [record.message[:38] for record in caplog.records] == ["the rows have outgrown the memory budg"]
    for listed in model.assignments, model.changes:
        with pytest.raises(ParameterError, match="partial=True"):
            listed()
        assert listed(partial=True)["row"].to_pylist() == list(range(20_000, 20_010))


def test_a_batch_larger_than_the_budget_gets_all_its_labels():
    points = mixture(50_000, 4, 3, 9)
    model = StreamingKMeans(3, memory="50kB").partial_fit(points)
    np.testing.assert_array_equal(model.labels_, model.predict(points))
    assert model.report_.folded == 50_000


def test_fit_is_exact_and_the_budget_applies_from_the_next_increment():
    points = mixture(5000, 4, 3, 9)
    model = StreamingKMeans(3, memory="20kB").fit(points)
    assert_fixed_point(model, points)
    assert not model.partial_fit(points[:1]).exact_


@pytest.mark.parametrize("options", [{}, {"window": 100_000}, {"pca": 3}, {"outliers": 0.1}], ids=str)
def test_too_small_a_budget_is_refused_with_one_that_would_do(options):
    points = mixture(30_000, 8, 30, 2)
    with pytest.raises(ParameterError, match="too small") as refusal:
        StreamingKMeans(30, memory=1000, **options).partial_fit(points)
    number, unit = re.search(r"at least (\d+)(\w+)", str(refusal.value)).groups()

    assert feed(StreamingKMeans(30, memory=number + unit, **options), points, 8).n_clusters_ == 30
    with pytest.raises(ParameterError, match="too small"):
        StreamingKMeans(30, memory=f"{int(number) * 0.95}{unit}", **options).partial_fit(points)


@pytest.mark.parametrize("options", [{}, {"window": 60_000}, {"half_life": 500}, {"missing": "skip"}], ids=str)
def test_what_the_model_holds_between_increments_stays_within_the_budget(options):
    points, size, peaks = mixture(120_000, 8, 8, 3), 600_000, []  # below the size at which stores leave the heap
    points[:: 3 if "missing" in options else len(points), 0] = np.nan if "missing" in options else 0
    feed(StreamingKMeans(8, memory=size, **options), points, 120)  # compiling is not the model's memory
    tracemalloc.start()
    model = StreamingKMeans(8, memory=size, **options)
    for batch in np.array_split(points, 120):
        model.partial_fit(batch)
        gc.collect(0)
        peaks.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert size / 2 < max(peaks) < 1.1 * size


def test_a_folded_model_has_the_same_bits_at_any_thread_count():
    points = mixture(150_000, 8, 6, 1)
    one, many = (fingerprint(feed(StreamingKMeans(6, memory="1MiB", n_threads=n), points, 3)) for n in (1, 5))
    assert one == many


def test_the_default_shrinks_to_fit_a_container_and_a_chosen_size_does_not(tmp_path, monkeypatch):
    (tmp_path / "v1").write_text("400000\n"), (tmp_path / "v2").write_text("max\n")
    monkeypatch.setattr(budget, "_cgroup_limits", lambda: [tmp_path / name for name in ("v1", "v2", "none")])
    points = mixture(20_000, 4, 3, 9)
    assert not StreamingKMeans(3, disk=0).partial_fit(points).exact_
    assert StreamingKMeans(3, memory="1GiB").partial_fit(points).exact_


def test_a_keyed_model_refuses_to_fold_and_names_the_size_it_needs():
    table = pa.table({"id": np.arange(5000), "x": np.arange(5000.0)})
    model = StreamingKMeans(3, key="id", memory="50kB", disk=0).partial_fit(table[:100])
    with pytest.raises(ParameterError, match="never folds") as refusal:
        model.partial_fit(table)

    assert model.n_rows_ == 100
    model.memory = re.search(r"memory of (\w+)", str(refusal.value))[1]
    assert model.partial_fit(table).exact_
