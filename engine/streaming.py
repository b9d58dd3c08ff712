"""The main estimator."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from evermeans.arrow import from_numpy
from evermeans.errors import NotFittedError
from evermeans.estimator import Estimator
from evermeans.model import Model
from evermeans.parameters import Parameters


@dataclass(eq=False)
class StreamingKMeans(Estimator, Parameters):
    """K-means that is converged over all the rows so far after every increment.

    `X` is a 2-D array, or anything with the Arrow C stream or array interface, such as a record batch or a
    dataframe. A list column whose cells have equal lengths is a vector of features.

    Args:
        n_clusters: How many clusters. Fewer are live while there are fewer distinct rows.
        columns: The names of the feature columns. None takes every column.
        scale: Divide each column by its standard deviation.
        pca: Cluster on this many principal components, or on as many as hold this share of the variance.
        init: "k-means++", "random" (rows drawn at random), or an array of starting centres.
        relocate: Move little-used centres to where they lower the squared error more.
        missing: What to do with NaN or null: "error", "skip" the row, or fill in the column's "mean" so far.
        max_iter: The most updates of the centres in one run. None runs until nothing changes.
        tol: Stop once the centres' squared moves sum to this share of the columns' mean variance.
        random_state: The seed. The same increments and seed give the same bits.
        n_threads: None uses every core that the process may run on.
    """

    _model: Model = field(init=False, repr=False)

    def _new_model(self) -> Model:
        return Model()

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
        if (snapshot := self._model.snapshot) is None:
            raise NotFittedError
        moved, added = snapshot.changes, snapshot.labels
        given = snapshot.numbering.given
        rows = np.concatenate([snapshot.numbering.row_numbers(moved.rows), np.arange(given - len(added), given)])
        previous = np.concatenate([moved.previous, np.full_like(added, -1)])
        columns = from_numpy(rows), from_numpy(previous, previous >= 0), from_numpy(np.append(moved.current, added))
        return pa.table(list(columns), ["row", "previous", "cluster"])
