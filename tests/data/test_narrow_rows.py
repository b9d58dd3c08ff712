"""Rows of 8-bit and 16-bit numbers are stored as they came, and give the bits that float32 rows would."""

import pickle
import sys
import tracemalloc
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evermeans import NGAC, InputError, StreamingKMeans, load
from evermeans.kernels.runtime import lazy_rows
from evermeans.shard.table import PointTable

from support.pretend_ray import pretend_ray
from support.samples import SEEDS, feed, fingerprint, keyed_table, mixture, weights_for

BFLOAT16 = ml_dtypes.bfloat16
TYPES = [np.uint8, np.int8, np.float16, BFLOAT16]
METRICS = ["euclidean", "cosine"]


@pytest.fixture(autouse=True)
def _short_steps(monkeypatch):
    """So that a few hundred rows take several steps."""
    monkeypatch.setattr(lazy_rows, "STEP_VALUES", 1)


def narrow(dtype, rows=600, width=19, seed=0):
    points = 10 * mixture(rows, width, 5, 1.5, seed)
    return (np.abs(points) + 1 if dtype is np.uint8 else points).astype(dtype)


def stored_type(model):
    with model._model.in_step() as (_, shard):
        layout = shard.export().layout
    return layout.get("inputs") or layout["points"]


def answers(model, points):
    found = model.predict(points), *model.nearest(points), *model.nearest(points, 2), model.transform(points)
    return [array.tobytes() for array in found]


def assert_same_as_float32(learn, points):
    """Return the model that `learn` makes of the points, after checking it against that of their float32 copy."""
    floats = points.astype(np.float32)
    model, twin = learn(points), learn(floats)
    assert fingerprint(model) == fingerprint(twin)
    assert answers(model, points) == answers(twin, floats)
    return model


@settings(max_examples=25)
@given(
    dtype=st.sampled_from(TYPES),
    metric=st.sampled_from(METRICS),
    options=st.sampled_from([{}, {"window": 250}, {"half_life": 100}, {"outliers": 0.05}, {"scale": True}, {"pca": 2}]),
    width=st.sampled_from([2, 5, 16, 19]),
    weights=weights_for(600),
    seed=SEEDS,
)
def test_narrow_rows_give_the_bits_of_float32_rows(dtype, metric, options, width, weights, seed):
    def learn(points):
        model = StreamingKMeans(5, metric=metric, missing="skip", **options)
        for part in slice(300), slice(300, 301), slice(301, None):
            model.partial_fit(points[part], sample_weight=None if weights is None else weights[part])
        return model

    model = assert_same_as_float32(learn, narrow(dtype, width=width, seed=seed))
    assert stored_type(model) == np.dtype(dtype).name


@pytest.mark.parametrize(("dtype", "metric"), [(np.uint8, "euclidean"), (BFLOAT16, "cosine")])
def test_rows_wide_enough_for_bounds(dtype, metric):
    points = narrow(dtype, 1500, 400)
    assert_same_as_float32(lambda rows: feed(StreamingKMeans(100, metric=metric, relocate=False), rows, 3), points)


@pytest.mark.parametrize("shards", [None, 3])
@pytest.mark.parametrize(("dtype", "metric"), list(zip(TYPES, 2 * METRICS, strict=True)))
def test_keys_merging_pickling_and_saving_keep_the_bits_and_the_type(dtype, metric, shards, tmp_path, monkeypatch):
    pretend_ray(monkeypatch)
    monkeypatch.setattr(PointTable, "step", 70)  # so that a merge brings several blocks

    def learn(points):
        model, other = (StreamingKMeans(5, metric=metric, key="id", shards=shards) for _ in range(2))
        model.partial_fit(points[:200], keys=np.arange(200)).save(folder := tmp_path / points.dtype.name)
        assert model.partial_fit(points[100:300], keys=np.r_[100:150, 50:100, 200:300]).report_.unchanged == 50
        model.remove(list(range(40))).merge(other.fit(points[300:], keys=np.arange(280, 380))).save(folder)
        return pickle.loads(pickle.dumps(load(folder))).partial_fit(points[:9], keys=np.arange(9))

    assert stored_type(assert_same_as_float32(learn, narrow(dtype, 400))) == np.dtype(dtype).name


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"scale": True, "pca": 3}, {"window": 2500}])
def test_folding_gives_the_same_summaries(options):
    def learn(points):
        model = StreamingKMeans(2, memory="60kB", **options)
        return model.partial_fit(points[:3000], sample_weight=np.arange(3000) % 3).partial_fit(points[3000:])

    assert not assert_same_as_float32(learn, narrow(np.int8, 3500, 8)).exact_


