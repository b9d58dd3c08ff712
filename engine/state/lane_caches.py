"""Writes and reads what spares a loaded store a pass over its rows: the sums, the discard set and the keys' index.

What does not fit raises ValueError, KeyError or TypeError.
"""

import math
from typing import Any

import numpy as np

from evermeans.errors import DiskError
from evermeans.kernels.nearest.discard_set import Level
from evermeans.kernels.runtime.arrays import Doubles
from evermeans.kernels.sums import limbs
from evermeans.kernels.sums.limbs import LimbTable
from evermeans.kernels.sums.moments import Moments
from evermeans.kernels.sums.value_range import ValueRange
from evermeans.shard.edits import RUN
from evermeans.shard.key_index import KeyColumn, KeyIndex
from evermeans.shard.store import PointStore
from evermeans.state.column_files import read_column, write_column
from evermeans.state.folder import StateFolder
from evermeans.state.parts import Arrays, Facts, Part, as_batch, require
from evermeans.state.patches import read_patched, write_patched

MOST_SHARE = 1 / 8  # of the points' bytes, for the sums or the levels' centres; past it, a pass costs about as little
LEAST_LEVEL = 2**13  # rows, in a level whose own levels are worth saving
LEAST_INDEXED = 2**16  # keys
MOST_UNINDEXED = 1 / 8  # of the keys, that loading has to index
HIGHEST_TOP = 1200  # above the exponent of any sum


def write(folder: StateFolder, store: PointStore, earlier: Facts, is_last: bool) -> Facts:
    """Write a store's caches, beside the `earlier` ones, and return what the manifest says of them."""
    facts: Facts = {}
    arrays: Arrays = {f"oldest_{column}": stamps for column, stamps in (store.oldest or {}).items()}
    room = store.table.nbytes * MOST_SHARE
    if store.sweeper:
        facts["levels"] = _write_levels(folder, store.sweeper.levels(), earlier.get("levels", []), arrays, room)
        if is_last and store.moments.nbytes <= room:
            arrays |= _encode_sums(store.moments)
    if (keys := store.table.keys) is not None and (index := _write_index(folder, keys, earlier.get("index"), is_last)):
        facts["index"] = index
    return facts | ({"arrays": folder.write("caches", as_batch(arrays))} if arrays else {})


def read(folder: StateFolder, facts: Facts, store: PointStore, centers: Doubles) -> None:
    """Give a store that has just been read the caches that were saved with it."""
    arrays = Part(folder.read(facts["arrays"]) if "arrays" in facts else as_batch({}))
    table = store.table
    columns = [name for name in table.columns if f"oldest_{name}" in arrays]
    store.oldest = {name: arrays.array(f"oldest_{name}", dtype=np.int64) for name in columns}
    require(all(len(stamps) <= -(-len(table) // RUN) for stamps in store.oldest.values()), "its stamps do not fit")
    if "index" in facts and table.keys is not None:
        table.keys.saved_index = _read_index(folder, facts["index"], table.keys, store)
    if "levels" in facts and "points" in table.columns:
        levels = [
            Level(
                read_patched(folder, level["members"], 0, len(table)),
                float(level["cut"]),
                arrays.array(name, *centers.shape, has_gaps=True)
                if (name := f"reference_{number}") in arrays
                else None,
            )
            for number, level in enumerate(facts["levels"])
        ]
        require(not levels or levels[0].reference is not None, "its discard set has no centres")
        store.resume(centers, _decode_sums(arrays, centers) if "tops" in arrays else None, levels)


def _write_levels(
    folder: StateFolder, levels: list[Level], earlier: list[Facts], arrays: Arrays, room: float
) -> list[Facts]:
    """Write the outer levels' members, and add their reference centres to `arrays`."""
    written: list[Facts] = []
    for number, ((members,), cut, reference) in enumerate(levels):
        if reference is not None:
            if (room := room - reference.nbytes) < 0:
                break
            arrays[f"reference_{number}"] = reference
        before = earlier[number]["members"] if number < len(earlier) else []
        written.append({"cut": cut, "members": write_patched(folder, "level", members, before)})
        if len(members) < LEAST_LEVEL:
            break
    return written


def _encode_sums(moments: Moments) -> Arrays:
    moments.means()  # which carries, so that the digits can be added
    assert moments.ranges
    # The largest value is some row's own, so just its exponent is kept.
    ranges = [
        (math.ldexp(0.75 * bool(some.largest), math.frexp(some.largest)[1]), some.finest) for some in moments.ranges
    ]
    digits = {f"digits_{power}": table.digits for power, table in enumerate(moments.tables)}
    return digits | {"tops": np.array([table.top for table in moments.tables], np.int64), "ranges": np.array(ranges)}


def _decode_sums(arrays: Part, centers: Doubles) -> Moments:
    moments = Moments(*centers.shape)
    tops = arrays.array("tops", len(moments.tables), dtype=np.int64)
    require(
        ((tops > limbs.LOWEST) & (tops < HIGHEST_TOP) & ((tops - limbs.LOWEST) % limbs.BITS == 0)).all(),
        "its sums do not fit",
    )
    moments.add_tables(
        [
            LimbTable(arrays.array(f"digits_{power}", len(centers), -1, own.digits.shape[2], dtype=np.int64), int(top))
            for power, (own, top) in enumerate(zip(moments.tables, tops, strict=True))
        ]
    )
    values, weights = arrays.array("ranges", 2, 2, may_be_infinite=True).tolist()
    moments.cover(ValueRange(values[0], values[1], False), ValueRange(weights[0], weights[1], False))
    return moments


def _write_index(folder: StateFolder, keys: KeyColumn, earlier: Facts | None, is_last: bool) -> Facts | None:
    """Return the earlier index of these keys if there is one, unless so many have come that a new one pays."""
    earlier = earlier if earlier and earlier["of"] == keys.text.token else None
    if not is_last or len(keys) - (earlier["stop"] if earlier else 0) < max(LEAST_INDEXED, MOST_UNINDEXED * len(keys)):
        return earlier
    try:
        cells, stop, seed = keys.whole_index()
    except DiskError:  # a run that has failed for lack of scratch space must still be able to save
        return earlier
    return {"of": keys.text.token, "stop": stop, "seed": seed, "cells": write_column(folder, "index", cells, None)}


def _read_index(folder: StateFolder, facts: dict[str, Any], keys: KeyColumn, store: PointStore) -> KeyIndex:
    read_column(folder, facts["cells"], cells := store.table.new_column(np.int32), store.maps_states, store.threads)
    index = KeyIndex(cells, int(facts["stop"]), int(np.int64(facts["seed"])))
    require(0 <= index.stop <= len(keys) and len(cells).bit_count() == 1, "its keys' index does not fit")
    return index
