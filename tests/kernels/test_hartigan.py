"""Hartigan's rule, beside a twin that tries every move and works each error out afresh."""

import numpy as np
import pytest

from evermeans.kernels.hartigan import move_rows
from evermeans.kernels.runtime.arrays import read_only

from support import naive
from support.samples import mixture


@pytest.mark.parametrize("is_spherical", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_it_saves_what_it_says_and_stops_where_no_single_move_gains(seed, is_spherical):
    rng, clusters = np.random.default_rng(seed), 2 + seed
    points = mixture(30, 1 + 4 * seed + is_spherical, clusters, 1, seed)
    points = read_only(naive.unit(points) if is_spherical else points)
    weights, labels = rng.random(30) + 0.1, np.arange(30, dtype=np.int32) % clusters
    means, masses = naive.means(points, weights, labels, clusters), np.bincount(labels, weights)

    error = naive.partition_error(points, weights, labels, is_spherical)
    while saved := move_rows(points, weights, labels, means, masses, is_spherical, row_error=1.0, threads=1):
        error -= saved
        assert naive.partition_error(points, weights, labels, is_spherical) == pytest.approx(error)

    np.testing.assert_allclose(means, naive.means(points, weights, labels, clusters), atol=1e-12)
    for row in range(len(points)):
        for cluster in range(clusters):
            moved = np.where(np.arange(len(points)) == row, cluster, labels)
            assert naive.partition_error(points, weights, moved, is_spherical) > error * (1 - 1e-8)
