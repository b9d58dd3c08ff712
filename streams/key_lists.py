"""Lists of keys: those that a file names, those that an input lacks, and those whose cluster a run has changed."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evermeans import keys
from evermeans.arrow import from_numpy, to_numpy
from evermeans.columns import find_columns, loosely
from evermeans.errors import InputError
from evermeans.key_column import KeyColumn
from evermeans.streams.inputs import Input
from evermeans.streams.options import ReadOptions
from evermeans.streams.prefetch import Pipeline
from evermeans.streams.reading import read_input
from evermeans.streams.selection import Selection


def read_key_list(given: Input, key: str, key_type: str | None, options: ReadOptions) -> pa.Array:
    """From a table that has the key column, or from text with one key on each line."""
    options = ReadOptions(encoding=options.encoding)
    given.record()
    try:
        with closing(_tables(given, replace(options, header=False))) as tables:  # type: ignore[type-var]
            first = next(tables, None)
            is_list = first is None or first.column_names == ["column_1"]
            columns = [table[0] for table in (first, *tables)] if first and is_list else []
        if not is_list:
            columns = [table[find_columns([key], table.column_names)[0]] for table in _tables(given, options)]
        parts = [keys.read_keys(column.combine_chunks(), key)[0] for column in columns]
        found = pc.utf8_trim_whitespace(pa.chunked_array(parts, pa.large_string()).combine_chunks())
        found = found[int(is_list and len(found) > 0 and loosely(found[0].as_py()) == loosely(key)) :]
        keys.joint_type(key_type, found, "string", key)
    except InputError as error:
        raise error.within(given.name) from None
    return found


def _tables(given: Input, options: ReadOptions) -> Iterator[pa.Table]:
    pipeline = Pipeline()
    try:
        yield from (piece.rows.table() for piece in read_input(given, Selection([]), options, pipeline))
    finally:
        pipeline.stopped.set()


def lacking(listed: pa.Table, seen: KeyColumn) -> pa.Array:
    texts = _texts(listed)
    return keys.pick(texts, seen.find(texts) < 0)


def net_changes(before: pa.Table | None, after: pa.Table) -> pa.Table:
    """Between two tables of assignments: the keys that are gone, and then those that are new or in another cluster."""
    before = after[:0] if before is None else before
    index, old_keys, new_keys = KeyColumn(), _texts(before), _texts(after)
    old, new = (to_numpy(table[1].combine_chunks(), 0) for table in (before, after))
    index.extend(old_keys)
    places, is_gone = index.find(new_keys), np.ones(len(old), bool)
    is_gone[places[places >= 0]] = False
    was = np.append(old, np.int32(-2))[places]
    previous, current = (
        np.append(old[is_gone], was[was != new]),
        np.append(np.full(is_gone.sum(), -2, np.int32), new[was != new]),
    )
    named = pa.concat_arrays([keys.pick(old_keys, is_gone), keys.pick(new_keys, was != new)]).cast(after[0].type)
    columns = [named, from_numpy(previous, previous != -2), from_numpy(current, current != -2)]
    return pa.table(
        columns,
        [after.column_names[0], *(name + "_2" * (name == after.column_names[0]) for name in ("previous", "cluster"))],
    )


def _texts(listed: pa.Table) -> pa.Array:
    return listed[0].combine_chunks().cast(pa.large_string())
