"""From what `encoding` made back to a snapshot. Kernels check no bounds, so every shape and type is checked here.

What does not fit raises ValueError, KeyError or TypeError.
"""

import math
from typing import Any, TypeVar, get_type_hints

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evermeans.data.arrow import to_numpy
from evermeans.data.columns import Columns
from evermeans.data.keys import KEY_TYPES
from evermeans.data.missing import ColumnMeans
from evermeans.data.projection import FeatureStats, Projection, Within
from evermeans.estimators.base import Estimator
from evermeans.estimators.kmeans import StreamingKMeans
from evermeans.estimators.ngac import NGAC, NgacSnapshot
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.budget import Budget
from evermeans.increment.forgetting import Clock
from evermeans.increment.history import FIELDS, History
from evermeans.increment.outliers import Review
from evermeans.increment.refresh import Space
from evermeans.increment.snapshot import Progress, Snapshot, StreamSnapshot
from evermeans.kernels.runtime.arrays import WeightedPoints, read_only
from evermeans.parameters import LARGEST_VALUE, MOST_COLUMNS
from evermeans.report import NgacReport, Report
from evermeans.shard.queries import Changes
from evermeans.solver.lloyd import Clustering
from evermeans.solver.relocation import Baseline
from evermeans.solver.stable_ids import IdAnchors
from evermeans.state.encoding import COUNTS, Facts

ESTIMATORS: dict[str, type[Estimator]] = {"StreamingKMeans": StreamingKMeans, "NGAC": NGAC}
Record = TypeVar("Record")


