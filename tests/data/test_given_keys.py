"""Keys that are given beside the rows, as `keys=`."""

from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from evermeans import NGAC, InputError, ParameterError, StreamingKMeans
from evermeans.data import features

from support.samples import fingerprint, mixture

POINTS = mixture(60, 3, 3, 4)
NUMBERS = [7 * row % 50 for row in range(60)]  # some come twice
TEXTS = [f"k{number}" for number in NUMBERS]
UUIDS = [UUID(int=number) for number in NUMBERS]
UUID_COLUMN = pa.array([key.bytes for key in UUIDS], pa.uuid())
FORMS = {
    "numbers": (NUMBERS, NUMBERS),
    "texts": (TEXTS, TEXTS),
    "uuids": (UUIDS, UUID_COLUMN),
    "range": (range(60), range(60)),
    "numpy": (np.array(NUMBERS, np.uint64), pa.array(NUMBERS, pa.uint64())),
    "numpy texts": (np.array(TEXTS), TEXTS),
    "pandas": (pd.Series(TEXTS, index=NUMBERS), TEXTS),
    "pandas index": (pd.Index(NUMBERS), NUMBERS),
    "pandas categories": (pd.Series(NUMBERS, dtype="category"), NUMBERS),
    "polars": (pl.Series(TEXTS), TEXTS),
    "arrow": (pa.array(NUMBERS, pa.int8()), NUMBERS),
    "arrow chunks": (pa.chunked_array([UUID_COLUMN[:7], UUID_COLUMN[7:]]), UUID_COLUMN),
    "table": (pa.table({"id": TEXTS, "other": NUMBERS}), TEXTS),
}


def keyed(**options):
    return StreamingKMeans(3, key="id", **options)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that rows which need converting come 16 at a time."""
    monkeypatch.setattr(features, "BLOCK_VALUES", 128)


@pytest.mark.parametrize("form", FORMS)
def test_keys_in_any_form_give_the_bits_and_the_types_of_a_key_column(form):
    keys, key_column = FORMS[form]
    beside, within = keyed(missing="skip"), keyed(missing="skip")
    gappy = np.where(np.arange(60)[:, None] % 9, POINTS[::-1], np.nan)
    for points in POINTS, np.asfortranarray(gappy):
        beside.partial_fit(points, keys=keys, sample_weight=np.arange(60) + 1)
        within.partial_fit(pa.table({"id": key_column, "v": list(points)}), sample_weight=np.arange(60) + 1)

        assert fingerprint(beside) == fingerprint(within)
        assert beside.assignments().equals(within.assignments())
        assert beside.changes().equals(within.changes())


def test_every_way_to_fit_takes_keys_and_so_does_a_table_without_them():
    model = keyed().fit(POINTS, keys=iter(TEXTS))
    assert model.n_rows_ == 50
    np.testing.assert_array_equal(keyed().fit_predict(POINTS, keys=TEXTS), model.labels_)
    np.testing.assert_array_equal(keyed().fit_transform(POINTS, keys=TEXTS), model.transform(POINTS))
    assert keyed().fit(pd.DataFrame(POINTS), keys=TEXTS).assignments().equals(model.assignments())
    assert model.partial_fit(POINTS[:0], keys=[]).n_rows_ == 50


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (NUMBERS[:59], "there are 60 rows, but keys has 59 values"),
        ([*NUMBERS, 1], "there are 60 rows, but keys has 61 values"),
        ([], "keys has 0 values"),
        ([*NUMBERS[:59], None], 'row 59 .*column "id": the key is missing'),
        ([*TEXTS[:59], ""], "row 59 .*key is missing"),
        (pd.Series([*TEXTS[:59], np.nan], dtype=object), "row 59 .*key is missing"),
        (np.array([*NUMBERS[:59], np.nan]), "row 59 .*key is missing"),
        ([*NUMBERS[:59], 2.5], "row 59 .*found 2.5"),
        ([*NUMBERS[:59], "a"], "expected whole numbers, text or UUIDs"),
        (np.zeros((60, 1), int), "expected whole numbers, text or UUIDs"),
        (set(range(60)), "a set has no order"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_keys_are_named_and_change_nothing(keys, cause):
    model = keyed().fit(POINTS, keys=NUMBERS)
    before = model.assignments()
    with pytest.raises(InputError, match=cause):
        model.partial_fit(np.asfortranarray(POINTS + 1), keys=keys)
    assert model.assignments().equals(before)


@pytest.mark.parametrize("columns", [None, ["x"]])
@pytest.mark.parametrize(
    "kind", [pa.table, pd.DataFrame, pl.DataFrame, lambda data: pd.DataFrame(data).set_index("id")]
)
def test_keys_cannot_be_given_both_ways(kind, columns):
    with pytest.raises(InputError, match='given twice: as keys=, and as the column "id"'):
        keyed(columns=columns).fit(kind({"id": NUMBERS, "x": POINTS[:, 0]}), keys=NUMBERS)


@pytest.mark.parametrize("kind", [StreamingKMeans, NGAC])
def test_keys_need_a_model_with_a_key(kind):
    with pytest.raises(ParameterError, match="keys= needs a model with a key"):
        kind(3).partial_fit(POINTS, keys=NUMBERS)


def test_metadata_routing_passes_the_keys_on():
    with sklearn.config_context(enable_metadata_routing=True):
        model = keyed().set_fit_request(keys="ids").set_partial_fit_request(keys=True)
        make_pipeline(FunctionTransformer(), model).fit_predict(POINTS, ids=TEXTS)
    assert model.assignments().equals(keyed().fit(POINTS, keys=TEXTS).assignments())
