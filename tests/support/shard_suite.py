"""The tests that every kind of shard must pass. A subclass gives the fixture `new_shard(layout)`."""

import numpy as np
import pyarrow as pa
import pytest

from evermeans.data.block import ABSENT, Block
from evermeans.data.projection import FeatureStats, Projection
from evermeans.kernels.nearest.labels import GONE, UNLABELLED
from evermeans.shard.protocol import Shard
from evermeans.shard.results import Added, FoldPlan, Slicing

from support import naive
from support.samples import mixture

WIDTH, ROWS = 3, 900
POINTS = mixture(ROWS, WIDTH, 4, 5)
WEIGHTS = np.random.default_rng(0).integers(0, 4, ROWS) / 2
CENTERS = POINTS[:4].astype(np.float64)
OTHER_CENTERS = POINTS[4:8].astype(np.float64)
LABELS = naive.nearest(POINTS, CENTERS)
PLAIN = {"points": "float32"}
CAN_LEAVE = PLAIN | {"rows": "int64"}
EVERY_ROW = range(10 * ROWS)
NO_ROWS = np.empty(0, np.int64)


def keys_of(numbers):
    return pa.array([f"key {number}" for number in numbers], pa.large_string())


def block(start=0, stop=ROWS, **columns):
    """Those of POINTS, with their weights, numbered by their places."""
    return Block.of(POINTS[start:stop], WEIGHTS[start:stop], range(start, stop))._replace(**columns)


def settled(shard, *blocks):
    shard.add(blocks or [block(0, 500), block(500)], None, False)
    shard.sweep(CENTERS)
    shard.commit(np.inf)
    return shard


def assert_clusters(shard, rows, centers=CENTERS, points=POINTS, weights=WEIGHTS):
    """Just these rows are in clusters, each in the nearest, and the sums are exactly theirs."""
    labels, listed = naive.nearest(points[rows], centers), shard.assignments(centers, EVERY_ROW)
    np.testing.assert_array_equal(listed.rows[listed.labels >= 0], rows)
    np.testing.assert_array_equal(listed.labels[listed.labels >= 0], labels)
    squared = naive.squared_distances(points[rows], centers).min(axis=1)
    np.testing.assert_array_equal(listed.distances[listed.labels >= 0], squared)
    masses, means, _ = shard.moments.means()
    np.testing.assert_array_equal(masses, np.bincount(labels, weights[rows], len(centers)))
    np.testing.assert_array_equal(means, naive.means(points[rows], weights[rows], labels, len(centers)))


def first_value(points, _threads):
    return points[:, 0].astype(np.float64)


def rows_in(store, place):
    return place, store.table.row_numbers(store.slots())


