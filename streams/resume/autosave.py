"""Saves a run's model as it goes. Waiting for the disk is left to another thread."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from evermeans.estimators.base import Estimator
from evermeans.state.checkpoint import stage
from evermeans.state.folder import StateFolder

LEAST_SECONDS, MOST_SECONDS = 1.0, 30.0  # between checkpoints
MOST_VALUES = 2**23  # learnt but not saved, so that writing keeps pace with a fast input
SPACING = 8  # times as long as the last one held the run up


class Checkpoints:
    """`describe` is called as each one is made, and `saved` is what it gave for the last that is on disk."""

    def __init__(
        self, folder: StateFolder, model: Estimator, describe: Callable[[], object], lists_removals: bool
    ) -> None:
        self._lists_removals = lists_removals
        self._folder, self._model, self._describe = folder, model, describe
        self._pool, self._due = ThreadPoolExecutor(1), time.monotonic() + LEAST_SECONDS
        self._publishing: Future[None] | None = None
        self._saved_rows = model.n_rows_ if model.columns_ else 0
        self.is_stale, self.saved = False, describe()

    def save_if_due(self) -> None:
        if self.is_stale and self._model.columns_ and not (self._publishing and self._publishing.running()):
            values = (self._model.n_rows_ - self._saved_rows) * self._model.n_features_in_
            if time.monotonic() >= self._due or (values >= MOST_VALUES and self._model.exact_):
                self._begin(is_last=False)

    def save(self) -> None:
        self._wait()
        if self.is_stale:
            self._begin(is_last=True)
            self._wait()

    def close(self) -> None:
        self._pool.shutdown()

    def _begin(self, is_last: bool) -> None:
        self._wait()
        if not self._model.columns_:
            return
        began, description = time.monotonic(), self._describe()
        checkpoint = stage(self._model, self._folder, lists_removals=self._lists_removals)
        self.is_stale = False
        self._saved_rows = self._model.n_rows_

        def publish() -> None:
            checkpoint.publish(frees_cache=not is_last)
            self.saved = description

        self._publishing, now = self._pool.submit(publish), time.monotonic()
        self._due = now + min(max(SPACING * (now - began), LEAST_SECONDS), MOST_SECONDS)

    def _wait(self) -> None:
        publishing, self._publishing = self._publishing, None
        if publishing and publishing.exception():
            self.is_stale = True
            publishing.result()
