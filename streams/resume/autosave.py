"""Saves a run's model as it goes. Waiting for the disk is left to another thread."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from evermeans.estimators.base import Estimator
from evermeans.state.folder import StateFolder

LEAST_SECONDS = 1.0  # between checkpoints
MOST_SECONDS = 30.0  # between checkpoints
MOST_VALUES = (
    2**23
)  # learnt but not saved, so that writing keeps pace with a fast input; more once there are many labels
SPACING = 8  # times as long as the last one held the run up


class Checkpoints:
    """This makes a run's checkpoints, and spaces them out so that they take little of its time.

    `describe` is called as each one is made, and `saved` is what it gave for the last that is on disk.
    """

    def __init__(
        self, folder: StateFolder, model: Estimator, describe: Callable[[], object], lists_removals: bool
    ) -> None:
        self._lists_removals = lists_removals
        self._folder = folder
        self._model = model
        self._describe = describe
        self._pool = ThreadPoolExecutor(1)
        self._due = time.monotonic() + LEAST_SECONDS
        self._publishing: Future[None] | None = None
        self._saved_rows = model.n_rows_ if model.columns_ else 0
        self._has_all_caches = True  # which only a run's last checkpoint saves
        self.is_stale = False
        self.saved = describe()

    def save_if_due(self) -> None:
        """Start a checkpoint if the model has changed, and enough time or enough rows have gone by."""
        if self.is_stale and self._model.columns_ and not (self._publishing and self._publishing.running()):
            values = (self._model.n_rows_ - self._saved_rows) * self._model.n_features_in_
            if time.monotonic() >= self._due or (
                values >= max(MOST_VALUES, self._saved_rows / 4) and self._model.exact_
            ):
                self._begin(is_last=False)

    def save(self) -> None:
        """Save any changes, and wait until they are on disk."""
        self._wait()
        if self.is_stale or not self._has_all_caches:
            self._begin(is_last=True)
            self._wait()

    def close(self) -> None:
        """Wait for the thread that writes, and end it."""
        self._pool.shutdown()

    def _begin(self, is_last: bool) -> None:
        self._wait()
        if not self._model.columns_:
            return
        began = time.monotonic()
        description = self._describe()
        checkpoint = self._model.inner.stage(self._folder, lists_removals=self._lists_removals, is_last=is_last)
        self.is_stale = False
        self._has_all_caches = is_last
        self._saved_rows = self._model.n_rows_

        def publish() -> None:
            checkpoint.publish()
            self.saved = description

        self._publishing = self._pool.submit(publish)
        now = time.monotonic()
        self._due = now + min(max(SPACING * (now - began), LEAST_SECONDS), MOST_SECONDS)

    def _wait(self) -> None:
        publishing, self._publishing = self._publishing, None
        if publishing and publishing.exception():
            self.is_stale = True
            publishing.result()
