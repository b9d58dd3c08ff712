"""Opens a saved state. It takes no lock, and sees one whole checkpoint even while a writer makes the next."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from evermeans.batch_ids import BatchIds
from evermeans.block import COLUMN_TYPES
from evermeans.decoding import Part, decode_learning, decode_model
from evermeans.errors import StateError
from evermeans.estimator import Estimator
from evermeans.model import Model
from evermeans.segments import read_lane
from evermeans.snapshot import StreamSnapshot
from evermeans.state_folder import MANIFEST, Manifest, StateFolder, entries_of
from evermeans.stock import Stock


def load(folder: str | os.PathLike[str], *, rows: bool = True) -> Any:
    """The model that was saved there. With `rows=False` it only predicts, and its rows are not read."""
    state = StateFolder(folder)
    manifest = state.manifest()
    while True:
        if manifest is None or "model" not in manifest:
            raise state.error("there is no saved state here.")
        with _blaming(state, MANIFEST):
            entries = entries_of(manifest) if rows else [manifest["parts"]["model"]]
            try:
                files = {entry["name"]: state.open(entry) for entry in entries}
                break
            except StateError:
                if manifest == (manifest := state.manifest()):  # else a writer has moved on meanwhile
                    raise
    with _blaming(state, MANIFEST):
        return _restored(state, manifest, files, rows)


def _restored(folder: StateFolder, manifest: Manifest, files: dict[str, pa.Buffer], rows: bool) -> Estimator:
    def read(entry: dict[str, Any]) -> Part:
        return Part(folder.read(entry, files.pop(entry["name"])))

    parts = manifest["parts"]
    estimator, snapshot = decode_model(manifest["kind"], manifest["model"], read(parts["model"]))
    model = estimator._model
    model.snapshot, model.batches, model.notes = snapshot, int(manifest["batches"]), dict(manifest["notes"])
    if rows or "learning" not in parts:
        model.lineage, model.checkpoints = (
            str(manifest["lineage"]),
            {str(folder.path.resolve()): [manifest["checkpoint"]]},
        )
    if rows and "learning" in parts:
        chunks = tuple(read(entry).array("digests", dtype=np.uint8).tobytes() for entry in manifest["batch_ids"])
        snapshot.batch_ids, learning = BatchIds(snapshot.batch_ids.number, chunks), read(parts["learning"])
        model.snapshot = snapshot = decode_learning(
            estimator, snapshot, manifest["model"], learning, read(parts["last"])
        )
        if isinstance(model, Model) and isinstance(snapshot, StreamSnapshot):
            (lane,) = manifest["lanes"]
            layout, centers = _checked_layout(lane["layout"], snapshot), snapshot.clustering.centers
            blocks = read_lane(
                folder,
                lane,
                files,
                snapshot.columns.width if "inputs" in layout else len(centers[0]),
                estimator._threads(),
            )
            model.restock(Stock(layout, blocks, learning.array("held", dtype=np.int64)), estimator._threads())
            with model.in_step() as (_, shard):
                if not (snapshot.is_empty or np.array_equal(shard.moments.means()[0], snapshot.clustering.masses)):
                    raise folder.damage("", "its rows do not add up to its clusters")
    return estimator


def _checked_layout(layout: dict[str, str], snapshot: StreamSnapshot) -> dict[str, str]:
    source = "inputs" if snapshot.projection and not snapshot.progress.has_folded else "points"
    dtypes = {name: np.dtype(kind).name for name, kind in COLUMN_TYPES.items()}
    if layout[source] not in ("float32", "float64") or any(
        dtypes[name] != layout[name] for name in layout.keys() - {source}
    ):
        raise ValueError("its rows have the wrong columns")
    return layout


@contextmanager
def _blaming(folder: StateFolder, name: str) -> Iterator[None]:
    try:
        yield
    except StateError:
        raise
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError, pa.ArrowException) as error:
        raise folder.damage(name, f"{error} is missing" if isinstance(error, KeyError) else error) from error
