"""Opens a saved state. It takes no lock, and sees one whole checkpoint even while a writer makes the next."""

from collections.abc import Callable

import numpy as np

from evermeans.data.block import COLUMN_TYPES
from evermeans.data.row_types import ROW_DTYPES
from evermeans.errors import StateError
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.snapshot import StreamSnapshot
from evermeans.state import key_tables
from evermeans.state.folder import Entry, Manifest, StateFolder, reporting_damage
from evermeans.state.lanes import SavedRows
from evermeans.state.learning_schema import decode_learning
from evermeans.state.model_record import ModelRecord
from evermeans.state.parts import Part, require
from evermeans.state.schema import decode_model


def read_state[Result](folder: StateFolder, with_rows: bool, take: Callable[[ModelRecord], Result]) -> Result:
    """Return what `take` makes of the folder's record. It is called again if a writer deletes files that it needs.

    Without rows, it reads only what predicting needs.
    """
    manifest = folder.manifest()
    while True:
        if manifest is None or "model" not in manifest:
            raise folder.error("there is no saved state here.")
        try:
            with reporting_damage(folder):
                record = _decode(folder, manifest, with_rows)
            return take(record)
        except StateError:
            if manifest == (manifest := folder.manifest()):
                raise


def _decode(folder: StateFolder, manifest: Manifest, with_rows: bool) -> ModelRecord:
    def read(entry: Entry) -> Part:
        return Part(folder.read(entry))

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

    record.notes[key_tables.TABLES] = key_tables.read(parts, folder)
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
