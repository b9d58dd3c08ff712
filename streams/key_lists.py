"""Lists of keys: those that a file names, those that an input lacks, and those whose cluster a run has changed."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evermeans import keys
from evermeans.arrow import from_numpy, to_numpy
from evermeans.columns import loosely
from evermeans.errors import InputError, quote
from evermeans.key_column import KeyColumn
from evermeans.streams.csv_reader import CsvRows
from evermeans.streams.inputs import Input
from evermeans.streams.options import ReadOptions
from evermeans.streams.prefetch import Pipeline
from evermeans.streams.reading import read_input
from evermeans.streams.selection import Selection
from evermeans.streams.tags import read_key_column


def read_key_list(given: Input, key: str, key_type: str | None, options: ReadOptions) -> pa.Array:
    """From a table that has the key column, or from text with one key on each line."""
    given.record()
    try:
        lines = _column(given, "column_1", ReadOptions(encoding=options.encoding, header=False, delimiter="\x1f"))
    except InputError:
        lines = None
    try:
        if lines is None or (len(lines) and pc.all(pc.match_substring_regex(lines, "[,;\t|]")).as_py()):
            found = _column(given, key, ReadOptions(encoding=options.encoding))
            if lines is not None and not len(found) and loosely(key) not in loosely(lines[0].as_py()):
                raise InputError(f"this could be a table or a list. Put {quote(key)} on a first line, as its header.")
        else:
            found = lines[int(len(lines) > 0 and loosely(lines[0].as_py()) == loosely(key)) :]
        keys.joint_type(key_type, found, "string", key)
    except InputError as error:
        raise error.within(given.name) from None
    return found


def _column(given: Input, name: str, options: ReadOptions) -> pa.Array:
    pipeline, parts = Pipeline(), []
    try:
        for piece in read_input(given, Selection([], tags=[name]), options, pipeline):
            for row, (cause, column) in piece.faults.items():
                raise piece.rows.error(cause, row, column)
            if name == "column_1" and not isinstance(piece.rows, CsvRows):
                raise InputError("this is not a list.")
            parts.append(read_key_column(piece, piece.tags[0], name)[0])
    finally:
        pipeline.stopped.set()
    return pa.chunked_array(parts, pa.large_string()).combine_chunks()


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
