"""Takes a model through the inputs of one command, and learns the rows that are new."""

import json
import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import IO

from evermeans.report import Report
from evermeans.streams.cli import signals
from evermeans.streams.cli.job import Job
from evermeans.streams.cli.keyed.upkeep import KeyedUpkeep
from evermeans.streams.cli.saving import Saver
from evermeans.streams.cli.summary import Summary
from evermeans.streams.cli.terminal import progress
from evermeans.streams.cli.truth import Truth
from evermeans.streams.pipeline.batches import InputBatch
from evermeans.streams.pipeline.ingest import learn, require_rows
from evermeans.streams.resume.cursor import Cursor
from evermeans.streams.resume.ledger import Ledger
from evermeans.streams.sources.inputs import Input
from evermeans.streams.writers.files import open_output

_logger = logging.getLogger("evermeans")


class Run:
    """A run learns a job's inputs, batch by batch.

    Its `Ledger` says which rows are new, its `Saver` makes the checkpoints, and its `KeyedUpkeep` removes keys.
    """

    def __init__(self, job: Job, before_learning: Callable[[InputBatch], None] | None = None) -> None:
        self._job = job
        self._model = job.model
        self._before_learning = before_learning
        self._summary = Summary()
        self._ledger = Ledger(job.reader, job.inputs, job.source_id, job.again)
        self._truth = Truth(job.truth, job.model) if job.truth else None
        self._saver = Saver(job, self._ledger, self._summary.tally)
        self._upkeep = KeyedUpkeep(job, self._ledger, self._saver)
        self._log: IO[bytes] | None = None

    def batches(self) -> Generator[InputBatch, None, None]:
        """Yield each batch once it is learnt, or known to have been. At the end, tell the user how it went."""
        job = self._job
        try:
            with ExitStack() as stack:
                stack.enter_context(self._saver.saving())
                self._log = stack.enter_context(open_output(job.log, is_live=True)) if job.log else None
                stack.enter_context(job.rejecting())
                yield from self._learn_all()
        finally:
            if job.state or self._model.inner.settings().key:
                _logger.info(self._saver.kept_tally)
        signals.raise_if_caught()
        for line in self._summary.lines(self._model, job.reader.screen):
            _logger.info(line)

    def _learn_all(self) -> Iterator[InputBatch]:
        job = self._job
        model = self._model
        with self._upkeep.opened(), progress(job.inputs, job.is_quiet) as show:
            self._saver.mark_begun()
            for given, name in zip(job.inputs, self._ledger.names, strict=True):
                with closing(self._learn_input(given, name)) as batches:
                    for batch in batches:
                        show(self._summary.rows, model.inertia_ if model.columns_ else None)
                        yield batch
                signals.raise_if_caught()
            require_rows(model, job.inputs, self._summary.rows)
            self._upkeep.finish(self._note_increment)
        self._saver.mark_done()

    def _learn_input(self, given: Input, name: str | None) -> Generator[InputBatch, None, None]:
        if not (self._job.state and name):
            yield from self._learn_batches(given, None)
        elif given.source.is_resumable:
            yield from self._learn_new_rows(given, name)
        else:
            yield from self._learn_whole(given, name)

    def _learn_new_rows(self, given: Input, name: str) -> Iterator[InputBatch]:
        cursor = self._ledger.open(given, name)
        if signals.is_caught():
            _logger.info(f"stopped while checking the start of {given.name}, so none of it is learnt")
            return
        self._take_back_half_lines(cursor, given)
        yield from self._learn_batches(given, cursor)

    def _learn_whole(self, given: Input, name: str) -> Iterator[InputBatch]:
        """Learn a source, such as a query, that no later run could take up in the middle."""
        self._ledger.check_query(given, name)
        self._saver.save_if_allowed()
        with self._saver.all_or_nothing():
            yield from self._learn_batches(given, None)
            signals.raise_if_caught()
            self._ledger.note_query(name)

    def _learn_batches(self, given: Input, cursor: Cursor | None) -> Iterator[InputBatch]:
        with closing(self._job.reader.batches(given, cursor.known_rows if cursor else 0)) as batches:
            for batch in batches:
                if signals.is_caught() and not given.source.is_live:  # what a pipe has brought cannot be read again
                    return
                if cursor:
                    cursor.advance(batch)
                batch = self._upkeep.see(batch)
                if self._before_learning:
                    self._before_learning(batch)
                report = None if batch.is_known else self._learn_batch(batch, cursor)
                self._summary.add_rows(batch, report)
                if report:
                    self._note_increment(report, batch)
                yield batch
                self._saver.save_if_due()

    def _learn_batch(self, batch: InputBatch, cursor: Cursor | None) -> Report | None:
        with self._saver.in_step_with_ledger():
            report = learn(self._model, batch)
            if cursor:
                self._ledger.note(cursor, batch)
            if report:
                self._upkeep.note_learnt(report)
        return report

    def _take_back_half_lines(self, cursor: Cursor, given: Input) -> None:
        """Unlearn the last lines that were learnt half written, so that the whole ones can take their place."""
        model = self._model
        for stretch in cursor.completed:
            half = stretch.open_line
            assert half
            with self._saver.in_step_with_ledger():
                if half.is_learnt and half.row is not None:
                    half.is_learnt = not model.inner.take_back(half.row)
                    half.row = None
                    self._note_increment(model.report_)
            if half.is_learnt and stretch is cursor.last_known and model.inner.settings().key is None:
                cursor.known_rows += 1
                _logger.warning(
                    f"{given.name}: row {cursor.known_rows:,} was learnt when it was half written. The model cannot "
                    "take that back, so it counts once, as it was then"
                )

    def _note_increment(self, report: Report, batch: InputBatch | None = None) -> None:
        """Count an increment that the model has taken, compare it with --truth, and write it to --log."""
        self._summary.add_report(report)
        self._saver.mark_unsaved()
        measures = {}
        if self._truth and batch and (found := self._truth.update(batch)) and found.precision >= 0:
            measures = found._asdict()
            _logger.info(
                f"increment {self._summary.increments}: precision {found.precision:.2%}, "
                f"mismatches {found.mismatches:,}, RMSE {found.rmse:.4f}"
            )
        if self._log:
            self._log.write(json.dumps(asdict(report) | measures).encode() + b"\n")
            self._log.flush()
