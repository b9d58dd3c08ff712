"""Writes the list for --changes: the keys whose cluster is not what it was when the last list was written."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from evermeans.data import keys
from evermeans.data.arrow import from_numpy, to_numpy
from evermeans.estimators.kmeans import StreamingKMeans
from evermeans.shard.key_index import places_of
from evermeans.state.key_tables import DROPPED, SCHEMAS, TABLES, KeyTable
from evermeans.streams.writers.files import OutputFile, format_suffix
from evermeans.streams.writers.sinks import write_listing

ABSENT = -2  # as the cluster of a key that has no row

_logger = logging.getLogger("evermeans")


class ChangeList:
    """This is one run's list of changes. Make it before the run changes the model.

    What the next list starts from is saved with the model's notes.
    """

    def __init__(self, path: Path, model: StreamingKMeans, was_cut_short: bool) -> None:
        self._model = model
        self._suffix = format_suffix(path)
        self._tables: dict[str, KeyTable] = model.inner.notes.setdefault(TABLES, {})
        if "listed" not in self._tables:
            if was_cut_short:
                _logger.warning("the last run was cut short and kept no changes. Resync with show --assignments")
            no_keys = pa.record_batch([pa.nulls(0, field.type) for field in SCHEMAS["listed"]], SCHEMAS["listed"])
            self._tables["listed"] = KeyTable(_as_listed(model.assignments()) if model.columns_ else no_keys)
        self._output = OutputFile(path)

    def close(self) -> None:
        """Close the file, which is dropped unless it has been written."""
        self._output.close()

    def write(self, save: Callable[[], None] | None) -> None:
        """Put the list in place. `save` makes a checkpoint, if there is a state; the caller makes another afterwards.

        The list and the state cannot change in one step. So the state first notes the list's keys, and if the run
        ends there, the next list has them again, whether or not this one appeared.
        """
        assignments = self._model.assignments()
        now = _as_listed(assignments)
        offered = self._tables.get("offered")
        changes = _changes(self._tables["listed"].batch, now, offered.batch["key"] if offered else None)
        key = assignments.field(0)
        names = [key.name, *(name + "_2" * (name == key.name) for name in ("previous", "cluster"))]
        write_listing(self._output.file, self._suffix, pa.table([changes[0].cast(key.type), *changes[1:]], names))
        self._output.file.close()  # so that a full disk shows before anything is saved
        if save and len(changes[0]):
            self._tables["offered"] = KeyTable(pa.record_batch(changes[:1], SCHEMAS["offered"]))
            save()
        self._output.publish(is_durable=bool(save))
        if len(changes[0]):
            self._tables["listed"] = KeyTable(now)
        self._tables.pop("offered", None)
        if dropped := self._model.inner.notes.pop(DROPPED, 0):
            _logger.warning(
                f"{dropped:,} keys were removed without --changes since the last list, so this one cannot name them"
            )


def _as_listed(assignments: pa.Table) -> pa.RecordBatch:
    columns = [assignments[0].combine_chunks().cast(pa.large_string()), assignments[1].combine_chunks()]
    return pa.record_batch(columns, SCHEMAS["listed"])


def _changes(before: pa.RecordBatch, now: pa.RecordBatch, offered: pa.Array | None) -> list[pa.Array]:
    """Return the key, previous cluster and cluster of the keys that are gone, then of those that are new or moved."""
    old_keys = before["key"]
    old = to_numpy(before["cluster"], 0)
    new_keys = now["key"]
    new = to_numpy(now["cluster"], 0)
    if offered is not None:
        unlisted = keys.pick(offered, places_of(offered, old_keys) < 0)
        old_keys = pa.concat_arrays([old_keys, unlisted])
        old = np.append(old, np.full(len(unlisted), ABSENT, np.int32))
    places = places_of(new_keys, old_keys)
    is_gone = np.ones(len(old), bool)
    is_gone[places[places >= 0]] = False
    was = np.append(old, np.int32(ABSENT))[places]
    has_changed = was != new
    if offered is not None:
        has_changed |= places_of(new_keys, offered) >= 0
    previous = np.append(old[is_gone], was[has_changed])
    current = np.append(np.full(is_gone.sum(), ABSENT, np.int32), new[has_changed])
    changed_keys = pa.concat_arrays([keys.pick(old_keys, is_gone), keys.pick(new_keys, has_changed)])
    return [changed_keys, from_numpy(previous, previous != ABSENT), from_numpy(current, current != ABSENT)]
