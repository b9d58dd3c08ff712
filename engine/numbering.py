"""Row numbers count every row given, in order of arrival. A shard numbers only the rows that were not skipped."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evermeans.kernels.arrays import Longs


class Numbering(NamedTuple):
    """The skipped rows are kept in runs that at least halve in length, so that adding some copies little."""

    given: int = 0
    runs: tuple[Longs, ...] = ()

    def extended(self, rows: int, skipped: Longs) -> "Numbering":
        runs, run = self.runs, self.given + skipped
        if len(run):
            while runs and len(runs[-1]) < 2 * len(run):
                runs, run = runs[:-1], np.concatenate([runs[-1], run])
            runs = (*runs, run)
        return Numbering(self.given + rows, runs)

    @property
    def skipped(self) -> Longs:
        return np.concatenate([np.empty(0, np.int64), *self.runs])

    def row_numbers(self, kept_rows: NDArray[Any]) -> Longs:
        skipped = self.skipped
        return np.asarray(kept_rows + np.searchsorted(skipped - np.arange(len(skipped)), kept_rows, side="right"))


def spread(values: NDArray[Any], skipped: Longs, filler: float) -> NDArray[Any]:
    """The kept rows' values, with `filler` put in at the skipped ones."""
    return np.insert(values, skipped - np.arange(len(skipped)), filler, axis=0) if len(skipped) else values
