"""Works out the budget of memory and disk: a fixed cost for the clusters, and one for each point."""

import math
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from evermeans.data.projection import Projection
from evermeans.errors import ParameterError
from evermeans.increment.forgetting import Forgetting
from evermeans.increment.history import FIELDS, MOST_ENTRIES
from evermeans.kernels.runtime.cgroups import cgroup_folders
from evermeans.settings import AUTO, Settings
from evermeans.shard import scratch
from evermeans.shard.allowance import Quota
from evermeans.shard.protocol import Shard
from evermeans.shard.results import HELD_SHARE, SLOT_BYTES
from evermeans.units import size_text

SUMMARY_BYTES = 32  # a weight, a scatter, a count and a row number
GAPS = 1.25  # slots for each point, where points leave
LEAST_POINTS = 4  # for each cluster, or for each of its slices
LEAST_ENTRIES = 16  # of the history
HISTORY_SHARE = 1 / 32  # of the budget
ENTRY_BYTES = 8 * len(FIELDS)
AUTO_MEMORY, AUTO_DISK = 2 * 2**30, 64 * 2**30  # at most
WORKING_BYTES = 2**27  # of the memory, that are left to readers and scratch arrays where rows can go to disk
LISTING_SHARE = 1 / 16  # of the memory
MACHINE_SHARE = 4  # the default leaves room for a fold, the readers, and other programs


