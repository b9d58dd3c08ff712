"""Scores in radii, and rows held aside."""

import itertools
import pickle

import numpy as np
import pytest

from evermeans import StreamingKMeans, load

from support import naive
from support.pretend_ray import pretend_ray
from support.samples import blobs, column, feed, fingerprint, keyed_table, labels_of, mixture

CENTERS = np.array(list(itertools.product(range(3), repeat=2))) * 12.0
CLEAN = np.random.default_rng(0).permutation(blobs(CENTERS, 500))


def with_noise(points, count, seed=1):
    rng = np.random.default_rng(seed)
    return np.insert(points, rng.integers(len(points), size=count), rng.uniform(100, 900, (count, 2)), axis=0)


def test_a_score_is_the_distance_in_radii_negated():
    model = StreamingKMeans(2).fit(column(0, 2, 100, 106))
    assert model.score_samples(column(1, 4, 97)).tolist() == [0, -3, -2]
    assert sorted(model.cluster_radii_) == [1, 3]


def test_a_cluster_of_equal_rows_borrows_the_typical_radius():
    assert StreamingKMeans(2).fit(column(0, 4, 100, 100)).score_samples(column(100, 106)).tolist() == [0, -3]


@pytest.mark.parametrize("increments", [1, 30])
@pytest.mark.parametrize("clean", [CLEAN, blobs(CENTERS, 500)], ids=["random", "sorted"])
def test_far_noise_is_held_and_the_rest_is_a_fixed_point(clean, increments):
    points = with_noise(clean, 45)
    model = feed(StreamingKMeans(9, outliers=0.02), points, increments)
    labels, centers = labels_of(model), model.cluster_centers_
    kept = labels >= 0

    np.testing.assert_array_equal(kept, points[:, 0] < 99)
    assert (model.report_.held, model.n_rows_, model.exact_) == (45, len(clean), True)
    np.testing.assert_array_equal(labels[kept], naive.nearest(points[kept], centers))
    np.testing.assert_array_equal(centers, naive.means(points[kept], np.ones(len(clean)), labels[kept], 9))
    assert model.inertia_ < 1.001 * StreamingKMeans(9).fit(clean).inertia_


def test_only_the_share_is_held_and_the_farthest_come_first():
    model = StreamingKMeans(1, outliers=0.002).fit(mixture(1000, 1, 1, 0))
    assert model.partial_fit(column(10, 30, 20)).labels_.tolist() == [0, -1, -1]
    assert model.partial_fit(column(40)).changes().to_pylist()[-2:] == [
        {"row": 1002, "previous": -1, "cluster": 0},
        {"row": 1003, "previous": None, "cluster": -1},
    ]


@pytest.mark.parametrize("clusters", [10, "auto"])
def test_held_rows_that_grow_into_a_group_are_taken_in(clusters):
    model, group = StreamingKMeans(clusters, outliers=0.05).fit(CLEAN), blobs([[100, 100]], 90)
    assert (model.partial_fit(group[:3]).labels_ == -1).all()

    feed(model, group[3:], 29)
    assert model.report_.held == 0
    assert model.cluster_sizes_[model.predict([[100, 100]])] == 90


def test_held_rows_stay_out_of_the_summaries():
    model = feed(StreamingKMeans(9, outliers=0.02, memory="60kB"), with_noise(CLEAN, 20), 10)
    assert (model.report_.held, model.exact_, model.cluster_centers_.max() < 30) == (20, False, True)


def test_noise_moves_no_centre_however_long_a_bounded_stream_runs_and_a_new_group_still_gets_in():
    model = StreamingKMeans("auto", max_clusters=12, outliers=0.02, memory="100kB")
    for seed in range(25):
        model.partial_fit(with_noise(blobs(CENTERS, 500, seed), 45, seed))
    assert (model.n_clusters_, model.cluster_centers_.max() < 30) == (9, True)

    feed(model, blobs([[-90, -90]], 1000), 20)
    assert model.cluster_sizes_[model.predict([[-90, -90]])] == pytest.approx(1000, abs=100)


@pytest.mark.parametrize("options", [{}, {"window": 3000}, {"key": "id"}], ids=str)
def test_shards_hold_the_rows_that_one_process_holds(options, monkeypatch, tmp_path):
    pretend_ray(monkeypatch)
    points = np.vstack(
        [CLEAN[:800], with_noise(CLEAN[800:], 120), blobs([[-90, -90]], 300)]
    )  # too much noise, and then a new group
    table, options = keyed_table(points), options | {"columns": ["x0", "x1"], "init": CENTERS, "relocate": False}
    model, twin = (StreamingKMeans(9, outliers=0.02, shards=shards, **options) for shards in (3, None))
    released = 0
    for turn, start in enumerate(range(0, len(table), 400)):
        part = table[start : start + 400]
        assert fingerprint(model.partial_fit(part)) == fingerprint(twin.partial_fit(part))
        released += sum(row["previous"] == -1 and row["cluster"] is not None for row in model.changes().to_pylist())
        if turn % 3 == 0:
            model.save(tmp_path)
            model = load(tmp_path, shards=2 + turn % 2)
        elif turn % 3 == 1:
            model = pickle.loads(pickle.dumps(model))
    assert released > 0


def test_held_rows_stay_out_of_the_summaries_of_shards(monkeypatch):
    pretend_ray(monkeypatch)
    model = feed(StreamingKMeans(9, outliers=0.02, memory="40kB", shards=2), with_noise(CLEAN, 20), 10)
    assert (model.report_.held, model.exact_, model.cluster_centers_.max() < 30) == (20, False, True)
