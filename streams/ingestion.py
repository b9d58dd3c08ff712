"""Cuts input into increments and feeds them to a model, while the next ones are being read."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evermeans.errors import InputError
from evermeans.estimator import Estimator
from evermeans.features import NamedPoints
from evermeans.kernels.arrays import Doubles, Indices
from evermeans.report import Report
from evermeans.streams.inputs import Input, list_inputs
from evermeans.streams.numbers import missing_values
from evermeans.streams.options import ReadOptions
from evermeans.streams.prefetch import Pipeline, Prefetch
from evermeans.streams.reading import read_input
from evermeans.streams.screening import Screen, Screened
from evermeans.streams.selection import Selection

QUEUE_DEPTH = 3
FIRST_ROWS, MOST_ROWS, MOST_VALUES = 2**14, 2**18, 2**23  # of an increment
CUT = "cut"  # between pieces: an increment must end here


def ingest(source: Any, model: Estimator, batch_rows: int | None = None, **options: Any) -> Iterator[Report]:
    """Learn a source increment by increment, yielding each one's report.

    Args:
        source: A path, a folder, "-" for standard input, a binary file, a database's address, any Arrow stream,
            or a list of these.
        model: Its `columns`, or the ones that it has learnt, are the features.
        batch_rows: Rows in an increment. None takes each Arrow batch as one, and otherwise a size that grows.
        options: query, flush_after, weight, na, delimiter, decimal, encoding, header and skip_rows, as on the
            command line.
    """
    settings = ReadOptions(batch_rows, **options)
    model.check_parameters()
    known = model.columns_
    selection = Selection((known and known.names) or model.columns, settings.weight)
    reader = Reader(list_inputs(source), selection, settings, screen_for(model, settings))
    return (report for _, report in learn(reader, model) if report)


def screen_for(model: Estimator, options: ReadOptions) -> Screen:
    values = missing_values(options.na) if options.na else np.empty(0)
    return Screen(model.columns_, model.missing, values, options.weight)


@dataclass
class Increment:
    parts: list[Screened]

    def __post_init__(self) -> None:
        self.usable = np.concatenate([part.usable for part in self.parts])
        self.data = NamedPoints(self.parts[0].columns, self._join([part.points for part in self.parts]))
        self.weights = None if self.parts[0].weights is None else self._join([part.weights for part in self.parts])

    def nearest(self, model: Estimator) -> tuple[Indices, Doubles]:
        """Every row's cluster and distance; -1 and NaN for one that is skipped."""
        labels, distances = np.full(len(self.usable), -1, np.int32), np.full(len(self.usable), np.nan)
        if model.columns_:
            labels[self.usable], distances[self.usable] = model.nearest(self.data)
        return labels, distances

    def _join(self, arrays: list[Any]) -> Any:
        whole = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
        return whole if self.usable.all() else whole[self.usable]


@dataclass
class Reader:
    inputs: list[Input]
    selection: Selection
    options: ReadOptions
    screen: Screen
    keeps_rows: bool = False

    def increments(self, rows_seen: Callable[[], int]) -> Generator[Increment, None, None]:
        """Where they are cut depends only on the rows seen, unless a pipe keeps the reader waiting."""
        pipeline = Pipeline()
        pieces = Prefetch(self._pieces(pipeline), QUEUE_DEPTH, pipeline)
        pending: list[Screened] = []
        try:
            while not pieces.ended:
                piece = pieces.poll()
                while isinstance(piece, Screened) and len(piece):
                    room = self._size(piece, rows_seen()) - sum(map(len, pending))
                    if len(piece) < room:
                        pending.append(piece)
                        break
                    yield Increment([*pending, piece[:room]])
                    pending, piece = [], piece[room:]
                if pending and (piece is CUT or pipeline.waited - pending[0].arrived > self.options.flush_after):
                    yield Increment(pending)
                    pending = []
        finally:
            pipeline.stopped.set()
            pieces.thread.join(1)  # so that no parser is running when the process exits

    def _size(self, piece: Screened, rows_seen: int) -> int:
        if piece.is_batch and not self.options.batch_rows:
            return len(piece)
        most = max(min(MOST_ROWS, MOST_VALUES // piece.columns.width), 1)
        return self.options.batch_rows or min(max(FIRST_ROWS, rows_seen // 2), most)

    def _pieces(self, pipeline: Pipeline) -> Iterator[Screened | str]:
        for given in self.inputs:
            try:
                for piece in read_input(given, self.selection, self.options, pipeline):
                    if len(piece.rows):
                        screened = self.screen.screen(piece, given.name, pipeline.stamp())
                        yield screened if self.keeps_rows else replace(screened, rows=None)
            except InputError as error:
                raise error.within(given.name) from None
            yield CUT


def learn(reader: Reader, model: Estimator) -> Generator[tuple[Increment, Report | None], None, None]:
    """Each increment once the model has taken it, with no report while the model has yet to get a row."""
    rows = 0
    with closing(reader.increments(lambda: model.n_samples_seen_ if model.columns_ else 0)) as increments:
        for increment in increments:
            model.partial_fit(increment.data, sample_weight=increment.weights)
            rows, unusable = rows + len(increment.usable), int((~increment.usable).sum())
            report = model.report_ if model.columns_ else None
            yield increment, report and replace(report, skipped=report.skipped + unusable)
    source = reader.inputs[0].name if len(reader.inputs) == 1 else ""
    if not rows:
        raise InputError("there are no rows to cluster.", source=source)
    if not model.columns_:
        raise InputError(f"all {rows:,} rows were skipped or rejected, so there is nothing to cluster.", source=source)
