"""What `evermeans fit` and `evermeans label` do, once their arguments are parsed."""

import csv
import io
import json
import logging
import sys
import tempfile
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from evermeans.errors import InputError, ParameterError, printable
from evermeans.estimator import Estimator
from evermeans.streams import binary
from evermeans.streams.cells import inert
from evermeans.streams.databases import Database
from evermeans.streams.ingestion import Increment, Reader, learn, screen_for
from evermeans.streams.inputs import list_inputs
from evermeans.streams.options import ReadOptions
from evermeans.streams.outputs import (
    SUFFIXES,
    UNWRITTEN_SUFFIXES,
    format_suffix,
    open_output,
    refuse_overlap,
    signals_held,
)
from evermeans.streams.selection import Selection, unused_name
from evermeans.streams.sinks import Labeller
from evermeans.streams.summary import Summary
from evermeans.streams.truth import Truth


@dataclass
class Job:
    sources: Sequence[str]
    model: Estimator
    options: ReadOptions
    ignore: Sequence[str]
    truth: str | None
    output: Path | None
    log: Path | None
    rejects: Path | None

    def __post_init__(self) -> None:
        if self.model.n_threads:
            pa.set_cpu_count(min(self.model.n_threads, pa.cpu_count()))
        inputs = list_inputs(list(self.sources))
        refuse_overlap(inputs, [self.output, self.log, self.rejects])
        ignore = [*self.ignore, self.truth] if self.truth else self.ignore
        selection = Selection(self.model.columns, self.options.weight, ignore, guess=True)
        self.reader = Reader(inputs, selection, self.options, screen_for(self.model, self.options), bool(self.truth))


def fit(job: Job) -> None:
    if (suffix := format_suffix(job.output)) in (*UNWRITTEN_SUFFIXES, *SUFFIXES) and suffix != ".csv":
        raise ParameterError(f"fit writes CSV, not {suffix} files. Choose another name.")
    with open_output(job.output, is_live=False) as file:
        for _ in _learn(job):
            pass
        model, names = job.model, list(job.model.feature_names_in_)
        shown = [printable(name) for name in names] if job.output is None and sys.stdout.isatty() else names
        table: list[list[Any]] = [[unused_name("cluster", names), unused_name("size", names), *map(inert, shown)]]
        for cluster, (size, center) in enumerate(zip(model.cluster_sizes_, model.cluster_centers_, strict=True)):
            if size:
                table.append([cluster, size.item(), *center.tolist()])
        file.write(_as_csv(table))


def label(job: Job, output_format: str | None, is_live: bool) -> None:
    suffix = format_suffix(job.output)
    if output_format is None and suffix in UNWRITTEN_SUFFIXES:
        raise ParameterError(f"label does not write {suffix} files. Choose another name, or give a format with --to.")
    job.reader.keeps_rows |= is_live
    with (
        open_output(job.output, is_live) as file,
        closing(Labeller(file, output_format, suffix)) as labeller,
        closing(_learn(job) if is_live else _learn_then_reread(job)) as increments,
    ):
        for increment in increments:
            labels, distances = increment.nearest(job.model)
            with signals_held():
                labeller.write(increment.parts, labels, distances)
                file.flush()


def _learn(job: Job) -> Generator[Increment, None, None]:
    summary, truth = Summary(), Truth(job.truth, job.model) if job.truth else None
    with ExitStack() as stack:
        log = job.log and stack.enter_context(open_output(job.log, is_live=True))
        if job.rejects:
            job.reader.screen.reject = _rejecter(stack.enter_context(open_output(job.rejects, is_live=True)))
        for increment, report in stack.enter_context(closing(learn(job.reader, job.model))):
            summary.add(increment.data.points, report, len(increment.usable))
            measures = {}
            if truth and (found := truth.update(increment)).precision >= 0:
                measures = found._asdict()
                logging.getLogger("evermeans").info(
                    f"increment {summary.increments}: precision {found.precision:.2%}, "
                    f"mismatches {found.mismatches:,}, RMSE {found.rmse:.4f}"
                )
            if log and report:
                log.write(json.dumps(asdict(report) | measures).encode() + b"\n")
                log.flush()
            yield increment
    for line in summary.lines(job.model, job.reader.screen):
        logging.getLogger("evermeans").info(line)


def _learn_then_reread(job: Job) -> Generator[Increment, None, None]:
    with ExitStack() as stack:
        for given in job.reader.inputs:
            if not (isinstance(given.source, Database) or (given.is_file and isinstance(given.source, Path))):
                given.spool = stack.enter_context(tempfile.TemporaryFile())
        for _ in _learn(job):
            pass
        screen = replace(job.reader.screen, reject=(lambda _error, _text: None) if job.rejects else None)  # written
        inputs = [given.replay() for given in job.reader.inputs]
        yield from replace(job.reader, inputs=inputs, screen=screen, keeps_rows=True).increments(lambda: 0)


def _rejecter(file: IO[bytes]) -> Callable[[InputError, str], None]:
    file.write(_as_csv([["source", "line", "row", "column", "cause", "text"]]))

    def reject(error: InputError, text: str) -> None:
        cells = [inert(error.source), error.line, error.row, inert(error.column or ""), error.cause, inert(text)]
        file.write(_as_csv([cells]))
        file.flush()

    return reject


def _as_csv(rows: list[list[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return binary.as_bytes(text.getvalue())
