"""The exact sums, beside sums of fractions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evermeans.data.row_types import kept_rows
from evermeans.kernels.runtime.arrays import WeightedPoints, read_only
from evermeans.kernels.runtime.lazy_rows import WeightedRows
from evermeans.kernels.sums.moments import Moments
from evermeans.kernels.sums.value_range import value_range

from support import naive
from support.samples import SEEDS, mixture, point_sets, weights_for


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=40))
def test_value_range_finds_the_range_and_whether_float32_is_lossless(numbers):
    found = value_range(np.array(numbers))

    fractions = [abs(Fraction(number)) for number in numbers if number]
    assert found.largest == max(map(abs, numbers))
    assert found.finest == min((Fraction(f.numerator & -f.numerator, f.denominator) for f in fractions), default=np.inf)
    with np.errstate(over="ignore"):
        assert found.fits_float32 == (np.array(numbers).astype(np.float32) == np.array(numbers)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_moments_are_exact_over_long_runs_of_one_cluster(dtype):
    found, expected = check_moments((mixture(700, 9, 3, 100) * np.float64(1.1)).astype(dtype), None, 0)
    assert found == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_threads_give_one_threads_sums_of_many_wide_clusters(dtype):
    rng, rows = np.random.default_rng(0), np.arange(70_000, dtype=np.int32)
    weighted = WeightedRows(kept_rows(read_only(mixture(70_000, 70, 3, 9).astype(dtype))), rng.random(70_000))
    labels, found = rng.integers(-1, 1001, size=(2, 70_000), dtype=np.int32), []
    for threads in 1, 7:
        moments = Moments(1003, 70)
        moments.cover(value_range(weighted.points), value_range(weighted.weights))
        moments.move(weighted, rows, np.full_like(rows, -1), labels[0], threads)
        moments.move(weighted, rows, *labels, threads)
        found.append([*moments.means(), moments.scatters()])

    np.testing.assert_equal(*found)
    np.testing.assert_allclose(found[1][0], np.bincount(labels[1] + 1, weighted.weights, 1004)[1:])


def check_moments(points, weights, seed):
    rng, rows = np.random.default_rng(seed), np.arange(len(points), dtype=np.int32)
    first, final = rng.integers(3, size=(2, len(points)), dtype=np.int32)
    given_weights, weights = (np.empty(0), np.ones(len(points))) if weights is None else (weights, weights)
    moments = Moments(4, points.shape[1])
    for part in np.array_split(rows, min(3, len(rows))):  # the limbs grow as they go
        moments.cover(value_range(points[part]), value_range(weights[part]))
        moments.move(WeightedPoints(read_only(points), given_weights), part, np.full_like(part, -1), first[part], 1)
    moments.means()
    moments.move(WeightedPoints(read_only(points), given_weights), rows, first, final, 1)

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