class Budget(NamedTuple):
    """A budget is how much memory and disk a model may take in each place."""

    asked: float  # as `Settings.memory` had it
    total: float  # bytes of memory, as resolved on the machine where that was first given
    disk_asked: float = 0  # as `Settings.disk` had it
    disk: float = 0  # bytes, or AUTO until the rows come near needing them

    @classmethod
    def resolve(cls, settings: Settings, known: "Budget | None") -> "Budget":
        """Return the known budget, but for a size that has changed, which is worked out for this machine."""
        memory, disk = settings.memory, settings.disk
        if not (known and known.asked == memory):
            total = min(AUTO_MEMORY, _machine_bytes() // MACHINE_SHARE) if memory == AUTO else memory
            known = known._replace(asked=memory, total=total) if known else cls(memory, total)
        if known.disk_asked == disk:
            return known
        return known._replace(disk_asked=disk, disk=disk if scratch.HAS_DISK else max(disk, 0))

    def with_disk(self, taken: float = 0) -> "Budget":
        """Return the budget with its disk worked out for this machine, unless it has been or none can be had.

        What the model has `taken` of it already counts as free.
        """
        free = scratch.free_bytes() if self.disk == AUTO else 0
        return self._replace(disk=min(AUTO_DISK, (free + taken) // MACHINE_SHARE)) if free else self

    def quota(self, settings: Settings, inputs: int, projection: Projection | None) -> Quota:
        """Return when a shard's arrays go to disk, for rows of that width under that projection."""
        if not (self.disk and scratch.HAS_DISK):
            return Quota()
        room = Costs.of(settings, self, inputs, projection.width if projection else inputs, bool(projection)).room
        return Quota(max(room - WORKING_BYTES, room / 4, 0), may_overrun=self.disk_asked == AUTO)

    def usable_disk(self, summaries: int) -> float:
        """Return the disk that points may stay on. A model that has summaries gains little by it, and stays flat."""
        return 0 if summaries else max(self.disk, 0)


def listing_quota(settings: Settings, known: Budget | None) -> Quota:
    """Return when a list of rows or keys goes to disk. It stays in memory if the disk fails."""
    budget = Budget.resolve(settings, known)
    return Quota(budget.total * LISTING_SHARE, may_overrun=True) if budget.disk and scratch.HAS_DISK else Quota()


class Costs(NamedTuple):
    """These are the costs, in bytes, of one model under one budget."""

    fixed: int  # the snapshot, less its history
    caches: int  # the exact sums and the discard set's centres, which are let go if there is no room for them
    summary: float  # of each point, once there are summaries
    least: float  # that the points need
    slack: float
    history_entries: int
    most_bytes: float  # for a shard, with its caches
    room: float  # for the points

    @classmethod
    def of(cls, settings: Settings, budget: Budget, inputs: int, width: int, keeps_inputs: bool) -> "Costs":
        """Return the costs for that many columns in the input, and that width of feature space."""
        kinds = keeps_inputs, bool(settings.pca), settings.key is not None
        return _costs(budget.total, settings.most_clusters, inputs, width, Forgetting.of(settings), *kinds)

    @property
    def most_points(self) -> int:
        """Return how many points there is room for, once there are summaries."""
        return int(self.room / self.summary)

    @property
    def most_held(self) -> float:
        """Return how many held rows a fold would keep."""
        return self.room / self.summary * HELD_SHARE

    def check(self, needs_summaries: bool) -> None:
        """Refuse a budget that has too little memory for the clusters, and for summaries if it needs those."""
        if self.most_bytes < self.least * needs_summaries:
            least = size_text(self.total_for(self.least))
            raise ParameterError(f"memory is too small for this many clusters and columns. It needs at least {least}.")

    def total_for(self, point_bytes: float) -> int:
        """Return the least budget that leaves this much for the points, not counting the caches."""
        needed = self.fixed + point_bytes
        return math.ceil(needed + (1 + _history_entries(needed / (1 - HISTORY_SHARE))) * ENTRY_BYTES)


def apply_budget(
    settings: Settings, shard: Shard, budget: Budget, costs: Costs, has_new_rows: bool
) -> tuple[Budget, bool]:
    """Return the budget as it now stands, and whether the points have outgrown their room and must fold.

    A model with a key never folds, so it refuses more rows.
    """
    failure, size = shard.footprint()
    used = size * costs.slack
    if budget.disk == AUTO and 2 * used > costs.room:
        budget = budget.with_disk(taken=0 if failure else max(size - costs.room, 0))
    if used <= costs.room + (0 if failure else budget.usable_disk(shard.counts.summaries)):
        return budget, False
    if settings.key is not None and has_new_rows:
        if failure:
            raise failure
        memory, disk = size_text(costs.total_for(used + costs.caches)), size_text(math.ceil(used - costs.room))
        needed = f"disk of {disk}" if budget.disk else f"memory of {memory}"
        raise ParameterError(f"a model with a key never folds its rows, and those so far need {needed} or more.")
    return budget, settings.key is None


@lru_cache(64)
def _costs(
    total: float,
    clusters: int,
    inputs: int,
    width: int,
    forgetting: Forgetting,
    keeps_inputs: bool,
    has_pca: bool,
    has_key: bool,
) -> Costs:
    window = forgetting.window
    slicing = forgetting.slicing
    entries = _history_entries(total)
    fixed = clusters * (13 * width + 48) + 64 * inputs + has_pca * 8 * inputs * (inputs + width)
    fixed += (has_pca and keeps_inputs and not has_key) * 8 * inputs**2  # what summaries hide
    slack = GAPS if slicing or has_key else 1
    stamps = len({span.is_time for span in forgetting if span})
    summary = (8 * (width + stamps + inputs * keeps_inputs) + SUMMARY_BYTES + SLOT_BYTES) * slack
    least = LEAST_POINTS * clusters * (slicing.slices if slicing else 1) * summary
    if window and not window.is_time:  # it may fit whole
        least = min(least, window.length * summary)
    caches = clusters * (128 * width + 1280)
    spare = total - fixed - entries * ENTRY_BYTES
    room = spare - caches * (4 * caches <= total and spare - caches >= least)
    return Costs(fixed, caches, summary, least, slack, entries, spare, room)


def _history_entries(total: float) -> int:
    return int(min(max(total * HISTORY_SHARE / ENTRY_BYTES, LEAST_ENTRIES), MOST_ENTRIES))


def _machine_bytes() -> float:
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _cgroup_limits():
        with suppress(OSError, ValueError):  # "max" is no limit
            limits.append(int(path.read_text()))
    return min(limits)


def _cgroup_limits() -> list[Path]:
    """Return the files that may hold a limit on this process's memory, in either version of control groups."""
    return [folder / name for folder in cgroup_folders("memory") for name in ("memory.max", "memory.limit_in_bytes")]
