"""Faults that other k-means tools have had, each with its right result."""

import os
import pickle

import numpy as np
import pyarrow as pa
import pytest

from evermeans import InputError, StreamingKMeans

from support import naive
from support.samples import assert_fixed_point, column, fingerprint, labels_of


def fed(clusters, *batches, **parameters):
    model = StreamingKMeans(clusters, **parameters)
    for batch in batches:
        model.partial_fit(column(*batch) if isinstance(batch, list) else batch)
    return model


def centers_of(model):
    return sorted(model.cluster_centers_[:, 0].tolist())


@pytest.mark.parametrize(("offset", "dtype"), [(1.7e12, np.float64), (3e6, np.float32)])
def test_large_offset(offset, dtype):
    model = fed(2, column(0, 2, 10, 12, dtype=dtype) + dtype(offset))

    assert (centers_of(model), model.inertia_) == ([offset + 1, offset + 11], 4)
    predicted = model.predict(column(5.5, 6.5, dtype=dtype) + dtype(offset))
    assert model.cluster_centers_[predicted, 0].tolist() == [offset + 1, offset + 11]


def test_totals_past_two_to_the_24():
    model = fed(1, *(np.full((17_000_000, 1), value, np.float32) for value in (1, 3)))
    assert (centers_of(model), model.cluster_sizes_.tolist(), model.inertia_) == ([2], [34_000_000], 34_000_000)


def test_integer_input():
    model = fed(2, column(0, 1, 250, 255, dtype=np.uint8))
    assert (centers_of(model), model.inertia_) == ([0.5, 252.5], 13)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_zero_weight(init):
    for seed in range(20):
        model = StreamingKMeans(2, init=init, random_state=seed).fit(column(0, 2, 10, 5000), sample_weight=[1, 1, 1, 0])
        assert (centers_of(model), model.inertia_) == ([1, 10], 2)


def test_squares_overflow():
    model = fed(2, column(1, 3, 21, 23, dtype=np.float32) * np.float32(2.0**70))
    assert (centers_of(model), model.inertia_) == ([2 * 2.0**70, 22 * 2.0**70], 2.0**142)

    before = fingerprint(model)
    with pytest.raises(InputError, match=r"row 2 .*1e\+200 is beyond"):
        model.partial_fit(column(0, 1, 1e200, 3e200))
    assert fingerprint(model) == before


def test_the_largest_values_and_weights_allowed_do_not_overflow():
    model = StreamingKMeans(2).fit(column(-1e120, -5e119, 5e119, 1e120), sample_weight=[1e40] * 4)
    assert centers_of(model) == pytest.approx([-7.5e119, 7.5e119])
    assert model.inertia_ == pytest.approx(4e40 * 2.5e119**2)


def test_values_whose_squares_underflow_end_at_a_fixed_point():
    points = column(0, 1e-200, 3e-200, 5e-324)
    assert_fixed_point(fed(2, points), points)


def test_first_batch_smaller_than_k():
    model = fed(4, np.array([[7, 1]]))
    assert (model.n_clusters_, model.predict([[0, 0]]).tolist()) == (1, [0])

    model.partial_fit([[3, 3]])
    assert (model.n_clusters_, sorted(model.cluster_centers_.tolist()), model.inertia_) == (2, [[3, 3], [7, 1]], 0)


def test_fewer_distinct_rows_than_k():
    model = fed(5, [0.1, 0.3, 0.7] * 1000)
    assert (model.n_clusters_, centers_of(model), model.inertia_) == (3, [0.1, 0.3, 0.7], 0)


def test_tied_margins():
    points = np.random.default_rng(0).integers(10, size=(1_000_000, 3))
    model = fed(16, points)

    assert model.exact_
    np.testing.assert_array_equal(model.labels_, naive.nearest(points, model.cluster_centers_))
    np.testing.assert_array_equal(
        model.cluster_centers_, [points[model.labels_ == label].mean(axis=0) for label in range(16)]
    )


@pytest.mark.parametrize("relocate", [True, False])
def test_a_cluster_loses_all_its_rows(relocate):
    model = fed(3, [0, 14, 26, 40], [9] * 9 + [31] * 9, init=column(0, 20, 40), relocate=relocate)

    assert model.cluster_sizes_.all()
    assert round(model.inertia_, 3) in (127.045, 177.445)


