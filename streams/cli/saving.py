"""Decides when a run may save its state, and lets a signal stop the run in good order."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from evermeans.errors import EvermeansError
from evermeans.streams.cli import signals
from evermeans.streams.cli.job import Job
from evermeans.streams.cli.summary import Tally
from evermeans.streams.resume.autosave import Checkpoints
from evermeans.streams.resume.ledger import Ledger


class Saver:
    """A saver makes a run's checkpoints, when the model and its ledger agree. Without a state it makes none."""

    def __init__(self, job: Job, ledger: Ledger, tally: Tally) -> None:
        self._job = job
        self._ledger = ledger
        self._tally = tally
        self._notes = job.model.inner.notes
        self._last_run: dict[str, Any] = self._notes.get("last_run", {})
        self._this_run: dict[str, Any] = {}  # what the next one needs to know of it
        self._checkpoints = Checkpoints(job.state, job.model, self._describe, bool(job.changes)) if job.state else None
        self._may_save = True  # False in the middle of a step that is saved whole or not at all
        self.has_unchecked_keys = False  # that a snapshot has added, and that would be wrong if it is refused

    @property
    def kept_tally(self) -> object:
        """Return the tally as of the last checkpoint, or as it stands if there is no state."""
        return self._checkpoints.saved if self._checkpoints else self._tally

    @property
    def was_last_run_cut_short(self) -> bool:
        """Tell whether the run that saved the state ended before its work was done."""
        return not self._last_run.get("is_done", True)

    def continues_last_snapshot(self) -> bool:
        """Tell whether the last run was a snapshot of these inputs that was cut short, and nothing is learnt since."""
        last = self._last_run
        if not (last.get("is_snapshot") and self.was_last_run_cut_short):
            return False
        return bool(last["inputs"] == self._ledger.names and last["increments"] == self._job.model.inner.increments)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save while the block waits for input, and when it ends.

        A first Ctrl-C or SIGTERM lets the increment end and be saved. A second stops at once.
        """
        if not self._checkpoints:
            yield
            return
        reader = self._job.reader

        def stop_reading() -> None:
            reader.finish.is_asked = True

        reader.on_idle = self.save_if_due
        reader.finish.is_possible = True
        with signals.signals_deferred(stop_reading), closing(self._checkpoints):
            try:
                yield
            finally:
                if not signals.is_repeated():
                    self.save_if_allowed()

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Save nothing during the block, nor ever again if it fails."""
        self._may_save = False
        yield
        self._may_save = True

    @contextmanager
    def in_step_with_ledger(self) -> Iterator[None]:
        """Save nothing after a failure in the block, unless it is of the kind that leaves the model as it was."""
        could_save = self._may_save
        self._may_save = False
        try:
            yield
        except EvermeansError:
            self._may_save = could_save
            raise
        self._may_save = could_save

    def mark_begun(self) -> None:
        """Have checkpoints say from now on that this run is under way."""
        self._this_run = {"inputs": self._ledger.names, "is_snapshot": self._job.is_snapshot, "is_done": False}

    def mark_done(self) -> None:
        """Have the last checkpoint say that this run did all its work."""
        self._this_run["is_done"] = True
        self.mark_unsaved()

    def mark_unsaved(self) -> None:
        """Note that the model has changed since the last checkpoint."""
        if self._checkpoints:
            self._checkpoints.is_stale = True

    def save_if_due(self) -> None:
        """Start a checkpoint, if one is allowed and its time has come."""
        if self._checkpoints and self._can_save:
            self._checkpoints.save_if_due()

    def save_if_allowed(self) -> None:
        """Save any changes and wait for the disk, unless saving is held back."""
        if self._checkpoints and self._can_save:
            self._checkpoints.save()

    def save_now(self) -> None:
        """Make a checkpoint even though saving is held back. There must be a state."""
        assert self._checkpoints
        self.mark_unsaved()
        self._checkpoints.save()

    def _describe(self) -> Tally:
        """Bring the model's notes up to date for a checkpoint, and return a copy of the tally."""
        if self._this_run:
            self._ledger.write_notes()
            self._notes["last_run"] = self._this_run | {"increments": self._job.model.inner.increments}
        return replace(self._tally)

    @property
    def _can_save(self) -> bool:
        return self._may_save and not self.has_unchecked_keys
