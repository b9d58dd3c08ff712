"""Defines the map from input units to feature space, by `scale` and `pca`, and the statistics that it comes from."""

from collections.abc import Iterable
from numbers import Integral
from typing import NamedTuple

import numpy as np

from evermeans.errors import InputError, ParameterError
from evermeans.kernels.projection import add_products, matrix_product, project
from evermeans.kernels.runtime.arrays import Doubles, Points, WeightedPoints, read_only
from evermeans.kernels.sphere import unit_rows
from evermeans.kernels.sums.value_range import value_range
from evermeans.parameters import LARGEST_VALUE, MOST_PCA_COLUMNS


class Projection(NamedTuple):
    """A projection maps rows in input units to their images in feature space, and centres back again."""

    mean: Doubles
    scales: Doubles
    axes: Doubles | None  # (columns, components), each of unit length; None without PCA
    is_spherical: bool  # images are brought to unit length
    remainder: Doubles | float = 0.0  # how far the rows' mean has since moved, square to the axes

    @property
    def width(self) -> int:
        """Return how many columns the feature space has."""
        return len(self.mean if self.axes is None else self.axes[0])

    @property
    def matrix(self) -> Doubles:
        """Return the matrix that scales centred rows and takes their principal components."""
        assert self.axes is not None
        return self.axes / self.scales[:, None]

    def apply(self, points: Points, threads: int) -> Points:
        """Return the images of these rows, or raise an InputError if one is too large."""
        with np.errstate(over="ignore"):
            is_plain = self.axes is None
            images = (
                (points - self.mean) / self.scales if is_plain else project(points, self.mean, self.matrix, threads)
            )
        if not value_range(images).largest <= LARGEST_VALUE:
            raise InputError(f"a row is beyond ±{LARGEST_VALUE:g} once scaled, so far is it from the rows before it.")
        return read_only(unit_rows(images, threads) if self.is_spherical else images)

    def invert(self, centers: Doubles) -> Doubles:
        """Return these centres in input units."""
        if self.axes is not None:
            centers = project(read_only(centers), np.zeros(self.width), self.axes.T.copy(), threads=1)
        return centers * self.scales + self.mean + self.remainder

    def following(self, mean: Doubles) -> "Projection":
        """Return a projection that gives the same images, and maps them back to where the rows' mean now lies."""
        if self.axes is None:
            return self
        unmoved = self._replace(remainder=0.0)
        image = project(read_only(mean[None]), self.mean, self.matrix, threads=1)
        return self._replace(remainder=mean - unmoved.invert(image)[0])


class Within(NamedTuple):
    """These are the sums of squares and products of rows about their summaries' means, for each unit of scatter.

    A summary keeps only its scatter, in feature space. This tells what that is in any other space, on the whole.
    """

    squares: Doubles
    products: Doubles  # empty without PCA

    @classmethod
    def of(cls, hidden: "FeatureStats", scatter: float) -> "Within | None":
        """Return the hidden sums for each unit of that scatter, or None if it is too small to divide by."""
        if not scatter > 0:
            return None
        with np.errstate(over="ignore"):
            within = cls(hidden.squares, hidden.products).over(scatter)
        return within if all(np.isfinite(sums).all() for sums in within) else None

    def over(self, divisor: float) -> "Within":
        """Return the sums divided by that number."""
        return Within(self.squares / divisor, self.products / divisor)

    def size_under(self, projection: Projection) -> float:
        """Return what a unit of scatter comes to in that feature space."""
        if projection.axes is None:
            return float(np.sum(self.squares / projection.scales**2))
        return max(float(np.sum(projection.matrix * matrix_product(_mirrored(self.products), projection.matrix))), 0.0)


