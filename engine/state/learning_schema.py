"""Writes and reads what a model needs to go on learning, apart from its points: the "learning" and "last" parts.

What does not fit raises ValueError, KeyError or TypeError.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evermeans.data.keys import KEY_TYPES
from evermeans.data.projection import FeatureStats, Within
from evermeans.increment.budget import Budget
from evermeans.increment.forgetting import Clock
from evermeans.increment.outliers import Review
from evermeans.increment.progress import Progress
from evermeans.increment.refresh import Space
from evermeans.increment.snapshot import NgacSnapshot, Snapshot, StreamSnapshot
from evermeans.kernels.nearest.labels import GONE
from evermeans.kernels.runtime.arrays import WeightedPoints, read_only
from evermeans.settings import AUTO, Settings
from evermeans.shard.results import Changes
from evermeans.solver.relocation import Baseline
from evermeans.solver.stable_ids import IdAnchors
from evermeans.state.parts import Arrays, Facts, Part, record_of, require

COUNTS = ("seed", "increments", "given", "turnover", "removals", "summaries")  # of the progress


def encode_learning(snapshot: Snapshot) -> tuple[Facts, dict[str, Arrays]]:
    """Return the facts and the parts that `decode_learning` reads. A snapshot that only predicts has none."""
    if isinstance(snapshot, StreamSnapshot):
        facts, arrays = _encode_progress(snapshot.progress)
        last = {"labels": snapshot.labels} | _encode_changes(snapshot)
        return {"progress": facts | {"lists_new": snapshot.lists_new}}, {"learning": arrays, "last": last}
    if isinstance(snapshot, NgacSnapshot):
        arrays = {"radii": snapshot.radii} | _encode_early_rows(snapshot.early)
        return {}, {"learning": arrays, "last": {"labels": snapshot.labels}}
    return {}, {}


def decode_learning(settings: Settings, plain: Snapshot, facts: Facts, learning: Part, last: Part) -> Snapshot:
    """Return the snapshot that goes on learning, made from the one that only predicts."""
    shared: dict[str, Any] = plain.plain_fields() | {"labels": last.array("labels", dtype=np.int32)}
    if settings.kind == "NGAC":
        clusters = len(plain.clustering.centers)
        radii = learning.array("radii", clusters, may_be_infinite=True)  # as that of a lone centroid is
        return NgacSnapshot(**shared, radii=radii, early=_decode_early_rows(learning, plain.columns.width))
    require(len(plain.generations) == settings.most_clusters, "it has the wrong number of generations")
    return StreamSnapshot(
        **shared,
        changes=_decode_changes(last),
        progress=_decode_progress(facts["progress"], learning, plain, settings),
        lists_new=bool(facts["progress"]["lists_new"]),
    )


def _encode_early_rows(early: WeightedPoints | None) -> Arrays:
    return {"early_points": early.points.astype(float), "early_weights": early.weights} if early else {}


def _decode_early_rows(arrays: Part, width: int) -> WeightedPoints | None:
    if "early_points" not in arrays:
        return None
    points = read_only(arrays.array("early_points", -1, width))
    return WeightedPoints(points, arrays.array("early_weights", len(points)))


def _encode_changes(snapshot: StreamSnapshot) -> Arrays:
    changes = snapshot.changes
    if changes.keys is not None and snapshot.report.removed:  # no removed key may stay in the state
        changes = changes.where(changes.current != GONE)
    return {name: array for name, array in changes._asdict().items() if array is not None}


def _decode_changes(arrays: Part) -> Changes:
    rows = arrays.array("rows", dtype=np.int64)
    previous, current = (arrays.array(name, len(rows), dtype=np.int32) for name in ("previous", "current"))
    return Changes(rows, arrays.keys(), previous, current)


def _encode_progress(progress: Progress) -> tuple[Facts, Arrays]:
    assert progress.budget
    facts = {name: getattr(progress, name) for name in (*COUNTS, "is_space_fixed", "dropped", "key_type")}
    facts["clock"] = progress.clock._asdict()
    facts["review"] = progress.review._asdict()
    facts["budget"] = None if progress.budget.total == math.inf else progress.budget._asdict()
    records = {
        "baseline": progress.baseline._asdict() if progress.baseline else {},
        "homes": progress.anchors._asdict() if progress.anchors else {},
        "space": _encode_space(progress.space) if progress.space else {},
    }
    arrays: Arrays = {}
    for name, values in records.items():
        arrays |= {f"{name}_{field}": value for field, value in values.items() if isinstance(value, np.ndarray)}
        facts[name] = {field: value for field, value in values.items() if not isinstance(value, np.ndarray)} or None
    return facts, arrays


def _decode_progress(facts: Facts, arrays: Part, plain: Snapshot, settings: Settings) -> Progress:
    require(facts["key_type"] in (None, *KEY_TYPES), "its keys have an unknown type")
    clock = dict(facts["clock"])
    time = clock.pop("time")
    baseline = anchors = None
    if facts["baseline"]:
        baseline = record_of(Baseline, facts["baseline"], errors=arrays.array("baseline_errors"))
    if facts["homes"]:
        centers = arrays.array("homes_centers", -1, plain.clustering.centers.shape[1], has_gaps=True)
        anchors = record_of(IdAnchors, facts["homes"], centers=centers, radii=arrays.array("homes_radii", len(centers)))
    counts: dict[str, Any] = {name: int(facts[name]) for name in COUNTS}
    return Progress(
        **counts,
        key_type=facts["key_type"],
        clock=record_of(Clock, clock, time=None if time is None else int(time)),
        space=_decode_space(facts["space"], arrays, plain.columns.width, settings.pca is not None)
        if facts["space"]
        else None,
        is_space_fixed=bool(plain.projection and facts.get("has_folded", facts.get("is_space_fixed"))),
        baseline=baseline,
        anchors=anchors,
        review=record_of(Review, facts["review"]),
        dropped=float(facts["dropped"]),
        budget=(budget := _decode_budget(facts["budget"], settings)),
        quota=Budget.resolve(settings, budget).quota(settings, plain.columns.width, plain.projection),
    )


def _decode_budget(facts: Facts | None, settings: Settings) -> Budget:
    if not facts:
        return Budget(math.inf, math.inf)
    budget = record_of(Budget, facts)
    is_old_default = "disk" not in facts and settings.memory == AUTO  # which formats 1 to 3 spelt as a size
    return budget._replace(asked=AUTO) if is_old_default else budget


def _encode_space(space: Space) -> dict[str, Any]:
    values = {"peaks": space.peaks, "variances": space.variances, "looked_at": space.looked_at}
    for name, record in ("spread", space.stats), ("within", space.within):
        values |= {f"{name}_{field}": value for field, value in record._asdict().items()} if record else {}
    return values


def _decode_space(facts: Facts, arrays: Part, width: int, has_pca: bool) -> Space:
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
