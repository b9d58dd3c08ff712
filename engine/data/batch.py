"""One increment's input as blocks that a shard can take: checked, weighted, and with no missing values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from evermeans.data import keys
from evermeans.data.arrow import from_numpy, to_matrix
from evermeans.data.block import Block
from evermeans.data.columns import Columns
from evermeans.data.features import Features, as_numbers
from evermeans.data.missing import ColumnMeans, blank_zero_rows, mend
from evermeans.data.times import NO_TIME, describe_time, read_times
from evermeans.errors import InputError
from evermeans.kernels.runtime.arrays import Doubles, Flags, Longs, Points
from evermeans.kernels.sums.value_range import ValueRange, value_range
from evermeans.parameters import LARGEST_WEIGHT, SMALLEST_WEIGHT, CommonParameters, Parameters
from evermeans.shard.table import ABSENT

# A block's first row, points, weights, survey (None if it has gaps), tags and keys.
Checked = tuple[int, Points, Doubles, ValueRange | None, dict[str, Longs], pa.Array | None]


@dataclass
class Batch:
    """What one call brings. The fields tell of it all once `blocks` has run out."""

    columns: Columns | None
    means: ColumnMeans | None
    is_weighted: bool = False
    rows: int = 0  # given
    skipped: Longs = field(default_factory=lambda: np.empty(0, np.int64))
    keys: list[pa.Array] = field(default_factory=list)  # of the rows given, in parts
    key_type: str | None = None
    removals: pa.Array | None = None  # keys
    taken_back: int | None = None  # the number of a row that should not have been learnt
    are_images: bool = False  # whether the points are in feature space already
    is_merge: bool = False
    is_listed: bool = True  # whether the driver has room for a label for each row
    latest_time: int | None = None  # that another model has seen, perhaps on a row that it no longer has

    def blocks(self, first_row: int) -> Iterator[Block]:
        """With the rows numbered from that one."""
        return iter(())


class DataBatch(Batch):
    def __init__(
        self,
        parameters: CommonParameters,
        data: Any,
        sample_weight: Any,
        threads: int,
        columns: Columns | None = None,
        means: ColumnMeans | None = None,
        key_type: str | None = None,
    ) -> None:
        super().__init__(columns, means, sample_weight is not None, key_type=key_type)
        self._parameters, self._threads = parameters, threads
        names = [sample_weight] if isinstance(sample_weight, str) else []
        self._weight_name = names[0] if names else None
        self._weights = None if sample_weight is None or names else checked_weights(sample_weight)
        self._tagged = parameters if isinstance(parameters, Parameters) and parameters.tag_columns else None
        self._features = Features(
            data,
            columns,
            parameters.columns,
            [*(self._tagged.tag_columns if self._tagged else ()), *names],
            type(parameters).__name__,
        )

    def blocks(self, first_row: int, has_all_means: bool = False) -> Iterator[Block]:
        """The means take in the whole increment before they fill any gap, unless they have already."""
        checked: Iterable[Checked] = self.checked_blocks()
        if self._parameters.missing == "mean" and not has_all_means:
            for _, points, weights, *_ in (checked := list(checked)):
                self.means = ColumnMeans.of(points, weights).joined(self.means)
        fill = self.means.values() if self.means else None
        skipped = [self.skipped]
        for start, points, weights, found, metadata, row_keys in checked:
            rows: Longs | range = range(first_row + start, first_row + start + len(points))
            if found is None:
                assert self.columns
                points, kept = mend(points, fill, self.columns.feature_names, start)
                skipped.append(start + np.flatnonzero(~kept))
                weights, found, places = (
                    weights[kept] if len(weights) else weights,
                    value_range(points),
                    np.flatnonzero(kept),
                )
                rows, metadata = first_row + start + places, {name: values[kept] for name, values in metadata.items()}
                row_keys = None if row_keys is None else row_keys.take(from_numpy(places))
            if len(points):
                yield Block(points, found, weights, rows, metadata, row_keys)
        self.skipped = np.concatenate(skipped) if len(skipped) > 1 else self.skipped

    def checked_blocks(self) -> Iterator[Checked]:
        parameters, features, given = self._parameters, self._features, self._weights
        for start, points in features.matrices():
            self.columns, self.rows = features.columns, start + len(points)
            if given is None or self.rows <= len(given):
                points = blank_zero_rows(points, start, parameters.missing) if parameters.is_spherical else points
                found = features.check(points, start, parameters.missing != "error", self._threads)
                try:
                    weights = self._named_weights() if given is None else given[start : self.rows]
                    yield start, points, weights, found, self._times(), self._keys()
                except InputError as error:
                    raise error.after(start) from None
        if given is not None and self.rows != len(given):
            checked_weights(given, self.rows)

    def _named_weights(self) -> Doubles:
        if (name := self._weight_name) is None:
            return ABSENT
        try:
            return checked_weights(to_matrix([as_numbers(self._features.tag(name), name)])[:, 0])
        except InputError as error:
            raise InputError(error.cause, error.row, name) from None

    def _times(self) -> dict[str, Longs]:
        if not ((parameters := self._tagged) and parameters.time_column is not None and parameters.is_timed):
            return {}
        name, style = parameters.time_column, (parameters.time_unit, parameters.time_format)
        times = read_times(column := self._features.tag(name), name, *style)
        if len(odd := np.flatnonzero(times == NO_TIME)):
            raise InputError(describe_time(column[odd[0]], *style), int(odd[0]), name)
        return {"times": times}

    def _keys(self) -> pa.Array | None:
        if not self._tagged or (name := self._tagged.key) is None:
            return None
        found, key_type = keys.read_keys(self._features.tag(name), name)
        if len(odd := np.flatnonzero(keys.are_missing(found))):
            raise InputError(keys.NO_KEY, int(odd[0]), name)
        self.key_type = keys.joint_type(self.key_type, found, key_type, name)
        self.keys.append(found)
        return found


def are_weights(weights: Doubles) -> Flags:
    return np.asarray((weights == 0) | ((weights >= SMALLEST_WEIGHT) & (weights <= LARGEST_WEIGHT)))


def describe_weight(weight: float) -> str:
    return f"expected a weight of 0, or from {SMALLEST_WEIGHT:g} to {LARGEST_WEIGHT:g}, found {weight}."


def checked_weights(sample_weight: Any, rows: int | None = None) -> Doubles:
    try:
        weights = np.require(np.ma.filled(np.asanyarray(sample_weight, np.float64), np.nan), None, ["C", "A", "E", "W"])
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}") from None
    if weights.ndim != 1:
        raise InputError(f"sample_weight needs one number for each row, but has shape {weights.shape}.")
    if rows not in (None, len(weights)):
        raise InputError(f"there are {rows:,} rows, but sample_weight has {len(weights):,} values.")
    if len(odd := np.flatnonzero(~are_weights(weights))):
        raise InputError(describe_weight(weights[odd[0]]), int(odd[0]))
    return weights
