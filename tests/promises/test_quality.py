"""Good clusters on hard rows, under both metrics. The SSE is taken in the space that a fresh fit would use."""

import itertools
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_diabetes, load_wine
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from evermeans import StreamingKMeans, load

from support import naive
from support.samples import assert_fixed_point, blobs, feed, keyed_table, labels_of, mixture

both_metrics = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


def planted(rows, width, clusters, spread, seed=0):
    """A mixture, and the cluster that each row was drawn from."""
    rng = np.random.default_rng(seed)
    centers, classes = rng.normal(0, spread, (clusters, width)), rng.integers(clusters, size=rows)
    return (centers[classes] + rng.normal(size=(rows, width))).astype(np.float32), classes


def sse(points, centers, metric="euclidean"):
    if metric == "cosine":
        points, centers = naive.unit(points), naive.unit(centers)
    return naive.squared_distances(points, centers).min(axis=1).sum()


def means_of(points, labels, metric):
    points = naive.unit(points) if metric == "cosine" else points
    return np.array([points[labels == label].mean(axis=0, dtype=float) for label in np.unique(labels)])


@both_metrics
@pytest.mark.parametrize("increments", [1, 10])
@pytest.mark.parametrize("shape", [(200, 5000, 5, 0.13), (1000, 768, 20, 0.2), (120, 1500, 2, 0.15)], ids=str)
def test_many_noisy_columns_do_not_hide_the_clusters(shape, increments, metric):
    points, classes = planted(*shape)
    model = feed(StreamingKMeans(shape[2], metric=metric), points, increments)
    assert model.exact_
    assert adjusted_rand_score(classes, labels_of(model)) >= 0.9


def test_noisy_rows_beyond_the_size_of_a_sample_are_all_searched():
    points, classes = planted(6000, 256, 120, 0.42)
    assert adjusted_rand_score(classes, StreamingKMeans(120).fit(points).labels_) >= 0.9


@both_metrics
@pytest.mark.parametrize(("is_sorted", "increments"), [(False, 1), (False, 20), (True, 20)])
def test_wide_unit_rows_end_at_the_planted_optimum_and_count(is_sorted, increments, metric):
    points, classes = planted(4000, 384, 20, 1)
    order = np.argsort(classes) if is_sorted else slice(None)
    points, classes = naive.unit(points[order]), classes[order]

    best = sse(points, means_of(points, classes, metric), metric)
    assert feed(StreamingKMeans(20, metric=metric), points, increments).inertia_ < 1.001 * best
    assert feed(StreamingKMeans("auto", metric=metric), points, increments).n_clusters_ == 20


@both_metrics
def test_noise_alone_is_one_cluster(metric):
    assert StreamingKMeans("auto", metric=metric).fit(mixture(2000, 200, 1, 0)).n_clusters_ == 1


GRID = np.array(list(itertools.product(range(-3, 4), repeat=2))) * 5.0
LAYOUTS = {
    "grid": (GRID, [120] * 49),
    "unbalanced": (GRID[::6][:8] * 3, [2000] * 3 + [60] * 5),
    "curve": (np.c_[np.arange(-20, 20) * 6, np.sin(np.arange(40) / 3) * 20], [100] * 40),
    "wide": (np.random.default_rng(0).normal(size=(30, 64)), [150] * 30),
}


@both_metrics
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(3))
def test_one_cluster_after_another_ends_within_a_percent_of_the_planted_optimum(layout, seed, metric):
    centers, sizes = LAYOUTS[layout]
    points, classes = blobs(centers, sizes, seed), np.repeat(np.arange(len(sizes)), sizes)
    if metric == "cosine" and layout != "wide":  # a plane that a sphere touches
        points = np.c_[points, np.full(len(points), 300)]
    options = {"n_clusters": len(centers), "metric": metric, "random_state": seed}
    images = naive.unit(points) if metric == "cosine" else points
    peer = KMeans(len(centers), init=means_of(points, classes, metric), n_init=1).fit(images)
    best = sse(points, peer.cluster_centers_, metric)

    assert feed(StreamingKMeans(**options), points, 50).inertia_ < 1.01 * best
    assert StreamingKMeans(**options).fit(points).inertia_ < 1.01 * best
    if metric == "euclidean":  # which shows that these rows need the search
        assert feed(StreamingKMeans(**options, relocate=False), points, 50).inertia_ > 1.1 * best


