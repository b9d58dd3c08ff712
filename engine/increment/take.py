"""Takes one increment. The caller commits the snapshot that comes of it, or rolls the shard back."""

import logging
import math
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from evermeans.data import keys
from evermeans.data.batch import Batch
from evermeans.data.block import Block
from evermeans.data.columns import Columns
from evermeans.data.missing import with_skipped
from evermeans.errors import InputError, ParameterError
from evermeans.increment.admit import Admission
from evermeans.increment.batch_ids import BatchIds
from evermeans.increment.budget import Budget, Costs, point_bytes
from evermeans.increment.desertion import Flows, may_be_deserted, reordering
from evermeans.increment.drift import drift
from evermeans.increment.forgetting import Forgetting
from evermeans.increment.history import History
from evermeans.increment.outliers import Outliers, Review
from evermeans.increment.refresh import Space, look, project
from evermeans.increment.snapshot import NEVER_LIVE, Progress, StreamSnapshot
from evermeans.kernels.draws import derive_seed
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs
from evermeans.parameters import Parameters
from evermeans.report import Report
from evermeans.shard import folding, queries
from evermeans.shard.local import LocalShard
from evermeans.shard.protocol import Shard
from evermeans.solver.lloyd import Clustering, Limits, Solver
from evermeans.solver.relocation import Relocator, improve_start
from evermeans.solver.seeding import NO_WEIGHT, drawn_centers, given_centers
from evermeans.units import size_text

MOST_REVIEWS = 8  # of the outliers, in one increment
RANDOM_STARTS = 10  # under n_init="auto"


