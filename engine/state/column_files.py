"""Writes a column that only grows as files of its bytes, and maps them back so that only the needed rows are read.

A file has the bytes from its "start", which begins a block, to its "stop", and then a checksum for each block. The next
file starts with the block that it ends in.
"""

import os
from bisect import bisect
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash

from evermeans.kernels.checksums import BLOCK, Checksums, block_sums
from evermeans.kernels.runtime.arrays import Bytes, Longs, read_only
from evermeans.shard.growable import GrowingArray
from evermeans.shard.pages import PAGE, StitchedPages
from evermeans.shard.scratch import HAS_DISK
from evermeans.shard.unread import UnreadBlocks
from evermeans.state.folder import Entry, StateFolder
from evermeans.state.parts import require

CAN_MAP = HAS_DISK and PAGE == BLOCK
MOST_BYTES = 2**25  # in a file
LEAST_BYTES, ERASABLE_SHARE = 2**16, 1 / 512  # of a column that rows are erased from, since that rewrites a file
MOST_SMALL = 16  # files in a row
MOST_FILES = 4096  # of a column, past which each checkpoint joins some, since each takes a mapping
BAD_CHECKSUM = "its checksum does not match"

type SavedColumn = dict[str, Any]  # its "token", and its "files"


class Erasure(NamedTuple):
    """These are the stretches of a column's bytes that no file may hold, in rising order."""

    starts: Longs
    stops: Longs
    is_new: np.ndarray[Any, np.dtype[np.bool_]]  # since the earlier checkpoint
    filler: int

    def within(self, start: int, stop: int) -> slice:
        """Return those that have a byte in that range."""
        return slice(int(self.stops.searchsorted(start, "right")), int(self.starts.searchsorted(stop)))


def write_column(
    folder: StateFolder,
    kind: str,
    column: GrowingArray,
    earlier: SavedColumn | None,
    erasure: Erasure | None = None,
    leans: bool = False,
) -> SavedColumn:
    """Write what the `earlier` files lack of a column, or have too much of, and return all its files.

    If it `leans` on the earlier files, they hold the column from now on, in place of memory and scratch files.
    """
    files: list[Entry] = earlier["files"] if earlier and earlier["token"] == column.token else []
    stale = _lean_on(folder, files, column, erasure) if leans and files and CAN_MAP else set()
    if erasure and erasure.is_new.any():
        stale |= {file["name"] for file in files if erasure.is_new[erasure.within(*_range(file))].any()}
    size = len(column) * column.row_bytes
    most = min(max(int(size * ERASABLE_SHARE), LEAST_BYTES), MOST_BYTES) if erasure else MOST_BYTES
    kept = {_range(file): file for file in files if file["name"] not in stale}
    ranges = _ranges_for(size, list(map(_range, files)), most - most % BLOCK)
    return {
        "token": column.token,
        "files": [
            kept.get(some) or _write_file(folder, kind, _bytes_of(column, *some, erasure), some[0]) for some in ranges
        ],
    }


def _ranges_for(size: int, ranges: list[tuple[int, int]], most: int) -> list[tuple[int, int]]:
    """Return the ranges of a column's files: these earlier ones but for a few that are joined, and new ones."""
    if len(ranges) > MOST_FILES:
        starts, stops = np.array(ranges).T
        ends = stops.searchsorted(starts + most, "right")
        first = int((ends - np.arange(len(ends))).argmax())
        ranges[first : ends[first]] = [(ranges[first][0], ranges[ends[first] - 1][1])] if ends[first] > first else []
    if size == (saved := ranges[-1][1] if ranges else 0):
        return ranges
    start = saved - saved % BLOCK
    if len(ranges) >= MOST_SMALL:
        first, stop = ranges[-MOST_SMALL]
        start = first if 2 * (stop - first) <= size - first <= most else start
    return [some for some in ranges if some[0] < start] + [
        (at, min(at + most, size)) for at in range(start, size, most)
    ]


def saved_bytes(saved: SavedColumn) -> int:
    """Return the size of a saved column, whose files must follow one another."""
    size = 0
    for file in saved["files"]:
        start, stop = _range(file)
        is_next = start == size - size % BLOCK and stop > size
        require(is_next and file["bytes"] == stop - start + 4 * _blocks(file), "its files do not follow one another")
        size = stop
    return size


