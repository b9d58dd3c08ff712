"""Stitches files and memory into one range of addresses, so that kernels read a column on disk as they do any array.

The system brings a file's pages in when they are read, and drops them when it needs the room. Only Linux is supported.
"""

import ctypes
import mmap
import os
import weakref
from functools import cache

import numpy as np

from evermeans.kernels.runtime.arrays import Bytes
from evermeans.shard import scratch

PAGE = mmap.PAGESIZE
SPARE = 64  # times a column's size in addresses, since outgrowing them takes a copy
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE if scratch.HAS_DISK else 0
MAP_FIXED, MREMAP_TO_ADDRESS, MADV_POPULATE_WRITE = 0x10, 3, 23

_forks = 0


class StitchedPages:
    """These are the bytes of one column. The first `filed` lie in files, and the rest in this process's memory.

    If it `is_mutable`, its files are scratch files that can be written through the mapping.
    """

    def __init__(self, size: int, is_mutable: bool) -> None:
        import resource

        is_limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
        self.memory: Bytes = np.asarray(_Addresses(size + size // 2 if is_limited else SPARE * size))
        self.filed = 0
        self.names: set[str] = set()  # of the state's files among those
        self._address = self.memory.ctypes.data
        self._is_mutable = is_mutable
        self._writable = 0  # where the pages that can be written end
        self._forks = _forks

    def make_room(self, size: int) -> None:
        """Let the bytes from `filed` up to that size be written."""
        if size > (start := max(self._writable, self.filed)):
            stop = size + -size % PAGE
            _map(self._address + start, stop - start, READ_WRITE)
            self._writable = stop

    def map_file(self, descriptor: int, start: int, stop: int) -> None:
        """Put a file's first pages in place of those bytes, with which no gap may be left among the files."""
        if stop > start:
            _map(self._address + start, stop - start, READ_WRITE if self._is_mutable else mmap.PROT_READ, descriptor)
            self.filed = max(self.filed, stop)

    def spill(self, source: Bytes, start: int) -> None:
        """Put the whole pages of `source`, from that start on, in a scratch file and in the same places here."""
        stop = len(source) // PAGE * PAGE
        with scratch.new_file() as descriptor:
            # Written, and not copied through the mapping, where a full disk would kill the process.
            written = start
            while written < stop:
                written += os.write(descriptor, source[written:stop].data)
            self.map_file(descriptor, start, stop)

    def stand_in_for(self, source: Bytes) -> None:
        """Have the mapped pages that were just spilled show the file too, so that views of them hold no memory."""
        _library().mremap(self._address, 0, self.filed, MREMAP_TO_ADDRESS, source.ctypes.data)

    def allot(self, size: int) -> None:
        """Put a blank scratch file under the first bytes."""
        size += -size % PAGE
        with scratch.new_file() as descriptor:
            os.posix_fallocate(descriptor, 0, size)
            self.map_file(descriptor, 0, size)

    def leave_shared_files(self) -> None:
        """Move to a new file if the process has forked. Both sides do so, and so neither sees what the other writes."""
        if self._is_mutable and self._forks != (forks := _forks):
            self.spill(self.memory[: self.filed], 0)
            self._forks = forks

    def truncate(self, size: int) -> None:
        """Let go of the pages past that size, and bring the one that it ends in back to memory."""
        start = size // PAGE * PAGE
        page = _map(0, PAGE, READ_WRITE)
        ctypes.memmove(page, self._address + start, size - start)
        _checked(_library().mremap(page, PAGE, PAGE, MREMAP_TO_ADDRESS, self._address + start))  # in one step
        vars(self).update(filed=min(self.filed, start), _writable=start + PAGE)
        _map(self._address + start + PAGE, len(self.memory) - start, mmap.PROT_READ)


class _Addresses:
    """This is a range of addresses, all zeros, which lasts as long as an array of it does. It takes no memory."""

    def __init__(self, size: int) -> None:
        size += PAGE - size % PAGE
        address = _map(0, size + PAGE, mmap.PROT_READ)  # with one more page, for `truncate` to bring back
        weakref.finalize(self, _library().munmap, address, size + PAGE).atexit = False
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}


def populate(address: int, size: int) -> None:
    """Map these pages for writing in one call, during which other threads run. Before Linux 5.14 it does nothing."""
    _library().madvise(address, size, MADV_POPULATE_WRITE)


def _map(address: int, size: int, protection: int, descriptor: int = -1) -> int:
    """Map a file's start, or else new memory, over that address, or anywhere if it is 0. Return the address."""
    flags = (mmap.MAP_SHARED if descriptor >= 0 else mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS) | MAP_FIXED * bool(address)
    return _checked(_library().mmap(address, size, protection, flags, descriptor, 0)) if size else address


def _checked(address: int) -> int:
    if address == -1:
        raise MemoryError(f"pages cannot be mapped: {os.strerror(ctypes.get_errno())}")
    return address


@cache
def _library() -> ctypes.CDLL:
    """Return the C library. Python's own mmap cannot map at a given address."""
    library = ctypes.CDLL(None, use_errno=True)
    word, flags = ctypes.c_ssize_t, ctypes.c_int
    library.mmap.argtypes = word, word, flags, flags, flags, word
    library.mremap.argtypes = word, word, word, flags, word
    library.madvise.argtypes = word, word, flags
    library.munmap.argtypes = word, word
    library.mmap.restype = library.mremap.restype = word
    return library


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)