class Increment:
    def __init__(
        self, parameters: Parameters, before: StreamSnapshot | None, progress: Progress, shard: Shard, batch: Batch
    ) -> None:
        self._parameters, self._before, self._shard, self._batch = parameters, before, shard, batch
        self._progress = progress.copy()
        self._projection, self._forgetting = before.projection if before else None, Forgetting.of(parameters)
        self._solver = Solver(shard, parameters.is_spherical, refills=not parameters.is_auto)
        self._seed = derive_seed(progress.seed, progress.increments + 1)
        self._prior = before.clustering if before and before.clustering.mass else None  # what new rows meet
        self._earlier_rows, self._lists_new = shard.counts.rows, parameters.key is not None or batch.is_merge
        self._began, self.most_bytes = time.perf_counter(), math.inf  # that the shard may keep
        self._counts: dict[str, Any] = {}  # for the report
        is_given_centers = not (self._prior or isinstance(parameters.init, str))
        self._relocates = not is_given_centers if parameters.relocate == "auto" else bool(parameters.relocate)
        self._has_given_ids = is_given_centers and not before  # which mean something from the start

    def take(self, blocks: Iterable[Block], batch_ids: BatchIds, is_bounded: bool) -> StreamSnapshot:
        """Admit, refresh, settle, relocate, review and fold."""
        parameters, shard, progress = self._parameters, self._shard, self._progress
        self._counts = Admission(parameters, shard, progress, self._projection, self._batch).admit(blocks)
        if self._projection and progress.space:
            shard.each(project, self._projection, is_new=False)
        if self._prior:
            self._meet(self._prior, self._outliers(math.inf))
        self._prior = self._refreshed(self._prior)

        progress.budget = Budget.resolve(parameters, progress.budget)
        costs = Costs.of(parameters, progress.budget, self._columns.width, self._width, bool(progress.space))
        if is_bounded:
            costs.check()
            self.most_bytes = costs.most_bytes

        clustering = self._relocate(self._settle(self._prior.centers) if self._prior else self._start())
        if outliers := self._outliers(costs.room / costs.summary * folding.HELD_SHARE if is_bounded else math.inf):
            clustering = self._review(clustering, outliers)
        if not self._before and parameters.is_auto and not clustering.masses.all():  # no id has a meaning yet
            clustering = self._settle(clustering.centers[clustering.masses > 0])

        changes, labels = self._listed()
        if self._before and clustering.mass and self._may_have_lost_ids(self._before, changes):
            clustering = self._with_ids_kept(clustering)
            changes, labels = self._listed()
        if is_bounded:
            clustering = self._fold(clustering, costs, progress.budget)
        return self._snapshot(clustering, changes, labels, batch_ids, costs.history_entries)

    @property
    def _columns(self) -> Columns:
        assert self._batch.columns
        return self._batch.columns

    @property
    def _width(self) -> int:
        """Of the feature space."""
        return self._projection.width if self._projection else self._columns.width

    def _snapshot(
        self, clustering: Clustering, changes: queries.Changes, labels: Indices, batch_ids: BatchIds, most_entries: int
    ) -> StreamSnapshot:
        parameters, before, progress = self._parameters, self._before, self._progress
        counts, unit = self._shard.counts, self._forgetting.weight_unit(progress.clock)
        progress.summaries, progress.key_type = counts.summaries, self._batch.key_type or progress.key_type
        generations, relocated = self._generations(clustering)
        taken_back = 0 if self._batch.taken_back is None else self._counts["replaced"]
        report = Report(
            skipped=len(self._batch.skipped),
            iterations=self._solver.iterations,
            examined=self._solver.examined,
            relocated=relocated,
            inertia=clustering.inertia / unit,
            exact=clustering.exact and not counts.summaries,
            seconds=time.perf_counter() - self._began,
            held=counts.held + round(progress.dropped),
            **self._counts,
        )
        return StreamSnapshot(
            lasting=before.lasting if before else parameters.lasting_parameters,
            columns=self._columns,
            projection=self._projection,
            clustering=clustering,
            generations=generations,
            means=self._batch.means,
            seen=(before.seen if before else 0) + report.rows - taken_back,
            rows=counts.rows - counts.held,
            weighted=self._batch.is_weighted or parameters.half_life is not None or bool(before and before.weighted),
            weight_unit=unit,
            labels=labels,
            report=report,
            history=(before.history if before else History()).extended(report, counts.points, most_entries),
            batch_ids=batch_ids,
            progress=progress,
            changes=changes,
            lists_new=self._lists_new,
        )

    def _counted(self, rows: int, progress: Progress) -> float:
        """That many rows or, under a half-life, as many as their weights amount to."""
        return min(rows, max(2 * progress.clock.recent, 1)) if self._forgetting.half_life else rows

    def _refreshed(self, clustering: Clustering | None) -> Clustering | None:
        """These clusters or, if the feature space has to be made anew, the same rows' clusters there."""
        parameters, shard, progress = self._parameters, self._shard, self._progress
        if not (parameters.scale or parameters.pca) or progress.is_space_fixed:
            return clustering
        progress.space = space = (progress.space or Space()).following(shard, parameters, self._columns.width)
        if clustering and not space.is_due(
            parameters.scale, self._counted(shard.counts.rows, progress), progress.turnover
        ):
            return clustering
        found = look(parameters, shard, space, self._projection, clustering, progress.turnover)
        progress.space, self._projection = found.space, found.projection
        if not (found.is_new and clustering):
            return clustering
        # Beside the passes that this costs, a thorough search is cheap.
        progress.baseline = progress.baseline and progress.baseline._replace(only_grown=False, thorough_at=0)
        progress.anchors = None
        progress.era += shard.counts.summaries > 0  # their scatters have changed
        clustering = self._solver.as_labelled()
        return clustering if clustering.mass else None

    def _outliers(self, room: float) -> Outliers | None:
        if not self._parameters.outliers:
            return None
        assert isinstance(self._shard, LocalShard)
        return Outliers(self._shard, self._parameters.outliers, self._progress.dropped, room)

    def _meet(self, prior: Clustering, outliers: Outliers | None) -> None:
        """Label the new rows and see how far off they lie, before they move anything."""
        has_lost_rows = (
            self._shard.counts.rows - self._counts["rows"] != self._earlier_rows or self._parameters.half_life
        )
        earlier, met = (
            self._solver.as_labelled(prior.centers) if has_lost_rows else prior,
            self._solver.measure(prior.centers),
        )
        if rows := self._counts["rows"]:
            assert self._before
            own_rows = self._counted(self._before.rows, self._before.progress)
            error, mass = met.inertia - earlier.inertia, met.mass - earlier.mass
            self._counts["drift"] = drift(prior, own_rows, error, mass, rows, self._before.report.drift)
        if outliers:
            held = outliers.shard.held
            outliers.screen(prior)
            if outliers.shard.held is not held:
                self._progress.note_departures()

    def _settle(self, centers: Doubles) -> Clustering:
        return self._solver.settle(centers, self._limits(centers))

    def _start(self) -> Clustering:
        """The best of `n_init` runs."""
        parameters, solver, init = self._parameters, self._solver, self._parameters.init
        clusters, runs = 1 if parameters.is_auto else parameters.most_clusters, []
        starts = parameters.n_init if isinstance(init, str) and clusters > 1 else 1
        for start in range((RANDOM_STARTS if init == "random" else 1) if starts == "auto" else int(starts)):
            seed = derive_seed(self._seed, start) if start else self._seed
            if isinstance(init, str):
                centers = drawn_centers(init, clusters, self._width, solver, seed)
            else:
                centers = given_centers(init, clusters, self._columns.width, self._projection)
            centers = solver.centers_of(centers)
            if self._relocates and isinstance(init, str) and np.count_nonzero(~np.isnan(centers[:, 0])) > 1:
                centers = improve_start(solver, centers, seed)
            solver.iterations = 0
            runs.append((self._settle(centers), solver.iterations))
        best, solver.iterations = min(runs, key=lambda run: run[0].inertia)
        if not (self._before or best.mass):
            raise InputError(NO_WEIGHT)
        if best is not runs[-1][0]:
            solver.sweep(best.centers)
        solver.renewed, self._progress.baseline = set() if self._has_given_ids else set(range(clusters)), None
        return best

    def _limits(self, centers: Doubles) -> Limits:
        parameters = self._parameters
        if not parameters.tol:
            return Limits(parameters.max_iter or math.inf)
        self._solver.sweep(centers)
        return Limits(parameters.max_iter or math.inf, parameters.tol * self._solver.mean_variance())

    def _relocate(self, clustering: Clustering) -> Clustering:
        parameters, progress = self._parameters, self._progress
        if not (self._relocates and clustering.mass):
            return clustering
        relocator = Relocator(
            self._solver,
            self._limits(clustering.centers),
            self._seed,
            self._counted(self._shard.counts.rows, progress),
            progress.turnover,
            parameters.forgets,
            parameters.most_clusters if parameters.is_auto else None,
            self._prior,
            progress.anchors,
            not self._prior and isinstance(parameters.init, str),
        )
        if relocator.has_cause(clustering, progress.baseline):
            clustering, progress.baseline = relocator.relocate(clustering, progress.baseline)
            self._counts["scores"], progress.anchors = relocator.scores, relocator.anchors
        return clustering

    def _review(self, clustering: Clustering, outliers: Outliers) -> Clustering:
        progress = self._progress
        if not clustering.mass:
            return clustering
        if self._solver.renewed or outliers.is_due(progress.review, progress.turnover, clustering):
            for review in range(MOST_REVIEWS):
                if not (clustering.mass and outliers.review(clustering)):
                    break
                progress.note_departures()
                progress.forget_stats()
                self._seed = derive_seed(self._seed, "review", review)
                if (moved := self._refreshed(clustering)) is not clustering and self._prior:
                    self._prior = moved and moved.without(self._solver.renewed)
                clustering = self._relocate(self._settle(moved.centers) if moved else self._start())
            progress.review = Review(progress.turnover, self._shard.counts.held)
        return clustering

    def _may_have_lost_ids(self, before: StreamSnapshot, changes: queries.Changes) -> bool:
        if self._solver.renewed and self._counts.get("replaced"):  # the new rows may have brought those ids back
            return True
        masses = before.clustering.masses
        has_all = self._batch.is_listed and not before.progress.summaries  # whether `changes` has every point
        are_few = not self._counts["moved"] or (not before.weighted and 2 * len(changes.rows) < masses.min())
        if has_all and are_few:
            return False
        is_rescaled = self._progress.clock.epoch != before.progress.clock.epoch
        return is_rescaled or may_be_deserted(self._shard, masses)

    def _with_ids_kept(self, clustering: Clustering) -> Clustering:
        """An id that has lost its rows goes after them where it can, and otherwise counts as renewed."""
        solver, progress = self._solver, self._progress
        flows = Flows.since_commit(self._shard)
        # A model that forgets gives ids back by their old places, which outlast their rows.
        if self._relocates and not (progress.anchors and solver.renewed):
            returns = flows.returns(clustering.masses, solver.renewed)
            order = reordering(returns, len(clustering.centers))
            moved = set(np.flatnonzero(order != np.arange(len(order))).tolist())
            solver.renewed = (solver.renewed | moved) - returns.keys()
            if moved:
                progress.baseline = progress.baseline and progress.baseline.reordered(order)
                clustering = self._settle(clustering.centers[order])
                flows = Flows.since_commit(self._shard)
        solver.renewed |= flows.deserted
        return clustering

    def _listed(self) -> tuple[queries.Changes, Indices]:
        if not self._batch.is_listed:
            self._counts["moved"] = sum(self._shard.each(queries.moved, self._lists_new))
            return queries.Changes(), np.empty(0, np.int32)
        changes = queries.gathered(self._shard.each(queries.changes, self._lists_new))
        self._counts["moved"] = changes.moved
        return changes, self._labels()

    def _labels(self) -> Indices:
        if self._parameters.key is not None:
            found = [np.max(self._shard.each(keys.labels_of, some), axis=0) for some in self._batch.keys]
            return np.concatenate([np.empty(0, np.int32), *found])
        return with_skipped(queries.latest_labels(self._shard), self._batch.skipped, -1)

    def _fold(self, clustering: Clustering, costs: Costs, budget: Budget) -> Clustering:
        progress, room = self._progress, costs.room
        if (used := max(self._shard.each(point_bytes)) * costs.slack) <= room:
            return clustering
        if self._parameters.key is not None:
            if not self._counts["rows"]:
                return clustering
            least = size_text(costs.total_for(used + costs.caches))
            raise ParameterError(
                f"a model with a key never folds its rows, and those so far need memory of {least} or more."
            )
        if not clustering.mass:
            raise InputError(NO_WEIGHT)
        was_exact = not (progress.summaries or self._shard.counts.summaries)
        held, seed = self._shard.counts.held, derive_seed(self._seed, "fold")
        folded = self._shard.each(
            folding.fold,
            clustering.centers,
            self._forgetting.slicing,
            int(room / costs.summary),
            seed,
            self._projection,
        )
        if was_exact:
            logging.getLogger("evermeans").warning(
                f"the rows have outgrown the memory budget of {size_text(int(budget.total))}. From here on they are "
                "folded into summaries, and the clusters are no longer exact."
            )
        if progress.space and self._projection:
            self._shard.each(project, self._projection, is_new=True)
            progress.space = progress.space.after_fold(
                self._shard, self._parameters, [part.residuals for part in folded]
            )
        self._counts["folded"] = sum(part.rows for part in folded)
        progress.era, progress.dropped = progress.era + 1, progress.dropped + held - self._shard.counts.held
        progress.review = progress.review._replace(held=min(progress.review.held, self._shard.counts.held))
        iterations = self._solver.iterations
        # The summaries' means are rounded, so the centres may move in their last bits.
        clustering = (
            self._solver.settle(clustering.centers, Limits())
            if clustering.exact
            else self._solver.measure(clustering.centers)
        )
        self._solver.iterations = iterations
        return clustering

    def _generations(self, clustering: Clustering) -> tuple[Longs, tuple[int, ...]]:
        """Each id's generation, and the ids that had one meaning before and have another now."""
        if self._before and not self._solver.renewed:
            return self._before.generations, ()
        live, generations = clustering.live, np.full(self._parameters.most_clusters, NEVER_LIVE)
        if self._before:
            generations[:] = self._before.generations
        else:
            generations[: len(live)][live] = 0
        renewed = sorted(self._solver.renewed) if self._before or self._has_given_ids else []
        ids = [cluster for cluster in renewed if cluster < len(live) and live[cluster]]
        generations[ids] += 1
        return generations, tuple(cluster for cluster in ids if generations[cluster] > 0)
