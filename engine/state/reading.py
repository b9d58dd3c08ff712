"""Opens a saved state. It takes no lock, and sees one whole checkpoint even while a writer makes the next."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from evermeans.data.block import COLUMN_TYPES
from evermeans.data.row_types import ROW_DTYPES
from evermeans.errors import MissingExtraError, ShardError, StateError
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.snapshot import StreamSnapshot
from evermeans.state import key_tables
from evermeans.state.folder import MANIFEST, Entry, Manifest, StateFolder, entries_of
from evermeans.state.learning_schema import decode_learning
from evermeans.state.model_record import ModelRecord
from evermeans.state.parts import Part, require
from evermeans.state.schema import decode_model
from evermeans.state.segments import SavedRows


def read_state(folder: StateFolder, with_rows: bool) -> tuple[ModelRecord, dict[str, pa.Buffer]]:
    """Return what the folder holds, and its files of points, which are open but not read yet.

    Without rows, it reads only what predicting needs.
    """
    manifest = folder.manifest()
    while True:
        if manifest is None or "model" not in manifest:
            raise folder.error("there is no saved state here.")
        with reporting_damage(folder):
            entries = entries_of(manifest) if with_rows else [manifest["parts"]["model"]]
            try:
                files = {entry["name"]: folder.open(entry) for entry in entries}
            except StateError:
                if manifest == (manifest := folder.manifest()):
                    raise
                continue  # a writer has moved on meanwhile
            return _decode(folder, manifest, files, with_rows), files


@contextmanager
def reporting_damage(folder: StateFolder) -> Iterator[None]:
    """Turn the errors that come of a manifest whose contents do not fit into a StateError."""
    try:
        yield
    except (StateError, ShardError, MissingExtraError, MemoryError):  # Arrow's MemoryError is an ArrowException too
        raise
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError, pa.ArrowException) as error:
        raise folder.damage(MANIFEST, f"{error} is missing" if isinstance(error, KeyError) else error) from error


def _decode(folder: StateFolder, manifest: Manifest, files: dict[str, pa.Buffer], with_rows: bool) -> ModelRecord:
    def read(entry: Entry) -> Part:
        return Part(folder.read(entry, files.pop(entry["name"])))

    parts = manifest["parts"]
    settings, snapshot = decode_model(manifest["kind"], manifest["model"], read(parts["model"]))
    record = ModelRecord(settings, snapshot, int(manifest["batches"]), dict(manifest["notes"]), None, {}, None)
    if "learning" in parts and not with_rows:  # such a model may not take the whole state's place
        return record
    checkpoints = {str(folder.path.resolve()): [manifest["checkpoint"]]}
    record = record._replace(lineage=str(manifest["lineage"]), checkpoints=checkpoints)
    if "learning" not in parts:
        return record

    chunks = tuple(read(entry).array("digests", dtype=np.uint8).tobytes() for entry in manifest["batch_ids"])
    snapshot.batch_ids = BatchIds(snapshot.batch_ids.number, chunks)
    learning = read(parts["learning"])
    snapshot = decode_learning(settings, snapshot, manifest["model"], learning, read(parts["last"]))
    if not isinstance(snapshot, StreamSnapshot):
        return record._replace(snapshot=snapshot)

    record.notes[key_tables.TABLES] = key_tables.read(parts, folder, files)
    for lane in manifest["lanes"]:
        _check_layout(lane["layout"], snapshot)
    held = learning.array("held", dtype=np.int64)
    require((np.diff(held, prepend=-1) > 0).all(), "its held rows are out of order")
    rows = SavedRows(StateFolder(folder.path.resolve()), manifest["lanes"], held, snapshot.clustering)
    return record._replace(snapshot=snapshot, saved_rows=rows)


def _check_layout(layout: dict[str, str], snapshot: StreamSnapshot) -> None:
    source = "inputs" if snapshot.projection and not snapshot.progress.is_space_fixed else "points"
    dtypes = {name: np.dtype(kind).name for name, kind in COLUMN_TYPES.items()}
    fits = layout[source] in ROW_DTYPES and all(dtypes[name] == layout[name] for name in layout.keys() - {source})
    require(fits, "its rows have the wrong columns")
