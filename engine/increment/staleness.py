"""Decides whether the feature space is so far behind a fresh one that the clusters could be the worse for it."""

import numpy as np

from evermeans.data.projection import FeatureStats, Projection
from evermeans.kernels.projection import matrix_product
from evermeans.kernels.runtime.arrays import Doubles
from evermeans.solver.lloyd import Clustering

DISTORTION = 0.02  # in what the columns weigh, or in where a unit image is centred
FAR_OFF = 2  # times its scale, which no column may be, however many others there are
MISPLACED = 0.004  # of the squared error: how much centres may add by lying on the old components
TELLING = 0.0005  # of the squared error: below it, components have only turned among directions that are all noise
ROUNDING = 2.0**-40  # of the variance


def is_stale(old: Projection, fresh: Projection, stats: FeatureStats, clustering: Clustering) -> bool:
    """Return whether the old space should go. `stats` are of the rows now, and the clustering is in the old space."""
    with np.errstate(all="ignore"):
        ratios = fresh.scales / old.scales
        if old.width != fresh.width or not (1 / FAR_OFF < ratios.min() <= ratios.max() < FAR_OFF):
            return True
        variances = stats.variances / fresh.scales**2
        if np.sum((variances * (ratios**2 - 1)) ** 2) > DISTORTION**2 * np.sum(variances**2):
            return True
        shift = (fresh.mean - old.mean) / fresh.scales
        if old.is_spherical and np.sum(shift**2) > DISTORTION**2 * variances.sum():
            return True
        return old.axes is not None and bool(variances.any()) and _have_turned(old, fresh, stats, clustering)


def _have_turned(old: Projection, fresh: Projection, stats: FeatureStats, clustering: Clustering) -> bool:
    """Return whether the principal components have turned too far. All of it is in the fresh space's units."""
    assert old.axes is not None
    assert fresh.axes is not None
    covariance = stats.covariance / fresh.scales / fresh.scales[:, None]
    ratios = (fresh.scales / old.scales)[:, None]

    def variance_along(axes: Doubles) -> float:
        return float(np.sum(axes * matrix_product(covariance, axes)))

    total = variance_along(fresh.axes)
    unit = total if old.is_spherical else 1.0  # the squared length, in this space, of a length of 1 in the clusters'
    error = unit * clustering.inertia / clustering.mass + ROUNDING * total
    old_axes = old.axes / ratios
    overlap = matrix_product(old_axes.T, fresh.axes)
    # What a row's fresh image loses if the row is first flattened onto the old components, as a centre is.
    if variance_along(fresh.axes - matrix_product(old.axes * ratios, overlap)) <= MISPLACED * error:
        return False
    live = clustering.masses > 0
    shares = clustering.masses[live, None] / clustering.mass
    centers = clustering.centers[live]
    offsets = matrix_product(
        centers - (shares * centers).sum(axis=0), old_axes.T - matrix_product(overlap, fresh.axes.T)
    )
    return unit * float(np.sum(shares * offsets**2)) + total - variance_along(old.axes) > TELLING * error
