"""Indexes byte strings by open addressing. As in Arrow, string i is data[offsets[i]:offsets[i + 1]]."""

import numpy as np

from evermeans.kernels.draws import scramble
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Bytes, Indices, Longs
from evermeans.kernels.runtime.jit import inline, kernel

EMPTY = -1
AHEAD = 16  # strings whose cells are fetched early, since each is a cache miss


@kernel
def hash_strings(data: Bytes, offsets: Longs, seed: int) -> Longs:
    """Return a hash, from 0 up, of each string."""
    hashes = np.empty(len(offsets) - 1, np.int64)
    for string in range(len(hashes)):
        state = np.uint64(seed)
        for position in range(offsets[string], offsets[string + 1]):
            state = (state ^ np.uint64(data[position])) * np.uint64(0x100000001B3)  # FNV-1a
        hashes[string] = scramble(state) >> np.uint64(1)
    return hashes


@inline
def _cell(cells: Indices, data: Bytes, offsets: Longs, wanted: Bytes, start: int, stop: int, code: int) -> int:
    """Return the cell that holds wanted[start:stop], or the empty one where it belongs."""
    cell = code & (len(cells) - 1)
    while cells[cell] != EMPTY:
        first = offsets[cells[cell]]
        same = 0
        if offsets[cells[cell] + 1] - first == stop - start:
            while same < stop - start and data[first + same] == wanted[start + same]:
                same += 1
            if same == stop - start:
                break
        cell = (cell + 1) & (len(cells) - 1)
    return cell


@kernel
def insert(cells: Indices, data: Bytes, offsets: Longs, first: int, hashes: Longs) -> None:
    """Enter the strings from `first` on into `cells`. Each takes the place of an earlier equal one."""
    for position in range(len(hashes)):
        simd.prefetch(cells, hashes[min(position + AHEAD, len(hashes) - 1)] & (len(cells) - 1))
        string = first + position
        cells[_cell(cells, data, offsets, data, offsets[string], offsets[string + 1], hashes[position])] = string


@kernel
def look_up(cells: Indices, data: Bytes, offsets: Longs, wanted: Bytes, bounds: Longs, hashes: Longs) -> Indices:
    """Return the number of the last string that equals each wanted one, or EMPTY."""
    found = np.empty(len(hashes), np.int32)
    for string in range(len(hashes)):
        simd.prefetch(cells, hashes[min(string + AHEAD, len(hashes) - 1)] & (len(cells) - 1))
        found[string] = cells[_cell(cells, data, offsets, wanted, bounds[string], bounds[string + 1], hashes[string])]
    return found
