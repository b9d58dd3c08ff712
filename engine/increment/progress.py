"""Defines what the steps of one increment carry over to the next."""

from typing import NamedTuple

from evermeans.increment.budget import Budget
from evermeans.increment.forgetting import Clock
from evermeans.increment.outliers import Review
from evermeans.increment.refresh import Space
from evermeans.shard.allowance import Quota
from evermeans.solver.relocation import Baseline
from evermeans.solver.stable_ids import IdAnchors


class Progress(NamedTuple):
    """Progress is each step's own state, as the last increment left it. It is saved with the model."""

    seed: int = 0
    summaries: int = 0
    key_type: str | None = None

    # Admitting
    increments: int = 0  # that changed any row
    given: int = 0  # rows, and so the next one's number
    turnover: int = 0  # rows that have come or gone
    removals: int = 0  # rises when keys are removed
    clock: Clock = Clock()

    # Refreshing
    space: Space | None = None  # None without a projection, or if that is fixed
    is_space_fixed: bool = False  # it folded under format 1 or 2, whose summaries are images and cannot follow

    # Relocating
    baseline: Baseline | None = None
    anchors: IdAnchors | None = None

    # Holding outliers
    review: Review = Review()
    dropped: float = 0.0  # held rows that there was no room for; it fades as rows expire

    # Folding
    budget: Budget | None = None
    quota: Quota = Quota()  # which follows from the budget, and is not saved

    def after_departures(self) -> "Progress":
        """Return the progress once rows have left their clusters or lost weight, so the best error may be lower."""
        if not (self.baseline and self.baseline.only_grown):
            return self
        return self._replace(baseline=self.baseline._replace(only_grown=False))

    def without_stats(self) -> "Progress":
        """Return the progress once the points have changed in a way that the feature space's sums cannot follow."""
        return self._replace(space=self.space and self.space._replace(stats=None))
