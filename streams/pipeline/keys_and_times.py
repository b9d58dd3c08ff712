"""A piece's keys and times."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evermeans.data import keys
from evermeans.data.arrow import from_numpy, to_numpy
from evermeans.data.times import NO_TIME, describe_time, read_times
from evermeans.errors import InputError, quote
from evermeans.kernels.runtime.arrays import Flags, Longs
from evermeans.parameters import Parameters
from evermeans.streams.readers import byte_strings
from evermeans.streams.readers.piece import Faults, Piece

ROUNDED = r"^-?\d([.,]\d+)?E\+\d\d$"  # what a spreadsheet makes of a long number


class KeysAndTimes(NamedTuple):
    keys: pa.Array | None = None  # as large_string
    key_type: str = "string"
    times: Longs | None = None

    def sliced(self, part: slice) -> "KeysAndTimes":
        return KeysAndTimes(
            None if self.keys is None else self.keys[part],
            self.key_type,
            None if self.times is None else self.times[part],
        )

    @classmethod
    def joined(cls, parts: list["KeysAndTimes"]) -> "KeysAndTimes":
        if len(parts) == 1:
            return parts[0]
        key_types = {part.key_type for part in parts}
        return cls(
            None if parts[0].keys is None else pa.concat_arrays([part.keys for part in parts]),
            key_types.pop() if len(key_types) == 1 else "string",
            None if parts[0].times is None else np.concatenate([part.times for part in parts]),
        )

    def columns(self, parameters: Parameters, usable: Flags) -> dict[str, pa.Array]:
        """As the model takes them."""
        columns = {}
        if self.keys is not None and parameters.key is not None:
            columns[parameters.key] = (self.keys if usable.all() else keys.pick(self.keys, usable)).cast(self.key_type)
        if self.times is not None and parameters.time_column is not None:
            columns[parameters.time_column] = from_numpy(self.times[usable]).view(pa.timestamp("us"))
        return columns


def read_tags(piece: Piece, parameters: Parameters) -> tuple[KeysAndTimes, Faults]:
    tags, faults, is_text = KeysAndTimes(), Faults(), _is_text(piece)
    given = dict(zip(parameters.tag_columns, piece.key_and_time, strict=True))
    try:
        if (name := parameters.key) is not None:
            found, key_type = read_key_column(piece, given[name], name)
            missing = keys.are_missing(found)
            faults |= dict.fromkeys(np.flatnonzero(missing).tolist(), (keys.NO_KEY, name))
            if is_text and not _are_integers(keys.pick(found, ~missing) if missing.any() else found):
                for row in to_numpy(pc.indices_nonzero(pc.match_substring_regex(found, ROUNDED)), 0).tolist():
                    faults[row] = (
                        f"{quote(found[row].as_py())} is a key that has lost digits. Save the column as text.",
                        name,
                    )
            elif is_text:
                key_type = "int64"
            tags = tags._replace(keys=found, key_type=key_type)
        if (name := parameters.time_column) is not None and parameters.is_timed:
            column, style = (
                _as_strings(given[name], name) if is_text else given[name],
                (parameters.time_unit, parameters.time_format),
            )
            tags = tags._replace(times=read_times(column, name, *style))
            for row in np.flatnonzero(tags.times == NO_TIME).tolist():
                faults.setdefault(row, (describe_time(column[row], *style), name))
    except InputError as error:
        raise piece.rows.error(error.cause, error.row or 0, error.column) from None
    return tags, faults


def read_key_column(piece: Piece, column: pa.Array, name: str) -> tuple[pa.Array, str]:
    return keys.read_keys(_as_strings(column, name) if _is_text(piece) else column, name)


def _is_text(piece: Piece) -> bool:
    return not isinstance(piece.rows.content()[1], pa.RecordBatch)


def _as_strings(cells: pa.Array, name: str) -> pa.Array:
    try:
        return pc.utf8_trim_whitespace(cells.cast(pa.string()))
    except pa.ArrowInvalid:
        row = next(
            row
            for row, cell in enumerate(cells.to_pylist())
            if cell and byte_strings.as_text(cell) != cell.decode(errors="replace")
        )
        raise InputError("this is not text in the input's encoding. Name its --encoding.", row, name) from None


def _are_integers(texts: pa.Array) -> bool:
    """Whether they are written as whole numbers are, so that 007 stays text."""
    with suppress(pa.ArrowInvalid):
        return bool(texts.cast(pa.int64()).cast(pa.large_string()).equals(texts))
    return False
