"""Defines what both public estimators do. They hold the parameters, and delegate to a model."""

import os
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from evermeans.data.batch import checked_weights
from evermeans.data.columns import Columns, column_name
from evermeans.data.frames import Dataset, is_dataset, labelled, rereadable
from evermeans.errors import InputError
from evermeans.estimators.inner import Inner
from evermeans.estimators.model import Model
from evermeans.estimators.notebook import summary_html
from evermeans.estimators.predict import Predictor
from evermeans.estimators.sklearn_api import Conventions
from evermeans.increment.snapshot import Snapshot
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, read_only
from evermeans.parameters import MOST_NEAREST, CommonParameters
from evermeans.report import Report
from evermeans.settings import Settings, SettingsCache, check_predicting, check_whole
from evermeans.solver.radii import RadiusScorer, own_radii
from evermeans.state.folder import StateFolder


@dataclass(eq=False, repr=False)
class Estimator(Conventions, ABC):
    """This is the base of `StreamingKMeans` and `NGAC`."""

    def __post_init__(self) -> None:
        self._model = self._new_model()
        self._settings_cache = SettingsCache()

    def partial_fit(
        self, X: Any, y: object = None, *, sample_weight: Any = None, keys: Any = None, batch_id: Any = None
    ) -> Self:
        """Learn more rows as one increment, which is taken whole or not at all.

        Args:
            X: A 2-D array, or a table with the Arrow C interface, such as a pandas or Polars dataframe. Give each row
                only once.
            y: Ignored.
            sample_weight: A weight for each row, or the name of the table's column of weights.
            keys: A key for each row, if the model has a `key` and `X` lacks that column. They are whole numbers, text
                or UUIDs, in a list, an array or a series.
            batch_id: A rising whole number, or a string. A batch whose id has been taken is not learnt again.

        Returns:
            This estimator. Its `report_` says what the increment did.

        Raises:
            InputError: A row cannot be learnt. The message names it.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> model = StreamingKMeans(2).partial_fit([[0], [2], [10]], batch_id=1)
            >>> model.partial_fit([[12]], batch_id=2).cluster_centers_.tolist()
            [[11.0], [1.0]]
            >>> model.partial_fit([[12]], batch_id=2).report_.duplicate
            True
        """
        try:
            self._model.learn(self._settings_to_learn(self._model), X, sample_weight, keys, batch_id)
        except InputError as error:
            raise error.within(f"batch {self._model.batches + 1}") from None
        return self

    def fit(self, X: Any, y: object = None, *, sample_weight: Any = None, keys: Any = None) -> Self:
        """Forget all rows, and cluster these afresh, however many they are.

        Args:
            X: The rows, as for `partial_fit`.
            y: Ignored.
            sample_weight: A weight for each row, or the name of the table's column of weights.
            keys: A key for each row, as for `partial_fit`.

        Returns:
            This estimator. If the call fails, it keeps what it had learnt before.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(1).fit([[0], [4]], sample_weight=[3, 1]).cluster_centers_.tolist()
            [[1.0]]
        """
        model = self._new_model()
        model.learn(self._settings_to_learn(model), X, sample_weight, keys, None, is_bounded=False)
        if not model.snapshot:
            raise InputError("there are no rows to fit.")
        live = int(model.snapshot.clustering.live.sum())
        if not isinstance(self.n_clusters, str) and live < self.n_clusters:
            message = f"only {live:,} of the {self.n_clusters:,} clusters are live, as there are too few distinct rows."
            warnings.warn(message, stacklevel=2)
        model.checkpoints = self._model.checkpoints
        self._model = model
        return self

    @overload
    def fit_predict(self, X: Dataset, y: object = None, *, sample_weight: Any = None, keys: Any = None) -> Dataset: ...
    @overload
    def fit_predict(self, X: Any, y: object = None, *, sample_weight: Any = None, keys: Any = None) -> Indices: ...
    def fit_predict(self, X: Any, y: object = None, *, sample_weight: Any = None, keys: Any = None) -> Any:
        """Cluster the rows afresh, and label them.

        Args:
            X: The rows, as for `partial_fit`.
            y: Ignored.
            sample_weight: A weight for each row, or the name of the table's column of weights.
            keys: A key for each row, as for `partial_fit`.

        Returns:
            A copy of `labels_` or, for a Ray Dataset, what `predict` gives.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(2).fit_predict([[0], [2], [10]]).tolist()
            [1, 1, 0]
        """
        self.fit(X, sample_weight=sample_weight, keys=keys)
        return self.predict(X) if is_dataset(X) else self.labels_.copy()

    def fit_transform(self, X: Any, y: object = None, *, sample_weight: Any = None, keys: Any = None) -> Doubles:
        """Cluster the rows afresh, and measure their distances to the centres.

        Args:
            X: The rows, as for `partial_fit`. A stream that can be read only once is held in memory.
            y: Ignored.
            sample_weight: A weight for each row, or the name of the table's column of weights.
            keys: A key for each row, as for `partial_fit`.

        Returns:
            What `transform` gives.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(1).fit_transform([[0], [4]]).tolist()
            [[2.0], [2.0]]
        """
        X = rereadable(X)
        return self.fit(X, sample_weight=sample_weight, keys=keys).transform(X)

    @overload
    def predict(self, X: Dataset) -> Dataset: ...
    @overload
    def predict(self, X: Any) -> Indices: ...
    def predict(self, X: Any) -> Any:
        """Label rows without learning them. Any number of threads may call it while another learns.

        Args:
            X: An array or a table that has the model's features.

        Returns:
            The id of each row's nearest centre: the lowest on a tie, and -1 for a row that is skipped. A Ray Dataset
            gives a Dataset with one more column, `cluster`.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(2).fit([[0], [2], [10]]).predict([[3], [9]]).tolist()
            [1, 0]
        """
        predictor = self._predictor()
        return labelled(X, self.without_rows()) if is_dataset(X) else predictor.predict(X)

    def nearest(self, X: Any, n: int | None = None) -> tuple[Indices, Doubles]:
        """Find each row's nearest centre, or its few nearest, and how far off they lie.

        Args:
            X: An array or a table that has the model's features.
            n: How many centres to find for each row, up to 256. None finds one.

        Returns:
            The labels that `predict` gives, and the distances in feature space. A skipped row's distance is NaN.
            With `n`, each has that many columns, nearest first. Past the last live cluster they hold -1 and infinity.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> labels, distances = StreamingKMeans(2).fit([[0], [2], [10]]).nearest([[3], [9]])
            >>> labels.tolist(), distances.tolist()
            ([1, 0], [2.0, 1.0])
            >>> labels, distances = StreamingKMeans(2).fit([[0], [2], [10]]).nearest([[3]], n=2)
            >>> labels.tolist(), distances.tolist()
            ([[1, 0]], [[2.0, 7.0]])
        """
        if n is None:
            labels, squared = self._predictor().nearest(X)
        else:
            check_whole("n", n, 1, MOST_NEAREST)
            labels, squared = self._predictor().nearest_several(X, int(n))
        return labels, np.sqrt(squared, out=squared)

    def transform(self, X: Any) -> Doubles:
        """Measure each row's distance to each centre.

        Args:
            X: An array or a table that has the model's features.

        Returns:
            An array with a column for each id, or the dataframe that `set_output` has asked for. The distance to an
            id that is not live is infinite.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(2).fit([[0], [2], [10]]).transform([[3]]).tolist()
            [[7.0, 2.0]]
        """
        squared = self._predictor().transform(X)
        distances: Doubles = self._in_container(np.sqrt(squared, out=squared), self.get_feature_names_out, X)
        return distances

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the names of the columns that `transform` gives.

        Args:
            input_features: The names of the input's columns, which are only checked against the model's.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(2).fit([[0], [2], [10]]).get_feature_names_out().tolist()
            ['streamingkmeans0', 'streamingkmeans1']
        """
        snapshot = self._snapshot
        columns = snapshot.columns
        if input_features is not None:
            if not columns.names and len(input_features) != columns.width:
                raise InputError(f"input_features should have length equal to the number of features, {columns.width}.")
            vectors = {str(name).partition("[")[0] for name in input_features}
            if not {*columns.names} <= vectors | {*map(column_name, input_features)}:
                raise InputError("input_features is not equal to feature_names_in_.")
        return np.array([f"{type(self).__name__.lower()}{cluster}" for cluster in range(snapshot.ids.stop)], object)

    def score(self, X: Any, y: object = None, *, sample_weight: Any = None) -> float:
        """Measure how well the centres suit some rows. Higher is better.

        Args:
            X: An array or a table that has the model's features.
            y: Ignored.
            sample_weight: A weight for each row.

        Returns:
            The weighted sum of the rows' squared distances to their nearest centres, negated.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(2).fit([[0], [2], [10]]).score([[3], [9]])
            -5.0
        """
        squared = self._predictor().nearest(X)[1]
        if sample_weight is not None:
            squared *= checked_weights(sample_weight, len(squared))
        return -float(np.nansum(squared))

    def score_samples(self, X: Any) -> Doubles:
        """Measure how usual each row is. Higher is more usual.

        Args:
            X: An array or a table that has the model's features.

        Returns:
            Each row's distance to its nearest centre in units of that cluster's radius, negated.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(1).fit([[0], [4]]).score_samples([[3], [22]]).tolist()
            [-0.5, -10.0]
        """
        predictor = self._predictor()
        return 0 - predictor.scores(X, RadiusScorer.of(predictor.snapshot.clustering))

    def save(self, folder: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write a checkpoint, which `load` opens. Saving to the same folder again writes little but the new rows.

        Args:
            folder: Where to write it. It is made if it does not exist.
            replace: Whether to overwrite a state that this model does not continue.

        Raises:
            StateError: The folder holds another model's state or a newer checkpoint, or is being written to.

        Example:
            >>> from evermeans import StreamingKMeans, load
            >>> StreamingKMeans(2).fit([[0], [2], [10]]).save("state")
            >>> load("state").n_rows_
            3
        """
        _ = self._snapshot  # before a folder is made for a model that has learnt nothing
        with (state := StateFolder(folder)).locked():
            self.inner.stage(state, replace).publish()

    def without_rows(self) -> Self:
        """Return a small copy that predicts but cannot learn. It holds nothing of a row beyond what the centres show.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(2).fit([[0], [2], [10]]).without_rows().predict([[3]]).tolist()
            [1]
        """
        twin = replace(self, init=self.init if isinstance(self.init, str) else CommonParameters.init)
        twin.inner.predict_from(self._snapshot.without_rows())
        return twin.set_output(transform=getattr(self, "_sklearn_output_config", {}).get("transform"))

    @property
    def cluster_centers_(self) -> Doubles:
        """These are the centres in input units, for each id up to the last live one. An id that is not live has NaN."""
        return self._snapshot.centers

    @property
    def cluster_sizes_(self) -> Longs | Doubles:
        """This is each cluster's number of rows, or their total weight under weights or a half-life."""
        return self._snapshot.sizes

    @property
    def cluster_radii_(self) -> Doubles:
        """This is the root of each cluster's mean squared distance to its centre, in feature space."""
        snapshot = self._snapshot
        return read_only(own_radii(snapshot.clustering)[snapshot.ids])

    @property
    def generations_(self) -> Longs:
        """This is how many times each id has taken on a new meaning."""
        snapshot = self._snapshot
        return read_only(np.maximum(snapshot.generations[snapshot.ids], 0))

    @property
    def labels_(self) -> Indices:
        """These are the clusters of the last call's rows, with -1 for a row that is in none."""
        return read_only(self._snapshot.labels)

    @property
    def inertia_(self) -> float:
        """This is the weighted sum of all rows' squared distances to their centres; once rows fold, an upper bound."""
        return self.report_.inertia

    @property
    def n_iter_(self) -> int:
        """This is how many assignment passes the last increment made."""
        return self.report_.iterations

    @property
    def exact_(self) -> bool:
        """This is False if rows are folded, or the last increment stopped short of a fixed point."""
        return self.report_.exact

    @property
    def report_(self) -> Report:
        """This says what the last increment did."""
        return self._snapshot.report

    @property
    def n_samples_seen_(self) -> int:
        """This is how many rows have been learnt, with those that have since left."""
        return self._snapshot.seen

    @property
    def n_rows_(self) -> int:
        """This is how many rows are in the clusters now."""
        return self._snapshot.rows

    @property
    def n_clusters_(self) -> int:
        """This is how many clusters are live."""
        return int(self._snapshot.clustering.live.sum())

    @property
    def n_features_in_(self) -> int:
        """This is how many features a row has. Each value of a vector counts as one."""
        return self._snapshot.columns.width

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """These are the names of the columns of `cluster_centers_`. A vector's are `name[0]`, `name[1]` and so on."""
        columns = self._snapshot.columns
        if not columns.names:
            raise AttributeError("the model was fitted on arrays, whose columns have no names")
        return read_only(np.array(columns.feature_names, object))

    @property
    def columns_(self) -> Columns | None:
        """This is the layout of the features, or None until a row has been learnt."""
        return snapshot.columns if (snapshot := self._model.snapshot) else None

    @property
    def inner(self) -> Inner:
        """This is the way in for evermeans' own command line. It is not for users, and may change in any release."""
        return Inner(self._model, self._settings)

    def __sklearn_is_fitted__(self) -> bool:
        return self._model.snapshot is not None

    def _repr_html_(self) -> str:
        return summary_html(repr(self), self._model.snapshot)

    @abstractmethod
    def _new_model(self) -> Model[Any]: ...

    @property
    def _snapshot(self) -> Snapshot:
        return self._model.published

    def _settings(self) -> Settings:
        return self._settings_cache.of(self)

    def _settings_to_learn(self, model: Model[Any]) -> Settings:
        """Return the settings, once the model's points lie on as many shards as they ask for."""
        with model.lock:  # so that no thread learns with the old budget once the points have moved
            if (settings := self._settings()).shards == model.backend.shards:
                return settings
            model.move_points(settings, self.set_params)
            return self._settings()

    def _predictor(self) -> Predictor:
        check_predicting(self)
        return Predictor(self._model.published, self.missing, int(self.n_threads or 0), type(self).__name__)
