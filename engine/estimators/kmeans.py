"""Defines `StreamingKMeans`, the main estimator."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import from_numpy
from evermeans.data.keys import keys_in
from evermeans.errors import ParameterError
from evermeans.estimators.base import Estimator
from evermeans.estimators.kmeans_model import KMeansModel
from evermeans.increment.snapshot import StreamSnapshot
from evermeans.kernels.nearest.labels import GONE
from evermeans.kernels.runtime.arrays import Indices, Longs
from evermeans.parameters import Parameters
from evermeans.shard.results import Assignments
from evermeans.shard.spool import spooled

LISTED_ROWS = 2**18  # in a batch


@dataclass(eq=False, repr=False)
class StreamingKMeans(Estimator, Parameters):
    """This is k-means that is converged over all the rows so far, after every increment.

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
        memory: Bytes, a size such as "512MiB", or None for no limit. "auto" is up to 2GiB. Past it, rows go to `disk`.
        disk: A size for the rows past `memory`. Past it too, rows fold into summaries. "auto" is up to 64GiB, or 0 for
            a model that is given a `memory` and has no key.
        half_life: Rows, or a span such as "1h", over which a row's weight falls by half.
        window: Cluster only this many of the latest rows, or those of this latest span.
        missing: What to do with NaN or null: "error", "skip" the row, or fill in the column's "mean" so far.
        outliers: The largest share of the rows that may be held aside for lying far from every cluster.
        max_iter: The most updates of the centres in one run. None runs until nothing changes.
        tol: Stop once the centres' squared moves sum to this share of the columns' mean variance.
        random_state: The seed, None, or a NumPy generator. The same increments and seed give the same bits.
        n_threads: None uses every core that the process may run on. With shards, it is for each.
        shards: Keep the rows on this many Ray actors, each with `memory` and `disk` of its own.

    Attributes:
        cluster_centers_: The centres in input units, a row for each id. An id that is not live has NaN.
        cluster_sizes_: Each cluster's number of rows, or their total weight.
        cluster_radii_: The root of each cluster's mean squared distance to its centre.
        generations_: How many times each id has taken on a new meaning.
        labels_: The clusters of the last call's rows, with -1 for a row that is in none.
        inertia_: The weighted sum of all rows' squared distances to their centres.
        exact_: Whether the centres are a fixed point of k-means on all the rows.
        report_: A `Report` of what the last increment did.
        n_iter_: The assignment passes of the last increment.
        n_clusters_: How many clusters are live.
        n_rows_: How many rows are in the clusters now.
        n_samples_seen_: How many rows have been learnt, with those that have since left.
        n_features_in_: How many features a row has.
        feature_names_in_: Their names, if the rows came in a table.

    Example:
        >>> from evermeans import StreamingKMeans
        >>> model = StreamingKMeans(n_clusters=2).partial_fit([[0], [2], [10]])
        >>> model.cluster_centers_.tolist()
        [[10.0], [1.0]]
        >>> model.partial_fit([[40], [44]]).cluster_centers_.tolist()  # 10 has moved to the other cluster
        [[42.0], [4.0]]
    """

    _model: KMeansModel = field(init=False, repr=False)

    def _new_model(self) -> KMeansModel:
        return KMeansModel()

    def remove(self, keys: Any) -> Self:
        """Take rows out by their keys, as one increment.

        Args:
            keys: One key, a sequence of them, or a table that has the key column. A key with no row is passed over.

        Returns:
            This estimator.

        Example:
            >>> import pyarrow as pa
            >>> from evermeans import StreamingKMeans
            >>> model = StreamingKMeans(1, key="id").fit(pa.table({"id": ["a", "b", "c"], "x": [0, 2, 100]}))
            >>> model.remove("c").cluster_centers_.tolist()
            [[1.0]]
        """
        if self.key is None:
            raise ParameterError("remove needs a model with a key.")
        keys = keys_in(keys, self.key)
        _ = self._snapshot  # before actors are started for a model that has learnt nothing
        self._model.take_out(self._settings_to_learn(self._model), keys=keys)
        return self

    def merge(self, other: "StreamingKMeans") -> Self:
        """Take another model's rows as one increment. This model's parameters and ids hold.

        Args:
            other: A model with the same columns and metric. It is left as it is.

        Returns:
            This estimator.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> north, south = StreamingKMeans(1).fit([[0], [2]]), StreamingKMeans(1).fit([[10]])
            >>> north.merge(south).cluster_centers_.tolist()
            [[4.0]]
        """
        if not isinstance(other, StreamingKMeans):
            raise ParameterError(f"merge takes a StreamingKMeans, not {type(other).__name__}.")
        if other is self:
            raise ParameterError("a model cannot be merged into itself: its rows would count twice.")
        self._model.merge(self._settings_to_learn(self._model), *other.inner.export())
        return self

    def assignments(self, *, partial: bool = False, stream: bool = False) -> pa.Table | pa.RecordBatchReader:
        """List every row with its cluster.

        Args:
            partial: Whether to list just the rows that are not folded. Without it, a folded model raises an error.
            stream: Whether to give a reader of batches in place of a table. The model may not learn until it has ended.

        Returns:
            A table of `row`, `cluster` and `distance`. Rows count from 0 in order of arrival, and a model with a key
            has its key column in place of `row`. A row that is in no cluster has -1, and a null distance.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(2).fit([[0], [2], [10]]).assignments().to_pydict()
            {'row': [0, 1, 2], 'cluster': [1, 1, 0], 'distance': [1.0, 1.0, 0.0]}
        """
        model = self._model
        with model.in_step() as (snapshot, _):
            _check_whole(snapshot, partial)
            schema = self._as_table(snapshot, Assignments()).schema
            batches = self._assignment_batches(model, snapshot)
            if stream:
                return pa.RecordBatchReader.from_batches(schema, batches)
            return spooled(batches, schema, self.inner.listing_quota.memory)

    def changes(self, *, partial: bool = False) -> pa.Table:
        """List the rows that the last increment added, moved or took out.

        Args:
            partial: Whether to list just the rows that are not folded. Without it, a folded model raises an error.

        Returns:
            A table of `row` or the key, `previous` and `cluster`. `previous` is null for a new row, and `cluster` for
            one that is gone.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(2).fit([[0], [2], [10]]).partial_fit([[40], [44]]).changes().to_pydict()
            {'row': [2, 3, 4], 'previous': [0, None, None], 'cluster': [1, 0, 0]}
        """
        with self._model.in_step() as (snapshot, _):
            _check_whole(snapshot, partial)
        if not len(snapshot.labels) and snapshot.report.rows + snapshot.report.skipped + snapshot.report.unchanged:
            raise ParameterError(
                "the changes that a Dataset made on shards are not listed. Use predict, or assignments."
            )
        rows, keys, previous, current = snapshot.changes
        if not snapshot.lists_new:
            added = snapshot.labels
            given = snapshot.progress.given
            rows = np.append(rows, np.arange(given - len(added), given))
            previous, current = np.append(previous, np.full_like(added, GONE)), np.append(current, added)
        return self._named(snapshot, rows, keys, previous=_nullable(previous), cluster=_nullable(current))

    def _assignment_batches(self, model: KMeansModel, snapshot: StreamSnapshot) -> Iterator[pa.RecordBatch]:
        given = snapshot.progress.given
        can_lose_rows = self.key is not None or self.window is not None or self.half_life is not None
        lists_skipped = not (can_lose_rows or snapshot.progress.summaries)
        start = 0
        while start < given:
            numbers = range(start, min(start + LISTED_ROWS, given))
            with model.in_step() as (now, shard):
                if now.clustering is not snapshot.clustering:
                    raise ParameterError("the model has learnt since this list of its rows began. List them again.")
                listed = shard.assignments(snapshot.clustering.centers, numbers)
                start = numbers.stop if lists_skipped else shard.next_row(numbers.stop)
            yield from self._as_table(snapshot, listed.of_all(numbers) if lists_skipped else listed).to_batches()

    def _as_table(self, snapshot: StreamSnapshot, listed: Assignments) -> pa.Table:
        rows, keys, labels, squared = listed
        distances = from_numpy(np.sqrt(np.where(labels >= 0, squared, 0)), labels >= 0)
        return self._named(snapshot, rows, keys, cluster=from_numpy(labels), distance=distances)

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
            "partial=True for the others, use predict, or start afresh with more memory or disk."
        )


def _nullable(labels: Indices) -> pa.Array:
    return from_numpy(np.maximum(labels, -1), labels != GONE)
