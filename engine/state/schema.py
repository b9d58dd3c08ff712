"""Writes and reads all that a model needs to predict: facts for the manifest, and the arrays of the "model" part.

What does not fit raises ValueError, KeyError or TypeError.
"""

from dataclasses import asdict
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

import numpy as np

from evermeans.data.columns import Columns
from evermeans.data.missing import ColumnMeans
from evermeans.data.projection import Projection
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.history import FIELDS, History
from evermeans.increment.snapshot import Snapshot
from evermeans.parameters import LARGEST_VALUE, MOST_COLUMNS
from evermeans.report import NgacReport, Report
from evermeans.settings import KINDS, Settings
from evermeans.solver.lloyd import Clustering
from evermeans.state.parts import Arrays, Facts, Part, record_of, require


def encode_model(settings: Settings, snapshot: Snapshot) -> tuple[Facts, Arrays]:
    """Return the facts and the arrays that `decode_model` reads."""
    clustering = snapshot.clustering
    facts = {
        "parameters": encode_parameters(settings),
        "columns": snapshot.columns._asdict(),
        "means": snapshot.means and snapshot.means._asdict(),
        "exact": bool(clustering.exact),
        "seen": snapshot.seen,
        "rows": snapshot.rows,
        "weighted": snapshot.weighted,
        "weight_unit": snapshot.weight_unit,
        "report": _encode_report(snapshot.report),
        "history_stride": snapshot.history.stride,
        "batch_number": snapshot.batch_ids.number,
    }
    if settings.is_spherical:
        facts["rounds_directions"] = snapshot.rounds_directions
    arrays = {
        "centers": clustering.centers,
        "masses": clustering.masses,
        "errors": clustering.errors,
        "generations": snapshot.generations,
        "history": snapshot.history.entries,
    }
    if not isinstance(settings.init, str):
        arrays["init"] = np.asarray(settings.init, float)
    return facts, arrays | _encode_projection(snapshot.projection)


def decode_model(kind: str, facts: Facts, arrays: Part) -> tuple[Settings, Snapshot]:
    """Return the settings of that kind of estimator, and the snapshot that it needs to predict."""
    columns = _decode_columns(facts["columns"])
    settings = _decode_parameters(kind, facts["parameters"], arrays, columns.width)
    projection = _decode_projection(arrays, settings, columns.width)
    centers = arrays.array("centers", -1, projection.width if projection else columns.width, has_gaps=True)
    masses, errors = arrays.array("masses", len(centers)), arrays.array("errors", len(centers))
    generations = arrays.array("generations", dtype=np.int64)
    gaps = np.isnan(centers)
    require(0 < len(centers) <= len(generations) <= settings.most_clusters, "it has the wrong number of centres")
    require((gaps == gaps[:, :1]).all() and not (np.abs(centers) > LARGEST_VALUE).any(), "its centres are out of range")
    require((masses >= 0).all() and (errors >= 0).all() and facts["weight_unit"] > 0, "its sizes are out of range")
    number = facts["batch_number"]
    return settings, Snapshot(
        lasting=settings.lasting,
        columns=columns,
        projection=projection,
        clustering=Clustering(centers, masses, errors, bool(facts["exact"])),
        generations=generations,
        means=_decode_means(facts["means"], columns.width) if facts["means"] else None,
        seen=int(facts["seen"]),
        rows=int(facts["rows"]),
        weighted=bool(facts["weighted"]),
        weight_unit=float(facts["weight_unit"]),
        labels=np.empty(0, np.int32),
        report=_decode_report(NgacReport if kind == "NGAC" else Report, facts["report"]),
        history=History.of(int(facts["history_stride"]), arrays.array("history", -1, len(FIELDS))),
        batch_ids=BatchIds(None if number is None else int(number)),
        rounds_directions=bool(facts.get("rounds_directions", not settings.is_spherical)),
    )


def encode_parameters(settings: Settings) -> Facts:
    """Return the parameters as JSON holds them. `shards` is left out: whoever loads a state says where its rows go."""
    given = {**settings.given, "columns": settings.columns}
    return {name: _plain(name, value) for name, value in given.items() if name != "shards"}


def _plain(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str | bool | np.bool_):
        return bool(value) if isinstance(value, np.bool_) else value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    return list(map(str, value)) if name == "columns" else None  # an array as init, or a generator as random_state


def _decode_parameters(kind: str, facts: Facts, arrays: Part, width: int) -> Settings:
    init = facts["init"] or arrays.array("init", -1, width)
    if "disk" not in facts and facts.get("memory") == "2GiB":  # the default of formats 1 to 3
        facts = facts | {"memory": "auto"}
    return Settings.of(KINDS[kind](**{**facts, "init": init}))


def _encode_projection(projection: Projection | None) -> Arrays:
    if not projection:
        return {}
    remainder = projection.remainder + 0 * projection.mean
    axes = {} if projection.axes is None else {"axes": projection.axes}
    return {"mean": projection.mean, "scales": projection.scales, "remainder": remainder} | axes


def _decode_projection(arrays: Part, settings: Settings, width: int) -> Projection | None:
    if not settings.is_projected:
        return None
    axes = arrays.array("axes", width, -1) if settings.pca else None
    mean, scales, remainder = (arrays.array(name, width) for name in ("mean", "scales", "remainder"))
    projection = Projection(mean, scales, axes, settings.is_spherical, remainder)
    require(projection.width > 0 and (scales > 0).all(), "its projection is empty")
    return projection


def _encode_report(report: Report) -> Facts:
    return asdict(report) | {"scores": list(report.scores.items())}


def _decode_report(kind: type[Report], facts: Facts) -> Report:
    numbers = dict(facts)
    relocated = tuple(map(int, numbers.pop("relocated")))
    scores = {int(count): float(score) for count, score in numbers.pop("scores")}
    return record_of(kind, numbers, relocated=relocated, scores=scores)


def _decode_columns(facts: Facts) -> Columns:
    width, names, lengths = columns = Columns(
        int(facts["width"]), tuple(map(str, facts["names"])), tuple(facts["lengths"])
    )
    named = sum(1 if length is None else int(length) for length in lengths) if names else width
    require(0 < width == named <= MOST_COLUMNS and len(names) == len(lengths), "its columns do not add up")
    return columns


def _decode_means(facts: Facts, width: int) -> ColumnMeans:
    means = ColumnMeans(tuple(map(int, facts["totals"])), int(facts["exponent"]))
    require(len(means.totals) == 2 * width and abs(means.exponent) < 2**12, "its means do not fit")
    return means
