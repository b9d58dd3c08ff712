"""Writes a long array of which little changes between checkpoints, as a copy and a patch for each chunk of it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evermeans.data.arrow import from_numpy, to_numpy
from evermeans.kernels.runtime.arrays import Indices
from evermeans.state.folder import Entry, StateFolder
from evermeans.state.parts import Part, as_batch, require

CHUNK = 2**24  # values
STEP = 2**20  # worked on at a time

type Chunk = dict[str, Any]  # its "copy", its "patch" if it has one, and the bytes "spent" on patches of that copy


def write_patched(folder: StateFolder, kind: str, values: Indices, earlier: list[Chunk]) -> list[Chunk]:
    """Write the values, as patches of the `earlier` copies for as long as those have cost less than new copies."""
    chunks = []
    for number, start in enumerate(range(0, len(values), CHUNK)):
        some = values[start : start + CHUNK]
        patched = _patched(folder, kind, some, earlier[number]) if number < len(earlier) else None
        chunks.append(patched or {"copy": _copied(folder, kind, some), "spent": 0})
    return chunks


def read_patched(folder: StateFolder, chunks: list[Chunk], least: int, stop: int) -> Iterator[Indices]:
    """Yield the values a step at a time. They must lie in that range, since kernels use them as indices."""
    for chunk in chunks:
        copy = _read_copy(folder, chunk["copy"])
        places = changed = added = np.empty(0, np.int32)
        if "patch" in chunk:
            patch = Part(folder.read(chunk["patch"]))
            places, changed, added = (patch.indices(name) for name in ("places", "changed", "added"))
            require(
                len(places) == len(changed) and (np.diff(places, prepend=-1, append=len(copy)) > 0).all(), "bad patch"
            )
        for start in range(0, len(copy), STEP):
            some = copy[start : start + STEP].astype(np.int32)
            here = slice(*places.searchsorted([start, start + STEP]))
            some[places[here] - start] = changed[here]
            yield _in_range(some, least, stop)
        if len(added):
            yield _in_range(added, least, stop)


def _patched(folder: StateFolder, kind: str, values: Indices, earlier: Chunk) -> Chunk | None:
    """Return the earlier copy with a patch that gives these values, or None if a new copy is the better buy."""
    copy = _read_copy(folder, earlier["copy"])
    added = values[len(copy) :]
    spent = earlier["spent"] + len(added) * copy.itemsize
    parts = [np.empty(0, np.int32)]
    for start in range(0, len(copy) if len(copy) <= len(values) else 0, STEP):
        some = copy[start : start + STEP]
        parts.append(start + np.flatnonzero(some != values[start : start + len(some)]).astype(np.int32))
        if (spent := spent + len(parts[-1]) * (4 + copy.itemsize)) > copy.nbytes:
            return None
    if len(copy) > len(values):
        return None
    chunk = {"copy": earlier["copy"], "spent": spent}
    if len(places := np.concatenate(parts)) or len(added):
        chunk["patch"] = folder.write(
            kind, as_batch({"places": places, "changed": _narrowed(values[places]), "added": _narrowed(added)})
        )
    return chunk


def _copied(folder: StateFolder, kind: str, values: Indices) -> Entry:
    return folder.write(kind, pa.record_batch({"values": from_numpy(_narrowed(values))}))


def _narrowed(values: Indices) -> NDArray[np.integer]:
    return values.astype(
        np.min_scalar_type(min(int(values.min(initial=0)), -1 - int(values.max(initial=0)))), copy=False
    )


def _read_copy(folder: StateFolder, entry: Entry) -> NDArray[np.integer]:
    values = folder.read(entry).column("values")
    require(pa.types.is_integer(values.type) and len(values), "its labels have the wrong type")
    return to_numpy(values, 0)


def _in_range(values: Indices, least: int, stop: int) -> Indices:
    require(least <= values.min() and values.max() < stop, "its labels are out of range")
    return values
