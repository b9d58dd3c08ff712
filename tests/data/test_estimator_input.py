"""What the estimator takes, and what it refuses."""

from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
import scipy.sparse

from evermeans import NGAC, InputError, NotFittedError, ParameterError, StreamingKMeans

from support.samples import assert_fixed_point, column, labels_of, mixture

VECTORS = [[1.0, 2.0], [3.0, 6.0]]


@pytest.mark.parametrize(
    "data",
    [
        VECTORS,
        np.array(VECTORS, np.float16),
        pa.record_batch({"a": pa.array([1, 3], pa.uint8()), "b": pa.array([2, 6], pa.float16())}),
        pa.table({"a": pa.chunked_array([[1], [3]]), "b": [Decimal("2.0"), Decimal("6.0")]}),
        pa.table({"a": pa.array([1, 3]).dictionary_encode(), "b": [2, 6]}).to_reader(),
        pa.table({"v": [[9.0], *VECTORS]}).slice(1),
        pa.array(VECTORS, pa.list_(pa.float32(), 2)),
        pa.table({"a": [1, 3], "v": pa.array([[2], [6]], pa.large_list(pa.int64()))}),
        pd.DataFrame(VECTORS, index=[70, 50]),
        pd.Series(VECTORS),
    ],
)
def test_every_form_of_the_same_rows_gives_the_same_centre(data):
    assert StreamingKMeans(1).fit(data).cluster_centers_.tolist() == [[2, 4]]


def test_columns_picks_features_by_name():
    frame = pd.DataFrame({"name": ["a", "b"], "x": [1, 3], "v": VECTORS, "flag": [True, False]})
    model = StreamingKMeans(1, columns=["v", "x", "flag"]).fit(frame)

    assert model.feature_names_in_.tolist() == ["v[0]", "v[1]", "x", "flag"]
    assert model.cluster_centers_.tolist() == [[2, 4, 2, 0.5]]
    assert model.predict(frame.rename(columns={"x": " X"})).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, 2, 3], r"shape \(3,\). Reshape your data"),
        ([[1, 2], [3]], "rows of equal length"),
        ([[1, 2], [3, "x"]], r'row 1 .*column "1": expected a number, found "x"'),
        (np.array([[1j]]), "Complex data"),
        (np.ma.masked_equal([[1, 2]], 2), "missing value"),
        (scipy.sparse.eye(2).tocsr(), "sparse"),
        ("trips.csv", "found str"),
        (np.empty((0, 2)), "no rows"),
        (np.empty((2, 0)), "minimum of 1"),
        (pa.table({"x": [1], "city": ["Oslo"]}), 'column "city": expected numbers, found string'),
        (pa.table({"v": [[1, 2], [3]]}), r'row 1 .*column "v": expected a list of 2 numbers, found a list of 1'),
        (pa.table({"v": [None, [1, 2]]}), r'row 0 .*column "v\[0\]".*missing'),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), '2 columns are named "x"'),
        (pd.DataFrame({"x": [2**70, 1]}), "cannot be read as Arrow"),
        (pa.table([[1], [2]], ["x", "x"]), '2 columns are named "x"'),
    ],
)
def test_bad_input_names_its_place_and_cause(data, message):
    with pytest.raises(InputError, match=message):
        StreamingKMeans(1).fit(data)


def test_damaged_list_offsets_never_reach_a_kernel():
    offsets = np.array([0, 2, 2, 6], np.int32)
    damaged = pa.Array.from_buffers(
        pa.list_(pa.float64()), 3, [None, pa.py_buffer(offsets)], children=[pa.array([1.0] * 6)]
    )
    offsets[2] = 10**6
    with pytest.raises(InputError, match="damaged"):
        StreamingKMeans(1).fit(pa.record_batch({"v": damaged}))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1], "2 rows, but sample_weight has 1"),
        ([1, 1, 1], "has 3"),
        ([1, -1], "row 1"),
        ([np.nan, 1], "row 0"),
        ([0, 0], "weight is zero"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(InputError, match=message):
        StreamingKMeans(1).partial_fit(VECTORS, sample_weight=weights)


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_clusters": 0},
        {"n_clusters": 2.5},
        {"n_threads": 0},
        {"max_iter": 0},
        {"tol": -1},
        {"random_state": -1},
        {"relocate": "no"},
        {"missing": "zero"},
        {"columns": "x"},
        {"init": "kmeans"},
        {"init": [[1, 2]]},
    ],
)
def test_bad_parameters_are_refused_by_name(parameters):
    with pytest.raises(ParameterError, match=next(iter(parameters))):
        StreamingKMeans(**parameters).fit(VECTORS)