def test_the_budget_counts_the_bytes_that_are_stored():
    points = narrow(np.uint8, 3000, 64)
    assert StreamingKMeans(2, memory="300kB").partial_fit(points).exact_
    assert not StreamingKMeans(2, memory="300kB").partial_fit(points.astype(np.float16)).exact_


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("missing", "kept_as"), [("skip", "float16"), ("mean", "float64")])
def test_missing_values(missing, kept_as, metric):
    points = narrow(np.float16)
    points[[3, 450], [0, 7]] = np.nan
    points[5] = 0
    model = assert_same_as_float32(
        lambda rows: feed(StreamingKMeans(3, metric=metric, missing=missing), rows, 2), points
    )
    assert stored_type(model) == kept_as


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_a_value_that_is_not_finite_is_named(dtype):
    points = narrow(dtype)
    model = StreamingKMeans(2).fit(points)
    points[70, 18] = -np.inf
    for call in model.partial_fit, model.predict:
        with pytest.raises(InputError, match=r"row 70.*18.*found -inf"):
            call(points)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("first", "later", "kept_as"),
    [
        (np.uint8, np.array([[255.0, 3]]), "uint8"),
        (np.uint8, np.array([[5, 3]], np.int8), "uint8"),
        (np.uint8, np.array([[-5, 3]], np.int8), "float16"),
        (np.uint8, np.array([[256, 3]], np.float32), "float32"),
        (np.int8, np.array([[-0.0, 3]], np.float16), "float16"),
        (np.int8, np.array([[1e9, 3]], BFLOAT16), "bfloat16"),
        (np.float16, np.array([[255, 3]], np.uint8), "float16"),
        (np.float16, np.array([[1e9, 3]], BFLOAT16), "float32"),
        (BFLOAT16, np.array([[257, 3]], np.float16), "float32"),
        (BFLOAT16, np.array([[0.1, 3]]), "float64"),
        (np.float32, np.array([[5, 3]], np.uint8), "float32"),
    ],
)
def test_a_model_widens_only_for_a_batch_that_does_not_fit(first, later, kept_as, metric, tmp_path):
    points = narrow(first, 200, 2)
    model, twin = (StreamingKMeans(3, metric=metric, missing="skip") for _ in range(2))
    model.partial_fit(points).save(tmp_path)
    model.partial_fit(later).save(tmp_path)
    twin.partial_fit(points.astype(np.float32)).partial_fit(later.astype(np.float64))

    for found in model, load(tmp_path):
        assert stored_type(found) == kept_as
        assert found.assignments().equals(twin.assignments())


@pytest.mark.parametrize("metric", METRICS)
def test_a_failed_increment_undoes_the_widening(metric):
    points = narrow(np.uint8, 200, 2)
    model, twin = (StreamingKMeans(3, metric=metric).fit(points) for _ in range(2))
    later = pa.concat_tables([pa.table({"x": [value], "y": [1.0]}) for value in (0.1, np.inf)])
    with pytest.raises(InputError, match="row 1"):
        model.partial_fit(later)

    assert stored_type(model) == "uint8"
    assert fingerprint(model.partial_fit(points)) == fingerprint(twin.partial_fit(points))


def test_a_merge_puts_narrow_columns_in_order():
    def learn(points):
        table = keyed_table(points).drop_columns("id")
        other = StreamingKMeans(3, metric="cosine").fit(table[300:].select(table.column_names[::-1]))
        return StreamingKMeans(3, metric="cosine").fit(table[:300]).merge(other)

    assert stored_type(assert_same_as_float32(learn, narrow(np.int8))) == "int8"


