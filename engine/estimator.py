"""The base of the public estimators, which hold the parameters and delegate."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from evermeans.columns import Columns
from evermeans.errors import InputError, NotFittedError
from evermeans.inference import Inference
from evermeans.kernels.arrays import Doubles, Indices, Longs, read_only
from evermeans.kernels.threads import available_threads
from evermeans.parameters import CommonParameters
from evermeans.report import Report
from evermeans.snapshot import Snapshot


class Learner(Protocol):
    @property
    def snapshot(self) -> Snapshot | None: ...

    @property
    def batches(self) -> int: ...

    def learn(self, parameters: Any, data: Any, sample_weight: Any, threads: int) -> None: ...


@dataclass(eq=False)
class Estimator(CommonParameters, ABC):
    """What both estimators do. `X` is a 2-D array, or anything with the Arrow C stream or array interface."""

    def __post_init__(self) -> None:
        self._model = self._new_model()

    @abstractmethod
    def _new_model(self) -> Learner: ...

    def partial_fit(self, X: Any, y: object = None, *, sample_weight: Any = None) -> Self:
        """Take X as one increment, whole or not at all. `y` is ignored."""
        try:
            self._model.learn(self, X, sample_weight, self._threads())
        except InputError as error:
            raise error.within(f"batch {self._model.batches + 1}") from None
        return self

    def fit(self, X: Any, y: object = None, *, sample_weight: Any = None) -> Self:
        """Forget all rows, and cluster X afresh. `y` is ignored."""
        model = self._new_model()
        model.learn(self, X, sample_weight, self._threads())
        if not model.snapshot:
            raise InputError("there are no rows to fit.")
        self._model = model
        return self

    def fit_predict(self, X: Any, y: object = None, *, sample_weight: Any = None) -> Indices:
        """`fit`, and return the rows' labels."""
        return self.fit(X, sample_weight=sample_weight).labels_.copy()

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

    @property
    def cluster_centers_(self) -> Doubles:
        """In input units, with a row for each id up to the last live one; NaN for an id that is not live."""
        snapshot = self._snapshot
        centers = snapshot.clustering.centers[snapshot.ids]
        return snapshot.projection.invert(centers) if snapshot.projection else centers.copy()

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