def read_column(folder: StateFolder, saved: SavedColumn, column: GrowingArray, maps: bool, threads: int) -> None:
    """Fill an empty column from its files. If it `maps` them, a block is checked only when it is first read."""
    size = saved_bytes(saved)
    require(not size % column.row_bytes, "a column ends within a row")
    files = saved["files"]
    if maps and CAN_MAP and size:
        pages = StitchedPages(size, is_mutable=False)
        sums = np.empty(-(-size // BLOCK), np.uint32)
        for file in files:
            with folder.opened(file) as descriptor:
                _map(pages, file, descriptor)
                sums[file["start"] // BLOCK :][: _blocks(file)] = _saved_sums(file, descriptor)
                tail = os.pread(descriptor, size % BLOCK, pages.filed - file["start"]) if file is files[-1] else b""
        if tail and _sums_of(np.frombuffer(tail, np.uint8), pages.filed)[0] != sums[-1]:
            raise folder.damage(files[-1]["name"], BAD_CHECKSUM)
        pages.make_room(size)
        pages.memory[pages.filed : size] = np.frombuffer(tail, np.uint8)

        def damage(byte: int) -> Exception:
            return folder.damage(files[bisect(files, byte, key=lambda file: file["start"]) - 1]["name"], BAD_CHECKSUM)

        column.lie_in(
            pages, size // column.row_bytes, UnreadBlocks(pages.memory, sums[: size // BLOCK], damage, threads)
        )
    else:
        waiting = b""
        for data in _checked_bytes(folder, files):
            waiting += data
            count = len(waiting) // column.row_bytes
            column.extend(count, np.frombuffer(waiting, (column.dtype, column.row_shape), count))
            waiting = waiting[count * column.row_bytes :]
    column.token = saved["token"]


def _lean_on(folder: StateFolder, files: list[Entry], column: GrowingArray, erasure: Erasure | None) -> set[str]:
    """Map the files in place of the column's own bytes. Return the names of those that turn out to differ from them."""
    size = len(column) * column.row_bytes
    pages = column.pages or StitchedPages(size, is_mutable=False)
    pages.names &= {file["name"] for file in files}
    differing = set()
    for file in files:
        if file["name"] not in pages.names:
            ours, theirs = _bytes_of(column, *_range(file), erasure), np.frombuffer(folder.open(file), np.uint8)
            if xxhash.xxh3_128_digest(ours.data) != xxhash.xxh3_128_digest(theirs[: len(ours)].data):
                differing.add(file["name"])
            elif file["start"] <= pages.filed:
                with folder.opened(file) as descriptor:
                    _map(pages, file, descriptor)
    if pages is not column.pages and not differing:
        pages.make_room(size)
        pages.memory[pages.filed : size] = _bytes_of(column, pages.filed, size, None)
        column.lie_in(pages, len(column))
    return differing


def _map(pages: StitchedPages, file: Entry, descriptor: int) -> None:
    pages.map_file(descriptor, file["start"], file["stop"] - file["stop"] % BLOCK)
    pages.names.add(file["name"])


def _bytes_of(column: GrowingArray, start: int, stop: int, erasure: Erasure | None) -> Bytes:
    rows = slice(start // column.row_bytes, -(-stop // column.row_bytes))
    data: Bytes = column.view(rows).reshape(-1).view(np.uint8)[start:stop]
    if erasure and len(starts := erasure.starts[within := erasure.within(start, stop)]):
        data = data.copy()
        for first, last in zip((starts - start).tolist(), (erasure.stops[within] - start).tolist(), strict=True):
            data[max(first, 0) : last] = erasure.filler
    return data


def _write_file(folder: StateFolder, kind: str, data: Bytes, start: int) -> Entry:
    with folder.created(kind, "bin") as (name, file):
        file.write(data.data)
        file.write((_sums_of(data, start) ^ _salt(name)).data)
        return {"name": name, "bytes": file.tell(), "start": start, "stop": start + len(data)}


def _checked_bytes(folder: StateFolder, files: list[Entry]) -> Iterator[bytes]:
    """Yield the bytes that each file adds to those before it."""
    size = 0
    for file in files:
        whole = memoryview(folder.open(file)).cast("B")
        data = np.frombuffer(whole, np.uint8, _size(file))
        if not np.array_equal(
            _sums_of(data, file["start"]) ^ _salt(file["name"]), np.frombuffer(whole[len(data) :], np.uint32)
        ):
            raise folder.damage(file["name"], BAD_CHECKSUM)
        yield data[size - file["start"] :].tobytes()
        size = file["stop"]


def _saved_sums(file: Entry, descriptor: int) -> Checksums:
    return np.frombuffer(os.pread(descriptor, 4 * _blocks(file), _size(file)), np.uint32) ^ _salt(file["name"])


def _sums_of(data: Bytes, start: int) -> Checksums:
    """Return the checksums of bytes that have that place in their column. Zeros fill the last block."""
    whole = len(data) - len(data) % BLOCK
    rest = np.zeros(BLOCK if whole < len(data) else 0, np.uint8)
    rest[: len(data) - whole] = data[whole:]
    parts = (data[:whole], start), (rest, start + whole)
    return np.concatenate(
        [block_sums(read_only(np.require(part.view(np.uint64), None, "A")), at // BLOCK) for part, at in parts]
    )


def _salt(name: str) -> np.uint32:
    """Return what a file's checksums are mixed with, so that no other file can pass for it."""
    return np.uint32(xxhash.xxh32_intdigest(name.encode()))


def _range(file: Entry) -> tuple[int, int]:
    return int(file["start"]), int(file["stop"])


def _size(file: Entry) -> int:
    return int(file["stop"] - file["start"])


def _blocks(file: Entry) -> int:
    return -(-_size(file) // BLOCK)