def as_lists(points):
    return pa.FixedSizeListArray.from_arrays(pa.array(points.ravel()), points.shape[1])


@pytest.mark.parametrize("dtype", TYPES[:3])
def test_every_form_of_a_narrow_table(dtype):
    points = narrow(dtype, 50, 3)
    lists = as_lists(np.vstack([points[:1], points]))[1:]
    forms = [
        np.asfortranarray(points),
        points.repeat(2, axis=0)[::2],
        keyed_table(points).drop_columns("id"),
        pa.table({"v": lists}),
        pa.table({"v": lists.cast(pa.large_list(lists.type.value_type))}),
    ]
    expected = fingerprint(StreamingKMeans(3).fit(points.astype(np.float32)))
    for form in forms:
        model = StreamingKMeans(3).fit(form)
        assert (fingerprint(model), stored_type(model)) == (expected, np.dtype(dtype).name)


@pytest.mark.parametrize(
    "columns",
    [
        {"x": pa.array([255, 1], pa.uint8()), "y": pa.array([-128, 2], pa.int8())},
        {"x": pa.array([255, None, 1], pa.uint8()), "y": pa.array([-128, 0, 2], pa.int8())},
        {"x": pa.array([255, 1], pa.uint8()), "v": pa.array([[-128], [2]], pa.list_(pa.int8()))},
    ],
)
def test_bytes_of_both_signs_or_with_nulls_are_kept_as_float16(columns):
    model = StreamingKMeans(1, missing="skip").fit(pa.table(columns))
    assert (model.cluster_centers_.tolist(), stored_type(model)) == ([[128, -63]], "float16")


def test_narrow_lists_of_unequal_length_are_refused():
    with pytest.raises(InputError, match=r"row 1.*expected a list of 2 numbers, found a list of 1"):
        StreamingKMeans(1).fit(pa.table({"v": pa.array([[1, 2], [3], [4, 5, 6]], pa.list_(pa.int8()))}))


def test_a_bfloat16_tensor_is_read_by_its_bits(monkeypatch):
    class Tensor(SimpleNamespace):
        def view(self, dtype):
            return self.values.view(dtype)

    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, bfloat16=BFLOAT16, int16=np.int16))
    points = narrow(BFLOAT16)
    model = StreamingKMeans(3).fit(Tensor(values=points, dtype=BFLOAT16))
    assert (fingerprint(model), stored_type(model)) == (fingerprint(StreamingKMeans(3).fit(points)), "bfloat16")


@pytest.mark.parametrize("name", ["a.npy", "a.parquet"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_the_command_line_keeps_a_typed_file_narrow(run, dtype, name):
    points = narrow(dtype)
    np.save("a.npy", points)
    pyarrow.parquet.write_table(pa.table({"v": as_lists(points)}), "a.parquet")
    np.save("floats.npy", points.astype(np.float32))

    outputs = [
        run(f"label -k 3 {file} --learn --na 999 --state {file}.state -o {file}.out.parquet")
        for file in (name, "floats.npy")
    ]

    assert [outcome.status for outcome in outputs] == [0, 0]
    model = load(f"{name}.state")
    assert (fingerprint(model), stored_type(model)) == (fingerprint(load("floats.npy.state")), np.dtype(dtype).name)


def test_ngac_takes_narrow_rows():
    assert_same_as_float32(lambda points: feed(NGAC(4), points, 3), narrow(BFLOAT16))


@pytest.mark.parametrize("metric", METRICS)
def test_no_call_makes_a_float32_copy_of_all_the_rows(metric, monkeypatch):
    monkeypatch.undo()
    points = np.tile(narrow(np.uint8, 1000, 256), (100, 1))
    model = StreamingKMeans(5, metric=metric, n_threads=2)
    model.fit(points[:5000]).nearest(points[:5000], 2)  # compiling is not the model's memory
    tracemalloc.start()  # which sees NumPy's arrays, but not the stored rows
    try:
        model.fit(points).predict(points)
        model.nearest(points)
        model.nearest(points, 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 1.5 * points.nbytes
    with model._model.in_step() as (_, shard):
        assert points.nbytes < shard.footprint().size < 1.1 * points.nbytes
