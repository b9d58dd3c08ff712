"""Names the types that rows are kept in, and moves rows from one to another without changing a value."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evermeans.kernels.narrow import NARROW_DTYPES, NO_FACTORS, NarrowRows
from evermeans.kernels.runtime.arrays import Doubles, Points, read_only
from evermeans.kernels.runtime.lazy_rows import as_floats, runs

type KeptRows = Points | NarrowRows

# The narrowest come first.
ROW_DTYPES: dict[str, np.dtype[Any]] = NARROW_DTYPES | {name: np.dtype(name) for name in ("float32", "float64")}
TYPE_NAMES = {dtype: name for name, dtype in ROW_DTYPES.items()}
_HELD_BY = {  # the types that hold every value of each
    "uint8": {"uint8", "float16", "bfloat16", "float32", "float64"},
    "int8": {"int8", "float16", "bfloat16", "float32", "float64"},
    "float16": {"float16", "float32", "float64"},
    "bfloat16": {"bfloat16", "float32", "float64"},
    "float32": {"float32", "float64"},
    "float64": {"float64"},
}


def kept_rows(values: NDArray[Any], factors: Doubles = NO_FACTORS) -> KeptRows:
    """Return the rows that an array of one of the `ROW_DTYPES` stands for."""
    return read_only(values) if values.itemsize > 2 else NarrowRows(values, factors)


def values_of(points: KeptRows) -> NDArray[Any]:
    """Return the array that the rows are kept in."""
    return points.values if isinstance(points, NarrowRows) else points


def factors_of(points: KeptRows) -> Doubles:
    """Return the rows' factors, or an empty array if they have none."""
    return points.factors if isinstance(points, NarrowRows) else NO_FACTORS


def type_of(points: KeptRows) -> str:
    """Return the name of the type that the rows are kept in."""
    return TYPE_NAMES[values_of(points).dtype]


def joint_row_type(names: Iterable[str]) -> str:
    """Return the narrowest type that holds every value of these types."""
    holders = set.intersection(*[_HELD_BY[name] for name in names])
    return next(name for name in ROW_DTYPES if name in holders)


def picked(points: KeptRows, rows: slice | NDArray[Any]) -> KeptRows:
    """Return these rows, in the type that they have."""
    return points.take(rows) if isinstance(points, NarrowRows) else read_only(points[rows])


def joined_rows(parts: Sequence[KeptRows]) -> KeptRows:
    """Return the rows end to end, in a type that holds them all. Of narrow parts, all have factors or none."""
    if (name := joint_row_type(map(type_of, parts))) not in NARROW_DTYPES:
        return read_only(np.concatenate([as_floats(part) for part in parts]))
    values = np.concatenate([values_of(fitted(part, name)) for part in parts])
    return NarrowRows(values, np.concatenate([factors_of(part) for part in parts]))


def fitted(points: KeptRows, name: str) -> KeptRows:
    """Return the rows in that type if it is narrow and holds their values, and else as they are."""
    if name not in NARROW_DTYPES or type_of(points) == name:
        return points
    values = np.empty(points.shape, NARROW_DTYPES[name])
    for some, floats in runs(kept_rows(values_of(points)), slice(0, len(points))):
        with np.errstate(all="ignore"):
            values[some] = floats.astype(np.float32).view(np.uint32) >> 16 if name == "bfloat16" else floats
        found = as_floats(NarrowRows(values[some]))
        if not (np.array_equal(found, floats, equal_nan=True) and (np.signbit(found) == np.signbit(floats)).all()):
            return points
    return NarrowRows(values, factors_of(points))
