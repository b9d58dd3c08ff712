"""Writes the list for --changes: the keys whose cluster is not what it was when the last list was written."""

import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from evermeans.data import keys
from evermeans.data.arrow import from_numpy, to_numpy
from evermeans.estimators.kmeans import StreamingKMeans
from evermeans.kernels.runtime.arrays import Indices
from evermeans.shard.allowance import Allowance
from evermeans.shard.growable import GrowingArray
from evermeans.shard.key_index import KeyColumn
from evermeans.shard.spool import spooled
from evermeans.state.key_tables import DROPPED, SCHEMAS, STEP, TABLES, KeyTable
from evermeans.streams.writers.files import OutputFile, format_suffix
from evermeans.streams.writers.sinks import write_listing

ABSENT = -2  # as the cluster of a key that has no row
CHANGES = pa.schema({"key": pa.large_string(), "previous": pa.int32(), "cluster": pa.int32()})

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
            batches = map(_as_listed, model.assignments(stream=True)) if model.columns_ else ()
            self._tables["listed"] = KeyTable(self._spooled(batches, SCHEMAS["listed"]))
        self._output = OutputFile(path)

    def close(self) -> None:
        """Close the file, which is dropped unless it has been written."""
        self._output.close()

    def write(self, save: Callable[[], None] | None) -> None:
        """Put the list in place. `save` makes a checkpoint, if there is a state; the caller makes another afterwards.

        The list and the state cannot change in one step. So the state first notes the list's keys, and if the run
        ends there, the next list has them again, whether or not this one appeared.
        """
        assignments = self._model.assignments(stream=True)
        key = assignments.schema.field(0)
        now = self._spooled(map(_as_listed, assignments), SCHEMAS["listed"])
        offered = self._tables.get("offered")
        allowance = Allowance(self._model.inner.listing_quota)
        found = _changes(self._tables["listed"].table, now, offered.table if offered else None, allowance)
        changes = self._spooled(found, CHANGES)
        names = [key.name, *(name + "_2" * (name == key.name) for name in CHANGES.names[1:])]
        schema = pa.schema(zip(names, [key.type, *CHANGES.types[1:]], strict=True))
        named = (pa.record_batch([some[0].cast(key.type), *some.columns[1:]], schema) for some in changes.to_batches())
        write_listing(self._output.file, self._suffix, pa.RecordBatchReader.from_batches(schema, named))
        self._output.file.close()  # so that a full disk shows before anything is saved
        if save and len(changes):
            self._tables["offered"] = KeyTable(changes.select(["key"]))
            save()
        self._output.publish(is_durable=bool(save))
        if len(changes):
            self._tables["listed"] = KeyTable(now)
        self._tables.pop("offered", None)
        if dropped := self._model.inner.notes.pop(DROPPED, 0):
            _logger.warning(
                f"{dropped:,} keys were removed without --changes since the last list, so this one cannot name them"
            )

    def _spooled(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
        return spooled(batches, schema, self._model.inner.listing_quota.memory)


def _as_listed(assignments: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch([assignments[0].cast(pa.large_string()), assignments[1]], SCHEMAS["listed"])


def _changes(
    before: pa.Table, now: pa.Table, offered: pa.Table | None, allowance: Allowance
) -> Iterator[pa.RecordBatch]:
    """Yield the key, previous cluster and cluster of the keys that are gone, then of those that are new or moved."""
    old_keys, offered_keys = KeyColumn(allowance), KeyColumn(allowance)
    old = GrowingArray(np.int32, allowance=allowance)
    for batch in before.to_batches(STEP):
        old_keys.extend(batch["key"])
        old.extend(len(batch), to_numpy(batch["cluster"], 0))
    for batch in offered.to_batches(STEP) if offered else ():
        offered_keys.extend(batch["key"])
        old_keys.extend(unlisted := keys.pick(batch["key"], old_keys.find(batch["key"]) < 0))
        old.extend(len(unlisted), ABSENT)

    is_gone = GrowingArray.blank(bool, len(old), allowance=allowance).view()
    is_gone.fill(True)
    previous = GrowingArray(np.int32, allowance=allowance)  # of each key that there is now
    for batch in now.to_batches(STEP):
        places = old_keys.find(batch["key"])
        is_gone[known := places[places >= 0]] = False
        was = np.full(len(batch), ABSENT, np.int32)
        was[places >= 0] = old.view()[known]
        previous.extend(len(was), was)

    for start in range(0, len(old), STEP):
        gone = start + np.flatnonzero(is_gone[start : start + STEP]).astype(np.int32)
        yield _listed(old_keys.take(gone), old.view()[gone], np.full(len(gone), ABSENT, np.int32))
    start = 0
    for batch in now.to_batches(STEP):
        was, new = previous.view()[start : (start := start + len(batch))], to_numpy(batch["cluster"], 0)
        has_changed = (was != new) | (offered_keys.find(batch["key"]) >= 0 if offered else False)
        yield _listed(keys.pick(batch["key"], has_changed), was[has_changed], new[has_changed])


def _listed(changed: pa.Array, previous: Indices, current: Indices) -> pa.RecordBatch:
    return pa.record_batch(
        [changed, from_numpy(previous, previous != ABSENT), from_numpy(current, current != ABSENT)], CHANGES
    )