@both_metrics
@pytest.mark.parametrize("increments", [1, 12])
def test_real_sentences_fall_into_their_topics(increments, metric):
    """Descriptions of Debian's packages from six sections, one section after another. `bench.sentences` made them."""
    with np.load(Path(__file__).parent / "sentences.npz") as stored:
        points, sections = naive.unit(stored["vectors"]), stored["sections"]
    model = feed(StreamingKMeans(6, metric=metric), points, increments)
    peer = KMeans(6, n_init=10, random_state=0).fit(points)

    assert model.inertia_ < 1.001 * sse(points, peer.cluster_centers_, metric)
    assert adjusted_rand_score(sections, labels_of(model)) > adjusted_rand_score(sections, peer.labels_) - 0.05 > 0.6
    assert 6 <= feed(StreamingKMeans("auto", metric=metric), points, increments).n_clusters_ <= 15


SMALL_TABLES = {
    "noise": (np.random.default_rng(0).normal(size=(50, 4)), 4),
    "skewed": (np.random.default_rng(1).lognormal(size=(50, 4)), 4),
    "diabetes": (load_diabetes().data[:60], 5),
    "wine": (load_wine().data[::2], 5),
}


@both_metrics
@pytest.mark.parametrize("name", SMALL_TABLES)
def test_a_small_table_gets_the_best_clusters_from_any_seed(name, metric):
    points, clusters = SMALL_TABLES[name]
    options = {"n_clusters": clusters, "scale": True, "metric": metric}
    images = StandardScaler().fit_transform(points)
    peer = KMeans(clusters, n_init=200, random_state=0).fit(naive.unit(images) if metric == "cosine" else images)
    best = sse(images, peer.cluster_centers_, metric)

    assert max(StreamingKMeans(**options, random_state=seed).fit(points).inertia_ for seed in range(20)) < 1.0001 * best
    assert feed(StreamingKMeans(**options), points, 5).inertia_ < 1.01 * best


def test_a_search_by_hartigans_rule_ends_at_an_exact_fixed_point():
    points, weights = mixture(60, 40, 4, 0.4), np.random.default_rng(0).random(60)
    assert_fixed_point(StreamingKMeans(4).fit(points, sample_weight=weights), points, weights)


def excess(model, points):
    """The SSE of the model's centres over that of a fresh fit, both in the space of scikit-learn's pipeline."""
    steps = [StandardScaler(with_std=model.scale), *([PCA(model.pca)] if model.pca else [])]
    space = make_pipeline(*steps, *([Normalizer()] if model.metric == "cosine" else [])).fit(points)
    fresh = StreamingKMeans(model.n_clusters, metric=model.metric).fit(images := space.transform(points))
    return sse(images, space.transform(model.cluster_centers_)) / fresh.inertia_


def by_first_column(points):
    return points[np.argsort(points[:, 0], kind="stable")].astype(np.float64)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": True},
        {"pca": 4},
        {"scale": True, "pca": 5},
        {"scale": True, "pca": 0.7},
        {"scale": True, "pca": 5, "window": 8000},
        {"scale": True, "metric": "cosine"},
    ],
    ids=str,
)
def test_sorted_rows_are_within_a_percent_of_a_fresh_fit_after_every_increment(options):
    points, model = by_first_column(mixture(20_000, 10, 8, 3)), StreamingKMeans(8, **options)
    for end in range(1000, len(points) + 1, 1000):
        model.partial_fit(points[end - 1000 : end])
        assert excess(model, points[:end][-options.get("window", end) :]) < 1.01


@pytest.mark.parametrize("typo", [1e9, 1e15, 1e100])
@pytest.mark.parametrize("options", [{"scale": True}, {"scale": True, "pca": 2}, {"pca": 1}], ids=str)
@pytest.mark.parametrize("is_removed", [False, True])
def test_a_typo_leaves_no_trace_in_the_space_once_it_is_gone(typo, options, is_removed):
    rng = np.random.default_rng(0)
    points = np.c_[rng.random(50_000) + np.arange(50_000) % 2 * 100, rng.normal(size=50_000)]
    mistyped = points.copy()
    mistyped[0, 0 if "scale" in options else 1] = typo
    model = StreamingKMeans(2, key="id", **options).fit(keyed_table(mistyped))

    model.remove([0]) if is_removed else model.partial_fit(keyed_table(points[:1]))

    assert sorted(model.cluster_centers_[:, 0]) == pytest.approx([0.5, 100.5], abs=0.01)


