"""Saves the tables of keys that the command line keeps in a model's notes. Being long, each has a file of its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import from_numpy
from evermeans.shard.protocol import Shard
from evermeans.shard.spool import spooled
from evermeans.state.folder import Entry, Manifest, StateFolder

STEP = 2**18  # keys
TABLES, DROPPED = "key_tables", "dropped_keys"  # their names in the notes
SCHEMAS = {
    "listed": pa.schema({"key": pa.large_string(), "cluster": pa.int32()}),  # every key, as of the last list of changes
    "offered": pa.schema({"key": pa.large_string()}),  # the keys of a later list, which may or may not have appeared
}


@dataclass
class KeyTable:
    """This is a table of keys, which remembers its file so that it is written only once."""

    table: pa.Table
    entry: Entry | None = None  # the file that it was last written to


def write(tables: dict[str, KeyTable], folder: StateFolder, previous: Manifest) -> dict[str, Entry]:
    """Write the tables that the last checkpoint lacks, and return the files of all."""
    entries = {}
    for kind, table in tables.items():
        if table.entry is None or table.entry != previous.get("parts", {}).get(kind):
            table.entry = folder.write(kind, table.table)
        entries[kind] = table.entry
    return entries


def read(parts: dict[str, Entry], folder: StateFolder) -> dict[str, KeyTable]:
    """Return the key tables that are among a checkpoint's parts."""
    tables = {}
    for kind in SCHEMAS.keys() & parts.keys():
        entry = parts[kind]
        table = folder.read_table(entry)
        if table.schema != SCHEMAS[kind] or any(column.null_count for column in table.columns):
            raise folder.damage(entry["name"], "it has the wrong columns")
        tables[kind] = KeyTable(table, entry)
    return tables


def drop_removed_keys(notes: dict[str, Any], shard: Shard, memory: float) -> None:
    """Take removed keys out of the tables. None may stay in the state, so the notes only count them."""
    tables: dict[str, KeyTable] = notes.get(TABLES, {})
    for kind, before in tables.items():
        batches = before.table.to_batches(STEP)
        kept = (batch.take(from_numpy(np.flatnonzero(shard.has_keys(batch["key"])))) for batch in batches)
        if dropped := len(before.table) - len(table := spooled(kept, SCHEMAS[kind], memory)):
            tables[kind] = KeyTable(table)
            if kind == "listed":
                notes[DROPPED] = notes.get(DROPPED, 0) + dropped
