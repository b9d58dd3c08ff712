"""One run of the command line over its inputs: it learns what is new, and keeps the state and the tally."""

import json
import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any

from evermeans.errors import InputError
from evermeans.key_column import KeyColumn
from evermeans.report import Report
from evermeans.snapshot import StreamSnapshot
from evermeans.streaming import StreamingKMeans
from evermeans.streams import signals
from evermeans.streams.checkpoints import Checkpoints
from evermeans.streams.databases import Database
from evermeans.streams.display import progress
from evermeans.streams.increments import Increment
from evermeans.streams.ingestion import learn, require_rows
from evermeans.streams.inputs import Input, list_inputs
from evermeans.streams.job import Job
from evermeans.streams.key_lists import lacking, net_changes, read_key_list
from evermeans.streams.ledger import Cursor, Ledger
from evermeans.streams.outputs import format_suffix, open_output
from evermeans.streams.sinks import write_listing
from evermeans.streams.summary import Summary, Tally
from evermeans.streams.truth import Truth

_logger = logging.getLogger("evermeans")


class Run:
    def __init__(self, job: Job, before_learning: Callable[[Increment], None] | None = None) -> None:
        self._job, self._model, self._reader, self._before_learning = job, job.model, job.reader, before_learning
        self._summary, self._notes = Summary(), job.model._model.notes
        self._ledger = Ledger(
            self._notes.setdefault("inputs", {}), job.folder or Path(), job.reader, job.source_id, job.again
        )
        self._truth, self._seen_keys = Truth(job.truth, job.model) if job.truth else None, KeyColumn()
        self._run: dict[str, Any] = {}  # what the next one needs to know of it
        self._checkpoints = Checkpoints(job.state, job.model, self._describe) if job.state else None
        self._log: IO[bytes] | None = None
        self._is_half_done = False  # with a query, which is saved whole or not at all

    def increments(self) -> Generator[Increment, None, None]:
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

    def _learn_all(self) -> Iterator[Increment]:
        job, model, last_run = self._job, self._model, self._notes.get("last_run", {})
        before = self._keyed.assignments() if job.changes and model.columns_ else None
        removals = [self._read_removals(given) for given in list_inputs(list(job.remove))]
        names = [self._ledger.name_of(given) for given in job.inputs]
        # A snapshot passes over rows only to finish what the run before it began.
        unfinished = {"inputs": names[:1], "is_snapshot": True, "is_done": False, "increments": self._increments}
        if job.is_snapshot and (last_run != unfinished or len(names) > 1 or job.remove):
            for name in filter(None, names):
                self._ledger.entries.pop(name, None)
        if job.changes and not last_run.get("is_done", True):
            _logger.warning(
                "the last run was cut short, and its changes are not in this run's. Resync with show --assignments"
            )
        self._run = {"inputs": names, "is_snapshot": job.is_snapshot, "is_done": False}
        with ExitStack() as outputs, progress(job.inputs, job.is_quiet) as show:
            changes = job.changes and outputs.enter_context(open_output(job.changes, is_live=False))
            for given in job.inputs:
                if not signals.is_caught():
                    for increment in outputs.enter_context(closing(self._learn_input(given))):
                        show(self._summary.rows, model.inertia_ if model.columns_ else None)
                        yield increment
            signals.raise_if_caught()
            require_rows(model, job.inputs, self._summary.rows)
            if job.is_snapshot:
                if not self._summary.rows:
                    raise InputError("the input has no rows, and --snapshot would remove every key.")
                removals.append(lacking(self._keyed.assignments(), self._seen_keys))
            for keys in filter(len, removals):
                self._note(report := self._keyed.remove(keys).report_)
                if report.removed < len(keys):
                    _logger.warning(f"{len(keys) - report.removed:,} of the {len(keys):,} keys to remove have no row")
            if changes:
                write_listing(changes, format_suffix(job.changes), net_changes(before, self._keyed.assignments()))
        self._run["is_done"] = True
        if self._checkpoints:
            self._checkpoints.is_stale = True

    def _learn_input(self, given: Input) -> Generator[Increment, None, None]:
        checkpoints, is_query = self._checkpoints, isinstance(given.source, Database)
        is_keyed = isinstance(self._model, StreamingKMeans) and self._model.key is not None
        cursor = self._ledger.open(given, is_keyed) if checkpoints else Cursor(None)
        if signals.is_caught():
            _logger.info(f"stopped while checking the start of {given.name}, so none of it is learnt")
            return
        if checkpoints and is_query:
            checkpoints.save()
        self._is_half_done = is_query
        with closing(self._reader.increments(given, cursor.known_rows)) as increments:
            for increment in increments:
                if signals.is_caught() and (given.is_file or is_query):
                    return
                entry = cursor.advance(increment) if cursor.name and not is_query else None
                if self._job.is_snapshot:
                    self._seen_keys.extend(increment.tags.keys)
                if self._before_learning:
                    self._before_learning(increment)
                report = None if increment.is_known else learn(self._model, increment)
                if entry and entry["rows"] >= cursor.known_rows:
                    self._ledger.note(cursor, entry)
                self._summary.add_rows(increment, report)
                if report:
                    self._note(report, increment)
                yield increment
                self._save_if_due()
        if is_query and cursor.name:
            self._ledger.note(cursor, {})
        self._is_half_done = False

    def _note(self, report: Report, increment: Increment | None = None) -> None:
        self._summary.add_report(report)
        if self._checkpoints:
            self._checkpoints.is_stale = True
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

    def _read_removals(self, given: Input) -> Any:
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
                if not (self._is_half_done or signals.is_repeated()):
                    checkpoints.save()

    def _save_if_due(self) -> None:
        if self._checkpoints and not self._is_half_done:
            self._checkpoints.save_if_due()

    def _describe(self) -> Tally:
        if self._run:
            self._notes["last_run"] = self._run | {"increments": self._increments}
        return replace(self._summary.tally)

    @property
    def _increments(self) -> int:
        snapshot = self._model._model.snapshot
        return snapshot.progress.increments if isinstance(snapshot, StreamSnapshot) else 0

    @property
    def _keyed(self) -> StreamingKMeans:
        assert isinstance(self._model, StreamingKMeans)
        return self._model
