"""Keeps each slot's label now and at the last commit, and a short list of where the two may differ."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from evermeans.kernels.runtime.arrays import Indices
from evermeans.shard.allowance import Allowance
from evermeans.shard.growable import GrowingArray

STEP = 2**20  # labels compared at a time


class Labelling:
    """A labelling holds the current labels beside the committed ones. Whoever changes a label must `note` it."""

    def __init__(self, parts: Iterable[NDArray[np.integer]], allowance: Allowance) -> None:
        self.current = GrowingArray(np.int32, allowance=allowance, is_mutable=True)
        self.committed = GrowingArray(np.int32, allowance=allowance, is_mutable=True)
        for labels in parts:
            self.current.extend(len(labels), labels)
        self._noted: list[Indices] | None = []  # None for too many to list
        self._count = 0

    @property
    def nbytes(self) -> int:
        """Return the memory that both sets of labels take."""
        return self.current.nbytes + self.committed.nbytes

    def note(self, slots: Indices) -> None:
        """Note that these slots, in rising order, have been relabelled."""
        committed = len(self.committed)
        if self._noted is not None and len(slots) and slots[0] < committed:
            self._noted.append((slots if slots[-1] < committed else slots[slots < committed]).copy())
            self._count += len(self._noted[-1])
            if self._count > committed // 16:
                self.note_all()

    def note_all(self) -> None:
        """Note that any slot may have been relabelled."""
        self._noted = None

    def changed(self) -> Indices:
        """Return the committed slots whose label is now another, in rising order."""
        before, after = self.committed.view(), self.current.view()
        if self._noted is None:
            parts = [np.empty(0, np.int32)]
            for start in range(0, len(before), STEP):
                some = before[start : start + STEP]
                parts.append(start + np.flatnonzero(some != after[start : start + len(some)]).astype(np.int32))
            slots = np.concatenate(parts)
        elif not self._noted:
            return np.empty(0, np.int32)
        else:
            slots = np.sort(np.concatenate(self._noted))
            differ = before[slots] != after[slots]
            differ[1:] &= slots[1:] != slots[:-1]
            slots = slots[differ]
        self._noted = [slots]
        return slots

    def commit(self) -> None:
        """Make the current labels the committed ones."""
        current = self.current.view()
        known = len(self.committed)
        for slots in [slice(known)] if self._noted is None else self._noted:
            self.committed.view()[slots] = current[slots]
        self.committed.extend(len(current) - known, current[known:])
        self._noted, self._count = [], 0

    def roll_back(self) -> None:
        """Go back to the committed labels, and drop the slots that have been added since."""
        self.current.truncate(len(self.committed))
        self.current.view()[:] = self.committed.view()
        self._noted, self._count = [], 0
