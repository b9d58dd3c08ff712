"""What `evermeans show`, `merge` and `report` do with saved states."""

import json
import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from evermeans.errors import ParameterError
from evermeans.estimators.base import Estimator
from evermeans.estimators.kmeans import StreamingKMeans
from evermeans.estimators.load import load
from evermeans.state.checkpoint import stage
from evermeans.state.encoding import encode
from evermeans.state.folder import MANIFEST, StateFolder
from evermeans.streams.cli.summary import headline
from evermeans.streams.cli.terminal import write_clusters
from evermeans.streams.resume.ledger_merging import merge_ledgers, share_inputs
from evermeans.streams.writers.files import format_suffix, open_output, refuse_overlap, require_csv
from evermeans.streams.writers.sinks import write_listing

_logger = logging.getLogger("evermeans")


def show(folder: Path, output: Path | None, view: str) -> None:
    refuse_overlap([], [output], folder)
    if view == "clusters":
        require_csv(output)
    model = load(folder, rows=view == "assignments")
    with open_output(output, is_live=False) as file:
        if view == "json":
            file.write(json.dumps(_description(model, folder), indent=2, allow_nan=False).encode() + b"\n")
        elif view == "assignments":
            if _with_rows(model, folder)._snapshot.progress.summaries:  # type: ignore[attr-defined]
                raise ParameterError(
                    "rows have been folded into summaries, so not all can be listed. Use label --state."
                )
            write_listing(file, format_suffix(output), model.assignments())
        else:
            _logger.info(headline(model))
            write_clusters(model, file, output)


def export(folder: Path, target: Path) -> None:
    """It replaces an earlier export there, but never a state that has rows."""
    small, state = load(folder, rows=False).without_rows(), StateFolder(target)
    with state.locked():
        if "learning" in (state.manifest() or {}).get("parts", {}):
            raise state.error("this holds a state that can still learn. Export to another folder.")
        stage(small, state, replace=True).publish()


def merge(folders: list[Path], target: Path) -> None:
    """Into a new state, or in place of the first."""
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise ParameterError("a state is named twice, so its rows would count twice.")
    for folder in folders:
        load(folder, rows=False)  # before a folder is made
    state = StateFolder(target)
    if target.resolve() != folders[0].resolve() and state.has_model():
        raise state.error("this holds a state already. To merge into it, name it first; or choose a new folder.")
    with state.locked():
        model = _with_rows(load(folders[0]), folders[0])
        notes = model._model.notes
        for folder in folders[1:]:
            other = _with_rows(load(folder), folder)
            theirs, ours = ({some.lineage, *some.notes.get("merged", ())} for some in (other._model, model._model))
            if model.key is None and (theirs & ours or share_inputs(notes, other._model.notes)):
                raise StateFolder(folder).error("this state shares rows with those before it, which would count twice.")
            try:
                model.merge(other)
            except ParameterError as error:
                raise StateFolder(folder).error(str(error)) from None
            notes["merged"] = sorted(theirs | ours)
            merge_ledgers(notes, other._model.notes)
        stage(model, state).publish()
    _logger.info(headline(model))
    with open_output(None, is_live=False) as file:
        write_clusters(model, file, None)


def report(folder: Path, output: Path | None) -> None:
    from evermeans.streams.html_report.page import page

    refuse_overlap([], [output], folder)
    with open_output(output, is_live=False) as file:
        file.write(page(load(folder), folder.resolve().name).encode())


def _with_rows(model: Estimator, folder: Path) -> StreamingKMeans:
    if not (isinstance(model, StreamingKMeans) and model._model.shard):
        raise StateFolder(folder).error("this model keeps no rows.")
    return model


def _description(model: Estimator, folder: Path) -> dict[str, Any]:
    snapshot, parts = (
        model._snapshot,
        (model.cluster_sizes_, model.cluster_radii_, model.generations_, model.cluster_centers_),
    )
    clusters = [
        {"cluster": cluster, "size": size, "radius": radius, "generation": generation, "center": center}
        for cluster, (size, radius, generation, center) in enumerate(
            zip(*(part.tolist() for part in parts), strict=True)
        )
        if not math.isnan(center[0])
    ]
    return {
        "format": json.loads((folder / MANIFEST).read_bytes())["format"],
        "estimator": type(model).__name__,
        "parameters": encode(model, snapshot)[0]["parameters"],
        "columns": snapshot.columns.feature_names,
        "n_samples_seen": model.n_samples_seen_,
        "n_rows": model.n_rows_,
        "n_clusters": model.n_clusters_,
        "inertia": model.inertia_,
        "exact": model.exact_,
        "clusters": clusters,
        "report": asdict(model.report_),
    }
