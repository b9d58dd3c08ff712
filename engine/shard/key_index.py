"""Stores the keys of a table's points as text, with an index that finds the last point to have had each."""

import secrets

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import from_numpy, strings_of
from evermeans.kernels.runtime.arrays import Indices, read_only
from evermeans.kernels.string_index import EMPTY, hash_strings, insert, look_up
from evermeans.shard.growable import GrowingArray

INDEX_BYTES = 16  # for each key, at most
_SEED = secrets.randbits(63)  # so that no set of keys can be made to collide


class KeyColumn:
    """This column holds a key for each slot. Keys come and go as Arrow arrays of large_string."""

    def __init__(self) -> None:
        self._data, self._offsets = GrowingArray(np.uint8), GrowingArray(np.int64)
        self._offsets.extend(1, 0)
        self._index = np.empty(0, np.int32), 0  # the cells, and how many keys they cover

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @property
    def nbytes(self) -> int:
        """Return the memory that the keys and their index take."""
        return self._data.nbytes + self._offsets.nbytes + self._index[0].nbytes

    def extend(self, keys: pa.Array) -> None:
        """Append keys. The index takes them in at the next `find`."""
        data, offsets = strings_of(keys)
        start = len(self._data)
        self._data.extend(int(offsets[-1] - offsets[0]), data[offsets[0] : offsets[-1]])
        self._offsets.extend(len(keys), offsets[1:] - offsets[0] + start)

    def truncate(self, length: int) -> None:
        """Keep at most that many keys, and drop the index."""
        self._index = np.empty(0, np.int32), 0
        self._offsets.truncate(length + 1)
        self._data.truncate(int(self._offsets.view()[-1]))

    def length(self, slots: Indices) -> int:
        """Return how many bytes the keys in these slots have together."""
        offsets = self._offsets.view()
        return int((offsets[1:][slots] - offsets[slots]).sum())

    def take(self, slots: Indices) -> pa.Array:
        """Return a copy of the keys in these slots."""
        buffers = [None, pa.py_buffer(self._offsets.view()), pa.py_buffer(self._data.view())]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers).take(from_numpy(slots))

    def find(self, keys: pa.Array) -> Indices:
        """Return each key's last slot, or EMPTY."""
        cells, covered = self._index
        own = read_only(self._data.view()), read_only(self._offsets.view())
        if 2 * len(self) >= len(cells):
            cells, covered = np.full(2 << len(self).bit_length(), EMPTY, np.int32), 0
        if covered < len(self):
            insert(cells, *own, covered, hash_strings(own[0], own[1][covered:], _SEED))
        self._index = cells, len(self)
        wanted = strings_of(keys)
        return look_up(cells, *own, *wanted, hash_strings(*wanted, _SEED))


def places_of(wanted: pa.Array, among: pa.Array) -> Indices:
    """Return the last place that each wanted key has among the others, or -1."""
    index = KeyColumn()
    index.extend(among)
    return index.find(wanted)
