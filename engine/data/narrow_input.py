"""Finds 8-bit and 16-bit rows among the caller's arrays, tensors and Arrow columns, and takes them as they are."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evermeans.data.arrow import decoded, to_numpy
from evermeans.kernels.narrow import NARROW_DTYPES

_ARROW_TYPES = pa.uint8(), pa.int8(), pa.float16()
_WRAPPERS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.DictionaryType


def is_bfloat16_tensor(data: Any) -> bool:
    """Return whether the data is a PyTorch tensor of the one narrow type that it will not hand to NumPy."""
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    return bool(torch and isinstance(data, torch.Tensor) and data.dtype is torch.bfloat16)


def narrow_values(array: Any) -> NDArray[Any] | None:
    """Return a view of an array or such a tensor in one of the `NARROW_DTYPES`, or None if it has another type."""
    if is_bfloat16_tensor(array):
        return np.asarray(array.view(sys.modules["torch"].int16)).view(NARROW_DTYPES["bfloat16"])
    is_narrow = array.itemsize <= 2 and array.dtype.isnative and array.dtype.name in NARROW_DTYPES
    return array.view(NARROW_DTYPES[array.dtype.name]) if is_narrow else None


def are_narrow_columns(arrays: Sequence[pa.Array]) -> bool:
    """Return whether all these columns of numbers, or of lists of numbers, have narrow types."""
    kinds = (array.type for array in arrays)
    return all((kind.value_type if isinstance(kind, _WRAPPERS) else kind) in _ARROW_TYPES for kind in kinds)


def plain_arrow_values(arrays: Sequence[pa.Array], width: int) -> NDArray[Any] | None:
    """Return one column of lists that long, or columns of numbers of one type, as a matrix. Any null gives None."""
    arrays = [decoded(array) for array in arrays]
    first = arrays[0]
    if any(array.null_count or array.type != first.type for array in arrays):
        return None
    if first.type in _ARROW_TYPES:
        matrix: NDArray[Any] = pa.Table.from_arrays(arrays, [""] * len(arrays)).to_tensor().to_numpy()
        return matrix
    if len(arrays) > 1 or (to_numpy(first.value_lengths(), 0) != width).any():
        return None
    values = first.flatten()
    return None if values.null_count else to_numpy(values, 0).reshape(len(first), width)
