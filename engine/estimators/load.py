"""Opens a saved state. It takes no lock, and sees one whole checkpoint even while a writer makes the next."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from evermeans.data.block import COLUMN_TYPES
from evermeans.errors import MissingExtraError, ShardError, StateError
from evermeans.estimators.backend import Backend, SavedRows, make_room
from evermeans.estimators.base import Estimator
from evermeans.estimators.kmeans import StreamingKMeans
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.snapshot import StreamSnapshot
from evermeans.state import key_tables
from evermeans.state.decoding import Part, decode_learning, decode_model
from evermeans.state.folder import MANIFEST, Manifest, StateFolder, entries_of


def load(folder: str | os.PathLike[str], *, rows: bool = True, shards: int | None = None) -> Any:
    """The model that was saved there, with its rows in this process or on that many Ray actors.

    With `rows=False` it only predicts, and its rows are not read.
    """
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
        part = Part(state.read(entry := manifest["parts"]["model"], files.pop(entry["name"])))
        estimator, snapshot = decode_model(manifest["kind"], manifest["model"], part)
    estimator._model.snapshot = snapshot
    if shards is not None:
        estimator.set_params(shards=shards).check_parameters()
    with _blaming(state, MANIFEST):
        _restore(estimator, state, manifest, files, rows)
    return estimator


def _restore(
    estimator: Estimator, folder: StateFolder, manifest: Manifest, files: dict[str, pa.Buffer], rows: bool
) -> None:
    def read(entry: dict[str, Any]) -> Part:
        return Part(folder.read(entry, files.pop(entry["name"])))

    parts, snapshot = manifest["parts"], estimator._snapshot
    model = estimator._model
    model.batches, model.notes = int(manifest["batches"]), dict(manifest["notes"])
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
        if isinstance(estimator, StreamingKMeans) and isinstance(snapshot, StreamSnapshot):
            model = estimator._model
            model.notes[key_tables.TABLES] = key_tables.read(parts, folder, files)
            for lane in manifest["lanes"]:
                _check_layout(lane["layout"], snapshot)
            held = learning.array("held", dtype=np.int64)
            saved = SavedRows(StateFolder(folder.path.resolve()), manifest["lanes"], held, snapshot.clustering)
            model.backend = Backend(estimator.shards, estimator.n_threads)
            model.shard = model.backend.loaded(saved, snapshot, files)
            make_room(estimator, model.shard, snapshot, len(saved.lanes))


def _check_layout(layout: dict[str, str], snapshot: StreamSnapshot) -> None:
    source = "inputs" if snapshot.projection and not snapshot.progress.is_space_fixed else "points"
    dtypes = {name: np.dtype(kind).name for name, kind in COLUMN_TYPES.items()}
    if layout[source] not in ("float32", "float64") or any(
        dtypes[name] != layout[name] for name in layout.keys() - {source}
    ):
        raise ValueError("its rows have the wrong columns")


@contextmanager
def _blaming(folder: StateFolder, name: str) -> Iterator[None]:
    try:
        yield
    except (StateError, ShardError, MissingExtraError, MemoryError):  # Arrow's MemoryError is an ArrowException too
        raise
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError, pa.ArrowException) as error:
        raise folder.damage(name, f"{error} is missing" if isinstance(error, KeyError) else error) from error
