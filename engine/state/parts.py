"""Holds named arrays in one Arrow file, which a state calls a part, and checks them as they are read back."""

from typing import Any, get_type_hints

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evermeans.data.arrow import from_numpy, to_numpy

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
        array: NDArray[Any] = to_numpy(self._arrays[name], 0).astype(dtype, casting="no").reshape(shape or -1)
        is_finite = (may_be_infinite or not np.isinf(array).any()) and (has_gaps or not np.isnan(array).any())
        require(is_finite, f"{name} is not finite")
        return array

    def keys(self) -> pa.Array | None:
        """Return a copy of its keys, if it has any."""
        keys = self._arrays.get("keys")
        return None if keys is None else pa.concat_arrays([keys.cast(pa.large_string())])


def record_of[Record](kind: type[Record], numbers: Facts, **others: Any) -> Record:
    """Return a record of that kind, with each number as the type that its field has."""
    types = get_type_hints(kind)
    require(all(types[name] in (int, float, bool) for name in numbers), f"its {kind.__name__.lower()} does not fit")
    return kind(**{name: types[name](value) for name, value in numbers.items()}, **others)


def require(condition: Any, cause: str) -> None:
    """Raise a ValueError unless the condition holds. The reader reports that as damage."""
    if not condition:
        raise ValueError(cause)
