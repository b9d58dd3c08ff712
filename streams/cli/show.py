"""Carries out `evermeans show`."""

import json
import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from evermeans.errors import ParameterError
from evermeans.estimators.base import Estimator
from evermeans.estimators.load import load
from evermeans.state.folder import MANIFEST, StateFolder
from evermeans.state.schema import encode_parameters
from evermeans.streams.cli.model_options import with_rows
from evermeans.streams.cli.terminal import write_clusters
from evermeans.streams.html_report.headline import headline
from evermeans.streams.writers.files import format_suffix, open_output, refuse_overlap, require_csv
from evermeans.streams.writers.sinks import write_listing

_logger = logging.getLogger("evermeans")


def run_show(folder: Path, output: Path | None, view: str) -> None:
    """Write one view of a saved model: "clusters", "json" or "assignments"."""
    refuse_overlap([], [output], folder)
    if view == "clusters":
        require_csv(output)
    model = load(folder, rows=view == "assignments")
    with open_output(output, is_live=False) as file:
        if view == "json":
            file.write(json.dumps(_description(model, folder), indent=2, allow_nan=False).encode() + b"\n")
        elif view == "assignments":
            model = with_rows(model, folder)
            if model.inner.is_folded:
                raise ParameterError(
                    "rows have been folded into summaries, so not all can be listed. Use label --state."
                )
            write_listing(file, format_suffix(output), model.assignments(stream=True))
        else:
            _logger.info(headline(model))
            write_clusters(model, file, output)


def run_export(folder: Path, target: Path) -> None:
    """Save the model without its rows. It replaces an earlier export there, but never a state that has rows."""
    small = load(folder, rows=False).without_rows()
    state = StateFolder(target)
    with state.locked():
        if "learning" in (state.manifest() or {}).get("parts", {}):
            raise state.error("this holds a state that can still learn. Export to another folder.")
        small.inner.stage(state, replace=True).publish()


def _description(model: Estimator, folder: Path) -> dict[str, Any]:
    assert model.columns_
    parts = (model.cluster_sizes_, model.cluster_radii_, model.generations_, model.cluster_centers_)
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
        "parameters": encode_parameters(model.inner.settings()),
        "columns": model.columns_.feature_names,
        "n_samples_seen": model.n_samples_seen_,
        "n_rows": model.n_rows_,
        "n_clusters": model.n_clusters_,
        "inertia": model.inertia_,
        "exact": model.exact_,
        "clusters": clusters,
        "report": asdict(model.report_),
    }
