"""Works out the columns that `label` adds to each row."""

import tempfile
from typing import IO

import numpy as np
import pyarrow.compute as pc

from evermeans.data.arrow import from_numpy, to_flags
from evermeans.estimators.base import Estimator
from evermeans.kernels.runtime.arrays import Doubles, Flags
from evermeans.streams.pipeline.batches import InputBatch
from evermeans.streams.writers.sinks import Results


class Scores:
    """This keeps each row's distance in radii from before it was learnt, in a file, until the row is written."""

    def __init__(self, model: Estimator) -> None:
        self._model = model
        self._read = 0
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._unscored: InputBatch | None = None

    def close(self) -> None:
        """Drop the file."""
        self._file.close()

    def note(self, batch: InputBatch) -> None:
        """Score the batch's rows. Call it before the batch is learnt."""
        self._catch_up()
        if _has_clusters(self._model):
            self._write(batch, 0 - self._model.score_samples(batch.points))
        else:
            self._unscored = InputBatch(batch.parts)  # which outlasts it

    def take(self, rows: int) -> Doubles:
        """Return the scores of the next rows, and forget them."""
        self._catch_up()
        self._file.seek(self._read)
        scores = np.frombuffer(self._file.read(8 * rows))
        self._read += 8 * rows
        if self._read == self._file.seek(0, 2):
            self._file.truncate(0)
            self._read = 0
        return scores

    def _catch_up(self) -> None:
        """Score a first increment, which nothing came before, by those of its own clusters that noise has not won."""
        batch, self._unscored = self._unscored, None
        if batch and _has_clusters(self._model):
            self._write(batch, self._model.inner.scores_by_real_clusters(batch.points))
        elif batch:
            self._write(batch, np.nan)

    def _write(self, batch: InputBatch, scores: Doubles | float) -> None:
        every = np.full(len(batch.usable), np.nan)
        every[batch.usable] = scores
        self._file.seek(0, 2)
        self._file.write(every.data)


def results(model: Estimator, batch: InputBatch, first_row: int | None, scores: Scores | None) -> Results:
    """Return the batch's clusters, distances and any scores, with nulls for rows that have none.

    `first_row` is the model's number for the batch's first usable row, if this run has learnt it.
    """
    labels = np.full(len(batch.usable), -1, np.int32)
    distances = np.full(len(batch.usable), np.nan)
    if _has_clusters(model):
        nearest, distances[batch.usable] = model.nearest(batch.points)
        if model.report_.held and first_row is not None:
            nearest[_are_held(model, batch, first_row)] = -1
        labels[batch.usable] = nearest
    known = None if labels.min() >= 0 else ~np.isnan(distances)
    found = {"cluster": from_numpy(labels, known), "distance": from_numpy(distances, known)}
    if scores:
        values = np.minimum(scores.take(len(labels)), np.finfo(float).max)  # JSON has no infinity
        found["score"] = from_numpy(values, ~np.isnan(values))
    return found


def _are_held(model: Estimator, batch: InputBatch, first_row: int) -> Flags:
    rows, keys = model.inner.held_rows()
    if keys is None:
        return np.isin(first_row + np.arange(batch.usable_rows), rows)
    return to_flags(pc.is_in(batch.keys, value_set=keys))[batch.usable]


def _has_clusters(model: Estimator) -> bool:
    return bool(model.columns_ and model.n_clusters_)
