"""The public estimator: it holds the parameters and delegates."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evermeans.arrow import from_numpy
from evermeans.columns import Columns
from evermeans.errors import InputError, NotFittedError
from evermeans.inference import Inference
from evermeans.kernels.arrays import Doubles, Indices, Longs, read_only
from evermeans.kernels.threads import available_threads
from evermeans.model import Model
from evermeans.parameters import Parameters
from evermeans.report import Report
from evermeans.snapshot import Snapshot


@dataclass(eq=False)
class StreamingKMeans(Parameters):
    """K-means that is converged over all the rows so far after every increment.

    `X` is a 2-D array, or anything with the Arrow C stream or array interface, such as a record batch or a
    dataframe. A list column whose cells have equal lengths is a vector of features.

    Args:
        n_clusters: How many clusters. Fewer are live while there are fewer distinct rows.
        columns: The names of the feature columns. None takes every column.
        init: "k-means++", "random" (rows drawn at random), or an array of starting centres.
        relocate: Move little-used centres to where they lower the squared error more.
        missing: What to do with NaN or null: "error", "skip" the row, or fill in the column's "mean" so far.
        max_iter: The most updates of the centres in one run. None runs until nothing changes.
        tol: Stop once the centres' squared moves sum to this share of the columns' mean variance.
        random_state: The seed. The same increments and seed give the same bits.
        n_threads: None uses every core that the process may run on.
    """

    def __post_init__(self) -> None:
        self._model = Model()

    def partial_fit(self, X: Any, y: object = None, *, sample_weight: Any = None) -> Self:
        """Take X as one increment, whole or not at all. `y` is ignored."""
        try:
            self._model.learn(self, X, sample_weight, self._threads())
        except InputError as error:
            raise error.within(f"batch {self._model.batches + 1}") from None
        return self

    def fit(self, X: Any, y: object = None, *, sample_weight: Any = None) -> Self:
        """Forget all rows, and cluster X afresh. `y` is ignored."""
        model = Model()
        model.learn(self, X, sample_weight, self._threads())
        if not model.snapshot:
            raise InputError("there are no rows to fit.")
        self._model = model
        return self

    def predict(self, X: Any) -> Indices:
        """The id of each row's nearest centre, the lowest on a tie."""
        return self._inference().predict(X)

    def nearest(self, X: Any) -> tuple[Indices, Doubles]:
        """The id of each row's nearest centre, and its distance from it."""
        labels, squared = self._inference().nearest(X)
        return labels, np.sqrt(squared, out=squared)

    def transform(self, X: Any) -> Doubles:
        """Each row's distance to each centre; infinite for an id that is not live."""
        squared = self._inference().transform(X)
        return np.sqrt(squared, out=squared)

    def score(self, X: Any, y: object = None) -> float:
        """The sum of the rows' squared distances to their nearest centres, negated. `y` is ignored."""
        return -float(np.nansum(self._inference().nearest(X)[1]))

    def assignments(self) -> pa.Table:
        """The `row`, `cluster` and `distance` of every row so far. Rows count from 0 in order of arrival."""
        labels, squared = self._model.assignments()
        distances = from_numpy(np.sqrt(squared, out=squared), labels >= 0)
        return pa.table(
            [from_numpy(np.arange(len(labels))), from_numpy(labels), distances], ["row", "cluster", "distance"]
        )

    def changes(self) -> pa.Table:
        """The `row`, `previous` and `cluster` of the rows that the last increment moved or added.

        `previous` is null for a new row.
        """
        snapshot = self._snapshot
        moved, added = snapshot.changes, snapshot.labels
        given = snapshot.numbering.given
        rows = np.concatenate([snapshot.numbering.row_numbers(moved.rows), np.arange(given - len(added), given)])
        previous = np.concatenate([moved.previous, np.full_like(added, -1)])
        columns = (from_numpy(rows), from_numpy(previous, previous >= 0), from_numpy(np.append(moved.current, added)))
        return pa.table(list(columns), ["row", "previous", "cluster"])

    @property
    def cluster_centers_(self) -> Doubles:
        """A row for each id up to the last live one; NaN for an id that is not live."""
        snapshot = self._snapshot
        return snapshot.clustering.centers[snapshot.ids].copy()

    @property
    def cluster_sizes_(self) -> Longs | Doubles:
        """Each cluster's number of rows, or their total weight once any weights have been given."""
        snapshot = self._snapshot
        masses = snapshot.clustering.masses[snapshot.ids]
        return masses.copy() if snapshot.weighted else masses.astype(np.int64)

    @property
    def generations_(self) -> Longs:
        """How many times each id has taken on a new meaning."""
        snapshot = self._snapshot
        return np.maximum(snapshot.generations[snapshot.ids], 0)

    @property
    def labels_(self) -> Indices:
        """The clusters of the last call's rows, as a read-only array."""
        return read_only(self._snapshot.labels)

    @property
    def inertia_(self) -> float:
        """The weighted sum of all rows' squared distances to their centres."""
        return self.report_.inertia

    @property
    def n_iter_(self) -> int:
        return self.report_.iterations

    @property
    def exact_(self) -> bool:
        """False if the last increment stopped short of a fixed point."""
        return self.report_.exact

    @property
    def report_(self) -> Report:
        return self._snapshot.report

    @property
    def n_samples_seen_(self) -> int:
        return self._snapshot.numbering.kept

    @property
    def n_clusters_(self) -> int:
        """How many clusters are live."""
        return int(self._snapshot.clustering.live.sum())

    @property
    def n_features_in_(self) -> int:
        return self._snapshot.columns.width

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The name of each column of `cluster_centers_`. A vector's are `name[0]`, `name[1]` and so on."""
        columns = self._snapshot.columns
        if not columns.names:
            raise AttributeError("the model was fitted on arrays, whose columns have no names")
        return np.array(columns.feature_names, object)

    @property
    def columns_(self) -> Columns | None:
        """The features' layout, for readers; None until a row has been learnt."""
        return snapshot.columns if (snapshot := self._model.snapshot) else None

    @property
    def _snapshot(self) -> Snapshot:
        if (snapshot := self._model.snapshot) is None:
            raise NotFittedError
        return snapshot

    def _inference(self) -> Inference:
        return Inference(self._snapshot, self.missing, self._threads())

    def _threads(self) -> int:
        self.check_parameters()
        return int(self.n_threads or available_threads())
