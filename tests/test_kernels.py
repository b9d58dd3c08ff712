"""Each kernel beside its twin. test_environments.py runs this file again for other CPUs."""

import os
import signal
import time
from contextlib import suppress
from fractions import Fraction
from threading import current_thread, main_thread

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import SEEDS, mixture, point_sets, weights_for

from evermeans.kernels.arrays import Cloud, read_only
from evermeans.kernels.assign import assign, nearest_centers
from evermeans.kernels.bounds import unproven
from evermeans.kernels.distance import own_distances, pairwise_distances
from evermeans.kernels.draws import sample_rows
from evermeans.kernels.merges import cheapest_merges
from evermeans.kernels.moments import Moments
from evermeans.kernels.packing import pack_centers, repacked
from evermeans.kernels.seeding import GreedySeeder
from evermeans.kernels.splits import best_splits
from evermeans.kernels.summaries import by_group
from evermeans.kernels.survey import survey
from evermeans.kernels.threads import run_chunks
from evermeans.sweeper import BoundStore


def some_centers(points, count, seed):
    """Rows, midpoints of rows (which make ties) and dead centres."""
    rng = np.random.default_rng(seed)
    ends = points[rng.integers(len(points), size=(2, count))].astype(np.float64)
    centers = np.where(rng.random((count, 1)) < 0.5, ends[0], ends.mean(axis=0))
    centers[1:][rng.random(count - 1) < 0.1] = np.nan
    return centers


def check_search(points, centers):
    points, packed = read_only(points), pack_centers(centers, points.dtype)
    rows, margins = np.arange(len(points), dtype=np.int32)[::-1].copy(), np.empty(len(points), np.float32)
    distances = naive.squared_distances(points, centers)

    np.testing.assert_array_equal(nearest_centers(points, packed, 2), distances.argmin(axis=1))
    few = [nearest_centers(points[row : row + 2], packed, 1) for row in range(0, len(points), 2)]
    np.testing.assert_array_equal(np.concatenate(few), distances.argmin(axis=1))
    np.testing.assert_array_equal(assign(points, rows, packed, margins, 2), distances.argmin(axis=1)[rows])
    ordered = np.sqrt(np.sort(np.c_[distances, np.full(len(points), np.inf)]))[rows]
    true_margins = ordered[:, 1] - ordered[:, 0]
    assert (margins.astype(np.float64) / packed.scale <= true_margins).all()
    return margins.astype(np.float64) / packed.scale, true_margins


@settings(max_examples=300)
@given(point_sets(st.integers(1, 200), st.integers(1, 40)), st.integers(1, 23), SEEDS)
def test_labels_match_the_naive_search_and_margins_are_lower_bounds(points, count, seed):
    check_search(points, some_centers(points, count, seed))


@settings(max_examples=100)
@given(point_sets(st.integers(100, 400), st.integers(40, 131)), st.integers(175, 260), SEEDS)
def test_wide_rows_with_many_centres_match_too(points, count, seed):
    check_search(points, some_centers(points, count, seed))


@pytest.mark.parametrize(("width", "count"), [(3, 16), (64, 256)])
def test_narrow_margins_are_tight_enough_to_be_of_use(width, count):
    points = mixture(3000, width, count, 0.5)
    margins, true_margins = check_search(points, points[:count] * 0.5 + np.zeros(width))
    narrow = true_margins < np.quantile(true_margins, 0.25)
    assert np.median(margins[narrow] / true_margins[narrow]) > 0.8


def test_int8_rounding_that_all_leans_one_way_cannot_hide_the_nearest_centre():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], (128, 64))
    centers = np.vstack([signs, -signs]) * rng.uniform(0.999, 1.001, (256, 1))
    points = signs[rng.integers(128, size=500)] * 0.49 + signs[rng.integers(128, size=500)] * rng.integers(
        2, size=(500, 1)
    )
    points[:, 0] = 127
    check_search(points, centers)


def wander(centers, points, rng):
    """Most centres stay or creep towards a row, and a few jump, die or are born."""
    targets = points[rng.integers(len(points), size=len(centers))].astype(np.float64)
    steps = rng.choice([0, 1e-7, 1e-3, 0.03, 1], (len(centers), 1), p=[0.4, 0.2, 0.2, 0.18, 0.02])
    centers = np.where(np.isnan(centers) & (steps > 0.01), targets, centers + steps * (targets - centers))
    centers[1:][rng.random(len(centers) - 1) < 0.01] = np.nan
    return centers


