"""Defines all that a model knows after an increment, apart from the points. None of it changes once published."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from evermeans.data.batch import Known
from evermeans.data.columns import Columns
from evermeans.data.missing import ColumnMeans
from evermeans.data.projection import Projection
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.history import History
from evermeans.increment.progress import Progress
from evermeans.kernels.nearest.packing import PackedCenters, pack_centers
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, WeightedPoints, read_only
from evermeans.report import Report
from evermeans.shard.results import Changes
from evermeans.solver.lloyd import Clustering

NEVER_LIVE = -1


@dataclass
class Snapshot:
    """A snapshot is what either estimator shows, and predicts from."""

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
    # Whether the cosine metric keeps float32 rows as float32. A model that began without that goes on without it.
    rounds_directions: bool = field(default=True, kw_only=True)
    _packed: dict[np.dtype[np.floating], PackedCenters] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_packed": {}}  # the layout follows the CPU

    @property
    def is_spherical(self) -> bool:
        """Return whether the metric is the cosine."""
        return self.lasting.get("metric") == "cosine"

    @cached_property
    def is_empty(self) -> bool:
        """Return whether no cluster is live."""
        return not self.clustering.live.any()

    @property
    def ids(self) -> slice:
        """Return the ids up to the last live one."""
        return slice(np.flatnonzero(self.clustering.live).max(initial=-1) + 1)

    @property
    def centers(self) -> Doubles:
        """Return the centres in input units."""
        centers = self.clustering.centers[self.ids]
        return read_only(self.projection.invert(centers) if self.projection else centers.copy())

    @property
    def sizes(self) -> Longs | Doubles:
        """Return each cluster's number of rows, or their total weight."""
        masses = self.clustering.masses[self.ids] / self.weight_unit
        return read_only(masses if self.weighted else masses.astype(np.int64))

    def without_rows(self) -> "Snapshot":
        """Return a snapshot that only predicts, and holds nothing of a row beyond what the centres show."""
        kept: dict[str, Any] = self.plain_fields() | {"history": History(), "batch_ids": BatchIds()}
        return Snapshot(**kept).passed_by(self.labels[:0].copy())

    def plain_fields(self) -> dict[str, Any]:
        """Return the fields of a `Snapshot` itself, to make one of another kind from."""
        return {own.name: getattr(self, own.name) for own in fields(Snapshot) if own.init}

    def means_for(self, missing: str) -> ColumnMeans | None:
        """Return the means to fill gaps with, if any. A model that has not kept them starts from its centres."""
        if missing != "mean" or self.means:
            return self.means if missing == "mean" else None
        masses = self.clustering.masses[self.ids] / self.weight_unit
        return ColumnMeans.of(self.centers[masses > 0], masses[masses > 0]) if masses.any() else None

    def known_input(self, missing: str) -> Known:
        """Return what the next batch is checked against and filled from."""
        return Known(self.columns, self.means_for(missing))

    def packed_for(self, dtype: np.dtype[np.floating]) -> PackedCenters:
        """Return the centres packed for points of that type. They are packed only once."""
        if dtype not in self._packed:
            self._packed[dtype] = pack_centers(self.clustering.centers, dtype)
        return self._packed[dtype]

    def passed_by(self, labels: Indices, **counts: Any) -> Self:
        """Return the snapshot after a call that brought no row to learn."""
        last = self.report
        return replace(
            self, labels=labels, report=type(last)(inertia=last.inertia, exact=last.exact, held=last.held, **counts)
        )


@dataclass
class StreamSnapshot(Snapshot):
    """This adds what `StreamingKMeans` needs, beside its shard, to go on learning."""

    progress: Progress
    changes: Changes  # in the last increment; of the earlier rows only, unless `lists_new`
    lists_new: bool

    def known_input(self, missing: str) -> Known:
        """Return what the next batch is checked against and filled from, with the type of the keys."""
        return Known(self.columns, self.means_for(missing), self.progress.key_type)

    def passed_by(self, labels: Indices, **counts: Any) -> Self:
        """Return the snapshot after a call that brought no row to learn, and so changed no label."""
        return replace(super().passed_by(labels, **counts), changes=Changes(), lists_new=True)


@dataclass
class NgacSnapshot(Snapshot):
    """This adds what NGAC needs to go on learning."""

    radii: Doubles
    early: WeightedPoints | None  # the distinct rows so far, while they are too few to fix the centroids
