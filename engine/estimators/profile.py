"""Works out where the live clusters lie on the report's map, and how each differs from the whole."""

from typing import NamedTuple

import numpy as np

from evermeans.estimators.notebook import largest
from evermeans.increment.snapshot import Snapshot
from evermeans.kernels.nearest.assign import nearest_centers
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, read_only
from evermeans.shard.results import NumberedPoints
from evermeans.solver.radii import own_radii

ONE_AXIS = ""


class Profile(NamedTuple):
    """A profile holds the numbers that the report shows of the live clusters."""

    names: list[str]
    ids: Longs
    sizes: Doubles
    radii: Doubles
    centers: Doubles  # in input units
    contrasts: Doubles  # each centre less the mean of all rows, in standard deviations
    axis_names: tuple[str, str]
    places: Doubles  # of the centres on the map
    map_radii: Doubles
    dots: Doubles  # a sample of the rows on the map; none if the model keeps no rows
    dot_ids: Indices

    @classmethod
    def of(cls, snapshot: Snapshot, sample: NumberedPoints, threads: int) -> "Profile":
        """Return the profile of a model that has clusters, with this sample of its points on the map."""
        ids = np.flatnonzero(snapshot.clustering.masses)
        sizes = snapshot.sizes[ids].astype(float)
        radii = own_radii(snapshot.clustering)[ids]
        centers = snapshot.centers[ids]
        images = snapshot.clustering.centers[ids]
        shares = sizes / sizes.sum()
        projection = snapshot.projection
        labels = np.empty(0, np.int32)
        if len(sample.points):
            labels = nearest_centers(read_only(sample.points), snapshot.packed_for(sample.points.dtype), threads)
        points = sample.points.astype(np.float64)
        width = images.shape[1]
        offsets = centers - shares @ centers

        # Without rows, each cluster is taken to be round.
        within = (shares @ radii**2) / width * (projection.scales**2 if projection else 1)
        if len(points):
            inputs = projection.invert(points) if projection else points
            within = np.average((inputs - snapshot.centers[labels]) ** 2, axis=0, weights=sample.weights)
        deviations = np.sqrt(within + shares @ offsets**2)
        contrasts = np.divide(offsets, deviations, np.zeros_like(offsets), where=deviations > 0)

        names = [name if snapshot.columns.names else f"column {name}" for name in snapshot.columns.feature_names]
        origin = np.zeros(width)
        axes = np.eye(width, 2)
        axis_names = (*names, ONE_AXIS)[:2]
        if width > 2 or projection:
            origin = shares @ images
            axis_names = ("first principal direction", "second" if width > 1 else ONE_AXIS)
            spread = (images - origin) * np.sqrt(shares)[:, None]
            if len(ids) < 3 and len(points):  # the centres alone do not span a plane
                spread = points[:500] - origin
            found = np.linalg.svd(spread, full_matrices=False)[2][:2].T
            axes = np.pad(found, ((0, 0), (0, 2 - found.shape[1])))
        map_radii = radii * np.sqrt(min(2 / width, 1))
        on_map = (images - origin) @ axes, map_radii, (points - origin) @ axes, labels
        return cls(names, ids, sizes, radii, centers, contrasts, (axis_names[0], axis_names[1]), *on_map)

    def largest(self, count: int) -> Longs:
        """Return the places of the `count` largest among the live clusters, in order of id."""
        return largest(self.sizes, count)


def chances_for_map(masses: Doubles, size: int) -> Doubles:
    """Return each cluster's chance for a unit of weight, in a sample of about that size.

    Half go by weight, and half evenly among the clusters, so that small ones show.
    """
    evenly = np.divide(1 / np.count_nonzero(masses), masses, np.zeros(len(masses)), where=masses > 0)
    return np.asarray((evenly + 1 / masses.sum()) * size / 2)