def test_sorted_arrival():
    model = fed(3, [0, 1, 2, 3], [100, 101, 102, 103], [200, 201, 202, 203])
    assert (centers_of(model), model.inertia_) == ([1.5, 101.5, 201.5], 15)


def test_thread_count():
    points = np.random.default_rng(0).normal(size=(100_000, 8))
    results = [fed(16, points, n_threads=threads) for threads in (1, 2, 4, 4)]
    assert len({(model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_) for model in results}) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_after_use():
    model, many = fed(2, [0, 2, 10, 12], n_threads=2), np.zeros((500_000, 1))
    model.predict(many)  # starts the pool

    if not (child := os.fork()):
        try:
            model.partial_fit(column(14)).predict(many)
            os._exit(0 if centers_of(model) == [1, 12] else 1)
        finally:
            os._exit(2)

    assert os.waitpid(child, 0)[1] == 0
    assert centers_of(model) == [1, 11]


def test_pickle_and_resume():
    model, never_saved = pickle.loads(pickle.dumps(fed(2, [0, 2, 10]))), fed(2, [0, 2, 10], [40, 44])
    model.partial_fit(column(40, 44))

    assert (centers_of(model), model.inertia_) == ([4, 42], 64)
    assert fingerprint(model) == fingerprint(never_saved)
    assert labels_of(model)[2] == labels_of(model)[0]


def test_labels_against_predict():
    for seed in range(6):
        model = fed(2, [0, 2, 10, 12], random_state=seed)
        assert model.labels_.tolist() == model.predict(column(0, 2, 10, 12)).tolist()
        assert model.labels_.tolist() == model.fit_predict(column(0, 2, 10, 12)).tolist()
        assert model.predict(column(6)).tolist() == [0]


def test_fit_after_partial_fit():
    model = fed(2, [500, 600]).fit(column(0, 2, 10, 12))
    assert fingerprint(model) == fingerprint(StreamingKMeans(2).fit(column(0, 2, 10, 12)))
    assert centers_of(model.partial_fit(column(14))) == [1, 12]


def test_column_order_changes():
    model = fed(1, pa.record_batch({"x": [0, 2], "y": [10, 10]}), pa.record_batch({"y": [10], "x": [4]}))

    assert model.cluster_centers_.tolist() == [[2, 10]]
    assert model.transform(pa.table({"y": [10], "x": [5]})).tolist() == [[3]]
    with pytest.raises(InputError, match=r'batch 3: there is no column "y". The columns are "x", "z"'):
        model.partial_fit(pa.record_batch({"x": [1], "z": [1]}))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, None])
def test_nan_or_infinity(bad):
    model, batch = (
        fed(1, pa.record_batch({"x": [0, 2], "y": [0, 2]})),
        pa.record_batch({"x": [4, 5], "y": [4.0, bad]}),
    )

    for call in model.partial_fit, model.fit, model.predict, model.transform, model.score:
        with pytest.raises(InputError, match=r'row 1 \(counting from 0\), column "y": expected a finite number'):
            call(batch)
    assert (model.n_samples_seen_, model.cluster_centers_.tolist()) == (2, [[1, 1]])


def test_type_drift(run):
    assert centers_of(fed(1, column(1, dtype=np.float32), column(2.5))) == [1.75]
    assert centers_of(fed(1, column(1, dtype=np.float32), column(0.1))) == [0.55]

    lines = run("fit -k 2 a.csv", {"a.csv": "x\n" + "1\n" * 600_000 + "2.5\n"}).lines
    assert sorted(line.partition(",")[2] for line in lines[1:]) == ["1,2.5", "600000,1.0"]


def test_empty_batch():
    model = fed(2, [], [0, 2, 10, 12], [])

    assert (centers_of(model), model.n_samples_seen_, len(model.labels_), len(model.changes())) == ([1, 11], 4, 0, 0)
    assert model.predict(column()).shape == (0,)
    assert model.predict(column()).dtype.kind == "i"
    assert model.transform(column()).shape == (0, 2)
    assert fingerprint(model.partial_fit(column(5))) == fingerprint(fed(2, [0, 2, 10, 12], [5]))
