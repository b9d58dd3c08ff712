"""Seeding and sampling draw rows as often as they should."""

import numpy as np
import pytest

from evermeans.kernels.draws import sample_rows
from evermeans.kernels.runtime.arrays import WeightedPoints, read_only
from evermeans.kernels.seeding import GreedySeeder

from support.samples import mixture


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

    rows, weights = sample_rows(
        WeightedPoints(read_only(points)), labels, np.zeros((1, 2)), np.array([0.02]), 0.001, 1, 2
    )

    assert 2000 < len(rows) < 2500
    assert weights.sum() == pytest.approx(100_000, rel=0.06)
    assert weights[rows == 7].tolist() == [1]
