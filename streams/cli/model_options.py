"""Gives a command its model: a new one, or the saved one if the options given agree with it."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from evermeans.data.columns import loosely
from evermeans.errors import ParameterError, quote, quote_all
from evermeans.estimators.base import Estimator
from evermeans.estimators.kmeans import StreamingKMeans
from evermeans.estimators.ngac import NGAC
from evermeans.settings import LASTING, lasting_form
from evermeans.state.folder import StateFolder

MAY_CHANGE = ("relocate", "memory", "disk", "missing", "n_threads", "shards")
FLAGS = {"n_clusters": "-k", "random_state": "--seed", "n_threads": "--threads", "relocate": "--no-relocate"}


def flag_of(name: str) -> str:
    """Return the command line's option for a parameter of the model."""
    return FLAGS.get(name, "--" + name.replace("_", "-"))


def new_model(method: str | None, given: dict[str, Any]) -> Estimator:
    """Return a model with the given parameters, once they are checked."""
    kind = NGAC if method == "ngac" else StreamingKMeans
    _refuse_foreign(kind, given)
    if "n_clusters" not in given:
        raise ParameterError("say how many clusters with -k, or -k auto.")
    model = kind(**given)
    model.inner.settings()  # which checks them
    return model


def adapt(saved: Estimator, method: str | None, given: dict[str, Any], ignore: list[str]) -> Estimator:
    """Return the saved model with the given options, or refuse those that contradict it. Others stay as saved."""
    if method not in (None, "ngac" if isinstance(saved, NGAC) else "kmeans"):
        raise _contradiction("--method", method, "ngac" if isinstance(saved, NGAC) else "kmeans")
    _refuse_foreign(type(saved), given)
    assert saved.columns_
    names = saved.columns_.names
    if clash := [name for name in names if loosely(name) in map(loosely, ignore)]:
        raise ParameterError(f"--ignore names {quote(clash[0])}, which is a feature of the saved model.")
    for name, value in given.items():
        old = getattr(saved, name)
        if name == "columns":
            if sorted(map(loosely, value)) != sorted(map(loosely, names)):
                raise _contradiction("--columns", quote_all(value), quote_all(names))
        elif name in MAY_CHANGE or (name in ("time_unit", "time_format") and old is None):
            setattr(saved, name, value)
        elif str(value) != str(old) and (name not in LASTING or lasting_form(name, value) != lasting_form(name, old)):
            raise _contradiction(flag_of(name), value, old)
    saved.inner.settings()  # which checks them
    return saved


def with_rows(model: Estimator, folder: Path) -> StreamingKMeans:
    """Return the model that was loaded from the folder, or refuse it if it keeps no rows."""
    if not (isinstance(model, StreamingKMeans) and model.inner.has_rows):
        raise StateFolder(folder).error("this model keeps no rows.")
    return model


def _contradiction(flag: str, value: object, old: object) -> ParameterError:
    had = "without it" if old is None or old is False else f"with {old}"
    given = flag if value is True else f"{flag} {value}"
    return ParameterError(
        f"{given} contradicts the saved model, which was made {had}. Leave it out, or use another --state."
    )


def _refuse_foreign(kind: type[Estimator], given: dict[str, Any]) -> None:
    if foreign := [flag_of(name) for name in given if name not in {field.name for field in fields(kind)}]:
        raise ParameterError(f"{', '.join(foreign)} would mean nothing with --method ngac.")
