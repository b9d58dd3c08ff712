"""Each row's few nearest centres, beside a sort of all the naive distances."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evermeans.kernels.nearest.packing import pack_centers
from evermeans.kernels.nearest.several import nearest_several
from evermeans.kernels.runtime.arrays import read_only

from support import naive
from support.samples import SEEDS, mixture, point_sets, some_centers


def check_ranking(points, centers, count):
    squared = np.c_[naive.squared_distances(points, centers), np.full((len(points), count), np.inf)]
    order = squared.argsort(axis=1, kind="stable")[:, :count]
    distances = np.take_along_axis(squared, order, axis=1)
    packed = pack_centers(centers, points.dtype)
    for rows in slice(None), slice(2):  # in tiles, and one at a time
        labels, found = nearest_several(read_only(points[rows]), packed, count, 2)
        np.testing.assert_array_equal(labels, np.where(distances < np.inf, order, -1)[rows])
        np.testing.assert_array_equal(found, distances[rows])


@given(point_sets(st.integers(1, 150), st.integers(1, 90)), st.integers(1, 200), st.integers(1, 20), SEEDS)
def test_the_order_and_the_distances_are_the_naive_ones(points, clusters, count, seed):
    check_ranking(points, some_centers(points, clusters, seed), count)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_many_wide_rows_and_centres_of_another_size(scale):
    points = mixture(1500, 130, 30, 0.3)
    check_ranking(points, some_centers(points, 300, 0) * scale, 8)


def test_a_row_that_is_not_finite_gets_no_centre():
    points = mixture(100, 40, 5, 1)
    packed = pack_centers(points[:90].astype(np.float64), points.dtype)
    points[[1, 50], 3] = np.nan, np.inf
    for rows in points, points[:2]:
        labels = nearest_several(read_only(rows), packed, 3, 1)[0]
        assert np.flatnonzero((labels < 0).any(axis=1)).tolist() == [1, 50][: 1 + (len(rows) > 2)]
