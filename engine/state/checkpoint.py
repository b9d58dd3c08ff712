"""Writes a checkpoint in two steps: its files, while no increment runs; and then, at leisure, its manifest."""

import copy
import os
import secrets
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
import xxhash

from evermeans.errors import StateError
from evermeans.estimators.backend import Backend, SavedRows
from evermeans.estimators.base import Estimator
from evermeans.estimators.learner import Learner
from evermeans.estimators.model import Model
from evermeans.estimators.ngac import NGAC
from evermeans.increment.snapshot import Snapshot, StreamSnapshot
from evermeans.shard import queries
from evermeans.shard.local import LocalShard
from evermeans.state import key_tables
from evermeans.state.encoding import as_batch, encode
from evermeans.state.folder import Entry, Manifest, StateFolder, entries_of
from evermeans.state.segments import Lane, LaneWriter


class Checkpoint(NamedTuple):
    """One whose files are written. The folder's lock must be held from `stage` until `publish` has returned."""

    folder: StateFolder
    manifest: Manifest
    previous: Manifest
    written: tuple[Backend, SavedRows] | None  # whose rows it has, and where

    def publish(self, frees_cache: bool = False) -> None:
        """Mid-run, freeing the files' cached pages lets the next checkpoint reuse them."""
        old_files = {entry["name"] for entry in entries_of(self.previous)}
        try:
            new_files = [entry["name"] for entry in entries_of(self.manifest) if entry["name"] not in old_files]
            self.folder.publish(self.manifest, new_files, frees_cache)
        except BaseException:
            _clear_up(self.folder, self.previous)
            raise
        if self.written:
            backend, rows = self.written
            backend.saved = rows
        self.folder.delete_unused(self.manifest)


def save(estimator: Estimator, path: str | os.PathLike[str], replace: bool) -> None:
    _ = estimator._snapshot  # before a folder is made for a model that has learnt nothing
    with (folder := StateFolder(path)).locked():
        stage(estimator, folder, replace).publish()


def stage(estimator: Estimator, folder: StateFolder, replace: bool = False, lists_removals: bool = False) -> Checkpoint:
    """With `lists_removals`, the key tables keep removed keys, for a list of changes that has yet to name them."""
    model, place = estimator._model, str(folder.path.resolve())
    with model.lock:
        snapshot = model.published
        estimator.check_parameters()
        estimator.check_unchanged(snapshot.lasting)
        if (previous := folder.manifest()) is None:
            # So that files which a crash leaves behind are known as this state's own.
            folder.publish(previous := {"id": secrets.token_hex(6)}, [])
        is_ours = any(previous.get("checkpoint") in tokens for tokens in model.checkpoints.values())
        if "model" in previous and not (is_ours or replace):
            raise folder.error(
                "this holds a state that the model does not continue: another model's, or a newer checkpoint. "
                "Load that, save to another folder, or pass replace=True."
            )
        for entry in entries_of(previous):
            folder.open(entry)
        try:
            continues = is_ours and previous["lineage"] == model.lineage
            checkpoint = _write_files(estimator, snapshot, folder, previous, continues, lists_removals)
        except BaseException:
            _clear_up(folder, previous)
            raise
        # Both, since the switch may yet fail.
        model.checkpoints = model.checkpoints | {
            place: [previous.get("checkpoint", ""), checkpoint.manifest["checkpoint"]]
        }
    return checkpoint


def _write_files(
    estimator: Estimator,
    snapshot: Snapshot,
    folder: StateFolder,
    previous: Manifest,
    continues: bool,
    lists_removals: bool,
) -> Checkpoint:
    model: Learner[Any] = estimator._model
    (facts, parts), state_id = encode(estimator, snapshot), previous["id"]
    manifest = {"id": state_id, "checkpoint": secrets.token_hex(8), "lineage": model.lineage, "batches": model.batches}
    manifest |= {"kind": "NGAC" if isinstance(estimator, NGAC) else "StreamingKMeans", "model": facts}
    written = None
    with ExitStack() as stack:
        if isinstance(model, Model) and isinstance(snapshot, StreamSnapshot):
            (_, shard), progress = stack.enter_context(model.in_step()), snapshot.progress
            saved = model.backend.saved
            earlier = previous["model"]["progress"] if continues else {}
            lanes = previous["lanes"] if earlier.get("era") == progress.era else []
            if len(lanes) != shard.places or (len(lanes) > 1 and not (saved and saved.lanes == lanes)):
                lanes = []  # these shards share the rows out in another way
            purges = earlier.get("removals") != progress.removals
            if purges and not lists_removals:
                key_tables.drop_removed_keys(model.notes, shard)
            manifest["lanes"] = shard.each(_write_lane, folder, state_id, lanes, progress.given, purges)
            parts["learning"]["held"] = held = np.concatenate([rows for rows, _ in shard.each(queries.held)])
            rows = SavedRows(StateFolder(folder.path.resolve()), manifest["lanes"], held, snapshot.clustering)
            written = model.backend, rows
    manifest["parts"] = {kind: folder.write(state_id, kind, as_batch(arrays)) for kind, arrays in parts.items()}
    notes = dict(model.notes)
    manifest["parts"] |= key_tables.write(notes.pop(key_tables.TABLES, {}), folder, previous)
    known: dict[str, Entry] = {entry["of"]: entry for entry in previous.get("batch_ids", ())}
    manifest["batch_ids"] = [
        known.get(digest := xxhash.xxh3_128_hexdigest(chunk))
        or folder.write(state_id, "ids", as_batch({"digests": np.frombuffer(chunk, np.uint8)})) | {"of": digest}
        for chunk in snapshot.batch_ids.chunks
    ]
    return Checkpoint(folder, manifest | {"notes": copy.deepcopy(notes)}, previous, written)


def _write_lane(
    shard: LocalShard, folder: StateFolder, state_id: str, lanes: list[Lane], next_row: int, purges: bool
) -> Lane:
    if (folder.manifest() or {}).get("id") != state_id:
        raise folder.error("a shard cannot see this state. Save to a folder that every machine of the cluster shares.")
    return LaneWriter(folder, state_id, shard).write(lanes[shard.place] if lanes else None, next_row, purges)


def _clear_up(folder: StateFolder, previous: Manifest) -> None:
    """After a failure, so that a full disk gets its room back. If the switch was made, both sets of files stay."""
    with suppress(OSError, StateError):
        if folder.manifest() == previous:
            folder.delete_unused(previous)
