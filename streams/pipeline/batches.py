"""Cuts inputs into increments, while the next ones are being read."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from evermeans.data.features import NamedPoints
from evermeans.errors import InputError
from evermeans.estimators.base import Estimator
from evermeans.estimators.kmeans import StreamingKMeans
from evermeans.kernels.runtime.arrays import Doubles, Flags
from evermeans.parameters import Parameters
from evermeans.streams.options import ReadOptions
from evermeans.streams.pipeline.bad_rows import Screen, Screened
from evermeans.streams.pipeline.keys_and_times import KeysAndTimes
from evermeans.streams.readers.dispatch import read_input
from evermeans.streams.readers.numbers import missing_values
from evermeans.streams.readers.selection import Selection
from evermeans.streams.sources.inputs import Input
from evermeans.streams.sources.prefetch import Finish, Pipeline, Prefetch

QUEUE_DEPTH = 3
FIRST_ROWS, MOST_ROWS, MOST_VALUES = 2**14, 2**18, 2**23  # of an increment
LEAST_PART_ROWS = 4096  # below which it is quicker to join the parts than to hand each over


@dataclass
class InputBatch:
    parts: list[Screened]
    tagged: Parameters | None
    is_known: bool = False  # an earlier run has learnt it

    @cached_property
    def usable(self) -> Flags:
        return np.concatenate([part.usable for part in self.parts])

    @cached_property
    def tags(self) -> KeysAndTimes:
        return KeysAndTimes.joined([part.tags for part in self.parts])

    @cached_property
    def data(self) -> NamedPoints:
        tags = self.tags.columns(self.tagged, self.usable) if self.tagged else {}
        parts = [part.points for part in self.parts]
        if not self.usable.all() or len(parts) > 1 + len(self.usable) // LEAST_PART_ROWS:
            parts = [np.concatenate(parts)[self.usable]]
        return NamedPoints(self.parts[0].columns, parts, tags)

    @property
    def usable_rows(self) -> int:
        return int(np.count_nonzero(self.usable))

    @property
    def weights(self) -> Doubles | None:
        parts = [part.weights for part in self.parts if part.weights is not None]
        return np.concatenate(parts)[self.usable] if parts else None

    def place(self, usable_row: int) -> tuple[Screened, int]:
        """The part that holds that one of the usable rows, and its place there."""
        row = int(np.flatnonzero(self.usable)[usable_row])
        for part in self.parts:
            if row < len(part):
                break
            row -= len(part)
        return part, row


@dataclass
class Reader:
    """Where it cuts depends only on what the model has seen, unless a pipe keeps it waiting."""

    model: Estimator
    selection: Selection
    options: ReadOptions
    screen: Screen
    keeps_rows: bool = False
    first_rows: int = FIRST_ROWS
    finish: Finish = field(default_factory=Finish)
    on_idle: Callable[[], None] = lambda: None

    @classmethod
    def of(cls, model: Estimator, selection: Selection, options: ReadOptions, learns: bool = True) -> "Reader":
        tagged = model if learns and isinstance(model, StreamingKMeans) and model.tag_columns else None
        selection.key_and_time = tagged.tag_columns if tagged else ()
        values = missing_values(options.na) if options.na else np.empty(0)
        screen = Screen(model.columns_, model.missing, values, selection.weight, tagged, model.is_spherical)
        return cls(model, selection, options, screen, keeps_rows=bool(tagged))

    def pieces(
        self, given: Input, pipeline: Pipeline | None = None, known_rows: int = 0
    ) -> Generator[Screened | None, None, None]:
        """With a None whenever the next is slow to come."""
        pipeline = pipeline or Pipeline(finish=self.finish)
        pieces = Prefetch(self._screened(given, pipeline, known_rows), QUEUE_DEPTH, pipeline)
        try:
            while (piece := pieces.poll()) is not None or not pieces.ended:
                yield piece
        finally:
            pipeline.stopped.set()
            pieces.thread.join(1)  # so that no parser is running when the process exits

    def increments(self, given: Input, known_rows: int = 0) -> Generator[InputBatch, None, None]:
        pipeline = Pipeline(finish=self.finish)
        pending: list[Screened] = []
        try:
            for piece in (pieces := self.pieces(given, pipeline, known_rows)):
                if piece is None:
                    self.on_idle()
                elif known_rows:
                    yield InputBatch([piece[:known_rows]], self.screen.tagged, is_known=True)
                    piece, known_rows = piece[known_rows:], max(known_rows - len(piece), 0)
                while piece:
                    is_whole = piece.is_batch and not self.options.batch_rows
                    room = len(piece) if is_whole else max(self._size(piece) - sum(map(len, pending)), 1)
                    if len(piece) < room:
                        pending.append(piece)
                        break
                    pending = yield from self._cut([*pending, piece if is_whole else piece[:room]], is_last=False)
                    piece = None if is_whole else piece[room:]
                if pending and pipeline.waited - pending[0].arrived > self.options.flush_after:
                    pending = yield from self._cut(pending, is_last=False)
            if pending:
                yield from self._cut(pending, is_last=True)
        except InputError as error:
            raise error.within(given.name) from None
        finally:
            pieces.close()

    def _cut(self, parts: list[Screened], is_last: bool) -> Generator[InputBatch, None, list[Screened]]:
        """Returns what waits for the next increment: last rows whose times only the next ones can bear out."""
        increment = InputBatch(parts, self.screen.tagged)
        if increment.tags.times is not None and isinstance(self.model, StreamingKMeans):
            times = increment.tags.times[increment.usable]
            if len(times) == 1 and not (is_last or self.model.columns_):
                return parts
            strays, cause = self.model._stray_times(times)
            at_the_end = strays[strays == np.arange(len(times) - len(strays), len(times))]
            if len(at_the_end) and not is_last:
                part, row = increment.place(at_the_end[0])
                at = next(at for at, other in enumerate(parts) if other is part)
                parts, waiting = (
                    [some for some in (*parts[:at], part[:row]) if len(some)],
                    [part[row:], *parts[at + 1 :]],
                )
                return waiting if not parts else [*(yield from self._cut(parts, is_last=False)), *waiting]
            for part, row in [increment.place(usable_row) for usable_row in strays]:
                assert part.rows is not None
                self.screen.refuse(part.rows, row, cause, self.model.time_column, part.source)
                part.usable[row] = False
            if len(strays):
                return (yield from self._cut(parts, is_last))
        yield increment
        return []

    def _size(self, piece: Screened) -> int:
        seen = self.model.n_samples_seen_ if self.model.columns_ else 0
        most = max(min(MOST_ROWS, MOST_VALUES // piece.columns.width), 1)
        return self.options.batch_rows or min(max(self.first_rows, seen // 2), most)

    def _screened(self, given: Input, pipeline: Pipeline, known_rows: int) -> Iterator[Screened]:
        try:
            for piece in read_input(given, self.selection, self.options, pipeline):
                if len(piece.rows):
                    screened = self.screen.screen(piece, given.name, pipeline.stamp(), known_rows)
                    known_rows = max(known_rows - len(screened), 0)
                    yield screened if self.keeps_rows else replace(screened, rows=None)
        except InputError:
            if not pipeline.finish.has_cut:  # else it is only the cut that looks like damage
                raise
