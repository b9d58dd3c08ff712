"""Stores the keys of a table's points as text, with an index that finds the last point to have had each."""

import secrets
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import from_numpy, strings_of
from evermeans.errors import StateError
from evermeans.kernels.checksums import BLOCK
from evermeans.kernels.runtime.arrays import Bytes, Indices, Longs, read_only
from evermeans.kernels.string_index import EMPTY, hash_strings, insert, look_up
from evermeans.shard.allowance import Allowance
from evermeans.shard.growable import GrowingArray

INDEX_BYTES = 16  # for each key, at most
STEP = 2**18  # keys hashed at a time
_SEED = secrets.randbits(63)  # so that no set of keys can be made to collide


class KeyIndex(NamedTuple):
    """An index is a hash table of slots, for the keys before `stop` that no earlier index has."""

    cells: GrowingArray
    stop: int
    seed: int


class KeyColumn:
    """This column holds a key for each slot. Keys come and go as Arrow arrays of large_string."""

    def __init__(self, allowance: Allowance | None = None) -> None:
        self.text = GrowingArray(np.uint8, allowance=allowance)
        self.offsets = GrowingArray(np.int64, allowance=allowance)
        self.offsets.extend(1, 0)
        self.saved_index: KeyIndex | None = None  # of the first keys, from a state
        self._index: KeyIndex | None = None  # of the rest
        self._allowance = allowance

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        """Return the memory and disk that the keys and their index take."""
        indexes = sum([index.cells.nbytes for index in (self.saved_index, self._index) if index])
        return self.text.nbytes + self.offsets.nbytes + indexes

    def extend(self, keys: pa.Array) -> None:
        """Append keys. The index takes them in at the next `find`."""
        text, offsets = strings_of(keys)
        start = len(self.text)
        self.text.extend(int(offsets[-1] - offsets[0]), text[offsets[0] : offsets[-1]])
        self.offsets.extend(len(keys), offsets[1:] - offsets[0] + start)

    def truncate(self, length: int) -> None:
        """Keep at most that many keys, and drop the index."""
        self._index = None
        self.offsets.truncate(length + 1)
        self.text.truncate(int(self.offsets.view(slice(len(self), len(self) + 1))[-1]))

    def spans(self, slots: Indices) -> tuple[Longs, Longs]:
        """Return where the text of the keys in these slots starts, and where it stops."""
        offsets = self.offsets.view(np.concatenate([slots, slots + 1]))
        return self._checked(offsets[slots], offsets[slots + 1])

    def length(self, slots: Indices) -> int:
        """Return how many bytes the keys in these slots have together."""
        starts, stops = self.spans(slots)
        return int((stops - starts).sum())

    def take(self, slots: Indices) -> pa.Array:
        """Return a copy of the keys in these slots."""
        return _as_array(*self._strings(slots)).take(from_numpy(slots))

    def view(self) -> pa.Array:
        """Return a view of all the keys."""
        return _as_array(self.text.view(), self.offsets.view())

    def parts(self) -> list[tuple[slice, pa.Array]]:
        """Return views of all the keys, a step at a time, each with its slots."""
        keys = self.view()
        return [(part := slice(at, min(at + STEP, len(self))), keys[part]) for at in range(0, len(self), STEP)]

    def find(self, keys: pa.Array) -> Indices:
        """Return each key's last slot, or EMPTY."""
        wanted = strings_of(keys)
        cells, _, seed = self._caught_up()
        slots = look_up(cells.view(), *self._strings(np.empty(0, np.int32)), *wanted, hash_strings(*wanted, seed))
        if saved := self.saved_index:
            hashes = hash_strings(*wanted, saved.seed)
            found = look_up(*self._along_probes(saved, hashes), *wanted, hashes)
            slots = np.where(slots == EMPTY, found, slots)
        return slots

    def whole_index(self) -> KeyIndex:
        """Return one index of all the keys, which lasts until more come."""
        if self.saved_index:
            vars(self).update(saved_index=None, _index=None)  # in one call, which no interrupt can split
        return self._caught_up()

    def _caught_up(self) -> KeyIndex:
        """Return the index of the keys that the saved one lacks."""
        first = self.saved_index.stop if self.saved_index else 0
        index = self._index
        if not index or 2 * (len(self) - first) >= len(index.cells):
            index = self._index = None  # before the next takes its room
            cells = GrowingArray.blank(np.int32, 2 << (len(self) - first).bit_length(), allowance=self._allowance)
            cells.view().fill(EMPTY)
            index = KeyIndex(cells, first, _SEED)
        for start in range(index.stop, len(self), STEP):
            stop = min(start + STEP, len(self))
            offsets = read_only(self.offsets.view(slice(start, stop + 1)))
            self._checked(offsets[start:stop], offsets[start + 1 : stop + 1])
            text = read_only(self.text.view(slice(int(offsets[start]), int(offsets[stop]))))
            insert(index.cells.view(), text, offsets, start, hash_strings(text, offsets[start : stop + 1], _SEED))
        self._index = index = index._replace(stop=len(self))
        return index

    def _strings(self, read: Indices) -> tuple[Bytes, Longs]:
        """Return views of all the text and offsets, of which just the keys in those slots will be read."""
        nothing = slice(0, 0)
        if len(read) and (self.text.pages or self.offsets.pages):
            starts, stops = self.spans(read)
            for passed in range(0, int((stops - starts).max()) + BLOCK, BLOCK):
                self.text.view(np.minimum(starts + passed, stops - 1))
        return read_only(self.text.view(nothing)), read_only(self.offsets.view(nothing))

    def _checked(self, starts: Longs, stops: Longs) -> tuple[Longs, Longs]:
        """Return these spans of the text. A state's are not read on loading, and kernels check no bounds."""
        if self.offsets.pages:
            _require(((starts >= 0) & (starts <= stops) & (stops <= len(self.text))).all())
        return starts, stops

    def _along_probes(self, index: KeyIndex, hashes: Longs) -> tuple[Indices, Bytes, Longs]:
        """Return views of the cells and the strings, checked wherever looking these hashes up can lead."""
        places = hashes
        passed = [np.empty(0, np.int32)]
        while len(places):
            places = places & (len(index.cells) - 1)
            slots = index.cells.view(places)[places]
            _require(len(passed) <= len(index.cells) and ((slots >= EMPTY) & (slots < index.stop)).all())
            passed.append(slots[slots != EMPTY])
            places = places[slots != EMPTY] + 1
        return index.cells.view(slice(0, 0)), *self._strings(np.concatenate(passed))


def _as_array(text: Bytes, offsets: Longs) -> pa.Array:
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)])


def _require(is_in_range: bool | np.bool_) -> None:
    if not is_in_range:
        raise StateError("the saved state is damaged (its keys are out of range). Restore it from a backup.")
