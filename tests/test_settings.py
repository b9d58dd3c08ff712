"""An estimator's parameters are checked once, and again whenever one changes."""

import pickle

import pyarrow as pa
import pytest

from evermeans import ParameterError, StreamingKMeans

TABLE = pa.table({"x": [0.0, 2.0], "y": [1.0, 1.0]})


def test_settings_last_until_a_parameter_changes():
    model = StreamingKMeans(1).partial_fit(TABLE)
    settings = model.inner.settings()
    assert model.partial_fit(TABLE).inner.settings() is settings
    model.memory = "1MiB"
    assert (settings.memory, model.inner.settings().memory) == (2**31, 2**20)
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
