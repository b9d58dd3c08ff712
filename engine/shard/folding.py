"""Folds points into summaries once they outgrow the memory budget. Each is a mean, a weight, and a scatter.

Old summaries and some new rows are the seeds. Every point joins the nearest seed of its own cluster and, where rows
expire, of its own slice of their lifetime. New seeds are drawn by squared error, so they fall near borders and on
new groups. The old summaries that cost least to join to a neighbour make room for them.
"""

from collections.abc import Iterator

import numpy as np

from evermeans.data.block import Block
from evermeans.data.projection import FeatureStats
from evermeans.kernels.distance import own_errors
from evermeans.kernels.draws import derive_seed, uniforms
from evermeans.kernels.runtime.arrays import Doubles, Flags, Indices, Longs, Points, WeightedPoints, read_only
from evermeans.kernels.runtime.lazy_rows import LazyRows, Rows, WeightedRows
from evermeans.kernels.summaries import by_group, nearest_seeds, summarize
from evermeans.shard.feature_space import project_all
from evermeans.shard.results import HELD_SHARE, Folded, FoldPlan
from evermeans.shard.store import PointStore
from evermeans.shard.table import PointTable

FULL = 0.7  # of the room, that summaries may take
FEWEST, MOST = 64, 512  # summaries for each cluster, where there is room; between them, 1/32 of it
LEAST_NEW, MOST_NEW = 1 / 16, 1 / 2  # of the seeds
MOST_AT_ONCE = 2**20  # points; more are folded in stages
STAGE = 8  # points that are folded together for each summary, at least


class _ScaledRows(LazyRows):
    """These are rows with each column divided by its scale. All at once, they could take many times the budget."""

    dtype = np.dtype(np.float64)

    def __init__(self, points: Rows, scales: Doubles) -> None:
        self.shape = points.shape
        self.itemsize = points.itemsize
        self._points = points
        self._scales = scales

    def fill(self, rows: Indices, floats: Points) -> None:
        np.divide(self._points[rows], self._scales, floats)


