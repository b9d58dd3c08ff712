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
from evermeans.increment.budget import listing_quota
from evermeans.increment.snapshot import StreamSnapshot
from evermeans.shard.protocol import Shard
from evermeans.state import key_tables
from evermeans.state.folder import Entry, Manifest, StateFolder, entries_of
from evermeans.state.lanes import SavedRows, write_lane
from evermeans.state.learning_schema import encode_learning
from evermeans.state.model_record import ModelRecord
from evermeans.state.parts import as_batch
from evermeans.state.schema import encode_model


class Checkpoint(NamedTuple):
    """This checkpoint's files are written. The folder's lock must be held from `stage` until `publish` has returned."""

    folder: StateFolder
    manifest: Manifest
    previous: Manifest
    is_ours: bool  # whether the model came from the previous one
    rows: SavedRows | None
    on_published: Callable[[SavedRows], None]
    frees_cache: bool  # of the new files' pages, so that the next checkpoint can reuse those

    @property
    def tokens(self) -> dict[str, list[str]]:
        """Return what a model may take for its own in this folder: both checkpoints, since the switch may yet fail."""
        earlier = [self.previous["checkpoint"]] if self.is_ours else []
        return {str(self.folder.path.resolve()): [*earlier, self.manifest["checkpoint"]]}

    def publish(self) -> None:
        """Make it the folder's state."""
        old_files = {entry["name"] for entry in entries_of(self.previous)}
        try:
            new_files = [entry["name"] for entry in entries_of(self.manifest) if entry["name"] not in old_files]
            self.folder.publish(self.manifest, new_files, self.frees_cache)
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
    is_last: bool,
) -> Checkpoint:
    """Write the files of a checkpoint. A state there that the model does not continue is refused, unless `replace`.

    With `lists_removals`, the key tables keep removed keys, for a list of changes that has yet to name them. Unless it
    `is_last`, the same run will soon make another.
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
    for entry in entries_of(previous) if is_last or not is_ours else ():
        with folder.opened(entry):  # which refuses one that is missing or cut off
            pass
    folder.state_id = previous["id"]
    try:
        rows, will_be_read = None, False
        if shard:
            continued = previous if is_ours and previous["lineage"] == record.lineage else None
            rows, will_be_read = _write_rows(folder, record, shard, continued, lists_removals, is_last)
        manifest = _write_parts(folder, previous, record, rows)
        return Checkpoint(
            folder, manifest, previous, is_ours, rows, on_published, frees_cache=not (is_last or will_be_read)
        )
    except BaseException:
        _clear_up(folder, previous)
        raise


def _write_rows(
    folder: StateFolder,
    record: ModelRecord,
    shard: Shard,
    continued: Manifest | None,
    lists_removals: bool,
    is_last: bool,
) -> tuple[SavedRows, bool]:
    """Write the points, or mostly just the new ones. Return where they are, and whether they will be read there."""
    snapshot = record.snapshot
    assert isinstance(snapshot, StreamSnapshot)
    has_removed = not continued or continued["model"]["progress"]["removals"] != snapshot.progress.removals
    if has_removed and not lists_removals:
        key_tables.drop_removed_keys(
            record.notes, shard, listing_quota(record.settings, snapshot.progress.budget).memory
        )
    written = shard.in_each_place(partial(write_lane, folder, continued["lanes"] if continued else [], is_last))
    lanes = [some.lane for some in written]
    rows = SavedRows(StateFolder(folder.path.resolve()), lanes, shard.held_rows().rows, snapshot.clustering)
    return rows, any(some.will_be_read for some in written)


def _write_parts(folder: StateFolder, previous: Manifest, record: ModelRecord, rows: SavedRows | None) -> Manifest:
    """Write all but the points, and return the manifest that names everything."""
    facts, arrays = encode_model(record.settings, record.snapshot)
    learning_facts, parts = encode_learning(record.snapshot)
    manifest = {
        "id": previous["id"],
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
    entries = {kind: folder.write(kind, as_batch(part)) for kind, part in ({"model": arrays} | parts).items()}
    manifest["parts"] = entries | key_tables.write(notes.pop(key_tables.TABLES, {}), folder, previous)
    known: dict[str, Entry] = {entry["of"]: entry for entry in previous.get("batch_ids", ())}
    manifest["batch_ids"] = [
        known.get(digest := xxhash.xxh3_128_hexdigest(chunk))
        or folder.write("ids", as_batch({"digests": np.frombuffer(chunk, np.uint8)})) | {"of": digest}
        for chunk in record.snapshot.batch_ids.chunks
    ]
    return manifest | {"notes": copy.deepcopy(notes)}


def _clear_up(folder: StateFolder, previous: Manifest) -> None:
    """Give a full disk its room back after a failure. If the switch was made, both sets of files stay."""
    with suppress(OSError, StateError):
        if folder.manifest() == previous:
            folder.delete_unused(previous)
