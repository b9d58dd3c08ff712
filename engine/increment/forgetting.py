"""Applies windows and half-lives. Now is the latest row, or the latest time seen, and never the clock on the wall."""

from typing import Any, NamedTuple

import numpy as np

from evermeans.data.block import Block
from evermeans.data.times import time_text
from evermeans.errors import InputError
from evermeans.kernels.runtime.arrays import Longs
from evermeans.settings import Settings
from evermeans.shard.results import NEVER, Slicing
from evermeans.units import Span

LIFETIME = 64  # half-lives, after which a row leaves
FADED = 8  # half-lives, after which it hardly counts
WINDOW_SLICES = 32
HANDFUL = 8  # rows, which never set the time by themselves
WRONG_DATE = 28 * 86_400 * 10**6  # microseconds; many rows may be off by a month or a year
USUAL_GAPS = 64  # a pause of up to this many times the mean gap between rows is no cause for doubt
LONE_GAPS = 16  # nor is this, where only one row follows it and more than as many tell the mean


class Clock(NamedTuple):
    """A clock says how far the stream has come, in rows and in time."""

    ordinal: int = -1  # of the latest row
    time: int | None = None
    epoch: int = 0  # in half-lives: where a row's decay weight is 1. It stays ahead of now, so no weight overflows.
    recent: float = 0.0  # the rows so far, each at its decay weight now

    def now(self, span: Span) -> int:
        """Return the latest time or the latest ordinal, whichever this span is measured in."""
        return (self.time or 0) if span.is_time else self.ordinal


def stamp_column(span: Span) -> str:
    """Return the name of the metadata that this span is measured against."""
    return "times" if span.is_time else "ordinals"


