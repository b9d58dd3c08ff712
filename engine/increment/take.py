"""Takes one increment. The caller commits the snapshot that comes of it, or rolls the shard back."""

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from evermeans.data.batch import Batch
from evermeans.data.block import Block
from evermeans.data.missing import with_skipped
from evermeans.increment.admit import Admitted, admit
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.budget import Budget, apply_budget, listing_quota
from evermeans.increment.forgetting import Forgetting
from evermeans.increment.history import History
from evermeans.increment.id_changes import may_be_deserted
from evermeans.increment.progress import Progress
from evermeans.increment.snapshot import StreamSnapshot
from evermeans.increment.steps import Increment
from evermeans.kernels.runtime.arrays import Indices
from evermeans.report import Report
from evermeans.settings import Settings
from evermeans.shard.allowance import Allowance
from evermeans.shard.growable import GrowingArray
from evermeans.shard.protocol import Shard
from evermeans.shard.results import Changes


class Taken(NamedTuple):
    """This is what an increment leaves for the caller to commit."""

    snapshot: StreamSnapshot
    most_bytes: float  # of memory and disk, that the shard may keep in each place


class Listing(NamedTuple):
    """This says where the batch's rows have ended, and which rows have changed their cluster."""

    labels: Indices
    changes: Changes
    moved: int


def take_increment(
    settings: Settings,
    before: StreamSnapshot | None,
    progress: Progress,
    shard: Shard,
    batch: Batch,
    blocks: Iterable[Block],
    batch_ids: BatchIds,
    is_bounded: bool,
) -> Taken:
    """Admit the batch, whose blocks these are, and bring the clusters to a fixed point over all the rows.

    Unless it `is_bounded`, rows past the budget go to disk if there is any, and the next increment folds them.
    """
    began = time.perf_counter()
    rounds_directions = before.rounds_directions if before else batch.rounds_directions
    projection = before.projection if before else None
    assert batch.columns
    budget = Budget.resolve(settings, progress.budget)
    shard.allow(quota := budget.quota(settings, batch.columns.width, projection))
    if budget is not progress.budget or quota != progress.quota:
        progress = progress._replace(budget=budget, quota=quota)
    admitted = admit(settings, shard, batch, blocks, progress, projection, rounds_directions)
    increment = Increment(settings, before, shard, batch.columns.width, admitted.progress, progress.increments + 1)

    drift = increment.meet_new_rows(admitted.rows, admitted.has_lost_rows)
    increment.refresh_space()
    costs = increment.costs()
    is_near_folding = is_bounded and bool(not budget.disk or progress.summaries)
    if is_bounded:
        costs.check(needs_summaries=is_near_folding)
    clustering = increment.converge()
    clustering = increment.review_outliers(clustering, costs.most_held if is_near_folding else math.inf)
    clustering = increment.close_gaps_in_first_ids(clustering)

    lists_new = settings.key is not None or batch.is_merge
    listing = _list_rows(settings, shard, batch, admitted, lists_new)
    if before and clustering.mass and _may_have_lost_ids(before, shard, batch, admitted, listing, increment.renewed):
        clustering = increment.keep_ids(clustering)
        listing = _list_rows(settings, shard, batch, admitted, lists_new)

    folded = 0
    if is_bounded:
        budget, must_fold = apply_budget(settings, shard, budget, costs, has_new_rows=admitted.rows > 0)
        if must_fold:
            clustering, folded = increment.fold(clustering, costs, budget)

    counts = shard.counts
    progress = increment.progress._replace(
        summaries=counts.summaries, key_type=batch.key_type or progress.key_type, budget=budget
    )
    weight_unit = Forgetting.of(settings).weight_unit(progress.clock)
    generations, relocated = increment.generations(clustering)
    report = Report(
        rows=admitted.rows,
        skipped=len(batch.skipped),
        iterations=increment.solver.iterations,
        examined=increment.solver.examined,
        moved=listing.moved,
        relocated=relocated,
        inertia=clustering.inertia / weight_unit,
        exact=clustering.exact and not counts.summaries,
        seconds=time.perf_counter() - began,
        drift=drift,
        replaced=admitted.replaced,
        unchanged=admitted.unchanged,
        removed=admitted.removed,
        expired=admitted.expired,
        held=counts.held + round(progress.dropped),
        folded=folded,
        scores=increment.scores,
    )
    taken_back = 0 if batch.taken_back is None else admitted.replaced
    snapshot = StreamSnapshot(
        lasting=before.lasting if before else settings.lasting,
        columns=batch.columns,
        projection=increment.projection,
        clustering=clustering,
        generations=generations,
        means=batch.means,
        seen=(before.seen if before else 0) + admitted.rows - taken_back,
        rows=counts.rows - counts.held,
        weighted=batch.is_weighted or settings.half_life is not None or bool(before and before.weighted),
        weight_unit=weight_unit,
        labels=listing.labels,
        report=report,
        history=(before.history if before else History()).extended(report, counts.points, costs.history_entries),
        batch_ids=batch_ids,
        rounds_directions=rounds_directions,
        progress=progress,
        changes=listing.changes,
        lists_new=lists_new,
    )
    return Taken(snapshot, costs.most_bytes + budget.usable_disk(counts.summaries) if is_bounded else math.inf)


def _list_rows(settings: Settings, shard: Shard, batch: Batch, admitted: Admitted, lists_new: bool) -> Listing:
    if not batch.is_listed:
        return Listing(np.empty(0, np.int32), Changes(), shard.count_moved(lists_new))
    changes = shard.changes(lists_new)
    if settings.key is None:
        labels = with_skipped(shard.new_labels(), batch.skipped, -1)
    else:
        assert admitted.keys is not None
        found = GrowingArray(np.int32, allowance=Allowance(listing_quota(settings, admitted.progress.budget)))
        for _, keys in admitted.keys.parts():
            found.extend(len(keys), shard.labels_of(keys))
        labels = found.view()
    return Listing(labels, changes, changes.moved)


def _may_have_lost_ids(
    before: StreamSnapshot, shard: Shard, batch: Batch, admitted: Admitted, listing: Listing, renewed: set[int]
) -> bool:
    """Return whether an id may have lost its rows. This mostly spares the pass that would find out."""
    if renewed and admitted.replaced:  # the new rows may have brought those ids back
        return True
    masses = before.clustering.masses
    lists_every_point = batch.is_listed and not before.progress.summaries
    are_few = not listing.moved or (not before.weighted and 2 * len(listing.changes.rows) < masses.min())
    if lists_every_point and are_few:
        return False
    is_rescaled = admitted.progress.clock.epoch != before.progress.clock.epoch
    return is_rescaled or may_be_deserted(shard, masses)
