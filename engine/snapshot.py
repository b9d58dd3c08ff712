"""All that a model knows after an increment, apart from the points. Nothing in it ever changes."""

from dataclasses import dataclass, field

import numpy as np

from evermeans.columns import Columns
from evermeans.kernels.arrays import Indices, Longs
from evermeans.kernels.moments import Moments
from evermeans.kernels.packing import PackedCenters, pack_centers
from evermeans.missing import ColumnMeans
from evermeans.numbering import Numbering
from evermeans.projection import Projection
from evermeans.refresh import Space
from evermeans.relocation import Baseline
from evermeans.report import Report
from evermeans.shard import Changes
from evermeans.solver import Clustering

NEVER_LIVE = -1


@dataclass(frozen=True)
class Snapshot:
    """What either estimator shows, and predicts from."""

    columns: Columns
    projection: Projection | None  # None without scale and pca
    clustering: Clustering  # in feature space
    generations: Longs
    means: ColumnMeans | None  # kept only under missing="mean"
    rows: int  # learnt
    weighted: bool
    labels: Indices  # of the last increment's rows, with -1 for the skipped ones
    report: Report
    _packed: dict[np.dtype[np.floating], PackedCenters] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_packed": {}}  # the layout follows the CPU

    @property
    def ids(self) -> slice:
        """The ids up to the last live one."""
        return slice(np.flatnonzero(self.clustering.live)[-1] + 1)

    def packed_for(self, dtype: np.dtype[np.floating]) -> PackedCenters:
        if dtype not in self._packed:
            self._packed[dtype] = pack_centers(self.clustering.centers, dtype)
        return self._packed[dtype]


@dataclass(frozen=True)
class StreamSnapshot(Snapshot):
    """With what the next increment starts from. The clustering has a place for every id below n_clusters."""

    space: Space | None
    moments: Moments
    baseline: Baseline | None
    increments: int
    numbering: Numbering
    changes: Changes  # to earlier rows, in the last increment
