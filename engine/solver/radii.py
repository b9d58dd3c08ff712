"""Measures distances in units of a cluster's radius: the root of its rows' mean squared distance to its centre."""

from typing import NamedTuple

import numpy as np

from evermeans.kernels.distance import own_distances
from evermeans.kernels.nearest.assign import nearest_centers
from evermeans.kernels.nearest.packing import pack_centers
from evermeans.kernels.runtime.arrays import Doubles, Points
from evermeans.solver.lloyd import Clustering

FAR = 4  # radii
LEAST_ROWS, LEAST_SHARE = 10, 0.05  # of a real group: rows, and a share of the mean cluster's mass


def own_radii(clustering: Clustering) -> Doubles:
    """Return each cluster's radius, or 0 where it has no mass."""
    masses = clustering.masses
    return np.sqrt(np.divide(clustering.errors, masses, np.zeros(len(masses)), where=masses > 0))


def typical_radius(clustering: Clustering) -> float:
    """Return the median radius by mass, over the clusters that have one."""
    radii = own_radii(clustering)
    order = np.argsort(radii, kind="stable")
    masses = np.cumsum((clustering.masses * (radii > 0))[order])
    return float(radii[order[np.searchsorted(masses, masses[-1] / 2)]])


def least_group_mass(clustering: Clustering, rows: int) -> float:
    """Return the least mass that a real group has, in a clustering of that many rows."""
    mass = clustering.mass
    mean = mass / int(np.count_nonzero(clustering.masses))
    return min(max(LEAST_ROWS * mass / max(rows, 1), LEAST_SHARE * mean), mean / 2)


class RadiusScorer(NamedTuple):
    """This scores a point by its distance to the nearest centre, in that cluster's radii."""

    centers: Doubles
    radii: Doubles  # the typical one, for a cluster whose rows are all alike

    @classmethod
    def of(cls, clustering: Clustering) -> "RadiusScorer":
        """Return a scorer that goes by all the clusters."""
        radii = own_radii(clustering)
        return cls(clustering.centers, np.where(radii > 0, radii, typical_radius(clustering)))

    @classmethod
    def of_real_clusters(cls, clustering: Clustering, rows: int, share: float) -> "RadiusScorer":
        """Return a scorer that leaves out the clusters that noise has won.

        Those have at most that share of the mass, and are either tiny or very wide.
        """
        centers, radii = cls.of(clustering)
        masses = clustering.masses
        is_odd = (masses < least_group_mass(clustering, rows)) | (radii > FAR * typical_radius(clustering))
        return cls(np.where((is_odd & (masses <= share * masses.sum()))[:, None], np.nan, centers), radii)

    def scores(self, points: Points, threads: int) -> Doubles:
        """Return each point's distance to its nearest centre, in radii."""
        labels = nearest_centers(points, pack_centers(self.centers, points.dtype), threads)
        squared = own_distances(points, labels, self.centers, threads)
        with np.errstate(all="ignore"):
            return np.where(squared == 0, 0, np.sqrt(squared) / self.radii[labels])
