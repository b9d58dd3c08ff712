"""One run of the command line over its inputs: it learns what is new, and keeps the state and the tally."""

import json
import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from typing import IO, Any

import pyarrow as pa

from evermeans.errors import EvermeansError
from evermeans.estimators.kmeans import StreamingKMeans
from evermeans.increment.snapshot import StreamSnapshot
from evermeans.report import Report
from evermeans.streams.cli import signals
from evermeans.streams.cli.change_list import ChangeList
from evermeans.streams.cli.job import Job
from evermeans.streams.cli.key_files import read_key_list
from evermeans.streams.cli.options import DEFAULT_MAX_REMOVED
from evermeans.streams.cli.summary import Summary, Tally
from evermeans.streams.cli.terminal import progress
from evermeans.streams.cli.truth import Truth
from evermeans.streams.cli.whole_table import WholeTable
from evermeans.streams.pipeline.batches import InputBatch
from evermeans.streams.pipeline.ingest import learn, require_rows
from evermeans.streams.resume.autosave import Checkpoints
from evermeans.streams.resume.cursor import Cursor
from evermeans.streams.resume.ledger import Ledger
from evermeans.streams.sources.inputs import Input, list_inputs
from evermeans.streams.writers.files import open_output

_logger = logging.getLogger("evermeans")


