"""An estimator's parameters are checked once, and again whenever one changes."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from evermeans import InputError, ParameterError, StreamingKMeans
from evermeans.settings import AUTO
from evermeans.streams import ingest

from support.pretend_ray import pretend_ray
from support.samples import mixture

TABLE = pa.table({"x": [0.0, 2.0], "y": [1.0, 1.0]})


def test_settings_last_until_a_parameter_changes():
    model = StreamingKMeans(1).partial_fit(TABLE)
    settings = model.inner.settings()
    assert model.partial_fit(TABLE).inner.settings() is settings
    model.memory = "1MiB"
    assert (settings.memory, model.inner.settings().memory) == (AUTO, 2**20)
    assert pickle.loads(pickle.dumps(model)).inner.settings().memory == 2**20


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: setattr(model, "tol", -1), "tol must be"),
        (lambda model: model.set_params(n_clusters=True), "n_clusters must be"),  # which equals 1
        (lambda model: model.columns.append("y"), "columns has changed"),
    ],
)
def test_no_way_of_changing_a_parameter_goes_unchecked(change, message):
    model = StreamingKMeans(1, columns=["x"]).partial_fit(TABLE)
    change(model)
    with pytest.raises(ParameterError, match=message):
        model.partial_fit(TABLE)


def test_rows_that_were_read_ahead_follow_a_change_of_missing():
    model = StreamingKMeans(1, missing="skip")
    reports = ingest(pa.table({"x": [1.0, None, 2.0, None]}), model, batch_rows=2)
    assert next(reports).skipped == 1
    model.missing = "error"
    with pytest.raises(InputError, match=r"row 1 .* missing value"):
        next(reports)


def test_threads_that_learn_while_the_rows_come_to_fewer_shards_all_get_the_larger_memory(monkeypatch):
    pretend_ray(monkeypatch)
    points = mixture(30_000, 4, 3, 5)
    model = StreamingKMeans(3, shards=2, memory="1MiB").fit(points).set_params(shards=None)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(model.partial_fit, [points[:5000]] * 3))
    assert (model.exact_, model.memory, model.n_rows_) == (True, 2**21, 45_000)
