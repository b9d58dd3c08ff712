"""Gathers long tables and lists in scratch files, where they take no memory of the process's own."""

import mmap
import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress

import pyarrow as pa

from evermeans.errors import DiskError
from evermeans.kernels.runtime.arrays import CACHE_LINE
from evermeans.shard import scratch

LEAST_BYTES = 2**20  # in a file


def spooled(batches: Iterable[pa.RecordBatch], schema: pa.Schema, memory: float) -> pa.Table:
    """Return the batches as a table. Past that much `memory`, it lies on disk."""
    return pa.Table.from_batches(gathered(batches, lambda batch: batch.nbytes, memory), schema)


def gathered[Item](items: Iterable[Item], size_of: Callable[[Item], int], memory: float) -> list[Item]:
    """Return the items as a list. Past that much `memory`, their arrays lie on disk, unless the disk fails."""
    kept: list[Item] = []
    first = size = 0  # of those that are yet to go to disk
    for item in items:
        kept.append(item)
        if (size := size + size_of(item)) > max(memory, LEAST_BYTES):
            with suppress(DiskError):
                kept[first:] = _on_disk(kept[first:])
            first, size = len(kept), 0
    return kept


def _on_disk[Value](value: Value) -> Value:
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    places = []
    with scratch.new_file() as descriptor, open(descriptor, "wb", closefd=False) as file:
        for buffer in buffers:
            places.append(slice(file.tell(), file.tell() + file.write(buffer.raw())))
            file.write(bytes(CACHE_LINE - file.tell() % CACHE_LINE))
        file.flush()
        pages = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY, trackfd=False))
    copy: Value = pickle.loads(outline, buffers=[pages[place] for place in places])
    return copy
