"""The main estimator."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import from_numpy
from evermeans.data.batch import Batch
from evermeans.data.keys import keys_in
from evermeans.errors import ParameterError
from evermeans.estimators.base import Estimator
from evermeans.estimators.model import Model
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.forgetting import Clock, Forgetting
from evermeans.increment.merge import MergeBatch
from evermeans.increment.snapshot import StreamSnapshot
from evermeans.kernels.nearest.labels import GONE
from evermeans.kernels.runtime.arrays import Indices, Longs
from evermeans.parameters import Parameters
from evermeans.shard import queries
from evermeans.shard.transfer import stock_of


@dataclass(eq=False, repr=False)
class StreamingKMeans(Estimator, Parameters):
    """K-means that is converged over all the rows so far after every increment.

    `X` is a 2-D array, or anything with the Arrow C stream or array interface, such as a record batch or a
    dataframe. A list column whose cells have equal lengths is a vector of features.

    Args:
        n_clusters: How many clusters, or "auto". Fewer are live while there are fewer distinct rows.
        max_clusters: The most that "auto" may choose; 128 if None.
        columns: The names of the feature columns. None takes every column but the key and the time.
        key: A column of whole numbers, text or UUIDs. A row replaces the one that has its key.
        time_column: The rows' times, for a window or half-life in time.
        time_unit: "s", "ms", "us" or "ns", for times that are numbers from 1970.
        time_format: A `strptime` pattern, for times that are not ISO 8601.
        metric: "euclidean", or "cosine" for spherical k-means.
        scale: Divide each column by its standard deviation.
        pca: Cluster on this many principal components, or on as many as hold this share of the variance.
        init: "k-means++", "random" (rows drawn at random), or an array of starting centres.
        n_init: How many starts to try on the first increment. "auto" is 10 for "random", and else 1.
        relocate: Move little-used centres to where they lower the squared error more. "auto" does so in every
            increment but the one that is given centres as `init`.
        memory: Bytes, a size such as "512MiB", or None for no limit. Past it, rows fold into summaries.
        half_life: Rows, or a span such as "1h", over which a row's weight falls by half.
        window: Cluster only this many of the latest rows, or those of this latest span.
        missing: What to do with NaN or null: "error", "skip" the row, or fill in the column's "mean" so far.
        outliers: The largest share of the rows that may be held aside for lying far from every cluster.
        max_iter: The most updates of the centres in one run. None runs until nothing changes.
        tol: Stop once the centres' squared moves sum to this share of the columns' mean variance.
        random_state: The seed, None, or a NumPy generator. The same increments and seed give the same bits.
        n_threads: None uses every core that the process may run on. With shards, it is for each.
        shards: Keep the rows on this many Ray actors, each with `memory` of its own.
    """

    _model: Model = field(init=False, repr=False)

    def _new_model(self) -> Model:
        return Model()

    def remove(self, keys: Any) -> Self:
        """Take out the rows that have these keys, as one increment. A key that has no row is passed over."""
        if self.key is None:
            raise ParameterError("remove needs a model with a key.")
        self._take_out(removals=keys_in(keys, self.key))
        return self

    def merge(self, other: "StreamingKMeans") -> Self:
        """Take the other model's rows as one increment. This one's parameters and ids hold; the other is unchanged."""
        if not isinstance(other, StreamingKMeans):
            raise ParameterError(f"merge takes a StreamingKMeans, not {type(other).__name__}.")
        if other is self:
            raise ParameterError("a model cannot be merged into itself: its rows would count twice.")
        threads = self._threads()
        with other._model.in_step() as (theirs, shard):
            other.check_unchanged(theirs.lasting)
            exported = stock_of(shard)
        with self._model.lock:
            before = self._model.resumed(self)
            batch = MergeBatch(self, before, other, theirs, exported)
            with self._model.recovering():
                self._model.take(self, before, batch, before.batch_ids if before else BatchIds(), threads)
        return self

    def assignments(self, *, partial: bool = False) -> pa.Table:
        """The `row` or key, `cluster` and `distance` of every row. Rows count from 0 in order of arrival.

        Once rows are folded it raises, unless `partial` asks for just the others.
        """
        with self._model.in_step() as (snapshot, shard):
            _check_whole(snapshot, partial)
            rows, keys, labels, squared = queries.gathered(shard.each(queries.assignments, snapshot.clustering.centers))
        progress = snapshot.progress
        if len(rows) < progress.given and not (self.key is not None or self.forgets or progress.summaries):
            all_labels, all_squared = np.full(progress.given, -1, np.int32), np.empty(progress.given)
            all_labels[rows], all_squared[rows] = labels, squared
            rows, labels, squared = np.arange(progress.given, dtype=np.int64), all_labels, all_squared
        distances = from_numpy(np.sqrt(np.where(labels >= 0, squared, 0)), labels >= 0)
        return self._named(snapshot, rows, keys, cluster=from_numpy(labels), distance=distances)

    def changes(self, *, partial: bool = False) -> pa.Table:
        """The `row` or key, `previous` and `cluster` of the rows that the last increment added, moved or took out.

        `previous` is null for a new row, and `cluster` for one that is gone. `partial` is as in `assignments`.
        """
        with self._model.in_step() as (snapshot, _):
            _check_whole(snapshot, partial)
        if not len(snapshot.labels) and snapshot.report.rows + snapshot.report.skipped + snapshot.report.unchanged:
            raise ParameterError(
                "the changes that a Dataset made on shards are not listed. Use predict, or assignments."
            )
        rows, keys, previous, current = snapshot.changes
        if not snapshot.lists_new:
            added, given = snapshot.labels, snapshot.progress.given
            rows = np.append(rows, np.arange(given - len(added), given))
            previous, current = np.append(previous, np.full_like(added, GONE)), np.append(current, added)
        return self._named(snapshot, rows, keys, previous=_nullable(previous), cluster=_nullable(current))

    def _take_back(self, row: int) -> bool:
        """Unlearn the row with this number, as one increment. False if it has since left or been folded."""
        self._take_out(taken_back=row)
        return self.report_.replaced > 0

    def _take_out(self, removals: pa.Array | None = None, taken_back: int | None = None) -> None:
        with self._model.in_step() as (before, _):
            means = before.means_for(self.missing)
            batch = Batch(before.columns, means, removals=removals, taken_back=taken_back)
            self._model.take(self, self._model.resumed(self), batch, before.batch_ids, self._threads())

    def _held(self) -> tuple[Longs, pa.Array | None]:
        """The numbers and keys of the rows that are held aside."""
        with self._model.in_step() as (_, shard):
            return shard.each(queries.held)[0]

    def _stray_times(self, times: Longs) -> tuple[Longs, str]:
        """Which of an increment's times would be refused for lying far ahead, and why."""
        snapshot = self._model.snapshot
        clock, rows = (
            (snapshot.progress.clock, self._model.shard.counts.rows if self._model.shard else 0)
            if isinstance(snapshot, StreamSnapshot)
            else (Clock(), 0)
        )
        return Forgetting.of(self).stray_rows(times, clock, rows)

    def _named(self, snapshot: StreamSnapshot, rows: Longs, keys: pa.Array | None, **columns: pa.Array) -> pa.Table:
        if self.key is None:
            return pa.table({"row": from_numpy(rows), **columns})
        keys = pa.nulls(0) if keys is None else keys
        names = [self.key, *(name + "_2" * (name == self.key) for name in columns)]
        return pa.table([keys.cast(snapshot.progress.key_type), *columns.values()], names)


def _check_whole(snapshot: StreamSnapshot, partial: bool) -> None:
    if snapshot.progress.summaries and not partial:
        raise ParameterError(
            "rows have been folded into summaries to stay within memory, so not all can be listed. Pass "
            "partial=True for the others, use predict, or start afresh with more memory."
        )


def _nullable(labels: Indices) -> pa.Array:
    return from_numpy(np.maximum(labels, -1), labels != GONE)
