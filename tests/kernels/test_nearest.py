"""The nearest centre, beside a naive search. test_environments.py runs the kernels' tests again for other CPUs."""

from unittest import mock

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evermeans.kernels.distance import own_distances, pairwise_distances
from evermeans.kernels.nearest import sections
from evermeans.kernels.nearest.assign import assign, nearest_centers
from evermeans.kernels.nearest.bounds import unproven
from evermeans.kernels.nearest.float32 import TILE
from evermeans.kernels.nearest.int8 import bound_tile
from evermeans.kernels.nearest.packing import pack_centers, repacked
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import read_only
from evermeans.shard import sweep
from evermeans.shard.allowance import Allowance
from evermeans.shard.sweep import BoundStore, CpuSweeper, Suspects, SweepArrays

from support import naive
from support.samples import SEEDS, mixture, point_sets, some_centers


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


@settings(max_examples=100)
@given(point_sets(st.integers(30, 200), st.sampled_from([2, 9, 100])), st.integers(17, 90), SEEDS)
def test_centres_screened_in_sections_match_too(points, count, seed):
    with mock.patch.object(sections, "SECTION", 8), mock.patch(f"{assign.__module__}.LEAST_SHARE_NS", 0):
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


def extreme_lines(width, rng):
    """Lines of equal values with one sign, in all columns or in runs or pairs of them, which make the largest sums."""
    columns = np.arange(width)
    runs = [columns // length == place for length in (2, 4, 8, 16, 64, 128) for place in (0, (width - 1) // length)]
    masks = np.array([columns >= 0, columns % 4 < 2, columns % 4 >= 2, columns % 2 == 0, *runs])
    # These round up in every column, at one size of step or another.
    leaning = [np.where(columns == 0, 1, share) for share in rng.uniform(0.2, 1, 48)]
    lines = np.vstack([masks, leaning])
    return np.vstack([lines, -lines])


@pytest.mark.parametrize("width", [63, 64, 65, 130, 1000, 4099])
def test_rows_and_centres_at_the_extremes_overflow_no_sum_of_bytes(width):
    rng = np.random.default_rng(width)
    centers = extreme_lines(width, rng)
    points = (centers * rng.choice([0.6, 1, 50], (len(centers), 1))).astype(np.float32)
    check_search(points, centers)


@numba.njit
def int8_bounds(tile, words, codes, half_norms, scores, errors):
    simd.store(errors, 0, bound_tile(tile, words, codes, half_norms, scores)[1])


@pytest.mark.skipif(not simd.HAS_BYTE_PRODUCTS, reason="this CPU has no int8 screen")
@pytest.mark.parametrize("width", [63, 64, 65, 130, 1000, 4099])
@pytest.mark.parametrize("size", [1e-25, 1, 1e15])
def test_int8_bounds_enclose_every_score(width, size):
    lines = extreme_lines(width, np.random.default_rng(width))
    packed = pack_centers(lines, np.dtype(np.float32))
    tile, words = np.zeros((packed.negated.shape[1], TILE), np.float32), np.empty((-(-width // 4), TILE), np.int32)
    bounds, errors = np.empty((len(lines), TILE), np.float32), np.empty(TILE, np.float32)
    no_norms = np.zeros(len(lines), np.float32)  # which would drown the products of small rows
    for rows in lines.reshape(-1, TILE, width):
        tile[:width] = rows.T * size
        int8_bounds(tile, words, packed.codes, no_norms, bounds, errors)

        gaps = packed.negated.astype(np.float64) @ tile - bounds
        lengths = np.outer(packed.codes.norms, np.linalg.norm(tile.astype(np.float64), axis=0))
        assert (gaps >= -1e-6 * lengths).all()
        assert (gaps <= 2 * np.outer(packed.codes.norms, errors) + 1e-6 * lengths).all()


def test_rows_too_wide_for_32_bit_sums_get_their_nearest_centre():
    centers = np.outer(np.linspace(-1, 1, 20), np.ones(140_000))
    points, packed = read_only(centers.astype(np.float32)), pack_centers(centers, np.dtype(np.float32))
    assert nearest_centers(points, packed, 1).tolist() == list(range(20))


def wander(centers, points, rng):
    """Most centres stay or creep towards a row, and a few jump, die or are born."""
    targets = points[rng.integers(len(points), size=len(centers))].astype(np.float64)
    steps = rng.choice([0, 1e-7, 1e-3, 0.03, 1], (len(centers), 1), p=[0.4, 0.2, 0.2, 0.18, 0.02])
    centers = np.where(np.isnan(centers) & (steps > 0.01), targets, centers + steps * (targets - centers))
    centers[1:][rng.random(len(centers) - 1) < 0.01] = np.nan
    return centers


def arrays_of(points, labels):
    return SweepArrays(points, labels, on_moved=None, spare_bytes=lambda: np.inf, threads=2, fetch=len, gather=None)


@pytest.fixture(params=["together", "in sections"])
def screened(request, monkeypatch):
    if request.param == "in sections":
        monkeypatch.setattr(sections, "SECTION", 12)


@pytest.mark.usefixtures("screened")
@settings(max_examples=60)
@given(point_sets(st.integers(100, 250), st.integers(96, 140)), st.integers(32, 130), SEEDS)
def test_bounds_keep_a_label_only_where_it_holds_and_by_no_more_than_its_margin(points, count, seed):
    rng, points, rows = np.random.default_rng(seed), read_only(points), np.arange(len(points), dtype=np.int32)
    packed, earlier = pack_centers(some_centers(points, count, seed), points.dtype), None
    store, labels = BoundStore(count, 32, -(-count // 32), Allowance()), np.full(len(points), -1, np.int32)

    def any_limit(bounds, rows, labels, moves):
        return rng.choice([-1, 0, np.inf, *rng.choice(np.nan_to_num(moves, posinf=0), 2)])

    for _ in range(8):
        with mock.patch.object(sweep, "far_limit", any_limit if seed % 4 else sweep.far_limit):
            bounds = store.follow(packed, earlier, arrays_of(points, labels), Suspects(labels, rows))
        margins = np.empty(len(points), np.float32)
        places = unproven(points, rows, labels, packed, bounds, margins, 2)
        labels[places], margins[places] = assign(points, places, packed, margins[places], 2, bounds), 0

        distances = np.sqrt(naive.squared_distances(points, packed.centers))
        np.testing.assert_array_equal(labels, naive.nearest(points, packed.centers))
        assert (margins.astype(np.float64) / packed.scale <= np.diff(np.sort(distances)[:, :2])[:, 0]).all()
        packed, earlier = repacked(packed, wander(packed.centers, points, rng)), packed


@pytest.mark.usefixtures("screened")
@pytest.mark.parametrize(("growth", "jumps"), [(1.001, 0), (1, 32)])
def test_bounds_spare_most_rows_after_small_moves_or_a_few_long_ones(growth, jumps):
    points, rows, margins = read_only(mixture(4000, 128, 64, 1)), np.arange(4000, dtype=np.int32), np.empty(4000, "f")
    before, store = pack_centers(points[:512] * 0.9 + np.zeros(128), points.dtype), BoundStore(512, 32, 16, Allowance())
    arrays = arrays_of(points, np.full(4000, -1, np.int32))
    arrays.labels[:] = assign(
        points, rows, before, margins, 1, store.follow(before, None, arrays, Suspects(arrays.labels, rows))
    )
    centers = before.centers * growth
    centers[: 16 * jumps : 16] = points[len(points) - jumps :]  # one in each group
    after = repacked(before, centers)
    bounds = store.follow(after, before, arrays, Suspects(arrays.labels, rows))

    assert len(unproven(points, rows, arrays.labels, after, bounds, margins, 1)) < 600


def test_a_sweeper_with_bounds_and_no_points_probes_none():
    sweeper, centers = CpuSweeper(256, 64, Allowance()), np.random.default_rng(0).normal(size=(256, 64))
    arrays = arrays_of(read_only(np.empty((0, 64), np.float32)), np.empty(0, np.int32))

    assert [sweeper.sweep(arrays, centers * growth) for growth in (1, 1.01, 1.02)] == [0, 0, 0]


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