def test_too_many_centre_values_are_refused_before_any_work():
    with pytest.raises(ParameterError, match="limit of 268,435,456"):
        StreamingKMeans(262_144).fit(np.zeros((1, 1025)))


def test_a_model_refuses_another_shape_or_another_k():
    model = StreamingKMeans(1).fit(VECTORS)
    with pytest.raises(InputError, match="X has 1 features, but StreamingKMeans is expecting 2"):
        model.partial_fit(column(1))
    model.n_clusters = 2
    with pytest.raises(ParameterError, match="n_clusters has changed"):
        model.partial_fit(VECTORS)


def test_an_unfitted_model_says_so():
    model = StreamingKMeans()
    assert not hasattr(model, "cluster_centers_")
    for call in model.assignments, model.changes, lambda: model.predict(VECTORS):
        with pytest.raises(NotFittedError):
            call()


def test_skipped_rows_keep_their_numbers_and_get_no_cluster():
    model = StreamingKMeans(2, init=column(0, 10), missing="skip", relocate=False)
    for batch in [np.nan], [0, np.nan, 2, 10], [np.nan], [40, np.nan, 44]:
        model.partial_fit(column(*batch))

    assert labels_of(model).tolist() == [-1, 0, -1, 0, 0, -1, 1, -1, 1]
    assert model.assignments()["distance"].to_pylist() == [None, 4, None, 2, 6, None, 2, None, 2]
    assert model.changes().to_pydict() == {
        "row": [4, 6, 7, 8],
        "previous": [1, None, None, None],
        "cluster": [0, 1, -1, 1],
    }
    assert (model.report_.rows, model.report_.skipped, model.n_samples_seen_) == (2, 1, 5)
    assert model.predict(column(np.nan, 50)).tolist() == [-1, 1]
    assert model.score(column(np.nan, 50)) == -64
    with pytest.raises(InputError, match="found inf"):
        model.partial_fit(column(np.nan, np.inf))


def test_skipping_is_the_same_as_never_giving_the_rows():
    points, weights = mixture(3000, 3, 4, 2), np.random.default_rng(0).random(3000)
    points[::7, 1] = np.nan
    whole = ~np.isnan(points).any(axis=1)

    model = StreamingKMeans(4, missing="skip").fit(points, sample_weight=weights)
    plain = StreamingKMeans(4).fit(points[whole], sample_weight=weights[whole])

    assert_fixed_point(plain, points[whole], weights[whole])
    np.testing.assert_array_equal(model.labels_[whole], plain.labels_)


def test_mean_fills_from_the_values_seen_so_far_and_skips_rows_with_none():
    model = StreamingKMeans(9, missing="mean").partial_fit([[np.nan, 1], [2, 2], [4, 3], [np.nan, np.nan]])
    model.partial_fit([[np.nan, 4], [12, 5]])

    assert sorted(model.cluster_centers_.tolist()) == [[2, 2], [3, 1], [4, 3], [6, 4], [12, 5]]
    assert model.nearest([[np.nan, 4]])[1].tolist() == [0]
    with pytest.raises(InputError, match=r'column "0".*no number to take a mean of'):
        StreamingKMeans(1, missing="mean").fit([[np.nan, 1]])


def test_a_mean_filled_in_is_rounded_once():
    assert StreamingKMeans(3, missing="mean").partial_fit([[0.1, 1]] * 3 + [[np.nan, 1]]).n_clusters_ == 1


def test_a_dataframes_other_columns_and_index_may_hold_anything():
    frame = pd.DataFrame({"x": [1, 3], "note": ["a", 1]}, index=["a", 1])
    assert StreamingKMeans(1, columns=["x"]).fit(frame).cluster_centers_.tolist() == [[2]]