class Part:
    """The arrays of one file."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._arrays = {name: column.flatten() for name, column in zip(batch.schema.names, batch.columns, strict=True)}

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def array(
        self, name: str, *shape: int, dtype: type = np.float64, has_gaps: bool = False, may_be_infinite: bool = False
    ) -> NDArray[Any]:
        array: NDArray[Any] = to_numpy(self._arrays[name], 0).astype(dtype, casting="no").reshape(shape or -1)
        _require(
            (may_be_infinite or not np.isinf(array).any()) and (has_gaps or not np.isnan(array).any()),
            f"{name} is not finite",
        )
        return array

    def keys(self) -> pa.Array | None:
        keys = self._arrays.get("keys")
        return None if keys is None else pa.concat_arrays([keys.cast(pa.large_string())])


def decode_model(kind: str, facts: Facts, model: Part) -> tuple[Estimator, Snapshot]:
    """An estimator that has learnt nothing, and the snapshot that it needs to predict."""
    given = facts["columns"]
    columns = Columns(int(given["width"]), tuple(map(str, given["names"])), tuple(given["lengths"]))
    width, parameters = columns.width, dict(facts["parameters"])
    named = sum(1 if length is None else int(length) for length in columns.lengths) if columns.names else width
    _require(
        0 < width == named <= MOST_COLUMNS and len(columns.names) == len(columns.lengths), "its columns do not add up"
    )
    parameters["init"] = parameters["init"] or model.array("init", -1, width)
    estimator = ESTIMATORS[kind](**parameters)
    estimator.check_parameters()

    projection = None
    if estimator.scale or estimator.pca:
        axes = model.array("axes", width, -1) if estimator.pca else None
        mean, scales, remainder = (model.array(name, width) for name in ("mean", "scales", "remainder"))
        projection = Projection(mean, scales, axes, estimator.is_spherical, remainder)
        _require(projection.width > 0 and (scales > 0).all(), "its projection is empty")
    centers = model.array("centers", -1, projection.width if projection else width, has_gaps=True)
    masses, errors = model.array("masses", len(centers)), model.array("errors", len(centers))
    generations, gaps = model.array("generations", dtype=np.int64), np.isnan(centers)
    _require(0 < len(centers) <= len(generations) <= estimator.most_clusters, "it has the wrong number of centres")
    _require(
        (gaps == gaps[:, :1]).all() and not (np.abs(centers) > LARGEST_VALUE).any(), "its centres are out of range"
    )
    _require((masses >= 0).all() and (errors >= 0).all() and facts["weight_unit"] > 0, "its sizes are out of range")

    means, report = facts["means"], dict(facts["report"])
    means = means and ColumnMeans(tuple(map(int, means["totals"])), int(means["exponent"]))
    _require(not means or (len(means.totals) == 2 * width and abs(means.exponent) < 2**12), "its means do not fit")
    extras = {
        "relocated": tuple(map(int, report.pop("relocated"))),
        "scores": {int(k): float(v) for k, v in report.pop("scores")},
    }
    number = facts["batch_number"]
    return estimator, Snapshot(
        lasting=estimator.lasting_parameters,
        columns=columns,
        projection=projection,
        clustering=Clustering(centers, masses, errors, bool(facts["exact"])),
        generations=generations,
        means=means,
        seen=int(facts["seen"]),
        rows=int(facts["rows"]),
        weighted=bool(facts["weighted"]),
        weight_unit=float(facts["weight_unit"]),
        labels=np.empty(0, np.int32),
        report=_record(NgacReport if kind == "NGAC" else Report, report, **extras),
        history=History.of(int(facts["history_stride"]), model.array("history", -1, len(FIELDS))),
        batch_ids=BatchIds(None if number is None else int(number)),
    )


def decode_learning(estimator: Estimator, plain: Snapshot, facts: Facts, learning: Part, last: Part) -> Snapshot:
    """The snapshot that goes on learning."""
    shared = plain.plain_fields()
    shared["labels"], clusters = last.array("labels", dtype=np.int32), len(plain.clustering.centers)
    if isinstance(estimator, NGAC):
        early = None
        if "early_points" in learning:
            points = read_only(learning.array("early_points", -1, plain.columns.width))
            early = WeightedPoints(points, learning.array("early_weights", len(points)))
        radii = learning.array("radii", clusters, may_be_infinite=True)  # as that of a lone centroid is
        return NgacSnapshot(**shared, radii=radii, early=early)
    _require(len(plain.generations) == estimator.most_clusters, "it has the wrong number of generations")
    rows, keys = last.array("rows", dtype=np.int64), last.keys()
    changes = Changes(rows, keys, *(last.array(name, len(rows), dtype=np.int32) for name in ("previous", "current")))
    progress = _progress(facts["progress"], learning, plain, has_pca=estimator.pca is not None)
    return StreamSnapshot(**shared, progress=progress, changes=changes, lists_new=bool(facts["progress"]["lists_new"]))


def _progress(facts: Facts, arrays: Part, plain: Snapshot, has_pca: bool) -> Progress:
    _require(facts["key_type"] in (None, *KEY_TYPES), "its keys have an unknown type")
    clock, width = dict(facts["clock"]), plain.columns.width
    time = clock.pop("time")
    progress = Progress(
        **{name: int(facts[name]) for name in COUNTS},  # type: ignore[arg-type]
        is_space_fixed=bool(plain.projection and facts.get("has_folded", facts.get("is_space_fixed"))),
        dropped=float(facts["dropped"]),
        key_type=facts["key_type"],
        budget=_record(Budget, facts["budget"]) if facts["budget"] else Budget(math.inf, math.inf),
        clock=_record(Clock, clock, time=None if time is None else int(time)),
        review=_record(Review, facts["review"]),
    )
    if facts["baseline"]:
        progress.baseline = _record(Baseline, facts["baseline"], errors=arrays.array("baseline_errors"))
    if facts["homes"]:
        centers = arrays.array("homes_centers", -1, plain.clustering.centers.shape[1], has_gaps=True)
        progress.anchors = _record(
            IdAnchors, facts["homes"], centers=centers, radii=arrays.array("homes_radii", len(centers))
        )
    if facts["space"]:
        progress.space = _space(facts["space"], arrays, width, has_pca)
    return progress


def _space(facts: Facts, arrays: Part, width: int, has_pca: bool) -> Space:
    if "spread_weight" not in facts:  # formats 1 and 2 have sums that lag the rows, or none
        return Space()

    def sums(name: str) -> NDArray[Any]:
        return arrays.array(f"space_{name}", *([width * has_pca, width] if name.endswith("products") else [width]))

    origin, totals, squares, products = (sums(f"spread_{name}") for name in ("origin", "sums", "squares", "products"))
    stats = FeatureStats(
        float(facts["spread_weight"]), origin, totals, squares, products, float(facts["spread_scatter"])
    )
    within = Within(sums("within_squares"), sums("within_products")) if "space_within_squares" in arrays else None
    return Space(stats, within, arrays.array("space_peaks", width + 1), sums("variances"), int(facts["looked_at"]))


def _record(kind: type[Record], numbers: Facts, **others: Any) -> Record:
    """Each number as the type that its field has."""
    types = get_type_hints(kind)
    _require(all(types[name] in (int, float, bool) for name in numbers), f"its {kind.__name__.lower()} does not fit")
    return kind(**{name: types[name](value) for name, value in numbers.items()}, **others)


def _require(condition: Any, cause: str) -> None:
    if not condition:
        raise ValueError(cause)