class FeatureStats(NamedTuple):
    """These are weighted sums about a place among the rows, so that a constant column has a variance of exactly 0."""

    weight: float
    origin: Doubles
    sums: Doubles
    squares: Doubles
    products: Doubles  # the lower triangle; empty without PCA
    scatter: float = 0.0  # of the summaries among the points, in feature space

    @classmethod
    def of_nothing(cls, width: int, has_pca: bool) -> "FeatureStats":
        """Return the sums of no rows. They take their origin from the first rows that they get."""
        if has_pca and width > MOST_PCA_COLUMNS:
            raise ParameterError(f"pca takes at most {MOST_PCA_COLUMNS:,} columns, and there are {width:,}.")
        return cls(0.0, np.full(width, np.nan), np.zeros(width), np.zeros(width), np.zeros((width * has_pca, width)))

    def emptied(self) -> "FeatureStats":
        """Return the sums of no rows, about the same origin."""
        width = len(self.origin)
        return FeatureStats(0.0, self.origin, np.zeros(width), np.zeros(width), np.zeros(self.products.shape))

    def extended(self, parts: Iterable[WeightedPoints], sign: int = 1) -> "FeatureStats":
        """Return the sums with these points added or, under a sign of -1, taken out."""
        weight = self.weight
        origin = self.origin
        scatter = self.scatter
        sums, squares, products = self.sums.copy(), self.squares.copy(), self.products.copy()
        for points, weights, scatters in parts:
            if np.isnan(origin[0]):
                if len(weights) and not weights.any():
                    continue
                origin = points[weights.argmax() if len(weights) else 0].astype(np.float64)
            if sign < 0:
                weights = -weights if len(weights) else np.full(len(points), -1.0)
            add_products(points, weights, origin, sums, squares, products)
            weight += float(weights.sum()) if len(weights) else len(points)
            scatter += sign * float(scatters.sum()) if len(scatters) else 0
        return FeatureStats(weight, origin, sums, squares, products, scatter)

    def plus(self, other: "FeatureStats") -> "FeatureStats":
        """Return the total of these sums and others that have the same origin."""
        sums = self.sums + other.sums, self.squares + other.squares, self.products + other.products
        return FeatureStats(self.weight + other.weight, self.origin, *sums, self.scatter + other.scatter)

    def joined(self, other: "FeatureStats") -> "FeatureStats":
        """Return the total of these sums and others that may have another origin."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        return self.plus(other.about(self.origin))

    def about_mean(self) -> "FeatureStats":
        """Return the same sums with the rows' mean as their origin."""
        return self.about(self.origin + self.sums / self.weight) if self.weight else self._replace(origin=0 * self.sums)

    def with_hidden(self, within: Within | None) -> "FeatureStats":
        """Return the sums of the rows that the points stand for, by adding what the summaries hide."""
        if not (within and self.scatter > 0):
            return self
        squares, products = self.squares + self.scatter * within.squares, self.products + self.scatter * within.products
        return self._replace(squares=squares, products=products, scatter=0.0)

    def mean_squares(self, within: Within | None) -> Doubles:
        """Return each column's mean square about the origin, over the rows that the points stand for."""
        return (self.squares + max(self.scatter, 0) * within.squares if within else self.squares) / (self.weight or 1)

    @property
    def sizes(self) -> Doubles:
        """Return each column's sum of squares about its mean, and then the weight."""
        return np.append(self.variances * self.weight, self.weight)

    @property
    def variances(self) -> Doubles:
        """Return each column's variance."""
        weight = self.weight or 1
        return np.maximum(self.squares / weight - (self.sums / weight) ** 2, 0)

    @property
    def covariance(self) -> Doubles:
        """Return the columns' covariance matrix. Its sums are kept only under PCA."""
        weight = self.weight or 1
        return _mirrored(self.products) / weight - np.outer(self.sums / weight, self.sums / weight)

    def projection(self, scale: bool, pca: float | None, is_spherical: bool) -> Projection:
        """Return the projection that a fresh fit on these rows would use."""
        deviations = np.sqrt(self.variances)
        scales = np.where(deviations > 0, deviations, 1) if scale else np.ones_like(deviations)
        mean = self.origin + self.sums / (self.weight or 1)
        axes = None
        if pca is not None:
            variances, axes = np.linalg.eigh(self.covariance / scales / scales[:, None])
            kept = np.cumsum(np.maximum(variances[::-1], 0))
            count = int(pca) if isinstance(pca, Integral) else 1 + int(np.searchsorted(kept, pca * kept[-1]))
            axes = axes[:, ::-1][:, :count].copy()
        if deviations.any() or is_spherical:
            return Projection(mean, scales, axes, is_spherical)
        # The mean of rows that are all alike is one of them, and must not stay in a state once that is removed.
        return Projection(0 * mean, scales, axes, is_spherical).following(mean)

    def about(self, origin: Doubles) -> "FeatureStats":
        """Return the same sums about another origin."""
        shift = self.origin - origin
        sums = self.sums + self.weight * shift
        products = self.products
        if len(products):
            products = products + np.outer(shift, sums) + np.outer(self.sums, shift)
        return FeatureStats(
            self.weight, origin, sums, self.squares + shift * (sums + self.sums), products, self.scatter
        )


def _mirrored(lower: Doubles) -> Doubles:
    return np.tril(lower) + np.tril(lower, -1).T
