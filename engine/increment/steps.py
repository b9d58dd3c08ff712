"""Runs the steps that follow admission, and hands each the state that the others have left."""

import logging
import math

from evermeans import heartbeat
from evermeans.errors import InputError
from evermeans.increment import id_changes
from evermeans.increment.budget import Budget, Costs
from evermeans.increment.drift import drift_on_arrival
from evermeans.increment.forgetting import Forgetting
from evermeans.increment.outliers import Outliers, Review
from evermeans.increment.progress import Progress
from evermeans.increment.refresh import Space, refresh
from evermeans.increment.snapshot import StreamSnapshot
from evermeans.kernels.draws import derive_seed
from evermeans.kernels.runtime.arrays import Longs
from evermeans.settings import Settings
from evermeans.shard.protocol import Shard
from evermeans.shard.results import FoldPlan
from evermeans.solver.lloyd import Clustering, Limits, Solver
from evermeans.solver.relocation import Relocator
from evermeans.solver.seeding import NO_WEIGHT, first_clustering
from evermeans.units import size_text

MOST_REVIEWS = 8  # of the outliers, in one increment


class Increment:
    """An increment is under way between admission and the snapshot. `take_increment` calls its steps in order.

    The work of each step is in a module of its own, which is given just its own state and returns the next. Only this
    class puts those together, and knows what one step's change means for another.
    """

    def __init__(
        self,
        settings: Settings,
        before: StreamSnapshot | None,
        shard: Shard,
        width: int,
        progress: Progress,
        number: int,
    ) -> None:
        self.progress = progress
        self.projection = before.projection if before else None
        self.scores: dict[int, float] = {}  # of each number of clusters that "auto" has tried
        self._settings = settings
        self._before = before
        self._shard = shard
        self._width = width  # of the input
        self._forgetting = Forgetting.of(settings)
        self._seed = derive_seed(progress.seed, number)
        self._prior = before.clustering if before and before.clustering.mass else None  # what the new rows meet
        is_given_centers = not (self._prior or isinstance(settings.init, str))
        self._relocates = not is_given_centers if settings.relocate == "auto" else bool(settings.relocate)
        self.solver = Solver(shard, settings.is_spherical, refills=not settings.is_auto, hurries=self._relocates)
        self._has_given_ids = is_given_centers and not before  # which mean something from the start

    @property
    def renewed(self) -> set[int]:
        """Return the ids that have been given a new place so far."""
        return self.solver.renewed

    def meet_new_rows(self, rows: int, has_lost_rows: bool) -> float:
        """Label that many new rows before they move a centre, hold the far ones aside, and return their drift."""
        if not (self._before and self._prior):
            return 1.0
        heartbeat.begin_step("labelling the new rows")
        own_rows = self._forgetting.counted(self._before.rows, self._before.progress.clock)
        drift = drift_on_arrival(self.solver, self._before, own_rows, rows, has_lost_rows)
        if (outliers := self._outliers(math.inf)) and outliers.screen(self._prior):
            self.progress = self.progress.after_departures()
        return drift

    def refresh_space(self) -> None:
        """Bring the feature space up with the rows."""
        self._prior = self._refreshed(self._prior)

    def costs(self) -> Costs:
        """Return what the memory budget allows in this feature space."""
        budget = self.progress.budget
        assert budget
        features = self.projection.width if self.projection else self._width
        return Costs.of(self._settings, budget, self._width, features, keeps_inputs=bool(self.progress.space))

    def converge(self) -> Clustering:
        """Run Lloyd's method from the centres that the new rows met, and search for better ones if there is cause."""
        return self._converged_from(self._prior)

    def review_outliers(self, clustering: Clustering, room: float) -> Clustering:
        """Judge all the rows again if that is due, and converge again for as long as that changes any."""
        if not ((outliers := self._outliers(room)) and clustering.mass):
            return clustering
        if not (self.renewed or outliers.is_due(self.progress.review, self.progress.turnover, clustering)):
            return clustering
        for review in range(MOST_REVIEWS):
            if not (clustering.mass and outliers.review(clustering)):
                break
            self.progress = self.progress.after_departures().without_stats()
            self._seed = derive_seed(self._seed, "review", review)
            if (moved := self._refreshed(clustering)) is not clustering and self._prior:
                self._prior = moved and moved.without(self.renewed)
            clustering = self._converged_from(moved)
        self.progress = self.progress._replace(review=Review(self.progress.turnover, self._shard.counts.held))
        return clustering

    def close_gaps_in_first_ids(self, clustering: Clustering) -> Clustering:
        """Number the clusters that "auto" first finds without gaps, while no id has a meaning yet."""
        if self._before or not self._settings.is_auto or clustering.masses.all():
            return clustering
        return self.solver.converge(clustering.centers[clustering.masses > 0], self._settings)

    def keep_ids(self, clustering: Clustering) -> Clustering:
        """Give each id that has lost its rows those rows back, or else count it as renewed."""
        # A model that forgets gives ids back by their old places, which outlast their rows.
        may_reorder = self._relocates and not (self.progress.anchors and self.renewed)
        clustering, baseline = id_changes.keep_ids(
            self._settings, self.solver, clustering, self.progress.baseline, may_reorder
        )
        self.progress = self.progress._replace(baseline=baseline)
        return clustering

    def fold(self, clustering: Clustering, costs: Costs, budget: Budget) -> tuple[Clustering, int]:
        """Fold the points into summaries. Return their clustering, and how many rows were folded for the first time."""
        if not clustering.mass:
            raise InputError(NO_WEIGHT)
        costs.check(needs_summaries=True)
        heartbeat.begin_step("folding the rows")
        shard = self._shard
        progress = self.progress
        earlier = shard.counts
        seed = derive_seed(self._seed, "fold")
        slicing = self._forgetting.slicing
        folded = shard.fold(FoldPlan(clustering.centers, slicing, costs.most_points, seed, self.projection))
        if not (progress.summaries or earlier.summaries):
            disk = ", and what the disk can take" if budget.disk_asked else ""
            logging.getLogger("evermeans").warning(
                f"the rows have outgrown the memory budget of {size_text(int(budget.total))}{disk}. From here on "
                "they are folded into summaries, and the clusters are no longer exact."
            )
        self.progress = progress._replace(
            space=progress.space and progress.space.after_fold(shard, self._settings, folded.residuals),
            dropped=progress.dropped + earlier.held - shard.counts.held,
            review=progress.review._replace(held=min(progress.review.held, shard.counts.held)),
        )

        # The summaries' means are rounded, so the centres may move in their last bits.
        iterations = self.solver.iterations
        centers = clustering.centers
        clustering = self.solver.settle(centers, Limits()) if clustering.exact else self.solver.measure(centers)
        self.solver.iterations = iterations
        return clustering, folded.rows

    def generations(self, clustering: Clustering) -> tuple[Longs, tuple[int, ...]]:
        """Return each id's generation, and the ids that had one meaning before and have another now."""
        if self._before:
            return id_changes.next_generations(self._before.generations, clustering, self.renewed)
        first = id_changes.first_generations(clustering, self._settings.most_clusters)
        return id_changes.next_generations(first, clustering, self.renewed if self._has_given_ids else set())

    def _counted_rows(self) -> float:
        return self._forgetting.counted(self._shard.counts.rows, self.progress.clock)

    def _outliers(self, room: float) -> Outliers | None:
        share = self._settings.outliers
        return Outliers(self._shard, share, self.progress.dropped, room) if share else None

    def _refreshed(self, clustering: Clustering | None) -> Clustering | None:
        """Return these clusters or, if the feature space has to be made anew, the same rows' clusters there."""
        settings = self._settings
        progress = self.progress
        if not settings.is_projected or progress.is_space_fixed:
            return clustering
        space = (progress.space or Space()).following(self._shard, settings, self._width)
        space, self.projection, is_new = refresh(
            settings, self._shard, space, self.projection, clustering, self._counted_rows(), progress.turnover
        )
        if not (is_new and clustering):
            self.progress = progress._replace(space=space)
            return clustering
        self.progress = progress._replace(
            space=space,
            # Beside the passes that a new space costs, a thorough search is cheap.
            baseline=progress.baseline and progress.baseline._replace(only_grown=False, thorough_at=0),
            anchors=None,
        )
        clustering = self.solver.as_labelled()
        return clustering if clustering.mass else None

    def _converged_from(self, start: Clustering | None) -> Clustering:
        heartbeat.begin_step("settling the clusters" if start else "finding the first clusters")
        clustering = self.solver.converge(start.centers, self._settings, are_new=False) if start else self._started()
        return self._relocated(clustering) if self._relocates and clustering.mass else clustering

    def _started(self) -> Clustering:
        settings = self._settings
        clustering = first_clustering(settings, self.solver, self._width, self.projection, self._relocates, self._seed)
        if not (self._before or clustering.mass):
            raise InputError(NO_WEIGHT)
        if not self._has_given_ids:
            self.solver.renewed = set(range(len(clustering.centers)))
        self.progress = self.progress._replace(baseline=None)
        return clustering

    def _relocated(self, clustering: Clustering) -> Clustering:
        settings = self._settings
        progress = self.progress
        relocator = Relocator(
            solver=self.solver,
            limits=self.solver.limits(clustering.centers, settings),
            seed=self._seed,
            rows=self._counted_rows(),
            turnover=progress.turnover,
            forgets=settings.forgets,
            most_clusters=settings.most_clusters if settings.is_auto else None,
            prior=self._prior,
            anchors=progress.anchors,
            has_searched=not self._prior and isinstance(settings.init, str),
        )
        if relocator.has_cause(clustering, progress.baseline):
            heartbeat.begin_step("searching for better centres")
            clustering, baseline = relocator.relocate(clustering, progress.baseline)
            self.progress = progress._replace(baseline=baseline, anchors=relocator.anchors)
            self.scores = relocator.scores
        return clustering
