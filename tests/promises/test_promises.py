"""The promises that results are repeatable, and that an increment is taken whole or not at all."""

import copy
import pickle
import threading
from concurrent.futures import wait

import numpy as np
import pytest

from evermeans import InputError, StreamingKMeans

from support.interrupts import interrupt_at
from support.midway import as_table, halfway_through
from support.samples import assert_fixed_point, fingerprint, labels_of, mixture


@pytest.mark.parametrize(("rows", "width", "clusters"), [(60_000, 8, 16), (6000, 70, 130)])
def test_one_to_eight_threads_give_the_same_bits(rows, width, clusters):
    points, weights = (mixture(rows, width, clusters, 0.7) * np.float64(1.1), np.random.default_rng(0).random(rows))

    def result(threads):
        model = StreamingKMeans(clusters, n_threads=threads).fit(points[: rows // 2])
        return fingerprint(model.partial_fit(points[rows // 2 :], sample_weight=weights[rows // 2 :]))

    expected = result(1)
    assert all(result(threads) == expected for threads in range(2, 9))


def test_dropping_the_caches_between_increments_changes_no_bit():
    points = mixture(30_000, 3, 10, 2)
    kept, dropped = StreamingKMeans(10), StreamingKMeans(10)
    for batch in np.array_split(points[np.argsort(points[:, 0] > 0, kind="stable")], 12):
        kept.partial_fit(batch)
        dropped = pickle.loads(pickle.dumps(dropped)).partial_fit(batch)  # a pickle holds no cache

        assert fingerprint(kept) == fingerprint(dropped)
    assert kept.report_.examined < dropped.report_.examined


def test_the_dtype_and_layout_of_equal_values_change_no_bit():
    points = mixture(9000, 5, 6, 1)
    forms = [points.astype(np.float64), np.asfortranarray(points), points.astype(">f8"), points.tolist()]
    expected = fingerprint(StreamingKMeans(6).fit(points))
    assert all(fingerprint(StreamingKMeans(6).fit(form)) == expected for form in forms)


def test_the_callers_data_is_neither_changed_nor_kept():
    points, weights, start = mixture(500, 3, 4, 3), np.ones(500), np.eye(4, 3)
    originals = points.copy(), weights.copy(), start.copy()
    model = StreamingKMeans(4, init=start).partial_fit(points, sample_weight=weights)
    expected = fingerprint(model)
    for given, original in zip((points, weights, start), originals, strict=True):
        np.testing.assert_array_equal(given, original)
        given[...] = 7

    assert fingerprint(model) == expected
    assert_fixed_point(model.partial_fit(originals[0][:5]), np.vstack([originals[0], originals[0][:5]]))


def test_a_bad_row_late_in_a_large_batch_leaves_no_trace():
    points = mixture(300_000, 2, 3, 5)
    model, untouched = (StreamingKMeans(3).partial_fit(points[:1000]) for _ in range(2))
    bad = np.asfortranarray(points * np.float64(1.1))
    bad[-1, 1] = np.inf

    with pytest.raises(InputError, match=r'batch 2, row 299999 \(counting from 0\), column "1"'):
        model.partial_fit(bad, sample_weight=np.full(len(bad), 2))

    assert fingerprint(model) == fingerprint(untouched)
    assert fingerprint(model.partial_fit(points[:500])) == fingerprint(untouched.partial_fit(points[:500]))


@pytest.mark.parametrize(
    "options", [{}, {"memory": 20_000, "scale": True}, {"half_life": 10, "window": 90, "outliers": 0.05}], ids=str
)
@pytest.mark.slow
def test_ctrl_c_at_any_line_leaves_the_model_as_it_was_before_or_after(options):
    first, second, third = mixture(600, 2, 3, 2), mixture(100, 2, 2, 9, 1) * np.float64(1.1), mixture(50, 2, 3, 2)
    start = StreamingKMeans(3, **options).fit(first)
    before, after = copy.deepcopy(start), copy.deepcopy(start).partial_fit(second)
    outcomes = {
        model.n_samples_seen_: (fingerprint(model), fingerprint(model.partial_fit(third))) for model in (before, after)
    }
    model, seen = copy.deepcopy(start), set()
    total = interrupt_at(0, lambda: model.partial_fit(second))

    for step in [*range(1, 400, 3), *range(400, total - 150, total // 80), *range(total - 150, total)]:
        model = copy.deepcopy(start)
        interrupt_at(step, lambda model=model: model.partial_fit(second))
        seen.add(rows := model.n_samples_seen_)
        assert (fingerprint(model), fingerprint(model.partial_fit(third))) == outcomes[rows]
    assert seen == {600, 700}


def test_predict_sees_whole_snapshots_while_other_threads_learn():
    points = mixture(40_000, 3, 5, 20)
    model = StreamingKMeans(5).partial_fit(points[:2000])
    expected = model.predict(points[:100])
    for rows in range(2000, 40_000, 1000):
        with halfway_through(model, *map(as_table, np.split(points[rows : rows + 1000], 2))) as (go_on, increments):
            assert model.n_samples_seen_ == rows
            np.testing.assert_array_equal(model.predict(points[:100]), expected)
            go_on()
            while wait(increments, 0.0005).not_done:
                np.testing.assert_array_equal(model.predict(points[:100]), expected)

    assert model.cluster_sizes_.sum() == 40_000


def test_a_copy_taken_while_another_thread_learns_is_whole():
    points = mixture(50_000, 3, 5, 2)
    model = StreamingKMeans(5).partial_fit(points[:49_000])
    for rows in range(49_000, 50_000, 100):
        with halfway_through(model, as_table(points[rows : rows + 100])) as (go_on, _):
            threading.Timer(0.02, go_on).start()  # so that the copy is asked for in mid-increment
            twin = copy.deepcopy(model)

        assert twin.n_samples_seen_ == rows + 100
        np.testing.assert_array_equal(labels_of(twin), twin.predict(points[: rows + 100]))