def test_a_typo_that_is_held_aside_does_not_set_the_scale():
    points = np.random.default_rng(0).permutation(blobs([[0, 0], [100, 0]], 2000))
    points[7, 0] = 1e9
    model = StreamingKMeans(2, scale=True, outliers=0.01).fit(points)
    assert sorted(model.cluster_centers_[:, 0]) == pytest.approx([0, 100], abs=0.1)


def test_the_space_follows_keyed_rows_that_are_replaced_a_few_at_a_time():
    points = mixture(10_000, 6, 5, 3).astype(np.float64)
    model = StreamingKMeans(5, key="id", scale=True, pca=3).fit(keyed_table(points))
    for start in range(0, len(points), 500):
        points[start : start + 500] *= [8, 1, 1, 1, 0.1, 1]
        model.partial_fit(keyed_table(points)[start : start + 500])
        assert excess(model, points) < 1.01


def by_month(rows=60_000):
    """Like a year of flights in order of date: a month, an hour, two delays that go together, and a distance."""
    rng = np.random.default_rng(0)
    delays = rng.exponential(30, (rows, 1)) + rng.normal(0, 8, (rows, 2))
    return np.c_[1 + np.arange(rows) * 12 // rows, rng.integers(5, 24, rows), delays, rng.lognormal(6.7, 0.6, rows)]


@pytest.mark.parametrize("options", [{}, {"pca": 4}, {"window": 40_000}, {"metric": "cosine"}], ids=str)
def test_summaries_follow_the_space(options, tmp_path):
    points = by_month()
    model = feed(StreamingKMeans(6, scale=True, memory=points.nbytes // 5, **options), points[:30_000], 15)
    model.save(tmp_path)
    models = [feed(each, points[30_000:], 15) for each in (model, load(tmp_path))]

    in_scope = points[-int(model.cluster_sizes_.sum()) :]
    assert not model.exact_
    assert excess(model, in_scope) < 1.02
    assert model.inertia_ == pytest.approx(-model.score(in_scope), rel=0.1)
    np.testing.assert_array_equal(*(each.cluster_centers_ for each in models))


@pytest.mark.parametrize("spike", [1e9, 9.97e36])
def test_a_spike_that_has_expired_leaves_no_trace_in_a_folded_models_space(spike):
    points = np.random.default_rng(0).permutation(blobs([[0, 0, 0], [100, 0, 0]], 30_000))
    points[0, 0] = spike
    model = feed(StreamingKMeans(2, scale=True, window=20_000, memory="300KiB"), points, 30)
    assert not model.exact_
    assert sorted(model.cluster_centers_[:, 0]) == pytest.approx([0, 100], abs=0.1)


def test_folding_loses_none_of_the_variance_that_sets_the_scale():
    points = by_month()
    model = feed(StreamingKMeans(1, scale=True, memory="40kB"), points, 30)
    assert model.inertia_ == pytest.approx(points.size, rel=0.02)
    np.testing.assert_allclose(model.cluster_centers_[0], points.mean(axis=0), rtol=1e-12)


@pytest.mark.parametrize("options", [{"window": 100}, {"half_life": 50}, {"scale": True}, {"pca": 1}], ids=str)
@pytest.mark.parametrize("is_first", [False, True])
def test_a_removed_row_that_was_alone_in_its_cluster_leaves_no_bytes(options, is_first, tmp_path):
    secret = np.array([[1234.56789, -9876.54321]])
    table = keyed_table(np.vstack([secret, blobs([[0, 0], [30, 0]], 20)]))
    model = StreamingKMeans(3, key="id", **options)
    for part in (table[:1], table[1:]) if is_first else (pa.concat_tables([table[1:], table[:1]]),):
        model.partial_fit(part).save(tmp_path)

    def has_secret():
        return any(value.tobytes() in file.read_bytes() for file in tmp_path.iterdir() for value in secret[0])

    assert has_secret()
    model.remove([0]).save(tmp_path)
    assert not has_secret()
