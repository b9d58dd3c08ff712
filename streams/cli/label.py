"""Carries out `evermeans label`."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa

from evermeans.errors import InputError
from evermeans.streams.cli.added_columns import Scores, results
from evermeans.streams.cli.job import Job
from evermeans.streams.cli.run import Run
from evermeans.streams.cli.signals import signals_held
from evermeans.streams.cli.terminal import progress
from evermeans.streams.pipeline.bad_rows import Screened
from evermeans.streams.pipeline.batches import InputBatch, Reader
from evermeans.streams.writers.files import SUFFIXES, format_suffix, open_output, require_writable
from evermeans.streams.writers.sinks import Results, Sink, open_sink

FIRST_SCORED_ROWS = 256  # so that few rows come before there is a model to score them by

# Each comes with the model's number for its first usable row, if this run has learnt it.
NumberedBatches = Generator[tuple[InputBatch, int | None], None, None]


def run_label(job: Job, output_format: str | None, is_live: bool, has_scores: bool) -> None:
    """Write every input row back with its cluster and distance, learning the rows first if the job does."""
    suffix = format_suffix(job.output)
    learns = is_live or not job.folder
    require_writable(format_suffix(job.changes))
    if output_format is None:
        require_writable(suffix)
    with job.opened(learns), ExitStack() as stack:
        file = stack.enter_context(open_output(job.output, is_live))
        labeller = stack.enter_context(closing(Labeller(file, output_format, suffix)))
        scores = stack.enter_context(closing(Scores(job.model))) if has_scores else None
        if scores:
            job.reader.first_rows = FIRST_SCORED_ROWS
        read = _while_learning if is_live else _after_learning if learns else _without_learning
        for batch, first_row in stack.enter_context(closing(read(job, scores))):
            found = results(job.model, batch, first_row, scores)
            with signals_held():
                labeller.write(batch.parts, found)
                file.flush()


def _while_learning(job: Job, scores: Scores | None) -> NumberedBatches:
    """Yield each batch as soon as it is learnt."""
    job.reader.keeps_rows = True
    with closing(Run(job, scores.note if scores else None).batches()) as batches:
        for batch in batches:
            next_row = None if batch.is_known else job.model.inner.rows_given
            yield batch, next_row and next_row - batch.usable_rows


def _after_learning(job: Job, scores: Scores | None) -> NumberedBatches:
    """Learn all the inputs, and then read them again."""
    for given in job.inputs:
        given.allow_rereading()
    rows = 0
    set_aside = [np.empty(0, np.int64)]  # a time is judged by the rows before it, and only once
    for batch in Run(job, scores.note if scores else None).batches():
        if batch.times is not None and not batch.usable.all():
            set_aside.append(rows + np.flatnonzero(~batch.usable))
        rows += len(batch.usable)
    # The first reading has written the rejected rows.
    screen = replace(job.reader.screen, reject=(lambda _error, _text: None) if job.rejects else None)
    rows = 0
    first_row = 0
    unusable = np.concatenate(set_aside)
    for batch in _pieces(job, replace(job.reader, screen=screen)):
        start, stop = np.searchsorted(unusable, [rows, rows + len(batch.usable)])
        batch.usable[unusable[start:stop] - rows] = False
        yield batch, first_row
        rows += len(batch.usable)
        first_row += batch.usable_rows


def _without_learning(job: Job, scores: Scores | None) -> NumberedBatches:
    rows = 0
    with job.rejecting(), progress(job.inputs, job.is_quiet) as show:
        for batch in _pieces(job, job.reader):
            if scores:
                scores.note(batch)
            yield batch, None
            rows += len(batch.usable)
            show(rows, None)


def _pieces(job: Job, reader: Reader) -> Iterator[InputBatch]:
    """Yield rows as soon as they are read, without waiting for an increment to fill."""
    reader.keeps_rows = True
    for given in job.inputs:
        try:
            with closing(reader.pieces(given)) as pieces:
                yield from (InputBatch([piece]) for piece in filter(None, pieces))
        except InputError as error:
            raise error.within(given.name) from None


class Labeller:
    """This writes rows in the format asked for, or else the one that the file's suffix or the first rows suggest."""

    def __init__(self, file: IO[bytes], output_format: str | None, suffix: str) -> None:
        self._file = file
        self._format = output_format or SUFFIXES.get(suffix)
        self._suffix = suffix
        self._sink: Sink | None = None

    def write(self, parts: list[Screened], results: Results) -> None:
        """Write the parts' rows. `results` has a value for each row of them all."""
        for part in parts:
            assert part.rows is not None
            try:
                self._sink = self._sink or open_sink(
                    self._file, self._format or part.rows.format, self._suffix, part.rows, results
                )
                self._sink.write(part.rows, {name: column[: len(part)] for name, column in results.items()})
            except InputError as error:
                raise error.within(part.source) from None
            except pa.ArrowException as error:
                raise InputError(f"these rows cannot be written in this format: {error}", source=part.source) from None
            results = {name: column[len(part) :] for name, column in results.items()}

    def close(self) -> None:
        """Finish the output, if any row was written."""
        if self._sink:
            self._sink.close()
