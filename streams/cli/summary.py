"""Gathers what the command line says when a run ends."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from evermeans.data.row_types import KeptRows
from evermeans.errors import quote
from evermeans.estimators.base import Estimator
from evermeans.kernels.runtime.arrays import Points
from evermeans.report import Report
from evermeans.streams.html_report.headline import counted, headline
from evermeans.streams.pipeline.bad_rows import Screen
from evermeans.streams.pipeline.batches import InputBatch

SAMPLE_VALUES = 2**18
MOST_LISTED = 12


@dataclass
class Tally:
    """A tally counts a run's rows by what became of them."""

    learnt: int = 0
    known: int = 0  # to an earlier run
    unchanged: int = 0
    skipped: int = 0
    replaced: int = 0
    removed: int = 0

    def __str__(self) -> str:
        kinds = {"learnt before": self.known, "unchanged": self.unchanged, "missing or bad": self.skipped}
        why = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
        text = f"learnt {counted(self.learnt, 'row')}, skipped {sum(kinds.values()):,}{why and f' ({why})'}"
        return f"{text}, replaced {self.replaced:,}" + f", removed {self.removed:,}" * bool(self.removed)


@dataclass
class Summary:
    """A summary holds a run's counts, and a sample of its rows from which to give advice."""

    increments: int = 0
    rows: int = 0  # read
    tally: Tally = field(default_factory=Tally)
    relocated: set[int] = field(default_factory=set)
    _sampled_rows: int = 0
    _stride: int = 1
    _sample: Points | None = None  # every _stride-th row

    def add_rows(self, batch: InputBatch, report: Report | None) -> None:
        """Count a batch that has been read, and sample its rows if they are new."""
        self.rows += len(batch.usable)
        if batch.is_known:
            self.tally.known += len(batch.usable)
            return
        self.increments += 1
        self.tally.skipped += report.skipped if report else len(batch.usable)
        for rows in batch.checked.parts:
            self._add_to_sample(rows.points)

    def _add_to_sample(self, points: KeptRows) -> None:
        picked = points[-self._sampled_rows % self._stride :: self._stride]
        if len(picked) or self._sample is None:
            self._sample = np.concatenate([picked] if self._sample is None else [self._sample, picked])
        self._sampled_rows += len(points)
        while self._sample.size > SAMPLE_VALUES and len(self._sample) > 256:
            self._sample = self._sample[::2]
            self._stride = 2 * self._stride

    def add_report(self, report: Report) -> None:
        """Count what an increment did to the model."""
        tally = self.tally
        tally.learnt += report.rows
        tally.unchanged += report.unchanged
        tally.replaced += report.replaced
        tally.removed += report.removed
        self.relocated.update(report.relocated)

    def lines(self, model: Estimator, screen: Screen) -> Iterator[str]:
        """Yield the headline, and then any remarks on skipped rows and suspect columns."""
        yield headline(model, self.increments)
        settings = model.inner.settings()
        if settings.is_auto and model.n_clusters_ == settings.most_clusters:
            yield "that is the most that --max-clusters allows; the data may have more, or no round clusters at all"
        if self.relocated:
            yield f"ids given a new meaning on the way: {_some([str(cluster) for cluster in sorted(self.relocated)])}"
        if self.tally.skipped:
            yield f"skipped {counted(self.tally.skipped, 'row')}" + f", {screen.rejected:,} of them rejected" * bool(
                screen.rejected
            )
        if screen.missing_cells:
            cells = [f"{count:,} in {quote(name)}" for name, count in screen.missing_cells.most_common()]
            yield f"missing values: {_some(cells)}"
        if self._sample is None or not len(self._sample) or not model.columns_:
            return
        if not model.scale:
            yield from _dominance(self._sample, model.columns_.feature_names)
        suspects: dict[float, list[str]] = {}
        for name, column in zip(model.columns_.feature_names, self._sample.T, strict=True):
            for value in _placeholders(column):
                suspects.setdefault(value, []).append(quote(name))
        for value, names in list(suspects.items())[:3]:
            advice = f"If it means missing, add --na={value:.15g}"
            yield f"{value:.15g} is common in {_some(names)}, and far from the rest. {advice}"


def _dominance(sample: Points, names: list[str]) -> Iterator[str]:
    """Yield a warning if one column has over half of the variance and over twice its even share."""
    variances = np.ma.masked_invalid(sample.astype(np.float64)).var(axis=0).filled(0)
    if variances.max() > variances.sum() * max(0.5, 2 / len(names)):
        shares = variances / variances.sum()
        top = ", ".join(f"{quote(names[column])} {shares[column]:.0%}" for column in np.argsort(-shares)[:3])
        yield f"one column has most of the variance ({top}). Even them out with --scale, or leave it out with --ignore"


def _placeholders(column: Points) -> Iterator[float]:
    """Yield the extreme values that repeat, and lie further from the others than those are spread."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) < 10:
        return
    for end, inner in (0, 1), (-1, -2):
        if counts[end] >= max(3, len(column) / 200):
            low, high = np.percentile(column[(column != values[end]) & ~np.isnan(column)], [10, 90])
            if abs(values[end] - values[inner]) > high - low > 0:
                yield float(values[end])


def _some(items: list[str]) -> str:
    return ", ".join(items[:MOST_LISTED]) + f" and {len(items) - MOST_LISTED:,} more" * (len(items) > MOST_LISTED)