def fold(store: PointStore, plan: FoldPlan) -> Folded:
    """Replace the store's points by summaries. A table of inputs gets them in input units, to follow the space."""
    stage = max(STAGE * _wanted(plan), store.counts.summaries, min(plan.room // 8, 2 * store.table.step))
    folded = (
        _summarize_in_stages(store, plan, stage)
        if store.counts.points > max(2 * stage, MOST_AT_ONCE)
        else _summarize(store, plan)
    )
    if plan.projection and store.table.source == "inputs":
        project_all(store, plan.projection)
    return folded


def _summarize_in_stages(store: PointStore, plan: FoldPlan, stage: int) -> Folded:
    """Fold that many points at a time into the summaries so far, so that scratch space stays small."""
    table = store.table
    gathering = PointStore(PointTable.empty(table.width, table.layout, table.allowance), store.threads)
    parts: list[Folded] = []
    for slots in store.slot_steps(step=stage):
        for block in table.blocks(slots):
            gathering.append(block)
        gathering.labels[-len(slots) :] = store.labels[slots]
        gathering.adopt(gathering.table, [gathering.labels])  # which finds the held rows
        if plan.projection and table.source == "inputs":
            project_all(gathering, plan.projection)
        parts.append(_summarize(gathering, plan._replace(seed=derive_seed(plan.seed, len(parts)))))
    store.adopt(gathering.table, [gathering.labels])
    return Folded(sum(part.rows for part in parts), [stats for part in parts for stats in part.residuals])


def _summarize(store: PointStore, plan: FoldPlan) -> Folded:
    centers, slicing, room, seed, projection = plan
    table = store.table
    weighted = table.weighted_points()
    slots = store.slots(0)
    threads = store.threads
    given = table.given()
    folded = PointTable.empty(table.width, {table.source: "float64"}, table.allowance)
    if not len(slots):  # one of several shards
        store.adopt(folded)
        return Folded(0, [])
    held = store.held[max(len(store.held) - int(room * HELD_SHARE), 0) :]
    groups, count = store.labels, len(centers)
    if slicing:
        slices = table.view(slicing.column) // slicing.length % slicing.slices
        groups, count = groups * slicing.slices + slices.astype(np.int32), count * slicing.slices
    members = by_group(slots, groups, count)
    is_old = table.view("folded")[slots] > 0 if store.counts.summaries else np.zeros(len(slots), bool)

    is_seed = np.zeros(len(table), bool)
    is_seed[members.rows[members.starts[:-1][np.diff(members.starts) > 0]]] = True  # so that each group has one
    quota = max(int(min(FULL * (room - len(held)), _wanted(plan))) - int(is_seed.sum()), 0)
    old = slots[is_old & ~is_seed[slots]]
    new = _new_seeds(store, slots, is_old, centers, quota, quota - len(old), seed)
    whole = weighted
    if projection and table.source == "inputs" and projection.axes is not None and not projection.is_spherical:
        # The components may yet turn, so neighbours are chosen by all the columns.
        whole = weighted._replace(points=_ScaledRows(given, projection.scales))
    is_seed[_survivors(whole, old, np.flatnonzero(is_seed), groups, count, quota - len(new), seed, threads)] = True
    is_seed[new] = True

    seeds = by_group(np.flatnonzero(is_seed).astype(np.int32), groups, count)
    partners = nearest_seeds(whole.points, members, seeds, threads)
    means, weights, scatters = summarize(weighted, members, partners, seeds, threads)
    residuals = []
    if projection and table.source == "inputs":
        means = summarize(WeightedRows(given, weighted.weights), members, partners, seeds, threads).points
        nothing = FeatureStats.of_nothing(given.shape[1], projection.axes is not None).about_mean()
        residuals.append(nothing.extended(_residuals(table, members.rows, means, partners)))
    counts = np.maximum(table.view("folded")[members.rows], 1) if store.counts.summaries else None
    metadata = {"scatters": scatters, "folded": np.bincount(partners, counts, len(means)).astype(np.int64)}
    for name in table.columns.keys() & {"ordinals", "times"}:  # a summary leaves with its latest row
        metadata[name] = table.view(name)[seeds.rows]
        np.maximum.at(metadata[name], partners, table.view(name)[members.rows])

    used = np.flatnonzero(metadata["folded"])  # of two equal seeds, the second gets nothing
    summaries = Block.of(means, weights, range(len(means)), metadata).take(used)
    # They have no row numbers; these keep the column rising.
    folded.extend(summaries._replace(rows=range(-len(used), 0)))
    if len(held):
        folded.extend(table.block(held))
    store.adopt(folded, [store.labels[np.append(seeds.rows[used], held)]])
    return Folded(len(slots) - int(np.count_nonzero(is_old)), residuals)


def _wanted(plan: FoldPlan) -> int:
    """Return how many summaries to leave, if there is room."""
    clusters = max(len(plan.centers), 16)
    return min(max(plan.room // 32, FEWEST * clusters), MOST * clusters)


def _residuals(table: PointTable, slots: Indices, means: Points, partners: Indices) -> Iterator[WeightedPoints]:
    """Yield each point less its summary. They are summed as such, as a difference of totals could be all rounding."""
    weights = table.view("weights")
    for start in range(0, len(slots), table.step):
        some = slots[start : start + table.step]
        offsets = table.given()[some] - means[partners[start : start + table.step]]
        yield WeightedPoints(read_only(offsets), weights[some] if len(weights) else weights)


def _new_seeds(
    store: PointStore, slots: Indices, is_old: Flags, centers: Doubles, quota: int, spare: int, seed: int
) -> Indices:
    errors = own_errors(store.table.weighted_points(), slots, store.labels[slots], centers, store.threads)
    total = errors.sum()
    errors[is_old] = 0
    count = max(spare, int(quota * np.clip(errors.sum() / total if total else 0, LEAST_NEW, MOST_NEW)))
    priorities = errors / (1 - uniforms(seed, len(errors)))
    bar = np.partition(priorities, -count - 1)[-count - 1] if count < len(errors) else 0
    return slots[priorities > bar]


def _survivors(
    weighted: WeightedRows, old: Indices, fixed: Longs, groups: Indices, count: int, quota: int, seed: int, threads: int
) -> Indices:
    """Return at most `quota` of the old summaries. Each round prices a third against the rest, by Ward's criterion."""
    while (excess := len(old) - quota) > 0:
        seed = derive_seed(seed, "survivors")
        is_priced = (draws := uniforms(seed, len(old))) <= max(1 / 3, draws.min())
        priced = by_group(old[is_priced], groups, count)
        others = by_group(np.sort(np.append(fixed, old[~is_priced])).astype(np.int32), groups, count)
        partners = nearest_seeds(weighted.points, priced, others, threads)
        errors = own_errors(weighted, priced.rows, partners, weighted.points[others.rows].astype(np.float64), threads)
        own, theirs = weighted.weights[priced.rows], weighted.weights[others.rows[partners]]
        costs = errors * np.divide(theirs, own + theirs, np.zeros(len(own)), where=theirs > 0)
        cheapest = np.argsort(costs, kind="stable")[: min(excess, 1 + len(costs) // 2)]
        old = np.setdiff1d(old, priced.rows[cheapest], assume_unique=True)
    return old