@settings(max_examples=60)
@given(point_sets(st.integers(100, 250), st.integers(96, 140)), st.integers(32, 70), SEEDS)
def test_bounds_keep_a_label_only_where_it_holds_and_by_no_more_than_its_margin(points, count, seed):
    rng, points, rows = np.random.default_rng(seed), read_only(points), np.arange(len(points), dtype=np.int32)
    packed, earlier = pack_centers(some_centers(points, count, seed), points.dtype), None
    store, labels = BoundStore(count, 32, -(-count // 32)), np.full(len(points), -1, np.int32)
    for _ in range(8):
        bounds, margins = store.under(packed, earlier, len(points)), np.empty(len(points), np.float32)
        places = unproven(points, rows, labels, packed, bounds, margins, 2)
        labels[places], margins[places] = assign(points, places, packed, margins[places], 2, bounds), 0

        distances = np.sqrt(naive.squared_distances(points, packed.centers))
        np.testing.assert_array_equal(labels, naive.nearest(points, packed.centers))
        assert (margins.astype(np.float64) / packed.scale <= np.diff(np.sort(distances)[:, :2])[:, 0]).all()
        packed, earlier = repacked(packed, wander(packed.centers, points, rng)), packed


def test_bounds_spare_nearly_every_row_after_a_small_move():
    points, rows, margins = read_only(mixture(2000, 128, 64, 1)), np.arange(2000, dtype=np.int32), np.empty(2000, "f")
    before, store = pack_centers(points[:64] * 0.9 + np.zeros(128), points.dtype), BoundStore(64, 32, 2)
    labels = assign(points, rows, before, margins, 1, store.under(before, None, 2000))
    after = repacked(before, before.centers * 1.001)

    assert len(unproven(points, rows, labels, after, store.under(after, before, 2000), margins, 1)) < 100


@pytest.mark.parametrize("row_size", [1e-44, 1e-20, 1, 3e38])
@pytest.mark.parametrize("center_size", [1e-200, 1e-40, 1, 3e38, 1e100])
def test_float32_rows_meet_centres_of_any_size(row_size, center_size):
    rng = np.random.default_rng(0)
    for count, width in (5, 3), (180, 40):
        points = (rng.uniform(-1, 1, (70, width)) * row_size).astype(np.float32)
        check_search(points, rng.uniform(-1, 1, (count, width)) * center_size)


@given(point_sets(st.integers(1, 90), st.integers(1, 20)), st.integers(1, 70), SEEDS)
def test_both_forms_of_the_distance_have_the_naive_bits(points, count, seed):
    centers = np.nan_to_num(some_centers(points, count, seed))
    labels, expected = (np.arange(len(points), dtype=np.int32) % count, naive.squared_distances(points, centers))

    np.testing.assert_array_equal(pairwise_distances(read_only(points), centers, 2), expected)
    np.testing.assert_array_equal(
        own_distances(read_only(points), labels, centers, 2), expected[np.arange(len(points)), labels]
    )


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=40))
def test_survey_finds_the_range_and_whether_float32_is_lossless(numbers):
    found = survey(np.array(numbers))

    fractions = [abs(Fraction(number)) for number in numbers if number]
    assert found.largest == max(map(abs, numbers))
    assert found.finest == min((Fraction(f.numerator & -f.numerator, f.denominator) for f in fractions), default=np.inf)
    with np.errstate(over="ignore"):
        assert found.fits_float32 == (np.array(numbers).astype(np.float32) == np.array(numbers)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_moments_are_exact_over_long_runs_of_one_cluster(dtype):
    found, expected = check_moments((mixture(700, 9, 3, 100) * np.float64(1.1)).astype(dtype), None, 0)
    assert found == expected


def check_moments(points, weights, seed):
    rng, rows = np.random.default_rng(seed), np.arange(len(points), dtype=np.int32)
    first, final = rng.integers(3, size=(2, len(points)), dtype=np.int32)
    given_weights, weights = (np.empty(0), np.ones(len(points))) if weights is None else (weights, weights)
    moments = Moments(4, points.shape[1])
    for part in np.array_split(rows, min(3, len(rows))):  # the limbs grow as they go
        moments.cover(survey(points[part]), survey(weights[part]))
        moments.move(Cloud(read_only(points), given_weights), part, np.full_like(part, -1), first[part], 1)
    moments.means()
    moments.move(Cloud(read_only(points), given_weights), rows, first, final, 1)

    masses, means, empty = moments.means()
    np.testing.assert_array_equal(means, naive.means(points, weights, final, 4))
    assert masses.tolist() == [float(sum(map(Fraction, weights[final == cluster]))) for cluster in range(4)]
    assert empty == (masses == 0).sum()
    members = [final == cluster for cluster in range(4)]
    return moments.scatters().tolist(), [
        naive.scatter(points[rows], weights[rows], mean) if mass else 0
        for rows, mean, mass in zip(members, means, masses, strict=True)
    ]


@settings(max_examples=200)
@given(st.data(), point_sets(st.integers(1, 40), st.integers(1, 19)), SEEDS)
def test_moments_are_the_exact_values_rounded_once(data, points, seed):
    found, expected = check_moments(points, data.draw(weights_for(len(points))), seed)
    assert found == expected


@given(st.lists(st.floats(-1e120, 1e120), min_size=1, max_size=12), SEEDS)
def test_means_are_exact_over_the_whole_range_of_values(numbers, seed):
    found, expected = check_moments(np.array(numbers).reshape(-1, 1), None, seed)
    assert found == pytest.approx(expected, rel=1e-15, abs=1e-160)  # squares below 1e-308 are rounded


def test_seeding_takes_each_distinct_weighted_point_once_and_then_stops():
    points = read_only(np.repeat([[0.0], [1.0], [5.0], [9.0]], 50, axis=0))
    weights = np.repeat([1.0, 2.0, 0.0, 1.0], 50)
    for key in range(20):
        assert sorted(points[GreedySeeder(points, weights, 1).choose(6, 3, key), 0]) == [0, 1, 9]


def test_seeding_draws_by_squared_distance_and_keeps_the_best_trial():
    points, weights = read_only(np.array([[0.0], [1.0], [3.0]])), np.array([1e12, 1, 1])

    def share_of_farthest(trials):
        return np.mean([GreedySeeder(points, weights, 1).choose(2, trials, key)[1] == 2 for key in range(2000)])

    assert share_of_farthest(1) == pytest.approx(0.9, abs=0.02)
    assert share_of_farthest(2) == pytest.approx(0.99, abs=0.01)


def test_a_sample_stands_for_all_the_weight_and_keeps_far_rows():
    points, labels = mixture(100_000, 2, 1, 0), np.zeros(100_000, np.int32)
    points[7] = 1000

    rows, weights = sample_rows(Cloud(read_only(points)), labels, np.zeros((1, 2)), np.array([0.02]), 0.001, 1, 2)

    assert 2000 < len(rows) < 2500
    assert weights.sum() == pytest.approx(100_000, rel=0.06)
    assert weights[rows == 7].tolist() == [1]


@given(SEEDS, st.integers(3, 70))
def test_cheapest_merges_match_wards_formula(seed, count):
    rng = np.random.default_rng(seed)
    centers, masses, families = (
        rng.normal(size=(count, 3)),
        rng.uniform(1, 9, count),
        np.arange(count, dtype=np.int32) // 2,
    )
    expected = naive.squared_distances(centers, centers) * np.outer(masses, masses) / np.add.outer(masses, masses)
    expected[np.equal.outer(families, families)] = np.inf

    partners, costs = cheapest_merges(centers, masses, families, 1)

    np.testing.assert_array_equal(partners, expected.argmin(axis=1))
    np.testing.assert_allclose(costs, expected.min(axis=1))


def test_a_split_saves_what_it_says():
    points, labels = (read_only(np.array([[0.0], [0], [0], [8], [50], [50]])), np.array([0, 0, 0, 0, 1, 1], np.int32))
    centers = np.array([[2.0], [50]])

    members = by_group(np.arange(6, dtype=np.int32), labels, 2)

    gains, halves = best_splits(points, np.ones(6), own_distances(points, labels, centers, 1), members, centers, 0, 1)

    assert gains.tolist() == [48, 0]
    assert halves[0, 0] in (0, 8)


@given(st.integers(0, 100_000), st.sampled_from([0.1, 10, 1e4]), st.integers(1, 8))
def test_chunks_cover_the_rows_in_order(rows, row_ns, threads):
    parts = run_chunks(lambda part: np.arange(part.start, part.stop), rows, row_ns, threads)
    np.testing.assert_array_equal(np.concatenate(parts), np.arange(rows))


@pytest.mark.skipif(os.name != "posix", reason="needs a timer's signal")
def test_no_chunk_outlives_an_interrupt_wherever_it_lands():
    def task(_part):
        if current_thread() is not main_thread():
            running.append(1)
            time.sleep(2e-3)
            running.pop()
        else:
            time.sleep(2e-4)

    running, previous = [], signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in np.linspace(1e-6, 2e-3, 200):
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay)
            while True:
                run_chunks(task, 192, 1e4, 3)
        assert not running
    signal.signal(signal.SIGALRM, previous)
