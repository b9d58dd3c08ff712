"""The base of the public estimators, which hold the parameters and delegate."""

import os
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evermeans.data.arrow import rereadable
from evermeans.data.batch import checked_weights
from evermeans.data.columns import Columns, column_name
from evermeans.data.frames import is_dataset, labelled
from evermeans.errors import InputError
from evermeans.estimators.learner import Learner
from evermeans.estimators.notebook import summary_html
from evermeans.estimators.predict import Inference
from evermeans.estimators.sklearn_api import Conventions
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.history import History
from evermeans.increment.snapshot import Snapshot
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, read_only
from evermeans.kernels.runtime.threads import available_threads
from evermeans.parameters import CommonParameters
from evermeans.report import Report
from evermeans.solver.radii import RadiusScorer, own_radii


@dataclass(eq=False, repr=False)
class Estimator(Conventions, ABC):
    """What both estimators do. `X` is a 2-D array, or anything with the Arrow C stream or array interface."""

    def __post_init__(self) -> None:
        self._model = self._new_model()

    @abstractmethod
    def _new_model(self) -> Learner[Any]: ...

    def partial_fit(self, X: Any, y: object = None, *, sample_weight: Any = None, batch_id: Any = None) -> Self:
        """Take X as one increment, whole or not at all. A `batch_id` that has been taken is not learnt again."""
        try:
            self._model.learn(self, X, sample_weight, batch_id, self._threads())
        except InputError as error:
            raise error.within(f"batch {self._model.batches + 1}") from None
        return self

    def fit(self, X: Any, y: object = None, *, sample_weight: Any = None) -> Self:
        """Forget all rows, and cluster X afresh, whatever its size. `y` is ignored."""
        model = self._new_model()
        model.learn(self, X, sample_weight, None, self._threads(), is_bounded=False)
        if not model.snapshot:
            raise InputError("there are no rows to fit.")
        live = int(model.snapshot.clustering.live.sum())
        if not isinstance(self.n_clusters, str) and live < self.n_clusters:
            message = f"only {live:,} of the {self.n_clusters:,} clusters are live, as there are too few distinct rows."
            warnings.warn(message, stacklevel=2)
        model.checkpoints, self._model = self._model.checkpoints, model
        return self

    def fit_predict(self, X: Any, y: object = None, *, sample_weight: Any = None) -> Any:
        """`fit`, and return the rows' labels."""
        self.fit(X, sample_weight=sample_weight)
        return self.predict(X) if is_dataset(X) else self.labels_.copy()

    def fit_transform(self, X: Any, y: object = None, *, sample_weight: Any = None) -> Any:
        """`fit`, and `transform` the same rows. A stream that can be read only once is held in memory for it."""
        X = rereadable(X)
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Any:
        """The id of each row's nearest centre, the lowest on a tie. A Ray Dataset gives one with a `cluster` column."""
        inference = self._inference()
        return labelled(X, self.without_rows()) if is_dataset(X) else inference.predict(X)

    def nearest(self, X: Any) -> tuple[Indices, Doubles]:
        """The id of each row's nearest centre, and its distance from it."""
        labels, squared = self._inference().nearest(X)
        return labels, np.sqrt(squared, out=squared)

    def transform(self, X: Any) -> Any:
        """Each row's distance to each centre; infinite for an id that is not live."""
        squared = self._inference().transform(X)
        return self._in_container(np.sqrt(squared, out=squared), self.get_feature_names_out, X)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Of the columns that `transform` gives."""
        snapshot = self._snapshot
        if input_features is not None and not snapshot.columns.names and len(input_features) != snapshot.columns.width:
            raise InputError(
                f"input_features should have length equal to the number of features, {snapshot.columns.width}."
            )
        if input_features is not None and not {*snapshot.columns.names} <= {
            str(name).partition("[")[0] for name in input_features
        } | {*map(column_name, input_features)}:
            raise InputError("input_features is not equal to feature_names_in_.")
        return np.array([f"{type(self).__name__.lower()}{cluster}" for cluster in range(snapshot.ids.stop)], object)

    def score(self, X: Any, y: object = None, *, sample_weight: Any = None) -> float:
        """The sum of the rows' squared distances to their nearest centres, negated. `y` is ignored."""
        squared = self._inference().nearest(X)[1]
        if sample_weight is not None:
            squared *= checked_weights(sample_weight, len(squared))
        return -float(np.nansum(squared))

    def score_samples(self, X: Any) -> Doubles:
        """Each row's distance to its nearest centre in units of that cluster's radius, negated."""
        inference = self._inference()
        return 0 - inference.scores(X, RadiusScorer.of(inference.snapshot.clustering))

    def save(self, folder: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write a checkpoint. A state there that this model does not continue is refused, unless `replace`."""
        from evermeans.state.checkpoint import save

        save(self, folder, replace)

    def without_rows(self) -> Self:
        """A small copy that predicts but cannot learn, and holds nothing of a row beyond what the centres show."""
        snapshot = self._snapshot
        kept = snapshot.plain_fields()
        kept |= {"labels": snapshot.labels[:0].copy(), "history": History(), "batch_ids": BatchIds()}
        twin = replace(self, init=self.init if isinstance(self.init, str) else CommonParameters.init)
        twin._model.snapshot = Snapshot(**kept).passed_by(kept["labels"])
        return twin.set_output(transform=getattr(self, "_sklearn_output_config", {}).get("transform"))

    @property
    def cluster_centers_(self) -> Doubles:
        """In input units, with a row for each id up to the last live one; NaN for an id that is not live."""
        return self._snapshot.centers

    @property
    def cluster_sizes_(self) -> Longs | Doubles:
        """Each cluster's number of rows, or their total weight under weights or a half-life."""
        snapshot = self._snapshot
        masses = snapshot.clustering.masses[snapshot.ids] / snapshot.weight_unit
        return read_only(masses if snapshot.weighted else masses.astype(np.int64))

    @property
    def cluster_radii_(self) -> Doubles:
        """The root of each cluster's mean squared distance to its centre, in feature space."""
        snapshot = self._snapshot
        return read_only(own_radii(snapshot.clustering)[snapshot.ids])

    @property
    def generations_(self) -> Longs:
        """How many times each id has taken on a new meaning."""
        snapshot = self._snapshot
        return read_only(np.maximum(snapshot.generations[snapshot.ids], 0))

    @property
    def labels_(self) -> Indices:
        """The clusters of the last call's rows."""
        return read_only(self._snapshot.labels)

    @property
    def inertia_(self) -> float:
        """The weighted sum of all rows' squared distances to their centres; once rows are folded, at least that."""
        return self.report_.inertia

    @property
    def n_iter_(self) -> int:
        return self.report_.iterations

    @property
    def exact_(self) -> bool:
        """False if rows are folded, or the last increment stopped short of a fixed point."""
        return self.report_.exact

    @property
    def report_(self) -> Report:
        return self._snapshot.report

    @property
    def n_samples_seen_(self) -> int:
        """The rows learnt, with those that have since left."""
        return self._snapshot.seen

    @property
    def n_rows_(self) -> int:
        """The rows that are in the clusters now."""
        return self._snapshot.rows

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
        return read_only(np.array(columns.feature_names, object))

    @property
    def columns_(self) -> Columns | None:
        """The features' layout, for readers; None until a row has been learnt."""
        return snapshot.columns if (snapshot := self._model.snapshot) else None

    def __sklearn_is_fitted__(self) -> bool:
        return self._model.snapshot is not None

    def _repr_html_(self) -> str:
        return summary_html(repr(self), self._model.snapshot)

    @property
    def _snapshot(self) -> Snapshot:
        return self._model.published

    def _inference(self) -> Inference:
        self.check_predicting()
        return Inference(self._model.published, self, int(self.n_threads or 0))

    def _threads(self) -> int:
        self.check_parameters()
        return int(self.n_threads or available_threads())
