"""Turns a piece's columns into points, and deals with its missing values and bad rows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from evermeans.columns import Columns
from evermeans.errors import InputError
from evermeans.features import ArrowColumns, Features, describe_fault
from evermeans.kernels.arrays import Doubles, Flags, Points
from evermeans.kernels.survey import survey
from evermeans.parameters import LARGEST_VALUE, LARGEST_WEIGHT
from evermeans.streams.piece import Piece, Rows

MISSING_CAUSE = "the value is missing. Fill it in, or say what to do with --missing skip or --missing mean."


@dataclass(frozen=True)
class Screened:
    """A piece that the model will take."""

    rows: Rows | None  # only where they are to be written back
    source: str
    columns: Columns
    points: Points  # NaN where missing
    weights: Doubles | None
    usable: Flags  # False for the rows that must not reach the model
    is_batch: bool
    arrived: float

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, part: slice) -> "Screened":
        return replace(
            self,
            rows=None if self.rows is None else self.rows[part],
            points=self.points[part],
            weights=None if self.weights is None else self.weights[part],
            usable=self.usable[part],
        )


@dataclass
class Screen:
    """`reject` takes each bad row's error and text. Without it, a bad row stops the reading."""

    columns: Columns | None
    missing: str
    missing_values: Doubles
    weight_name: str | None
    reject: Callable[[InputError, str], None] | None = None
    missing_cells: Counter[str] = field(default_factory=Counter)
    rejected: int = 0

    def screen(self, piece: Piece, source: str, arrived: float) -> Screened:
        count = len(piece.choice.features)
        try:
            self.columns, points = self._matrix(piece.choice.names, piece.numbers[:count], self.columns)
            weights = None
            if self.weight_name is not None:
                weight_column = Columns(1, (self.weight_name,), (None,))
                weights = self._matrix(weight_column.names, piece.numbers[count:], weight_column)[1][:, 0].astype(float)
        except InputError as error:
            raise piece.rows.error(error.cause, error.row or 0, error.column) from None

        usable, faults = np.ones(len(points), bool), dict(piece.faults)
        if weights is not None:
            usable = (weights >= 0) & (weights <= LARGEST_WEIGHT)
            for row in np.flatnonzero(~usable).tolist():
                if self.missing == "error" or not np.isnan(weights[row]):
                    cause = f"expected a weight from 0 to {LARGEST_WEIGHT:g}, found {weights[row]}."
                    faults.setdefault(row, (MISSING_CAUSE if np.isnan(weights[row]) else cause, self.weight_name))
        has_gaps = not survey(points).largest <= LARGEST_VALUE
        names = self.columns.feature_names if has_gaps else []
        if has_gaps:
            sizes = np.abs(points)
            bad = (
                ~(sizes <= np.float64(LARGEST_VALUE)) if self.missing == "error" else sizes > np.float64(LARGEST_VALUE)
            )
            for row in np.flatnonzero(bad.any(axis=1))[: None if self.reject else 1].tolist():
                value = points[row, column := int(bad[row].argmax())]
                faults.setdefault(row, (MISSING_CAUSE if np.isnan(value) else describe_fault(value), names[column]))
        for row in sorted(faults):
            fault = piece.rows.error(faults[row][0], row, faults[row][1])
            if not self.reject:
                raise fault
            self.reject(fault.within(source), piece.rows.text(row))
            usable[row] = False
        self.rejected += len(faults)
        if has_gaps:
            self.missing_cells += Counter(dict(zip(names, np.isnan(points[usable]).sum(axis=0).tolist(), strict=True)))
        if self.weight_name is not None:
            self.missing_cells += Counter({self.weight_name: int((~usable).sum()) - len(faults)})
        return Screened(piece.rows, source, self.columns, points, weights, usable, piece.is_batch, arrived)

    def _matrix(self, names: tuple[str, ...], arrays: list[object], known: Columns | None) -> tuple[Columns, Points]:
        features = Features(ArrowColumns(names, arrays), known, None)
        parts = [points for _, points in features.matrices()]
        points = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if len(self.missing_values):
            with np.errstate(over="ignore"):
                points = np.where(np.isin(points, self.missing_values.astype(points.dtype)), np.nan, points)
        assert features.columns
        return features.columns, points
