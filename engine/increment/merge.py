"""Turns another model's points into the batch of one increment."""

from collections.abc import Iterator

import numpy as np

from evermeans.data.batch import Batch
from evermeans.data.block import Block
from evermeans.data.columns import Columns
from evermeans.data.projection import Projection
from evermeans.data.row_types import factors_of, kept_rows, values_of
from evermeans.errors import ParameterError, quote, quote_all
from evermeans.increment.forgetting import Forgetting, stamp_column
from evermeans.increment.snapshot import StreamSnapshot
from evermeans.kernels.runtime.arrays import Longs
from evermeans.settings import Settings
from evermeans.shard.results import ExportedRows


class MergeBatch(Batch):
    """This batch is another model's rows, with their own times and their weights as given, so our settings hold."""

    def __init__(
        self,
        settings: Settings,
        ours: StreamSnapshot | None,
        other: Settings,
        theirs: StreamSnapshot,
        exported: ExportedRows,
    ) -> None:
        columns = ours.columns if ours else theirs.columns
        super().__init__(columns, None, is_weighted=theirs.weighted, is_merge=True)
        self.rounds_directions = theirs.rounds_directions
        self._settings = settings
        self._blocks = exported.blocks
        self._clock = theirs.progress.clock
        self.latest_time = self._clock.time if settings.is_timed else None
        self._forgetting = Forgetting.of(other)
        self._order = _column_order(columns, theirs.columns)
        if not ours and settings.columns is not None and settings.columns != columns.names:
            raise ParameterError(
                f"the models differ in their columns: {quote_all(columns.feature_names)} are the other's."
            )
        _check_alike(settings, other)
        if theirs.progress.summaries and Forgetting.of(settings).slicing not in (None, self._forgetting.slicing):
            raise ParameterError(
                "the other model is folded under another window or half-life, so its rows could not expire."
            )
        self.are_images = "points" in exported.layout and (theirs.projection is not None or theirs.is_spherical)
        if self.are_images or theirs.progress.summaries:
            _check_same_space(settings, ours, theirs, self._order)
        if settings.missing == "mean":
            their_means, our_means = theirs.means_for("mean"), ours.means_for("mean") if ours else None
            self.means = their_means.reordered(self._order).joined(our_means) if their_means else our_means
        known = ours.progress.key_type if ours else None
        self.key_type = theirs.progress.key_type if known in (None, theirs.progress.key_type) else "string"

    def blocks(self, first_row: int) -> Iterator[Block]:
        for block in self._blocks:
            weights = block.weights
            metadata = dict(block.metadata)
            if span := self._forgetting.half_life:
                decay = self._forgetting.decay(metadata[stamp_column(span)], self._clock)
                weights = weights / decay
                metadata["scatters"] = metadata.get("scatters", 0) / decay
            unwanted = {"ordinals"} | (set() if self._settings.is_timed else {"times"})
            unwanted |= set() if np.any(metadata.get("folded", 0)) else {"folded", "scatters"}
            metadata = {name: values for name, values in metadata.items() if name not in unwanted}
            keys = None if self._settings.key is None else block.keys
            self.keys += [] if keys is None else [keys]
            rows = range(first_row + self.rows, first_row + self.rows + len(block.points))
            self.rows += len(rows)
            points = block.points
            if self._order is not None:
                points = kept_rows(values_of(points).take(self._order, axis=1), factors_of(points))
            yield Block.of(points, weights, rows, metadata, keys)


def _column_order(ours: Columns, theirs: Columns) -> Longs | None:
    """Return where each of our columns is among theirs, or None if they are in the same places."""
    if ours.width == theirs.width and (ours == theirs or not (ours.names and theirs.names)):
        return None
    places = {name: place for place, name in enumerate(theirs.feature_names)}
    if sorted(places) != sorted(ours.feature_names):
        names = quote_all(ours.feature_names), quote_all(theirs.feature_names)
        raise ParameterError("the models differ in their columns: one has {}, and the other {}.".format(*names))
    return np.array([places[name] for name in ours.feature_names])


def _check_alike(settings: Settings, other: Settings) -> None:
    if (ours := settings.lasting["metric"]) != (theirs := other.lasting["metric"]):
        raise ParameterError(f"the models differ in their metric: {ours} and {theirs}.")
    if settings.key is not None and other.key is None:
        raise ParameterError(f"this model has the key {quote(settings.key)}, and the other's rows have none.")
    if settings.is_timed and not other.is_timed:
        raise ParameterError("this model forgets by time, and the other's rows have no times.")


def _check_same_space(
    settings: Settings, ours: StreamSnapshot | None, theirs: StreamSnapshot, order: Longs | None
) -> None:
    """Refuse a model that has only images of its rows, or summaries' scatters, unless those are under our own map."""
    if not (settings.is_projected or theirs.projection):
        return
    keeps_images = theirs.progress.is_space_fixed
    if not (
        ours
        and ours.progress.is_space_fixed == keeps_images
        and order is None
        and _is_same(ours.projection, theirs.projection)
    ):
        raise ParameterError(
            "the other model is folded, or at unit length, under a different projection (scale or pca), so its rows "
            "cannot be brought into this one's. Merge the other way round, or before either folds."
        )


def _is_same(one: Projection | None, other: Projection | None) -> bool:
    return bool(one and other and all(map(np.array_equal, one[:3], other[:3])))  # type: ignore[arg-type]
