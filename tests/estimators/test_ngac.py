"""NGAC, the first paper's measures, and both on the command line."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris

from evermeans import NGAC, InputError, StreamingKMeans, load
from evermeans.metrics import agreement, speedup

from support import naive
from support.samples import SEEDS, column, mixture, streams


@settings(max_examples=150)
@given(streams(most_rows=300, most_columns=8), st.sampled_from(["k-means++", "random"]), SEEDS)
def test_labels_equal_a_brute_force_search_around_rows_that_never_move(stream, init, seed):
    (batches, clusters), fixed = stream, None
    model, seen, total = NGAC(clusters, init=init, random_state=seed), set(), 0
    for points, weights in batches:
        model.partial_fit(points, sample_weight=weights)
        weights = np.ones(len(points)) if weights is None else weights
        seen, total, centers = (
            seen | set(map(tuple, points[weights > 0].tolist())),
            total + weights.sum(),
            model.cluster_centers_,
        )

        np.testing.assert_array_equal(model.labels_, naive.nearest(points, centers))
        np.testing.assert_array_equal(model.labels_, model.predict(points))
        assert len(set(map(tuple, centers.tolist())) & seen) == len(centers) == min(clusters, len(seen))
        assert model.cluster_sizes_.sum() == pytest.approx(total)
        assert fixed is None or np.array_equal(centers, fixed)
        fixed = centers if len(centers) == clusters else None


def test_a_draw_that_repeats_a_row_is_topped_up():
    model = NGAC(3, init="random").fit(column(*[0] * 200, 5, 9))
    assert sorted(model.cluster_centers_[:, 0]) == [0, 5, 9]


def test_a_row_found_close_meets_no_more_centroids():
    model = NGAC(3, init=column(0, 10, 30)).fit(column(4.9, 5, 11, 21, 45))

    assert model.labels_.tolist() == [0, 0, 1, 2, 2]
    assert (model.report_.discarded, model.report_.distances) == (3, 1 + 3 + 2 + 3 + 3)
    assert model.inertia_ == pytest.approx(4.9**2 + 25 + 1 + 81 + 225)


def test_the_projection_is_fixed_with_the_centroids_and_memory_does_not_grow():
    points = mixture(50_000, 6, 4, 3)
    model = NGAC(4, scale=True, pca=2).partial_fit(points[:1000])
    distances, size = model.transform(points[:9]), len(pickle.dumps(model))
    for batch in np.array_split(points[1000:] * 5, 49):
        model = pickle.loads(pickle.dumps(model)).partial_fit(batch)

    np.testing.assert_array_equal(model.transform(points[:9]), distances)
    assert len(pickle.dumps(model)) - model._snapshot.history.entries.nbytes < size + 100
    assert model.n_samples_seen_ == model.cluster_sizes_.sum() == 50_000


def test_rows_wait_until_there_are_k_distinct_ones_and_then_the_ids_are_renewed():
    model = NGAC(3).partial_fit(column(5, 5)).partial_fit(column(1, 5))
    assert (model.cluster_centers_.tolist(), model.cluster_sizes_.tolist()) == ([[5], [1]], [3, 1])

    model.partial_fit(column(9))
    assert (sorted(model.cluster_sizes_), model.report_.relocated) == ([1, 1, 3], (0, 1))


def test_ngac_is_whole_and_the_same_at_any_thread_count():
    points = mixture(60_000, 5, 9, 2)
    one, four = (NGAC(9, pca=3, n_threads=threads).fit(points) for threads in (1, 4))
    with pytest.raises(InputError, match="batch 2, row 0"):
        four.partial_fit(points[:1] * np.nan)

    assert (one.inertia_, one.report_.distances) == (four.inertia_, four.report_.distances)
    np.testing.assert_array_equal(one.labels_, four.labels_)


def test_iris_in_the_papers_increments_ends_with_133_right():
    points, classes = load_iris(return_X_y=True)
    for seed in range(10):
        model = StreamingKMeans(3, random_state=seed)
        for batch in np.split(points, range(125, 150, 5)):
            model.partial_fit(batch)
        assert agreement(classes, model.predict(points)).mismatches <= 17
    assert speedup(20, 4) == 0.8


def test_truth_is_no_feature_and_follows_the_rows_that_move(run):
    files = {"a": "x,kind\n0,1\n2,1\n10,1\nNA,2\n40,2\n44,2\n41,\n"}
    done = run("fit -k 2 --truth kind --batch-rows 4 --missing skip --log log a", files)

    assert done.lines[0] == "cluster,size,x"
    assert "increment 1: precision 66.67%, mismatches 1, RMSE 0.5774" in done.messages
    assert [json.loads(line)["mismatches"] for line in Path("log").read_text().splitlines()] == [1, 0]
    assert 'there is no column "nope"' in run("fit -k 2 --truth nope --columns x --missing skip a").messages


def test_ngac_on_the_command_line(run):
    done = run("label -k 2 --method ngac --truth kind --log log a", {"a": "x,kind\n0,a\n0,a\n9,b\n"})

    assert [line.split(",")[-1] for line in done.lines[1:]] == ["0"] * 3
    assert json.loads(Path("log").read_text()).items() >= {"discarded": 3, "precision": 1}.items()
    assert "mean nothing" in run("fit -k 2 --method ngac --tol 1 a").messages


def test_distinct_rows_with_one_image_make_no_more_centroids_than_asked_for():
    model = NGAC(3, pca=1).partial_fit([[far, near] for far in (0, 1024) for near in range(4)])
    assert model.cluster_sizes_.tolist() == [4, 4]


def test_given_centroids_wait_for_enough_rows_to_project():
    points = mixture(200, 2, 1, 0) + np.tile([[0, 0], [20, 0]], (100, 1))
    model = NGAC(2, init=[[0, 0], [20, 0]], pca=1).partial_fit(points[:1]).partial_fit(points[1:])
    assert model.cluster_sizes_.tolist() == [100, 100]


def test_a_model_of_one_cluster_is_saved_and_loaded(tmp_path):
    NGAC(1).fit([[0], [2]]).save(tmp_path)
    assert load(tmp_path).partial_fit([[4]]).cluster_sizes_.tolist() == [3]
