"""Holds named arrays in one Arrow file, which a state calls a part, and checks them as they are read back."""

from typing import Any, get_type_hints

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evermeans.data.arrow import from_numpy, to_numpy
from evermeans.data.row_types import kept_rows
from evermeans.data.times import LATEST
from evermeans.kernels.runtime.arrays import Indices
from evermeans.kernels.sums.value_range import value_range
from evermeans.parameters import LARGEST_WEIGHT

MOST_COPIED = 2**24  # bytes; longer lists of rows are left in their file, where they take no memory
LARGEST = {"weights": LARGEST_WEIGHT * 2.0**64, "scatters": np.inf, "folded": 2**62, "ordinals": 2**62, "times": LATEST}

type Facts = dict[str, Any]  # as JSON holds them, in the manifest
type Arrays = dict[str, Any]  # NumPy's, or Arrow's for keys


def as_batch(arrays: Arrays) -> pa.RecordBatch:
    """Return a batch of one row, with each array flat in a list."""
    flat = [array if isinstance(array, pa.Array) else from_numpy(np.ravel(array)) for array in arrays.values()]
    lists = [pa.LargeListArray.from_arrays(from_numpy(np.array([0, len(array)], np.int64)), array) for array in flat]
    return pa.record_batch(lists, list(arrays))


class Part:
    """A part is the arrays of one file. Kernels check no bounds, so each array's shape and type is checked here."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._arrays = {name: column.flatten() for name, column in zip(batch.schema.names, batch.columns, strict=True)}

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def array(
        self, name: str, *shape: int, dtype: type = np.float64, has_gaps: bool = False, may_be_infinite: bool = False
    ) -> NDArray[Any]:
        """Return an array of that shape and type, whose values are finite unless they may be otherwise."""
        values = to_numpy(self._arrays[name], 0)
        if values.dtype == dtype and values.dtype.kind == "i" and values.nbytes > MOST_COPIED:
            return values.reshape(shape or -1)
        array: NDArray[Any] = values.astype(dtype, casting="no").reshape(shape or -1)
        is_finite = (may_be_infinite or not np.isinf(array).any()) and (has_gaps or not np.isnan(array).any())
        require(is_finite, f"{name} is not finite")
        return array

    def indices(self, name: str) -> Indices:
        """Return an array of whole numbers, which may have been saved in a narrower type."""
        return to_numpy(self._arrays[name], 0).astype(np.int32, casting="safe")

    def keys(self) -> pa.Array | None:
        """Return its keys, if it has any."""
        keys = self._arrays.get("keys")
        keys = None if keys is None else keys.cast(pa.large_string())
        return keys if keys is None or keys.nbytes > MOST_COPIED else pa.concat_arrays([keys])


def record_of[Record](kind: type[Record], numbers: Facts, **others: Any) -> Record:
    """Return a record of that kind, with each number as the type that its field has."""
    types = get_type_hints(kind)
    require(all(types[name] in (int, float, bool) for name in numbers), f"its {kind.__name__.lower()} does not fit")
    return kind(**{name: types[name](value) for name, value in numbers.items()}, **others)


def check_values(column: str, values: NDArray[Any], threads: int) -> None:
    """Require that a column of a table has no value that a checked row could not."""
    fits: bool | np.bool_
    if column in LARGEST:
        fits = ((values >= (-LATEST if column == "times" else 0)) & (values < LARGEST[column])).all()
    elif column in ("points", "inputs") and len(values):
        fits = value_range(kept_rows(values), threads).largest < np.inf
    else:
        fits = column != "offsets" or (np.diff(values, prepend=0) >= 0).all()
    require(fits, f"its {column} are out of range")


def require(condition: Any, cause: str) -> None:
    """Raise a ValueError unless the condition holds. The reader reports that as damage."""
    if not condition:
        raise ValueError(cause)
