"""All that a model knows after an increment, apart from the points. Nothing in it changes once it is published."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from evermeans.data.columns import Columns
from evermeans.data.missing import ColumnMeans
from evermeans.data.projection import Projection
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.budget import Budget
from evermeans.increment.forgetting import Clock
from evermeans.increment.history import History
from evermeans.increment.outliers import Review
from evermeans.increment.refresh import Space
from evermeans.kernels.nearest.packing import PackedCenters, pack_centers
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, read_only
from evermeans.report import Report
from evermeans.shard.queries import Changes
from evermeans.solver.lloyd import Clustering
from evermeans.solver.relocation import Baseline
from evermeans.solver.stable_ids import IdAnchors

NEVER_LIVE = -1


@dataclass
class Snapshot:
    """What either estimator shows, and predicts from."""

    lasting: dict[str, object]  # parameters
    columns: Columns
    projection: Projection | None  # None without scale and pca
    clustering: Clustering  # in feature space
    generations: Longs
    means: ColumnMeans | None  # kept only under missing="mean"
    seen: int  # rows learnt
    rows: int  # of those, in scope
    weighted: bool
    weight_unit: float  # what a row of weight 1 that arrives now adds to the clustering's masses
    labels: Indices  # of the last increment's rows, with -1 for those in no cluster
    report: Report
    history: History
    batch_ids: BatchIds
    _packed: dict[np.dtype[np.floating], PackedCenters] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_packed": {}}  # the layout follows the CPU

    @property
    def is_spherical(self) -> bool:
        return self.lasting.get("metric") == "cosine"

    @cached_property
    def is_empty(self) -> bool:
        return not self.clustering.live.any()

    @property
    def ids(self) -> slice:
        """The ids up to the last live one."""
        return slice(np.flatnonzero(self.clustering.live).max(initial=-1) + 1)

    @property
    def centers(self) -> Doubles:
        """In input units."""
        centers = self.clustering.centers[self.ids]
        return read_only(self.projection.invert(centers) if self.projection else centers.copy())

    def plain_fields(self) -> dict[str, Any]:
        """Those of a `Snapshot` itself, to make one of another kind from."""
        return {own.name: getattr(self, own.name) for own in fields(Snapshot) if own.init}

    def means_for(self, missing: str) -> ColumnMeans | None:
        """To fill gaps with. A model that has not kept them starts from its centres."""
        if missing != "mean" or self.means:
            return self.means if missing == "mean" else None
        masses = self.clustering.masses[self.ids] / self.weight_unit
        return ColumnMeans.of(self.centers[masses > 0], masses[masses > 0]) if masses.any() else None

    def packed_for(self, dtype: np.dtype[np.floating]) -> PackedCenters:
        if dtype not in self._packed:
            self._packed[dtype] = pack_centers(self.clustering.centers, dtype)
        return self._packed[dtype]

    def passed_by(self, labels: Indices, **counts: Any) -> Self:
        """After a call that brought no row to learn."""
        last = self.report
        return replace(
            self, labels=labels, report=type(last)(inertia=last.inertia, exact=last.exact, held=last.held, **counts)
        )


@dataclass
class Progress:
    """What the steps of an increment carry over to the next. Each increment changes a copy."""

    seed: int = 0
    increments: int = 0  # that changed any row
    given: int = 0  # rows, and so the next one's number
    turnover: int = 0  # rows that have come or gone
    era: int = 0  # rises when the points are changed other than by coming and going
    removals: int = 0  # rises when keys are removed
    is_space_fixed: bool = False  # it folded under format 1 or 2, whose summaries are images and cannot follow
    dropped: float = 0.0  # held rows that there was no room for; it fades as rows expire
    summaries: int = 0
    key_type: str | None = None
    budget: Budget | None = None
    clock: Clock = Clock()  # noqa: RUF009, as it is immutable
    space: Space | None = None  # None without a projection, or if that is fixed
    baseline: Baseline | None = None
    anchors: IdAnchors | None = None
    review: Review = Review()  # noqa: RUF009

    def copy(self) -> "Progress":
        return Progress(**vars(self))

    def note_departures(self) -> None:
        """Rows have left their clusters or lost weight, so the best error may have fallen."""
        self.baseline = self.baseline and self.baseline._replace(only_grown=False)

    def forget_stats(self) -> None:
        """The points have changed in a way that the feature space's sums cannot follow."""
        self.space = self.space and self.space._replace(stats=None)


@dataclass
class StreamSnapshot(Snapshot):
    progress: Progress
    changes: Changes  # in the last increment; of the earlier rows only, unless `lists_new`
    lists_new: bool

    def passed_by(self, labels: Indices, **counts: Any) -> Self:
        return replace(super().passed_by(labels, **counts), changes=Changes(), lists_new=True)
