"""Works out the memory budget: a fixed cost for the clusters, and one for each point. It reads only saved state."""

import math
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from evermeans.errors import ParameterError
from evermeans.increment.forgetting import Forgetting
from evermeans.increment.history import FIELDS, MOST_ENTRIES
from evermeans.kernels.runtime.cgroups import cgroup_folders
from evermeans.parameters import DEFAULT_MEMORY
from evermeans.settings import Settings
from evermeans.shard.protocol import Shard
from evermeans.shard.results import HELD_SHARE, SLOT_BYTES
from evermeans.units import parse_size, size_text

SUMMARY_BYTES = 32  # a weight, a scatter, a count and a row number
GAPS = 1.25  # slots for each point, where points leave
LEAST_POINTS = 4  # for each cluster, or for each of its slices
LEAST_ENTRIES = 16  # of the history
HISTORY_SHARE = 1 / 32  # of the budget
ENTRY_BYTES = 8 * len(FIELDS)
MACHINE_SHARE = 4  # the default leaves room for a fold, the readers, and other programs


class Budget(NamedTuple):
    """A budget is how much memory a model may take in each place."""

    asked: float  # bytes, as `memory` gave them
    total: float  # as resolved on the machine where that was first given

    @classmethod
    def resolve(cls, settings: Settings, known: "Budget | None") -> "Budget":
        """Return the known budget if `memory` has not changed, and else the one that it gives on this machine."""
        asked = settings.memory
        if known and known.asked == asked:
            return known
        return cls(asked, min(asked, _machine_bytes() // MACHINE_SHARE) if asked == _DEFAULT else asked)


_DEFAULT = parse_size("memory", DEFAULT_MEMORY)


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

    def check(self) -> None:
        """Refuse a budget that has too little room for points."""
        if self.most_bytes < self.least:
            least = size_text(self.total_for(self.least))
            raise ParameterError(f"memory is too small for this many clusters and columns. It needs at least {least}.")

    def total_for(self, point_bytes: float) -> int:
        """Return the least budget that leaves this much for the points, not counting the caches."""
        needed = self.fixed + point_bytes
        return math.ceil(needed + (1 + _history_entries(needed / (1 - HISTORY_SHARE))) * ENTRY_BYTES)


def must_fold(settings: Settings, shard: Shard, costs: Costs, has_new_rows: bool) -> bool:
    """Return whether the points have outgrown their room. A model with a key never folds, so it refuses more rows."""
    if (used := shard.point_bytes() * costs.slack) <= costs.room:
        return False
    if settings.key is not None and has_new_rows:
        least = size_text(costs.total_for(used + costs.caches))
        raise ParameterError(
            f"a model with a key never folds its rows, and those so far need memory of {least} or more."
        )
    return settings.key is None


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