@pytest.mark.parametrize("values", [["x"], ["x", "y"]])
@pytest.mark.parametrize("heading", [[2023, 2024], ["a", "b"], pd.to_datetime(["2023-01-01", "2024-01-01"])])
def test_the_columns_of_a_pivot_table_are_found_again(values, heading):
    sales = pd.DataFrame({"shop": list("aabb"), "year": list(heading) * 2, "x": [1, 2, 8, 9], "y": [0, 0, 5, 5]})
    frame = sales.pivot_table(values, "shop", "year")
    model = StreamingKMeans(2, key="shop").fit(frame)

    assert model.feature_names_in_.tolist() == pa.table(frame.reset_index(drop=True)).column_names
    assert model.predict(frame.iloc[:, ::-1]).tolist() == model.labels_.tolist()
    assert len(model.get_feature_names_out(frame.columns)) == 2
    assert model.partial_fit(frame).remove(frame[:1]).n_rows_ == 1


class OneShot:
    """A stream that is not pyarrow's, and that gives its rows only to its first reader."""

    def __init__(self, data):
        self._data = data

    def __arrow_c_schema__(self):
        return (self._data.schema if isinstance(self._data, pa.Table) else self._data.type).__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema=None):
        data, self._data = self._data, self._data[:0]
        return data.__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize(
    "make",
    [
        lambda table: OneShot(table),
        lambda table: OneShot(table["v"]),
        lambda table: table.to_reader(),
        lambda table: pyarrow.dataset.Scanner.from_batches(table.to_reader()),
    ],
)
def test_fit_transform_gives_all_the_rows_of_a_stream_that_can_be_read_only_once(make):
    assert StreamingKMeans(1).fit_transform(make(pa.table({"v": VECTORS}))).tolist() == [[5**0.5]] * 2


UUIDS = [UUID(int=2**127 + number) for number in range(3)]
UUID_COLUMN = pa.array([key.bytes for key in UUIDS], pa.uuid())


@pytest.mark.parametrize(
    "keys",
    [
        UUIDS[1],
        UUIDS[1:2],
        {UUIDS[1]},
        [UUIDS[1], str(UUIDS[1])],
        np.array(UUIDS[1:2]),
        pd.Series(UUIDS[1:2]),
        UUID_COLUMN[1:2],
        pa.table({"id": UUID_COLUMN[1:2]}),
    ],
)
def test_a_uuid_is_the_same_key_in_every_form(keys):
    model = StreamingKMeans(1, key="id").fit(pa.table({"id": UUID_COLUMN, "x": [1, 2, 3]}))
    model.partial_fit(pd.DataFrame({"id": UUIDS[2:], "x": [4]})).remove(keys)
    assert model.assignments()["id"].to_pylist() == [str(UUIDS[0]), str(UUIDS[2])]


def test_a_null_uuid_is_no_key():
    keys = pa.array([None, UUIDS[0].bytes, None], pa.uuid())[1:]
    with pytest.raises(InputError, match=r"row 1 .*key is missing"):
        StreamingKMeans(1, key="id").fit(pa.table({"id": keys, "x": [1, 2]}))


@pytest.mark.parametrize("kind", [StreamingKMeans, NGAC])
def test_fit_warns_of_too_few_distinct_rows_and_partial_fit_waits_for_more(kind):
    points = [[0], [1], [5], [5]]
    with pytest.warns(UserWarning, match="only 3 of the 8 clusters") as caught:
        assert len(kind(8).fit(points).cluster_centers_) == 3
    assert caught[0].filename == __file__
    assert kind(8).partial_fit(points).n_clusters_ == 3


@pytest.mark.parametrize("options", [{}, {"scale": True}], ids=str)
@pytest.mark.parametrize(
    "name", ["cluster_centers_", "cluster_sizes_", "cluster_radii_", "generations_", "labels_", "feature_names_in_"]
)
def test_a_write_that_would_do_nothing_raises(name, options):
    model = StreamingKMeans(2, **options).fit(pa.table({"x": [0, 1, 5]}))
    with pytest.raises(ValueError, match="read-only"):
        getattr(model, name)[:] = 0
    with pytest.raises(AttributeError):
        setattr(model, name, 0)
