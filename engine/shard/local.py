"""Defines the shard that keeps its points in this process, and works on them with threads."""

from collections.abc import Callable

from evermeans.kernels.runtime.arrays import Doubles
from evermeans.shard import edits, feature_space, folding, listing, queries, transfer
from evermeans.shard.store import PointStore


class LocalShard(PointStore):
    """This shard is a single store, so most of its operations are that store's. `Shard` says what each does."""

    places = 1
    maps_states = True

    footprint = queries.footprint
    add = edits.add
    remove = edits.remove
    take_back = edits.take_back
    expire = edits.expire
    halve_weights = edits.halve_weights
    fold = folding.fold

    project_new = feature_space.project_new
    reproject = feature_space.reproject
    feature_stats = feature_space.feature_stats
    updated_stats = feature_space.updated_stats

    sample = queries.sample
    latest = queries.latest
    hidden_error = queries.hidden_error

    far_rows = queries.far_rows
    points_of = queries.points_of
    hold = edits.hold
    release = edits.release
    held_rows = listing.held_rows

    new_labels = listing.new_labels
    labels_of = listing.labels_of
    has_keys = listing.has_keys
    assignments = listing.assignments
    next_row = listing.next_row
    changes = listing.changes
    count_moved = listing.count_moved
    outflow = listing.outflow
    flows = listing.flows

    export = transfer.export
    restore = transfer.restore

    def farthest(self, centers: Doubles, count: int, is_spherical: bool) -> Doubles:
        return queries.farthest_points(self, centers, is_spherical).best(count)

    def in_each_place[Result](self, step: Callable[[PointStore, int], Result]) -> list[Result]:
        return [step(self, 0)]
