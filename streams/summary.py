"""What the command line says when a run ends."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from evermeans.errors import quote
from evermeans.estimator import Estimator
from evermeans.kernels.arrays import Points
from evermeans.report import NgacReport, Report
from evermeans.streams.screening import Screen

SAMPLE_VALUES = 2**18
MOST_LISTED = 12


@dataclass
class Summary:
    increments: int = 0
    skipped: int = 0
    relocated: set[int] = field(default_factory=set)
    _rows: int = 0
    _stride: int = 1
    _sample: Points | None = None  # every _stride-th row

    def add(self, points: Points, report: Report | None, rows: int) -> None:
        self.increments += 1
        self.skipped += report.skipped if report else rows
        self.relocated.update(report.relocated if report else ())
        picked = points[-self._rows % self._stride :: self._stride]
        self._sample = np.concatenate([picked] if self._sample is None else [self._sample, picked])
        self._rows += len(points)
        while self._sample.size > SAMPLE_VALUES and len(self._sample) > 256:
            self._sample, self._stride = self._sample[::2], 2 * self._stride

    def lines(self, model: Estimator, screen: Screen) -> Iterator[str]:
        rows, clusters = _count(int(model.n_samples_seen_), "row"), _count(model.n_clusters_, "cluster")
        ending = "" if model.exact_ or isinstance(model.report_, NgacReport) else " (stopped before converging)"
        yield f"{rows} in {clusters} after {_count(self.increments, 'increment')}, SSE {model.inertia_:.10g}{ending}"
        if self.relocated:
            yield f"ids given a new meaning on the way: {_some([str(cluster) for cluster in sorted(self.relocated)])}"
        if self.skipped:
            yield f"skipped {_count(self.skipped, 'row')}" + f", {screen.rejected:,} of them rejected" * bool(
                screen.rejected
            )
        if screen.missing_cells:
            cells = [f"{count:,} in {quote(name)}" for name, count in screen.missing_cells.most_common()]
            yield f"missing values: {_some(cells)}"
        assert self._sample is not None
        if not model.scale:
            yield from _dominance(self._sample, list(model.feature_names_in_))
        suspects: dict[float, list[str]] = {}
        for name, column in zip(model.feature_names_in_, self._sample.T, strict=True):
            for value in _placeholders(column):
                suspects.setdefault(value, []).append(quote(name))
        for value, names in list(suspects.items())[:3]:
            advice = f"If it means missing, add --na={value:.15g}"
            yield f"{value:.15g} is common in {_some(names)}, and far from the rest. {advice}"


def _dominance(sample: Points, names: list[str]) -> Iterator[str]:
    """A warning, if one column has over half of the variance and over twice its even share."""
    variances = np.ma.masked_invalid(sample.astype(np.float64)).var(axis=0).filled(0)
    if variances.max() > variances.sum() * max(0.5, 2 / len(names)):
        shares = variances / variances.sum()
        top = ", ".join(f"{quote(names[column])} {shares[column]:.0%}" for column in np.argsort(-shares)[:3])
        yield f"one column has most of the variance ({top}). Even them out with --scale, or leave it out with --ignore"


def _placeholders(column: Points) -> Iterator[float]:
    """Extreme values that repeat, and lie further from the others than those are spread."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) < 10:
        return
    for end, inner in (0, 1), (-1, -2):
        if counts[end] >= max(3, len(column) / 200):
            low, high = np.percentile(column[(column != values[end]) & ~np.isnan(column)], [10, 90])
            if abs(values[end] - values[inner]) > high - low > 0:
                yield float(values[end])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _some(items: list[str]) -> str:
    return ", ".join(items[:MOST_LISTED]) + f" and {len(items) - MOST_LISTED:,} more" * (len(items) > MOST_LISTED)
