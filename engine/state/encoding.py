"""A snapshot as JSON facts and named arrays, which is how a state holds it. `decoding` is the way back."""

from dataclasses import asdict, fields
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import from_numpy
from evermeans.estimators.ngac import NgacSnapshot
from evermeans.increment.snapshot import Snapshot, StreamSnapshot
from evermeans.kernels.nearest.labels import GONE
from evermeans.parameters import CommonParameters

Facts: TypeAlias = dict[str, Any]
Arrays: TypeAlias = dict[str, Any]  # NumPy's, or Arrow's for keys
COUNTS = ("seed", "increments", "given", "turnover", "era", "removals", "summaries")  # of the progress


def encode(parameters: CommonParameters, snapshot: Snapshot) -> tuple[Facts, dict[str, Arrays]]:
    """The arrays come in parts: "model" is all that predicting needs."""
    clustering, projection = snapshot.clustering, snapshot.projection
    facts: Facts = {
        "parameters": {
            field.name: _plain(field.name, getattr(parameters, field.name))
            for field in fields(parameters)
            if field.init and field.name != "shards"  # whoever loads it says where the rows go
        },
        "columns": snapshot.columns._asdict(),
        "means": snapshot.means and snapshot.means._asdict(),
        "exact": bool(clustering.exact),
        "seen": snapshot.seen,
        "rows": snapshot.rows,
        "weighted": snapshot.weighted,
        "weight_unit": snapshot.weight_unit,
        "report": asdict(snapshot.report) | {"scores": list(snapshot.report.scores.items())},
        "history_stride": snapshot.history.stride,
        "batch_number": snapshot.batch_ids.number,
    }
    model = {
        "centers": clustering.centers,
        "masses": clustering.masses,
        "errors": clustering.errors,
        "generations": snapshot.generations,
    }
    model |= {"history": snapshot.history.entries} | (
        {} if isinstance(parameters.init, str) else {"init": np.asarray(parameters.init, float)}
    )
    if projection:
        model |= {
            "mean": projection.mean,
            "scales": projection.scales,
            "remainder": projection.remainder + 0 * projection.mean,
        }
        model |= {} if projection.axes is None else {"axes": projection.axes}
    parts = {"model": model}
    if isinstance(snapshot, StreamSnapshot):
        facts["progress"], parts["learning"] = _progress(snapshot)
        parts["last"] = _last(snapshot)
    elif isinstance(snapshot, NgacSnapshot):
        early = (
            {"early_points": snapshot.early.points.astype(float), "early_weights": snapshot.early.weights}
            if snapshot.early
            else {}
        )
        parts |= {"learning": {"radii": snapshot.radii} | early, "last": {"labels": snapshot.labels}}
    return facts, parts


def as_batch(arrays: Arrays) -> pa.RecordBatch:
    """One row, with each array flat in a list."""
    flat = [array if isinstance(array, pa.Array) else from_numpy(np.ravel(array)) for array in arrays.values()]
    lists = [pa.LargeListArray.from_arrays(from_numpy(np.array([0, len(array)], np.int64)), array) for array in flat]
    return pa.record_batch(lists, list(arrays))


def _plain(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str | bool | np.bool_):
        return bool(value) if isinstance(value, np.bool_) else value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    return list(map(str, value)) if name == "columns" else None  # an array as init, or a generator as random_state


def _progress(snapshot: StreamSnapshot) -> tuple[Facts, Arrays]:
    progress, arrays = snapshot.progress, Arrays()
    assert progress.budget
    facts: Facts = {name: getattr(progress, name) for name in (*COUNTS, "is_space_fixed", "dropped", "key_type")}
    facts |= {"clock": progress.clock._asdict(), "review": progress.review._asdict(), "lists_new": snapshot.lists_new}
    facts["budget"] = None if progress.budget.total == np.inf else progress.budget._asdict()
    for name, record in ("baseline", progress.baseline), ("homes", progress.anchors), ("space", progress.space):
        values = {} if record is None else record._asdict()
        for own_name, part in ("stats", "spread"), ("within", "within"):
            if inner := values.pop(own_name, None):
                values |= {f"{part}_{key}": value for key, value in inner._asdict().items()}
        arrays |= {f"{name}_{key}": value for key, value in values.items() if isinstance(value, np.ndarray)}
        facts[name] = {key: value for key, value in values.items() if not isinstance(value, np.ndarray)} or None
    return facts, arrays


def _last(snapshot: StreamSnapshot) -> Arrays:
    changes = snapshot.changes
    if changes.keys is not None and snapshot.report.removed:  # no removed key may stay in the state
        changes = changes.where(changes.current != GONE)
    return {"labels": snapshot.labels} | {name: array for name, array in changes._asdict().items() if array is not None}
