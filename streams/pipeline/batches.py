"""Cuts inputs into the batches that a model learns, while the next ones are being read."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from evermeans.data.batch import CheckedBatch
from evermeans.data.checks import CheckedRows, RowRules
from evermeans.errors import InputError
from evermeans.estimators.base import Estimator
from evermeans.kernels.runtime.arrays import Flags, Longs, Points
from evermeans.kernels.runtime.lazy_rows import as_floats
from evermeans.streams.options import ReadOptions
from evermeans.streams.pipeline.bad_rows import Screen, Screened
from evermeans.streams.readers.dispatch import read_input
from evermeans.streams.readers.numbers import missing_values
from evermeans.streams.readers.selection import Selection
from evermeans.streams.sources.inputs import Input
from evermeans.streams.sources.prefetch import Finish, Pipeline, Prefetch

QUEUE_DEPTH = 3
FIRST_ROWS, MOST_ROWS = 2**14, 2**17  # of a batch
MOST_VALUES = 2**23
SMALL_MEMORY, SMALL_SHARE = 2**30, 4  # with less memory and no disk, a batch is at most that many times smaller
LEAST_PART_ROWS = 4096  # below which it is quicker to join the parts than to hand each over


@dataclass
class InputBatch:
    """This is a run of an input's rows that make one increment, with the bad ones still among them."""

    parts: list[Screened]
    is_known: bool = False  # an earlier run has learnt it

    @cached_property
    def usable(self) -> Flags:
        """Return which of its rows may reach the model."""
        return np.concatenate([part.usable for part in self.parts])

    @property
    def usable_rows(self) -> int:
        """Return how many of its rows may reach the model."""
        return int(np.count_nonzero(self.usable))

    @cached_property
    def checked(self) -> CheckedBatch:
        """Return the usable rows as `partial_fit` takes them."""
        parts = [part.checked for part in self.parts]
        if len({part.key_type for part in parts}) > 1:
            parts = [part._replace(key_type="string") for part in parts]
        if not self.usable.all():
            return CheckedBatch([CheckedRows.joined(parts).take(self.usable)])
        are_small = len(parts) > 1 + len(self.usable) // LEAST_PART_ROWS
        return CheckedBatch([CheckedRows.joined(parts)] if are_small else parts)

    @cached_property
    def points(self) -> Points:
        """Return the usable rows' features, with NaN where they are missing."""
        return as_floats(CheckedRows.joined(self.checked.parts).points)

    @property
    def keys(self) -> pa.Array:
        """Return the key of every row, usable or not. The model must have a key."""
        return pa.concat_arrays([part.checked.keys for part in self.parts])

    @property
    def times(self) -> Longs | None:
        """Return the time of every row, usable or not, if the times count."""
        parts = [part.checked.times for part in self.parts if part.checked.times is not None]
        return np.concatenate(parts) if parts else None

    def let_go(self) -> None:
        """Drop its rows, or each loop that has seen it would hold them while the next batch is read."""
        vars(self).clear()

    def place(self, usable_row: int) -> tuple[Screened, int]:
        """Return the part that holds that one of the usable rows, and its place there."""
        row = int(np.flatnonzero(self.usable)[usable_row])
        for part in self.parts:
            if row < len(part):
                break
            row -= len(part)
        return part, row


@dataclass
class Reader:
    """A reader cuts inputs into batches, at places that depend only on the model unless a pipe keeps it waiting."""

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
        """Return a reader for this model. Unless it `learns`, it reads no keys or times."""
        settings = model.inner.settings()
        if learns:
            rules = RowRules.for_learning(settings, selection.weight)
        else:
            rules = RowRules(settings.missing, settings.is_spherical, selection.weight)
        selection.key_and_time = settings.key_and_time_columns if learns else ()
        screen = Screen(rules, model.columns_, missing_values(options.na) if options.na else np.empty(0))
        return cls(model, selection, options, screen, keeps_rows=bool(selection.key_and_time))

    def pieces(
        self, given: Input, pipeline: Pipeline | None = None, known_rows: int = 0
    ) -> Generator[Screened | None, None, None]:
        """Yield an input's pieces as they are read and checked, with a None whenever the next is slow to come."""
        pipeline = pipeline or Pipeline(finish=self.finish)
        pieces = Prefetch(self._screened(given, pipeline, known_rows), QUEUE_DEPTH, pipeline)
        try:
            while (piece := pieces.poll()) is not None or not pieces.ended:
                yield piece
        finally:
            pipeline.stopped.set()
            pieces.thread.join(1)  # so that no parser is running when the process exits

    def batches(self, given: Input, known_rows: int = 0) -> Generator[InputBatch, None, None]:
        """Yield an input's batches. Its first `known_rows` come in batches of their own, which are not to be learnt.

        A batch lasts until the next is asked for.
        """
        pipeline = Pipeline(finish=self.finish)
        pending: list[Screened] = []
        try:
            for piece in (pieces := self.pieces(given, pipeline, known_rows)):
                if piece is None:
                    self.on_idle()
                elif known_rows:
                    yield InputBatch([piece[:known_rows]], is_known=True)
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
        """Yield a batch, and return what waits for the next: last rows whose times only the next ones can bear out."""
        batch = InputBatch(parts)
        if (times := batch.times) is not None:
            times = times[batch.usable]
            if len(times) == 1 and not (is_last or self.model.columns_):
                return parts
            late, cause = self.model.inner.late_times(times)
            at_the_end = late[late == np.arange(len(times) - len(late), len(times))]
            if len(at_the_end) and not is_last:
                part, row = batch.place(at_the_end[0])
                at = next(at for at, other in enumerate(parts) if other is part)
                waiting = [part[row:], *parts[at + 1 :]]
                parts = [some for some in (*parts[:at], part[:row]) if len(some)]
                return waiting if not parts else [*(yield from self._cut(parts, is_last=False)), *waiting]
            for part, row in [batch.place(usable_row) for usable_row in late]:
                assert part.rows is not None
                self.screen.refuse(part.rows, row, cause, self.screen.rules.time_column, part.source)
                part.usable[row] = False
            if len(late):
                return (yield from self._cut(parts, is_last))
        yield batch
        batch.let_go()
        return []

    def _size(self, piece: Screened) -> int:
        seen = self.model.n_samples_seen_ if self.model.columns_ else 0
        settings = self.model.inner.settings()
        # Such a model folds within its memory, and cannot make room for a large batch by sending rows to disk.
        share = SMALL_SHARE if not settings.disk and 0 < settings.memory < SMALL_MEMORY else 1
        most = max(min(MOST_ROWS, MOST_VALUES // piece.checked.columns.width) // share, 1)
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