class ShardSuite:
    def test_it_has_every_operation(self, new_shard):
        operations = {name for name in vars(Shard) if not name.startswith("_")} | set(Shard.__annotations__)
        assert len(operations) > 30
        assert operations <= set(dir(new_shard(PLAIN)))

    def test_a_sweep_labels_by_the_nearest_centre_and_sums_exactly(self, new_shard):
        shard = new_shard(PLAIN)
        assert shard.add([block(0, 500), block(500)], None, False) == Added(ROWS, 0, 0)
        assert shard.counts[:4] == (ROWS, ROWS, 0, 0)
        for centers in CENTERS, CENTERS + 0.01, OTHER_CENTERS, CENTERS[:2]:
            shard.sweep(centers)
            assert_clusters(shard, np.arange(ROWS), centers)
        shard.unlabel()
        assert (shard.assignments(CENTERS, EVERY_ROW).labels == -1).all()

    def test_rows_can_be_brought_to_unit_length(self, new_shard):
        shard = new_shard(PLAIN)
        shard.add([block()], None, True)
        np.testing.assert_allclose(shard.points_of(np.arange(ROWS)).points, naive.unit(POINTS), rtol=1e-15)

    def test_unit_rows_can_stay_float32(self, new_shard):
        shard, narrow = new_shard(PLAIN), POINTS.astype(np.float32)
        shard.add([Block.of(narrow, *block()[2:])], None, True, rounds=True)
        stored = shard.points_of(np.arange(ROWS)).points
        np.testing.assert_array_equal(stored, naive.unit(narrow.astype(float)).astype(np.float32), strict=True)

    def test_a_rollback_forgets_all_since_the_commit_and_may_be_repeated(self, new_shard):
        shard = settled(new_shard(CAN_LEAVE), block(0, 500))
        before = shard.counts, shard.footprint().size
        shard.add([block(500)], None, False)
        shard.sweep(OTHER_CENTERS)
        assert shard.take_back(7) == 1
        shard.hold(np.array([3, 400]))
        shard.halve_weights(3)
        shard.fold(FoldPlan(OTHER_CENTERS, None, 50, 0, None))
        assert shard.footprint().size < before[1]
        for _ in range(2):
            shard.roll_back()
            assert (shard.counts, shard.footprint().size) == before
            assert_clusters(shard, np.arange(500))

    def test_changes_are_those_since_the_commit(self, new_shard):
        shard = settled(new_shard(PLAIN), block(0, 500))
        assert (shard.outflow(4), shard.count_moved(True)) == (None, 0)
        shard.add([block(500)], None, False)
        shard.sweep(OTHER_CENTERS)

        now = naive.nearest(POINTS, OTHER_CENTERS)
        moved = np.flatnonzero(now[:500] != LABELS[:500])
        rows, _, previous, current = shard.changes(with_new=True)
        np.testing.assert_array_equal(rows, [*moved, *range(500, ROWS)])
        np.testing.assert_array_equal(previous, [*LABELS[moved], *[GONE] * 400])
        np.testing.assert_array_equal(current, now[rows])
        np.testing.assert_array_equal(shard.changes(with_new=False).rows, moved)
        np.testing.assert_array_equal(shard.new_labels(), now[500:])
        assert shard.count_moved(True) == len(moved) > 0
        np.testing.assert_array_equal(shard.outflow(4), [np.bincount(LABELS[moved], WEIGHTS[moved], 4), np.zeros(4)])
        found, expected = np.zeros((2, 4, 4))
        flows = shard.flows()
        found[flows.previous, flows.current] = flows.weights
        np.add.at(expected, (LABELS[:500], now[:500]), WEIGHTS[:500])
        np.testing.assert_array_equal(found, expected)

        for _ in range(2):
            shard.commit(np.inf)
            assert len(shard.changes(with_new=True).rows) == len(shard.new_labels()) == 0

    def test_a_row_replaces_the_one_with_its_key_and_keys_can_be_removed(self, new_shard):
        shard = settled(new_shard(CAN_LEAVE), block(0, 500, keys=keys_of(range(500))))
        same = block(0, 10, rows=range(500, 510), keys=keys_of(range(10)))
        others = block(510, 610, keys=keys_of(range(450, 550)))
        assert shard.add([same, others], None, False) == Added(rows=100, replaced=50, unchanged=10)
        assert shard.remove(keys_of([20, 21, 21, 9999])) == 2
        shard.sweep(CENTERS)

        assert_clusters(shard, np.r_[:20, 22:450, 510:610])
        assert shard.has_keys(keys_of([0, 20, 549, 550])).tolist() == [True, False, True, False]
        assert shard.labels_of(keys_of([450, 20, 5])).tolist() == [LABELS[510], -1, LABELS[5]]
        changes = shard.changes(with_new=True)
        listed = dict(zip(changes.keys.to_pylist(), zip(changes.previous, changes.current, strict=True), strict=True))
        replaced = {f"key {old}": (LABELS[old], LABELS[old + 60]) for old in range(450, 500)}
        new = {f"key {key}": (GONE, LABELS[key + 60]) for key in range(500, 550)}
        removed = {f"key {key}": (LABELS[key], GONE) for key in (20, 21)}
        assert listed == {key: pair for key, pair in replaced.items() if pair[0] != pair[1]} | new | removed

    def test_rows_expire_fade_and_can_be_taken_back(self, new_shard):
        times = np.random.default_rng(1).permutation(ROWS)
        shard = settled(new_shard(CAN_LEAVE), block(metadata={"times": times}))
        assert [shard.expire({"times": cutoff}) for cutoff in (99, 99, 599)] == [100, 0, 500]
        first, *rest = np.flatnonzero(times > 599).tolist()
        assert [shard.take_back(row) for row in (first, first, ROWS)] == [1, 0, 0]
        shard.commit(0)
        assert_clusters(shard, rest)
        shard.halve_weights(3)
        assert_clusters(shard, rest, weights=WEIGHTS / 8)

    def test_a_number_that_was_taken_back_names_the_row_that_has_it_next(self, new_shard):
        shard = settled(new_shard(PLAIN), block(0, 500))
        shard.take_back(499)
        settled(shard, block(600, 601, rows=range(499, 500)))
        np.testing.assert_array_equal(shard.points_of(np.array([498, 499])).points, POINTS[[498, 600]])
        shard.hold(np.array([499]))
        assert (shard.held_rows().rows.tolist(), shard.take_back(499), shard.counts.held) == ([499], 1, 0)

    def test_held_rows_get_no_label_until_they_are_released(self, new_shard):
        shard = settled(new_shard(PLAIN), block(0, 500))
        shard.add([block(500)], None, False)
        shard.sweep(CENTERS)
        far = np.flatnonzero(POINTS[:, 0] > (least := float(np.median(POINTS[:, 0]))))
        for among, rows, candidates in ("all", far, ROWS), ("new", far[far >= 500], 400), ("held", NO_ROWS, 0):
            found = shard.far_rows(among, first_value, least)
            assert (found.rows.tolist(), found.candidates) == (rows.tolist(), candidates)
            np.testing.assert_array_equal(found.scores, POINTS[rows, 0])

        shard.hold(far)
        shard.sweep(OTHER_CENTERS)
        assert_clusters(shard, np.setdiff1d(range(ROWS), far), OTHER_CENTERS)
        assert shard.counts.held == len(far)
        np.testing.assert_array_equal(shard.far_rows("held", first_value, least).rows, far)

        shard.release(far[::2], OTHER_CENTERS)
        np.testing.assert_array_equal(shard.held_rows().rows, far[1::2])
        assert_clusters(shard, np.setdiff1d(range(ROWS), far[1::2]), OTHER_CENTERS)
        shard.sweep(OTHER_CENTERS + 0.1)
        assert_clusters(shard, np.setdiff1d(range(ROWS), far[1::2]), OTHER_CENTERS + 0.1)

    def test_it_finds_rows_by_number_by_age_and_by_distance(self, new_shard):
        shard = settled(new_shard(PLAIN))
        for found, rows in (
            (shard.points_of(np.array([1, 300, 600])), [1, 300, 600]),
            (shard.sample(CENTERS, np.full(4, 1e9), 0.0, 0), np.flatnonzero(WEIGHTS)),
        ):
            np.testing.assert_array_equal(found.rows, rows)
            np.testing.assert_array_equal(found.points, POINTS[rows])
            np.testing.assert_array_equal(found.weights, WEIGHTS[rows])

        latest = shard.latest(300).rows  # of which some have no weight
        assert 200 < len(latest) <= 300
        np.testing.assert_array_equal(latest, np.flatnonzero(WEIGHTS)[-len(latest) :])
        with_gaps = np.vstack([CENTERS, np.full((3, WIDTH), np.nan)])
        expected = naive.refill(POINTS, WEIGHTS, LABELS, with_gaps)[4:]
        np.testing.assert_array_equal(shard.farthest(CENTERS, 3, is_spherical=False), expected)

    def test_a_sample_stands_for_all_the_weight(self, new_shard):
        shard = settled(new_shard(PLAIN))
        samples = [shard.sample(CENTERS, np.full(4, 0.2), 0.0, seed) for seed in range(20)]
        assert max(len(sample.rows) for sample in samples) < ROWS / 2
        assert np.mean([sample.weights.sum() for sample in samples]) == pytest.approx(WEIGHTS.sum(), rel=0.05)

    def test_a_fold_keeps_the_sums_the_held_rows_and_the_slices(self, new_shard):
        shard = settled(new_shard(CAN_LEAVE), block(metadata={"ordinals": np.arange(ROWS)}))
        shard.hold(np.array([5, 700]))
        masses, means, _ = shard.moments.means()
        errors = shard.moments.scatters()

        assert shard.fold(FoldPlan(CENTERS, Slicing("ordinals", 300, 3), 60, 0, None)).rows == ROWS - 2
        points, rows, summaries, held, _ = shard.counts
        assert (points <= 60 * shard.places, rows, summaries, held) == (True, ROWS, points - 2, 2)
        assert shard.assignments(CENTERS, EVERY_ROW).rows.tolist() == [5, 700]
        np.testing.assert_allclose(shard.moments.means()[0], masses)
        np.testing.assert_allclose(shard.moments.means()[1], means)
        np.testing.assert_allclose(shard.moments.scatters(), errors)
        assert 0 < shard.hidden_error() < errors.sum()
        assert shard.expire({"ordinals": 299}) == 300

    def test_inputs_are_kept_beside_their_images(self, new_shard):
        shard, nothing = new_shard({"inputs": "float32", "rows": "int64"}), FeatureStats.of_nothing(WIDTH, False)
        halves, thirds = (Projection(np.zeros(WIDTH), np.full(WIDTH, scale), None, False) for scale in (2.0, 3.0))
        shard.add([block(0, 500)], None, False)
        stats = shard.feature_stats(nothing).about_mean()
        shard.reproject(halves, 1.0)
        shard.sweep(CENTERS)
        shard.commit(np.inf)

        shard.add([block(500)], None, False)
        shard.take_back(first := int(np.flatnonzero(WEIGHTS)[0]))
        shard.project_new(halves)
        shard.sweep(CENTERS)
        rows, inputs = np.delete(np.arange(ROWS), first), POINTS.astype(np.float64)
        assert_clusters(shard, rows, points=inputs / 2)
        variances = np.cov(inputs[rows].T, aweights=WEIGHTS[rows], bias=True).diagonal()
        for found in shard.updated_stats(stats), shard.feature_stats(nothing):
            np.testing.assert_allclose(found.variances, variances)

        labels = shard.assignments(CENTERS, EVERY_ROW).labels
        shard.reproject(thirds, 1.0)
        np.testing.assert_array_equal(shard.assignments(CENTERS, EVERY_ROW).labels, labels)
        shard.sweep(CENTERS)
        assert_clusters(shard, rows, points=inputs / 3)

    def test_an_export_restores_to_the_same_rows(self, new_shard):
        shard = settled(new_shard(CAN_LEAVE), block(keys=keys_of(range(ROWS))))
        shard.remove(keys_of(range(100)))
        shard.hold(held := np.array([200, 201, 202, 203, 800]))
        exported = shard.export()
        rows = np.concatenate([some.row_numbers for some in exported.blocks])
        np.testing.assert_array_equal(rows, np.arange(100, ROWS))

        twin = new_shard(exported.layout)
        twin.restore(exported.blocks, exported.held, None, CENTERS)
        assert_clusters(twin, np.setdiff1d(rows, held))
        assert twin.held_rows().keys == keys_of(held)

    def test_each_place_writes_its_own_rows(self, new_shard):
        shard = settled(new_shard(PLAIN), block(weights=ABSENT))
        places, rows = zip(*shard.in_each_place(rows_in), strict=True)
        assert places == tuple(range(shard.places))
        np.testing.assert_array_equal(np.sort(np.concatenate(rows)), np.arange(ROWS))


class NaiveSweeper:
    """A sweeper with no caches, which shows that the store asks for nothing beyond the protocol."""

    nbytes = 0

    def __init__(self, _clusters, _width, _allowance):
        pass

    def sweep(self, arrays, centers):
        found = naive.nearest(arrays.points, centers).astype(np.int32)
        slots = np.flatnonzero((arrays.labels >= UNLABELLED) & (arrays.labels != found)).astype(np.int32)
        old = arrays.labels[slots]
        arrays.labels[slots] = found[slots]
        arrays.on_moved(slots, old, found[slots])
        return len(found)

    def forget(self, _slots):
        pass

    def shrink(self):
        return False
