"""What splits save and joins cost."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from evermeans.kernels.distance import own_distances
from evermeans.kernels.joins import cheapest_merges
from evermeans.kernels.runtime.arrays import read_only
from evermeans.kernels.splits import best_splits
from evermeans.kernels.summaries import by_group

from support import naive
from support.samples import SEEDS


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