class Forgetting(NamedTuple):
    """This decides how much each row weighs for its age, and when it leaves."""

    window: Span | None
    half_life: Span | None

    @classmethod
    def of(cls, settings: Settings) -> "Forgetting":
        """Return the forgetting that these settings ask for, which may be none."""
        return cls(settings.window, settings.half_life)

    @property
    def slicing(self) -> Slicing | None:
        """Return the slices of the rows' lifetime within which they may fold, or None if they never expire."""
        if self.window:
            return Slicing(stamp_column(self.window), -(-self.window.length // WINDOW_SLICES), WINDOW_SLICES + 1)
        return self.half_life and Slicing(stamp_column(self.half_life), self.half_life.length * LIFETIME // 2, 3)

    def stamp(self, blocks: list[Block], before: Clock, latest_time: int | None) -> tuple[list[Block], Clock]:
        """Return the blocks with their ordinals and decay weights, and the clock after them."""
        clock = before
        stamped = []
        for block in blocks:
            ordinals = clock.ordinal + np.cumsum(block.row_counts)
            metadata = dict(block.metadata)
            if any(span and not span.is_time for span in self):
                metadata["ordinals"] = ordinals
            times = clock.time, latest_time, int(metadata["times"].max()) if "times" in metadata else None
            time = max([time for time in times if time is not None], default=None)
            clock = clock._replace(ordinal=int(ordinals[-1]), time=time)
            stamped.append(block._replace(metadata=metadata))
        if not (span := self.half_life):
            return stamped, clock
        clock = clock._replace(epoch=(clock.now(span) // span.length // LIFETIME + 1) * LIFETIME)
        recent = before.recent * self.decay(before.now(span), clock) if before.recent else 0.0
        counted = [np.empty(0)]  # summed as one, so that it does not matter where blocks end
        for place, block in enumerate(stamped):
            decay = self.decay(block.metadata[stamp_column(span)], clock)
            scatters = {"scatters": block.metadata["scatters"] * decay} if "scatters" in block.metadata else {}
            stamped[place] = block._replace(weights=block.row_weights * decay, metadata={**block.metadata, **scatters})
            counted.append(decay * block.row_counts)
        return stamped, clock._replace(recent=float(recent + np.concatenate(counted).sum()) / self.weight_unit(clock))

    def decay(self, stamps: Any, clock: Clock) -> Any:
        """Return the decay weights of rows that have these times or ordinals, under the clock's epoch."""
        assert self.half_life
        whole, part = np.divmod(stamps, self.half_life.length)
        return np.ldexp(np.exp2(part / self.half_life.length), np.maximum(whole - clock.epoch, -2 * LIFETIME - 2))

    def weight_unit(self, clock: Clock) -> float:
        """Return the decay weight of a row that arrives now."""
        return float(self.decay(clock.now(self.half_life), clock)) if self.half_life else 1.0

    def counted(self, rows: int, clock: Clock) -> float:
        """Return that many rows or, under a half-life, as many as their weights amount to."""
        return min(rows, max(2 * clock.recent, 1)) if self.half_life else rows

    def cutoffs(self, clock: Clock) -> dict[str, int]:
        """Return, for each kind of stamp, the latest that has expired."""
        cutoffs = {stamp_column(self.window): clock.now(self.window) - self.window.length} if self.window else {}
        if span := self.half_life:
            cutoffs[stamp_column(span)] = max(
                clock.now(span) - LIFETIME * span.length - 1, cutoffs.get(stamp_column(span), -NEVER)
            )
        return cutoffs

    def late_times(self, times: Longs, clock: Clock, rows: int) -> tuple[Longs, str]:
        """Return the rows past a gap so long that all else would be forgotten, if they are too few to bear it out.

        `rows` are in scope already. The text says why they are refused.
        """
        reaches = (self.window, 1), (self.half_life, FADED)
        horizon = min(span.length * factor for span, factor in reaches if span and span.is_time)
        now = clock.time if clock.time is not None else int(times.min(initial=NEVER))
        if len(times) and times.max() - now > horizon:
            ladder = np.append(now, np.sort(times[times > now]))
            rungs = np.flatnonzero(np.diff(ladder) > horizon)
            below = ladder[rungs]
            gaps = ladder[rungs + 1] - ladder[rungs]
            ahead = len(ladder) - 1 - rungs
            # The rows that each gap would put out of reach.
            behind = rungs + 1 - (start := np.searchsorted(ladder, below - horizon, side="right"))
            behind += (start == 0) * max(rows + int(np.count_nonzero(times <= now)) - 1, 0)
            usual_gaps = np.where((ahead == 1) & (behind > LONE_GAPS), LONE_GAPS, USUAL_GAPS)
            is_far = gaps > horizon * (1 + usual_gaps / behind)
            are_few = ahead <= np.clip(behind // 2, 1, max(2 * HANDFUL, len(times) // 4))
            for rung in np.flatnonzero(is_far & are_few).tolist():
                far = np.flatnonzero(times > below[rung])
                most = HANDFUL
                # A wrong month or year can be on many rows, so it takes more to show that such a gap is real.
                if gaps[rung] >= WRONG_DATE:
                    most = max(2 * HANDFUL, len(times) // 100, (len(times) - far[0]) // 4)
                if len(far) <= most:
                    return far, (
                        f"this time is far ahead of the rest, which reach {time_text(below[rung])}, and they would be "
                        f"forgotten. Correct it or, if the gap is real, give {most + 1:,} rows from after it at once."
                    )
        return np.empty(0, np.int64), ""


def refuse_if_set_by_few(now: int, rows: int, old_times: Longs, column: str | None) -> None:
    """Refuse rows that are all too old, if only a few set the model's time and may have the wrong date.

    A model's first rows have none before them to be judged by, so they are judged by those that come after.
    """
    if 0 < rows <= min(2 * HANDFUL, len(old_times) // 2) and now - old_times.max() >= WRONG_DATE:
        raise InputError(
            f"all {len(old_times):,} rows would be forgotten at once, since the model has {rows} dated up to "
            f"{time_text(now)}. If that time is wrong, correct it and start afresh.",
            column=column,
        )
