"""Keeps one store's arrays within its memory, by sending some of their pages to disk. No result depends on which."""

import math
import weakref
from typing import NamedTuple, Protocol

from evermeans.errors import DiskError
from evermeans.shard.pages import PAGE

COPY_SHARE = 1 / 32  # of the memory
LEAST_SHARE = 1 / 32  # of the memory, that is worth a file


class Quota(NamedTuple):
    """A quota says how much memory a store's arrays may take before they go to disk."""

    memory: float = math.inf
    may_overrun: bool = False  # whether they stay in memory if the disk fails, and the increment's end decides

    def for_a_copy(self) -> "Quota":
        """Return the quota for a copy or a list of the points, which stays in memory if the disk fails."""
        return Quota(self.memory * COPY_SHARE, may_overrun=True)


class Spillable(Protocol):
    """This is an array, as far as an allowance is concerned."""

    is_mutable: bool

    @property
    def nbytes(self) -> int:
        """Return its size."""

    @property
    def private_bytes(self) -> int:
        """Return how much of it lies in memory."""

    def spill(self) -> None:
        """Send that part to disk."""


class Allowance:
    """An allowance holds some arrays to a quota. Rows go to disk first, since they are written only once."""

    def __init__(self, quota: Quota = Quota()) -> None:  # noqa: B008
        self.quota = quota
        self.failure: DiskError | None = None  # of the disk, since the last commit
        self._arrays = weakref.WeakSet[Spillable]()

    def claim(self, array: Spillable, more: int) -> None:
        """Make room for that array to take this much more.

        A mutable array goes to disk only here, when it asks for itself, since a writer may hold a view at other times.
        """
        if not self.has_room(array, more) and array.is_mutable:
            self._spill(array)

    def count(self, array: Spillable) -> None:
        """Count that array against the quota for as long as it lives."""
        self._arrays.add(array)

    def has_room(self, array: Spillable, more: int) -> bool:
        """Return whether that array can take this much more, once rows have made way. It is counted from now on."""
        self.count(array)
        if self.quota.memory == math.inf:
            return True
        arrays = sorted(self._arrays, key=lambda some: some.private_bytes)
        lacking = more + sum(some.private_bytes for some in arrays) - self.quota.memory
        for some in reversed(arrays):
            if lacking > 0 and not some.is_mutable:
                lacking -= self._spill(some)
        return lacking <= 0

    def overrun(self, error: DiskError) -> None:
        """Go on in memory after this failure of the disk, or raise it if the quota rules that out."""
        if not self.quota.may_overrun:
            raise error
        self.failure = error.with_traceback(None)

    def _spill(self, array: Spillable) -> int:
        """Send an array to disk if that is worth a file, and return the memory that it frees."""
        held = array.private_bytes
        # The root keeps a large array's files few, since the system limits a process's mappings.
        if self.failure or held < max(PAGE, self.quota.memory * LEAST_SHARE, math.sqrt(array.nbytes * PAGE / 2)):
            return 0
        try:
            array.spill()
        except DiskError as error:
            self.overrun(error)
        return held - array.private_bytes
