"""Reads the rows' keys, which are compared as text."""

from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import decoded, from_numpy, strings_of, to_flags, to_numpy
from evermeans.data.columns import find_columns
from evermeans.data.frames import is_arrow, read_batches
from evermeans.data.uuids import uuids_as_text
from evermeans.errors import InputError, printable, quote
from evermeans.kernels.runtime.arrays import Flags

KEY_TYPES = ("int64", "uint64", "string")
NO_KEY = "the key is missing. Fill it in, or drop the row."
MANGLED = r"^-?\d+([.,]0+|([.,]\d+)?[eE]\+\d+)$"  # a whole number that has been through a float


def read_keys(column: pa.Array, name: str) -> tuple[pa.Array, str]:
    """Return the keys as large_string, and the one of KEY_TYPES that gives them back."""
    column = uuids_as_text(decoded(column))
    kind = column.type
    if pa.types.is_floating(kind):
        values = to_numpy(column.cast(pa.float64()), 0)
        if len(
            odd := np.flatnonzero((np.floor(values) != values) | (np.abs(values) >= 2 ** (kind.bit_width * 3 // 4)))
        ):
            cause = f"expected a whole number or text as the key, found {values[odd[0]]}. Make it an integer column."
            raise InputError(cause, int(odd[0]), name)
        column, kind = column.cast(pa.int64()), pa.int64()
    is_text = "string" in str(kind) and not pa.types.is_nested(kind)
    if not (is_text or pa.types.is_integer(kind) or pa.types.is_null(kind) or getattr(kind, "scale", None) == 0):
        raise InputError(f"expected whole numbers, text or UUIDs as keys, found {printable(str(kind))}.", column=name)
    key_type = "string" if not pa.types.is_integer(kind) else "uint64" if kind == pa.uint64() else "int64"
    return column.cast(pa.large_string()), key_type


def are_missing(keys: pa.Array) -> Flags:
    """Return which keys are null or empty."""
    blank = np.diff(strings_of(keys)[1]) == 0
    return np.asarray(blank | to_flags(keys.is_null()) if keys.null_count else blank)


def joint_type(known: str | None, keys: pa.Array, key_type: str, name: str) -> str:
    """Return the type that gives back both the earlier keys and these."""
    if known in (None, key_type):
        return key_type
    import pyarrow.compute as pc

    if known != "string" and len(rows := pc.indices_nonzero(pc.match_substring_regex(keys, MANGLED))):
        row = rows[0].as_py()
        cause = f"the keys so far are whole numbers, and {quote(keys[row].as_py())} would not match. Write it in full."
        raise InputError(cause, row, name)
    return "string"


def keys_in(data: Any, name: str) -> pa.Array:
    """Return the keys as large_string, given one key, a sequence of them, or a table that has the key column."""
    arrays = _key_parts(data, name, is_nan_missing=False)
    return pa.chunked_array([read_keys(array, name)[0] for array in arrays], pa.large_string()).combine_chunks()


def keys_for_rows(data: Any, name: str) -> pa.ChunkedArray:
    """Return keys, in any form that `keys_in` takes, as the column that a table would have. They are not checked."""
    if isinstance(data, set | frozenset):
        raise InputError("the keys must be in the order of the rows, and a set has no order. Pass a list.")
    return pa.chunked_array(_key_parts(data, name, is_nan_missing=True) or [pa.nulls(0)])


def _key_parts(data: Any, name: str, is_nan_missing: bool) -> list[pa.Array]:
    if is_arrow(data) and (hasattr(data, "columns") or hasattr(data, "schema")):
        batches = read_batches(data, [name], [name])
        return [batch.column(find_columns([name], batch.schema.names)[0]) for batch in batches]
    try:
        return _key_arrays(data, is_nan_missing)
    except MemoryError:  # Arrow's is also an ArrowException, and says nothing about the keys
        raise
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"expected whole numbers, text or UUIDs as keys: {error}") from None


def _key_arrays(keys: Any, is_nan_missing: bool) -> list[pa.Array]:
    if isinstance(keys, str) or not (is_arrow(keys) or hasattr(keys, "__iter__")):
        keys = [keys]
    holds_objects = str(getattr(keys, "dtype", "")).lower() == "object"
    if holds_objects or not (is_arrow(keys) or hasattr(keys, "dtype") or isinstance(keys, bytes)):
        keys = [str(key) if isinstance(key, UUID) else key for key in keys]
    if hasattr(keys, "__arrow_c_stream__"):
        return list(pa.chunked_array(keys).chunks)
    return list(pa.chunked_array([pa.array(keys, from_pandas=is_nan_missing or None)]).chunks)


def pick(keys: pa.Array, flags: Flags) -> pa.Array:
    """Return the flagged keys."""
    return keys.take(from_numpy(np.flatnonzero(flags)))
