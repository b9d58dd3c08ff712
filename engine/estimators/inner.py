"""Defines the supported way for the rest of evermeans to reach what an estimator keeps to itself."""

from collections.abc import Callable
from typing import Any

import numpy as np

from evermeans.estimators.kmeans_model import KMeansModel
from evermeans.estimators.model import Model
from evermeans.estimators.predict import Predictor
from evermeans.estimators.profile import Profile, chances_for_map
from evermeans.increment.budget import listing_quota
from evermeans.increment.forgetting import Clock, Forgetting
from evermeans.increment.history import History
from evermeans.increment.progress import Progress
from evermeans.increment.snapshot import Snapshot, StreamSnapshot
from evermeans.kernels.runtime.arrays import Doubles, Longs
from evermeans.settings import Settings
from evermeans.shard.allowance import Quota
from evermeans.shard.results import ExportedRows, HeldRows, NumberedPoints
from evermeans.solver.radii import RadiusScorer
from evermeans.state.checkpoint import Checkpoint
from evermeans.state.folder import StateFolder
from evermeans.state.model_record import ModelRecord

NOISE_SHARE = 0.1  # of the mass, above which a cluster is real whatever its shape


class Inner:
    """This is `estimator.inner`: all that the command line and `ingest` use beyond the public methods.

    It is not for users, and may change in any release. A model that keeps no rows, as NGAC does not, answers with
    empty values. `fit` makes a new model, so ask for `inner` again after it.
    """

    def __init__(self, model: Model[Any], checked_settings: Callable[[], Settings]) -> None:
        self._model = model
        self._checked_settings = checked_settings

    # What the model is

    def settings(self) -> Settings:
        """Return the estimator's parameters in their checked form, or raise a ParameterError."""
        return self._checked_settings()

    def check_can_learn(self) -> None:
        """Raise a ParameterError if the model only predicts."""
        with self._model.lock:
            self._model.resumed(self.settings())

    @property
    def notes(self) -> dict[str, Any]:
        """Return the JSON values that are saved with the model for the command line, which may change them."""
        return self._model.notes

    @property
    def lineage(self) -> str:
        """Return the token that all the states of one model share."""
        return self._model.lineage

    @property
    def history(self) -> History:
        """Return the thinned reports of the increments so far."""
        return self._model.published.history

    @property
    def is_converged(self) -> bool:
        """Return whether the centres are a fixed point of the points that it keeps, which may be summaries."""
        return self._model.published.clustering.exact

    # Its rows

    @property
    def has_rows(self) -> bool:
        """Return whether it keeps its rows, and so can list them and be merged."""
        return self._model.backend.shard is not None

    @property
    def is_folded(self) -> bool:
        """Return whether some of its rows have been folded into summaries."""
        return bool(self._progress and self._progress.summaries)

    @property
    def rows_given(self) -> int | None:
        """Return the number that the next row will get, or None if it does not number its rows."""
        return self._progress.given if self._progress else None

    @property
    def increments(self) -> int:
        """Return how many increments have changed any row that it keeps."""
        return self._progress.increments if self._progress else 0

    @property
    def key_type(self) -> str | None:
        """Return the Arrow type in which it gives its keys back, if it has any."""
        return self._progress.key_type if self._progress else None

    @property
    def listing_quota(self) -> Quota:
        """Return when a list of its rows or keys goes to disk."""
        return listing_quota(self.settings(), self._progress.budget if self._progress else None)

    def held_rows(self) -> HeldRows:
        """Return the numbers and keys of the rows that are held aside."""
        if not self.has_rows:
            return HeldRows(np.empty(0, np.int64), None)
        with self._model.in_step() as (_, shard):
            return shard.held_rows()

    def sample(self, size: int) -> NumberedPoints:
        """Return about that many of its points, in feature space, with weights that make them stand for all."""
        if not self.has_rows:
            width = self._model.published.clustering.centers.shape[1]
            return NumberedPoints(np.empty(0, np.int64), np.empty((0, width)), np.empty(0))
        with self._model.in_step() as (snapshot, shard):
            clustering = snapshot.clustering
            drawn = shard.sample(clustering.centers, chances_for_map(clustering.masses, size), 0.0, 0)
            return drawn._replace(points=drawn.points.copy())

    def late_times(self, times: Longs) -> tuple[Longs, str]:
        """Return which of the next increment's times would be refused for lying far ahead of the rest, and why."""
        shard = self._model.backend.shard
        clock = self._progress.clock if self._progress else Clock()
        return Forgetting.of(self.settings()).late_times(times, clock, shard.counts.rows if shard else 0)

    def take_back(self, row: int) -> bool:
        """Unlearn the row with this number, as one increment. Return False if the model does not have it as a row."""
        if not isinstance(self._model, KMeansModel):
            return False
        self._model.take_out(self.settings(), row=row)
        return self._model.published.report.replaced > 0

    # Its clusters

    def scores_by_real_clusters(self, data: Any) -> Doubles:
        """Return each row's distance in radii from the nearest cluster that noise has not won.

        This suits rows that the model has already learnt, and that may have a cluster to themselves.
        """
        snapshot = self._model.published
        settings = self.settings()
        scorer = RadiusScorer.of_real_clusters(snapshot.clustering, snapshot.rows, NOISE_SHARE)
        return Predictor(snapshot, settings.missing, settings.threads, settings.owner).scores(data, scorer)

    def profile(self, dots: int) -> Profile:
        """Return what a report shows of the clusters, with about that many rows on its map."""
        return Profile.of(self._model.published, self.sample(dots), self.settings().threads)

    # Saving, loading and copying

    def stage(
        self, folder: StateFolder, replace: bool = False, lists_removals: bool = False, is_last: bool = True
    ) -> Checkpoint:
        """Write the files of a checkpoint in a folder whose lock is held, and return it to be published."""
        return self._model.stage(self.settings(), folder, replace, lists_removals, is_last)

    def restore(self, record: ModelRecord) -> dict[str, int]:
        """Take on what a state holds. Return a larger `memory` or `disk` if its points, on fewer shards, need one."""
        return self._model.restore(record, self.settings())

    def predict_from(self, snapshot: Snapshot) -> None:
        """Make a model that has learnt nothing predict from this snapshot."""
        self._model.snapshot = snapshot

    def export(self) -> tuple[Settings, StreamSnapshot, ExportedRows]:
        """Return what another model needs to merge this one into itself."""
        with self._model.in_step() as (snapshot, shard):
            settings = self.settings()
            settings.check_unchanged(snapshot.lasting)
            return settings, snapshot, shard.export()

    @property
    def _progress(self) -> Progress | None:
        snapshot = self._model.snapshot
        return snapshot.progress if isinstance(snapshot, StreamSnapshot) else None
