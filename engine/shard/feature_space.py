"""Keeps the images of a store's rows under `scale` and `pca`, and sums the statistics that those come from."""

from collections.abc import Iterator

import numpy as np

from evermeans.data.block import ABSENT
from evermeans.data.projection import FeatureStats, Projection
from evermeans.kernels.nearest.labels import GONE, UNLABELLED
from evermeans.kernels.runtime.arrays import Indices, WeightedPoints, read_only
from evermeans.kernels.runtime.lazy_rows import as_floats
from evermeans.kernels.sums.value_range import value_range
from evermeans.shard.edits import rework_column
from evermeans.shard.store import PointStore


def project_new(store: PointStore, projection: Projection) -> None:
    """Work out the images of the rows that have none."""
    table = store.table
    for part in table.parts(len(table.columns["points"])):
        inputs = table.given(part)[part]
        if (is_gone := store.labels[part] == GONE).any():  # they may lie anywhere in the new space
            inputs = np.where(is_gone[:, None], projection.mean, inputs)
        images = projection.apply(read_only(inputs), store.threads)
        table.columns["points"].extend(len(images), images)
        store.cover(value_range(images), table.take("weights", part))


def project_all(store: PointStore, projection: Projection) -> None:
    """Work out the images of all the rows, in place of any that they had."""
    store.table.columns["points"] = store.table.new_column(np.float64, projection.width)
    store.drop_caches()
    project_new(store, projection)


def reproject(store: PointStore, projection: Projection, stretch: float) -> None:
    """Move to a new feature space. The clusters start again from the rows that they had, so new units move none."""
    table = store.table
    if "scatters" in table.columns:
        rework_column(store, "scatters", lambda scatters: scatters * stretch)
    if table.keys is not None:
        replaced, successors = store.replacements()
        labels = store.labelling.committed.view()[replaced]
        are_members = (labels >= 0) & (store.labels[successors] >= 0)
        store.labels[successors[are_members]] = labels[are_members]
    project_all(store, projection)


def feature_stats(store: PointStore, nothing: FeatureStats) -> FeatureStats:
    """Sum the points that are neither held nor gone."""
    return nothing.extended(part for slots in store.slot_steps(UNLABELLED) for part in _in_input_units(store, slots))


def updated_stats(store: PointStore, stats: FeatureStats) -> FeatureStats:
    """Return the statistics of the last commit, with what has changed since."""
    return stats.plus(stats_change(store, stats.emptied()))


def stats_change(store: PointStore, nothing: FeatureStats) -> FeatureStats:
    """Return the sums of the points that have joined the clusters, less those of the points that have left them."""
    before, labels = store.labelling.committed.view(), store.labels
    come = len(before) + np.flatnonzero(labels[len(before) :] >= UNLABELLED).astype(np.int32)
    if not len(changed := store.labelling.changed()):
        return nothing.extended(_in_input_units(store, come))
    was_in, is_in = before[changed] >= UNLABELLED, labels[changed] >= UNLABELLED
    stats = nothing.extended(_in_input_units(store, np.append(changed[is_in & ~was_in], come)))
    return stats.extended(_in_input_units(store, changed[was_in & ~is_in]), sign=-1)


def _in_input_units(store: PointStore, slots: Indices) -> Iterator[WeightedPoints]:
    for block in store.table.blocks(slots):
        yield WeightedPoints(as_floats(block.points), block.weights, block.metadata.get("scatters", ABSENT))
