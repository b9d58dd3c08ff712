"""What `evermeans fit` and `evermeans label` do, once their arguments are parsed."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from evermeans.errors import InputError, ParameterError
from evermeans.streams.cli.job import Job
from evermeans.streams.cli.results import Scores, results
from evermeans.streams.cli.run import Run
from evermeans.streams.cli.signals import signals_held
from evermeans.streams.cli.terminal import progress, write_clusters
from evermeans.streams.pipeline.batches import InputBatch, Reader
from evermeans.streams.resume.ledger import rows_given
from evermeans.streams.writers.files import UNWRITTEN_SUFFIXES, format_suffix, open_output, require_csv
from evermeans.streams.writers.sinks import Labeller

FIRST_SCORED_ROWS = 256  # so that few rows come before there is a model to score them by


def fit(job: Job) -> None:
    require_csv(job.output)
    _require_written(format_suffix(job.changes))
    with job.opened(learns=True), open_output(job.output, is_live=False) as file:
        for _ in Run(job).increments():
            pass
        write_clusters(job.model, file, job.output)


def label(job: Job, output_format: str | None, is_live: bool, has_scores: bool) -> None:
    suffix, learns = format_suffix(job.output), is_live or not job.folder
    _require_written(format_suffix(job.changes))
    if output_format is None:
        _require_written(suffix)
    with job.opened(learns), ExitStack() as stack:
        file = stack.enter_context(open_output(job.output, is_live))
        labeller = stack.enter_context(closing(Labeller(file, output_format, suffix)))
        scores = stack.enter_context(closing(Scores(job.model))) if has_scores else None
        if scores:
            job.reader.first_rows = FIRST_SCORED_ROWS
        rows = (
            _as_learnt(job, scores) if is_live else _after_learning(job, scores) if learns else _unlearnt(job, scores)
        )
        for increment, first_row in stack.enter_context(closing(rows)):
            found = results(job.model, increment, first_row, scores)
            with signals_held():
                labeller.write(increment.parts, found)
                file.flush()


def _as_learnt(job: Job, scores: Scores | None) -> Generator[tuple[InputBatch, int | None], None, None]:
    job.reader.keeps_rows = True
    with closing(Run(job, scores.note if scores else None).increments()) as increments:
        for increment in increments:
            given = None if increment.is_known else rows_given(job.model)
            yield increment, given and given - increment.usable_rows


def _after_learning(job: Job, scores: Scores | None) -> Generator[tuple[InputBatch, int | None], None, None]:
    for given in job.inputs:
        given.allow_rereading()
    rows, set_aside = 0, [np.empty(0, np.int64)]  # a time is judged by the rows before it, and only once
    for increment in Run(job, scores.note if scores else None).increments():
        if increment.tags.times is not None and not increment.usable.all():
            set_aside.append(rows + np.flatnonzero(~increment.usable))
        rows += len(increment.usable)
    screen = replace(
        job.reader.screen, reject=(lambda _error, _text: None) if job.rejects else None
    )  # they are written
    rows, first_row, unusable = 0, 0, np.concatenate(set_aside)
    for increment in _pieces(job, replace(job.reader, screen=screen)):
        start, stop = np.searchsorted(unusable, [rows, rows + len(increment.usable)])
        increment.usable[unusable[start:stop] - rows] = False
        yield increment, first_row
        rows, first_row = rows + len(increment.usable), first_row + increment.usable_rows


def _unlearnt(job: Job, scores: Scores | None) -> Generator[tuple[InputBatch, int | None], None, None]:
    rows = 0
    with job.rejecting(), progress(job.inputs, job.is_quiet) as show:
        for increment in _pieces(job, job.reader):
            if scores:
                scores.note(increment)
            yield increment, None
            show(rows := rows + len(increment.usable), None)


def _pieces(job: Job, reader: Reader) -> Iterator[InputBatch]:
    """Rows as soon as they are read."""
    reader.keeps_rows = True
    for given in job.inputs:
        try:
            with closing(reader.pieces(given)) as pieces:
                yield from (InputBatch([piece], reader.screen.tagged) for piece in filter(None, pieces))
        except InputError as error:
            raise error.within(given.name) from None


def _require_written(suffix: str) -> None:
    if suffix in UNWRITTEN_SUFFIXES:
        raise ParameterError(
            f"evermeans does not write {suffix} files. Choose another name, or give label a format with --to."
        )