class Run:
    def __init__(self, job: Job, before_learning: Callable[[InputBatch], None] | None = None) -> None:
        self._job = job
        self._model = job.model
        self._reader = job.reader
        self._before_learning = before_learning
        self._summary = Summary()
        self._notes = job.model._model.notes
        self._ledger = Ledger(job.reader, job.inputs, job.source_id, job.again)
        self._truth = Truth(job.truth, job.model) if job.truth else None
        self._whole_table: WholeTable | None = None
        self._run: dict[str, Any] = {}  # what the next one needs to know of it
        self._checkpoints = Checkpoints(job.state, job.model, self._describe, bool(job.changes)) if job.state else None
        self._log: IO[bytes] | None = None
        self._may_save = True  # False in the middle of a step that is saved whole or not at all
        self._has_unchecked_keys = False  # that a snapshot has added, and that would be wrong if it is refused

    def increments(self) -> Generator[InputBatch, None, None]:
        """Each one once it is learnt, or known to have been."""
        job, checkpoints = self._job, self._checkpoints
        try:
            with ExitStack() as stack:
                if checkpoints:
                    stack.enter_context(self._saving(checkpoints))
                self._log = stack.enter_context(open_output(job.log, is_live=True)) if job.log else None
                stack.enter_context(job.rejecting())
                yield from self._learn_all()
        finally:
            if checkpoints or (isinstance(self._model, StreamingKMeans) and self._model.key):
                _logger.info(checkpoints.saved if checkpoints else self._summary.tally)
        signals.raise_if_caught()
        for line in self._summary.lines(self._model, self._reader.screen):
            _logger.info(line)

    def _learn_all(self) -> Iterator[InputBatch]:
        job, model = self._job, self._model
        last_run = self._notes.get("last_run", {})
        removals = [self._read_removals(given) for given in list_inputs(list(job.remove))]
        with ExitStack() as stack:
            changes = None
            if job.changes:
                changes = ChangeList(job.changes, self._keyed, was_cut_short=not last_run.get("is_done", True))
                stack.callback(changes.close)
            self._run = {"inputs": self._ledger.names, "is_snapshot": job.is_snapshot, "is_done": False}
            if job.is_snapshot:
                self._begin_snapshot(last_run)
            show = stack.enter_context(progress(job.inputs, job.is_quiet))
            for given, name in zip(job.inputs, self._ledger.names, strict=True):
                with closing(self._learn_input(given, name)) as increments:
                    for increment in increments:
                        show(self._summary.rows, model.inertia_ if model.columns_ else None)
                        yield increment
                signals.raise_if_caught()
            require_rows(model, job.inputs, self._summary.rows)
            self._finish(removals, changes)
        self._run["is_done"] = True
        self._mark_unsaved()

    def _begin_snapshot(self, last_run: dict[str, Any]) -> None:
        job, names = self._job, self._ledger.names
        was_cut_short = last_run.get("is_snapshot") and not last_run["is_done"]
        # A snapshot passes over rows only to finish what the run before it began.
        is_resumed = was_cut_short and last_run["inputs"] == names and last_run["increments"] == self._increments
        if not is_resumed or len(names) > 1 or job.remove:
            for name in filter(None, names):
                self._ledger.forget(name)
        keys_before = self._model.n_rows_ + self._model.report_.held if self._model.columns_ else 0
        most_removed = DEFAULT_MAX_REMOVED if job.max_removed is None else job.max_removed
        self._whole_table = WholeTable(self._reader.screen, keys_before, most_removed)

    def _finish(self, removals: list[pa.Array], changes: ChangeList | None) -> None:
        """Remove keys, and list the changes. No removal is saved until it can be listed."""
        inputs = self._job.inputs
        if self._whole_table:
            source = inputs[0].name if len(inputs) == 1 else ""
            self._may_save = False  # what has yet to be saved of a broken export never is
            removals = [*removals, self._whole_table.keys_to_remove(self._keyed.assignments(), removals, source)]
            self._has_unchecked_keys = False
        self._may_save = not any(map(len, removals))
        for keys in filter(len, removals):
            self._note(report := self._keyed.remove(keys).report_)
            if report.removed < len(keys) and not (self._whole_table and keys is removals[-1]):
                _logger.warning(f"{len(keys) - report.removed:,} of the {len(keys):,} keys to remove have no row")
        if changes:
            changes.write(self._save_now if self._checkpoints else None)
        self._may_save = True

    def _learn_input(self, given: Input, name: str | None) -> Generator[InputBatch, None, None]:
        if not (self._checkpoints and name):
            yield from self._learn_increments(given, None)
        elif not given.source.is_resumable:
            self._ledger.check_query(given, name)
            if self._can_save:
                self._checkpoints.save()
            self._may_save = False
            yield from self._learn_increments(given, None)
            signals.raise_if_caught()
            self._ledger.note_query(name)
            self._may_save = True
        else:
            cursor = self._ledger.open(given, name)
            if signals.is_caught():
                _logger.info(f"stopped while checking the start of {given.name}, so none of it is learnt")
                return
            self._take_back_half_lines(cursor, given)
            yield from self._learn_increments(given, cursor)

    def _learn_increments(self, given: Input, cursor: Cursor | None) -> Generator[InputBatch, None, None]:
        with closing(self._reader.increments(given, cursor.known_rows if cursor else 0)) as increments:
            for increment in increments:
                if signals.is_caught() and not given.source.is_live:
                    return
                if cursor:
                    cursor.advance(increment)
                if self._whole_table:
                    increment = self._whole_table.see(increment)
                if self._before_learning:
                    self._before_learning(increment)
                report = None
                if not increment.is_known:
                    with self._in_step_with_ledger():
                        report = learn(self._model, increment)
                        if cursor:
                            self._ledger.note(cursor, increment)
                        if report and self._whole_table and self._whole_table.is_added_to(report):
                            self._has_unchecked_keys = True
                self._summary.add_rows(increment, report)
                if report:
                    self._note(report, increment)
                yield increment
                self._save_if_due()

    def _take_back_half_lines(self, cursor: Cursor, given: Input) -> None:
        """Unlearn the last lines that were learnt half written, so that the whole ones can take their place."""
        model = self._model
        for stretch in cursor.completed:
            half = stretch.open_line
            assert half
            with self._in_step_with_ledger():
                if half.is_learnt and half.row is not None and isinstance(model, StreamingKMeans):
                    half.is_learnt = not model._take_back(half.row)
                    half.row = None
                    self._note(model.report_)
            if half.is_learnt and stretch is cursor.last_known and getattr(model, "key", None) is None:
                cursor.known_rows += 1
                _logger.warning(
                    f"{given.name}: row {cursor.known_rows:,} was learnt when it was half written. The model cannot "
                    "take that back, so it counts once, as it was then"
                )

    @contextmanager
    def _in_step_with_ledger(self) -> Iterator[None]:
        """Nothing is saved after a failure in the block, unless it is of the kind that leaves the model as it was."""
        may_save, self._may_save = self._may_save, False
        try:
            yield
        except EvermeansError:
            self._may_save = may_save
            raise
        self._may_save = may_save

    def _note(self, report: Report, increment: InputBatch | None = None) -> None:
        self._summary.add_report(report)
        self._mark_unsaved()
        measures = {}
        if self._truth and increment and (found := self._truth.update(increment)) and found.precision >= 0:
            measures = found._asdict()
            _logger.info(
                f"increment {self._summary.increments}: precision {found.precision:.2%}, "
                f"mismatches {found.mismatches:,}, RMSE {found.rmse:.4f}"
            )
        if self._log:
            self._log.write(json.dumps(asdict(report) | measures).encode() + b"\n")
            self._log.flush()

    def _read_removals(self, given: Input) -> pa.Array:
        snapshot = self._model._model.snapshot
        key_type = snapshot.progress.key_type if isinstance(snapshot, StreamSnapshot) else None
        return read_key_list(given, str(self._keyed.key), key_type, self._reader.options)

    @contextmanager
    def _saving(self, checkpoints: Checkpoints) -> Iterator[None]:
        """A first Ctrl-C or SIGTERM lets the increment end and be saved. A second stops at once."""

        def finish() -> None:
            self._reader.finish.is_asked = True

        self._reader.on_idle = self._save_if_due
        self._reader.finish.is_possible = True
        with signals.signals_deferred(finish), closing(checkpoints):
            try:
                yield
            finally:
                if self._can_save and not signals.is_repeated():
                    checkpoints.save()

    def _mark_unsaved(self) -> None:
        if self._checkpoints:
            self._checkpoints.is_stale = True

    def _save_if_due(self) -> None:
        if self._checkpoints and self._can_save:
            self._checkpoints.save_if_due()

    def _save_now(self) -> None:
        assert self._checkpoints
        self._mark_unsaved()
        self._checkpoints.save()

    def _describe(self) -> Tally:
        if self._run:
            self._ledger.write_notes()
            self._notes["last_run"] = self._run | {"increments": self._increments}
        return replace(self._summary.tally)

    @property
    def _can_save(self) -> bool:
        return self._may_save and not self._has_unchecked_keys

    @property
    def _increments(self) -> int:
        snapshot = self._model._model.snapshot
        return snapshot.progress.increments if isinstance(snapshot, StreamSnapshot) else 0

    @property
    def _keyed(self) -> StreamingKMeans:
        assert isinstance(self._model, StreamingKMeans)
        return self._model
