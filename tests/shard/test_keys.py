"""Keys, and batch ids."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evermeans import NGAC, InputError, NotFittedError, ParameterError, StreamingKMeans
from evermeans.increment import batch_ids
from evermeans.shard.key_index import KeyColumn

from support.samples import column, fingerprint


def rows(**values):
    return pa.table({"id": list(values), "x": pa.array(values.values(), pa.float64())})


def keyed(**options):
    return StreamingKMeans(2, key="id", init=[[0], [10]], **options).partial_fit(rows(a=0, b=2, c=10, d=12))


def tuples(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@given(st.lists(st.lists(st.text("ab\0é", max_size=4), max_size=30), max_size=6))
def test_the_index_agrees_with_a_dict(batches):
    index, twin = KeyColumn(), {}
    for batch in batches:
        keys = pa.array(["", *batch], pa.large_string())[1:]
        assert index.find(keys).tolist() == [twin.get(key, -1) for key in batch]
        twin |= {key: len(index) + place for place, key in enumerate(batch)}
        index.extend(keys)


def test_a_row_replaces_the_one_with_its_key():
    model = keyed().partial_fit(rows(a=0, b=11, d=15, e=4))

    assert model.cluster_centers_[:, 0].tolist() == [2, 12]
    assert model.labels_.tolist() == [0, 1, 1, 0]
    assert tuples(model.changes()) == [("b", 0, 1), ("e", None, 0)]
    assert tuples(model.assignments()) == [("a", 0, 2), ("c", 1, 2), ("b", 1, 1), ("d", 1, 3), ("e", 0, 2)]
    assert (model.report_.rows, model.report_.replaced, model.report_.unchanged, model.n_rows_) == (3, 2, 1, 5)


def test_rows_sent_again_cost_no_sweep_and_change_no_later_bit():
    again = keyed().partial_fit(rows(a=0, d=12))
    assert (again.report_.examined, again.n_samples_seen_, tuples(again.changes())) == (0, 4, [])
    assert fingerprint(again.partial_fit(rows(e=50))) == fingerprint(keyed().partial_fit(rows(e=50)))


def test_the_last_of_a_batchs_rows_with_one_key_wins_even_if_it_is_skipped():
    table = pa.table({"id": ["a", "b", "a", "b"], "x": [50, 3, 1, None]})
    model = keyed(missing="skip").partial_fit(table)
    assert tuples(model.assignments()) == [("c", 1, 1), ("d", 1, 1), ("a", 0, 0)]
    assert tuples(model.changes()) == [("b", 0, None)]


@pytest.mark.parametrize("keys", ["b", ["b", "zz", "b"], np.array(["b"]), pd.Series(["b"]), rows(b=5), pa.array(["b"])])
def test_remove_takes_keys_in_any_form(keys):
    model = keyed().remove(keys)
    assert (model.cluster_centers_[:, 0].tolist(), tuples(model.changes())) == ([0, 11], [("b", 0, None)])


def test_a_model_that_has_lost_every_row_says_so_and_starts_again():
    model = keyed().remove(list("abcd"))
    assert (model.n_clusters_, model.inertia_, len(model.assignments()), len(model.cluster_centers_)) == (0, 0, 0, 0)
    with pytest.raises(NotFittedError, match="all its rows have left"):
        model.predict(column(1))
    assert model.partial_fit(rows(a=3, b=9)).report_.relocated == (0, 1)


def test_whole_numbers_match_as_any_type_and_come_back_as_integers():
    model = StreamingKMeans(1, key="id").fit(pd.DataFrame({"x": [1, 2]}, pd.Index([7, 2**62], name="id")))
    assert model.partial_fit(pa.table({"id": [7.0], "x": [3]})).assignments()["id"].to_pylist() == [2**62, 7]
    assert model.remove(["7"]).n_rows_ == 1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ([1, None], "row 1 .*key is missing"),
        ([1, 2.5], "row 1 .*found 2.5"),
        (["1", "2.0"], 'row 1 .*"2.0" would not match'),
    ],
)
def test_a_bad_key_is_named(keys, cause):
    model = StreamingKMeans(1, key="id").fit(pa.table({"id": [2], "x": [0]}))
    with pytest.raises(InputError, match=cause):
        model.partial_fit(pa.table({"id": keys, "x": [1, 2]}))


def test_a_key_needs_keys_and_remove_needs_a_key():
    with pytest.raises(InputError, match=r'an array has no column "id". Pass .* keys='):
        StreamingKMeans(1, key="id").fit(column(1))
    with pytest.raises(ParameterError, match="needs a model with a key"):
        StreamingKMeans(1).fit(column(1)).remove([0])


@pytest.mark.parametrize("kind", [StreamingKMeans, NGAC])
@pytest.mark.parametrize(("first", "second", "repeats"), [(3, 7, [3, 5, np.int64(7)]), ("a", "b", ["a", "b"])])
def test_a_batch_id_counts_once_and_still_gets_its_labels(kind, first, second, repeats):
    model = kind(2).partial_fit(column(0, 10), batch_id=first)
    with pytest.raises(InputError):
        model.partial_fit(column(np.nan), batch_id=second)
    assert not model.partial_fit(column(1), batch_id=second).report_.duplicate

    for batch_id in repeats:
        report = model.partial_fit(column(9, 1), batch_id=batch_id).report_
        assert (report.duplicate, report.rows, model.n_samples_seen_) == (True, 0, 3)
        np.testing.assert_array_equal(model.labels_, model.predict(column(9, 1)))


def test_the_last_hundred_thousand_string_ids_are_kept():
    ids = batch_ids.BatchIds()
    for number in range(104_001):
        ids = ids.including(str(number))
    assert [ids.has(str(number)) for number in (0, 4001, 104_000, 104_001)] == [False, True, True, False]


def test_a_row_that_its_own_batch_replaces_still_moves_the_window_on():
    table = pa.table({"id": [1, 2, 3, 1, 1, 1], "x": np.arange(6.0)})
    assert StreamingKMeans(1, key="id", window=3).fit(table).assignments()["id"].to_pylist() == [1]
