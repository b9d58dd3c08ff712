"""Row numbers count every row given, in order of arrival. A shard numbers only the rows that were not skipped."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evermeans.kernels.arrays import Longs


class Numbering(NamedTuple):
    given: int = 0
    kept: int = 0
    # For each skipped row, the kept rows before it. Each run is at most half the last, so adding one copies little.
    runs: tuple[Longs, ...] = ()

    def extended(self, rows: int, skipped: Longs) -> "Numbering":
        runs = self.runs
        if len(skipped):
            run = self.kept + skipped - np.arange(len(skipped))
            while runs and len(runs[-1]) < 2 * len(run):
                runs, run = runs[:-1], np.concatenate([runs[-1], run])
            runs = (*runs, run)
        return Numbering(self.given + rows, self.kept + rows - len(skipped), runs)

    @property
    def skipped(self) -> Longs:
        kept_before: Longs = np.concatenate([np.empty(0, np.int64), *self.runs])
        return kept_before + np.arange(len(kept_before))

    def row_numbers(self, kept_rows: NDArray[Any]) -> Longs:
        return np.asarray(kept_rows + sum(np.searchsorted(run, kept_rows, side="right") for run in self.runs), np.int64)


def spread(values: NDArray[Any], skipped: Longs, filler: float) -> NDArray[Any]:
    """The kept rows' values, with `filler` put in at the skipped ones."""
    return np.insert(values, skipped - np.arange(len(skipped)), filler, axis=0) if len(skipped) else values
