"""Writes a checkpoint in two steps: its files, while no increment runs; and then, at leisure, its manifest."""

import copy
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import xxhash

from evermeans.errors import StateError
from evermeans.increment.snapshot import StreamSnapshot
from evermeans.shard.protocol import Shard
from evermeans.state import key_tables
from evermeans.state.folder import Entry, Manifest, StateFolder, entries_of
from evermeans.state.learning_schema import encode_learning
from evermeans.state.model_record import ModelRecord
from evermeans.state.parts import as_batch
from evermeans.state.schema import encode_model
from evermeans.state.segments import Lane, SavedRows, write_lane


class Checkpoint(NamedTuple):
    """This checkpoint's files are written. The folder's lock must be held from `stage` until `publish` has returned."""

    folder: StateFolder
    manifest: Manifest
    previous: Manifest
    rows: SavedRows | None
    on_published: Callable[[SavedRows], None]

    @property
    def tokens(self) -> dict[str, list[str]]:
        """Return what a model may take for its own in this folder: both checkpoints, since the switch may yet fail."""
        return {str(self.folder.path.resolve()): [self.previous.get("checkpoint", ""), self.manifest["checkpoint"]]}

    def publish(self, frees_cache: bool = False) -> None:
        """Make it the folder's state. Mid-run, freeing the files' cached pages lets the next checkpoint reuse them."""
        old_files = {entry["name"] for entry in entries_of(self.previous)}
        try:
            new_files = [entry["name"] for entry in entries_of(self.manifest) if entry["name"] not in old_files]
            self.folder.publish(self.manifest, new_files, frees_cache)
        except BaseException:
            _clear_up(self.folder, self.previous)
            raise
        if self.rows:
            self.on_published(self.rows)
        self.folder.delete_unused(self.manifest)


def stage(
    folder: StateFolder,
    record: ModelRecord,
    shard: Shard | None,
    on_published: Callable[[SavedRows], None],
    replace: bool,
    lists_removals: bool,
) -> Checkpoint:
    """Write the files of a checkpoint. A state there that the model does not continue is refused, unless `replace`.

    With `lists_removals`, the key tables keep removed keys, for a list of changes that has yet to name them.
    """
    if (previous := folder.manifest()) is None:
        # So that files which a crash leaves behind are known as this state's own.
        folder.publish(previous := {"id": secrets.token_hex(6)}, [])
    is_ours = any(previous.get("checkpoint") in tokens for tokens in record.checkpoints.values())
    if "model" in previous and not (is_ours or replace):
        raise folder.error(
            "this holds a state that the model does not continue: another model's, or a newer checkpoint. "
            "Load that, save to another folder, or pass replace=True."
        )
    for entry in entries_of(previous):
        folder.open(entry)
    try:
        rows = None
        if shard:
            continued = previous if is_ours and previous["lineage"] == record.lineage else None
            rows = _write_rows(folder, previous["id"], record, shard, continued, lists_removals)
        return Checkpoint(folder, _write_parts(folder, previous, record, rows), previous, rows, on_published)
    except BaseException:
        _clear_up(folder, previous)
        raise


def _write_rows(
    folder: StateFolder,
    state_id: str,
    record: ModelRecord,
    shard: Shard,
    continued: Manifest | None,
    lists_removals: bool,
) -> SavedRows:
    """Write the points. Where the model continues a checkpoint, that is mostly just the new ones."""
    assert isinstance(record.snapshot, StreamSnapshot)
    progress = record.snapshot.progress
    earlier = continued["model"]["progress"] if continued else {}
    lanes: list[Lane] = continued["lanes"] if continued and earlier["era"] == progress.era else []
    are_own_lanes = record.saved_rows and record.saved_rows.lanes == lanes
    if len(lanes) != shard.places or (len(lanes) > 1 and not are_own_lanes):
        lanes = []  # these shards share the rows out in another way
    purges = earlier.get("removals") != progress.removals
    if purges and not lists_removals:
        key_tables.drop_removed_keys(record.notes, shard)
    lanes = shard.write(partial(write_lane, folder, state_id, lanes, progress.given, purges))
    return SavedRows(StateFolder(folder.path.resolve()), lanes, shard.held_rows().rows, record.snapshot.clustering)


def _write_parts(folder: StateFolder, previous: Manifest, record: ModelRecord, rows: SavedRows | None) -> Manifest:
    """Write all but the points, and return the manifest that names everything."""
    state_id = previous["id"]
    facts, arrays = encode_model(record.settings, record.snapshot)
    learning_facts, parts = encode_learning(record.snapshot)
    manifest = {
        "id": state_id,
        "checkpoint": secrets.token_hex(8),
        "lineage": record.lineage,
        "batches": record.batches,
        "kind": record.settings.kind,
        "model": facts | learning_facts,
    }
    if rows:
        manifest["lanes"] = rows.lanes
        parts["learning"]["held"] = rows.held
    notes = dict(record.notes)
    entries = {kind: folder.write(state_id, kind, as_batch(part)) for kind, part in ({"model": arrays} | parts).items()}
    manifest["parts"] = entries | key_tables.write(notes.pop(key_tables.TABLES, {}), folder, previous)
    known: dict[str, Entry] = {entry["of"]: entry for entry in previous.get("batch_ids", ())}
    manifest["batch_ids"] = [
        known.get(digest := xxhash.xxh3_128_hexdigest(chunk))
        or folder.write(state_id, "ids", as_batch({"digests": np.frombuffer(chunk, np.uint8)})) | {"of": digest}
        for chunk in record.snapshot.batch_ids.chunks
    ]
    return manifest | {"notes": copy.deepcopy(notes)}


def _clear_up(folder: StateFolder, previous: Manifest) -> None:
    """Give a full disk its room back after a failure. If the switch was made, both sets of files stay."""
    with suppress(OSError, StateError):
        if folder.manifest() == previous:
            folder.delete_unused(previous)
