"""The map from input units to feature space, by `scale` and `pca`, and the running statistics that it comes from."""

from collections.abc import Iterable
from numbers import Integral
from typing import NamedTuple

import numpy as np

from evermeans.errors import InputError, ParameterError
from evermeans.kernels.arrays import Doubles, Points, read_only
from evermeans.kernels.linear import add_products, project
from evermeans.kernels.sphere import unit_rows
from evermeans.kernels.survey import survey
from evermeans.parameters import LARGEST_VALUE, MOST_PCA_COLUMNS


class Projection(NamedTuple):
    mean: Doubles
    scales: Doubles
    axes: Doubles | None  # (columns, components), each of unit length; None without PCA
    is_spherical: bool  # images are brought to unit length
    remainder: Doubles | float = 0.0  # how far the rows' mean has since moved, square to the axes

    @property
    def width(self) -> int:
        return len(self.mean if self.axes is None else self.axes[0])

    @property
    def matrix(self) -> Doubles:
        assert self.axes is not None
        return self.axes / self.scales[:, None]

    def apply(self, points: Points, threads: int) -> Points:
        with np.errstate(over="ignore"):
            is_plain = self.axes is None
            images = (
                (points - self.mean) / self.scales if is_plain else project(points, self.mean, self.matrix, threads)
            )
        if not survey(images).largest <= LARGEST_VALUE:
            raise InputError(f"a row is beyond ±{LARGEST_VALUE:g} once scaled, so far is it from the rows before it.")
        return read_only(unit_rows(images, threads) if self.is_spherical else images)

    def invert(self, centers: Doubles) -> Doubles:
        if self.axes is not None:
            centers = project(read_only(centers), np.zeros(self.width), self.axes.T.copy(), threads=1)
        return centers * self.scales + self.mean + self.remainder

    def following(self, mean: Doubles) -> "Projection":
        """The same images, mapped back to where the rows now lie."""
        if self.axes is None:
            return self
        unmoved = self._replace(remainder=0.0)
        image = project(read_only(mean[None]), self.mean, self.matrix, threads=1)
        return self._replace(remainder=mean - unmoved.invert(image)[0])


class Spread(NamedTuple):
    """Weighted sums about one of the rows, so that a constant column has a variance of exactly 0."""

    weight: float
    origin: Doubles
    sums: Doubles
    squares: Doubles
    products: Doubles  # empty without PCA

    @classmethod
    def of_nothing(cls, width: int, has_pca: bool) -> "Spread":
        if has_pca and width > MOST_PCA_COLUMNS:
            raise ParameterError(f"pca takes at most {MOST_PCA_COLUMNS:,} columns, and there are {width:,}.")
        return cls(0.0, np.zeros(width), np.zeros(width), np.zeros(width), np.zeros((width * has_pca, width)))

    def extended(self, parts: Iterable[tuple[Points, Doubles]]) -> "Spread":
        weight, origin = self.weight, self.origin
        sums, squares, products = self.sums.copy(), self.squares.copy(), self.products.copy()
        for points, weights in parts:
            if not weight:
                origin = points[weights.argmax() if len(weights) else 0].astype(np.float64)
            add_products(points, weights, origin, sums, squares, products)
            weight += float(weights.sum()) if len(weights) else len(points)
        return Spread(weight, origin, sums, squares, products)

    def joined(self, other: "Spread") -> "Spread":
        if not (self.weight and other.weight):
            return self if self.weight else other
        shift = other.origin - self.origin
        moved = other.sums + other.weight * shift  # its sums about our origin
        products = self.products + other.products
        if len(products):
            products += np.outer(shift, moved) + np.outer(other.sums, shift)
        squares = self.squares + other.squares + shift * (moved + other.sums)
        return Spread(self.weight + other.weight, self.origin, self.sums + moved, squares, products)

    def projection(self, scale: bool, pca: float | None, is_spherical: bool) -> Projection:
        if not self.weight:
            return self._replace(weight=1.0).projection(scale, pca, is_spherical)
        deviations = np.sqrt(self._variances())
        scales = np.where(deviations > 0, deviations, 1) if scale else np.ones_like(deviations)
        mean = self.origin + self.sums / self.weight
        if pca is None:
            return Projection(mean, scales, None, is_spherical)
        variances, axes = np.linalg.eigh(self._covariance() / scales / scales[:, None])
        kept = np.cumsum(np.maximum(variances[::-1], 0))
        count = int(pca) if isinstance(pca, Integral) else 1 + int(np.searchsorted(kept, pca * kept[-1]))
        return Projection(mean, scales, axes[:, ::-1][:, :count].copy(), is_spherical)

    def distortion(self, old: Projection, new: Projection) -> float:
        """How much the rows' inner products differ between two maps, as a share of their size under the new one."""
        with np.errstate(all="ignore"):
            if old.axes is None:
                variances = self._variances()
                change, size = variances / old.scales**2 - variances / new.scales**2, variances / new.scales**2
                return float(np.sqrt((change**2).sum() / (size**2).sum())) if variances.any() else 0.0
            both = np.hstack([old.matrix, new.matrix])
            gram = _product(both.T, _product(self._covariance(), both))
            if not gram.any():
                return 0.0
            gram, split = (gram / np.abs(gram).max()) ** 2, old.width
            size = gram[split:, split:].sum()
            return float(np.sqrt(max(gram[:split, :split].sum() - 2 * gram[:split, split:].sum() + size, 0) / size))

    def _variances(self) -> Doubles:
        return np.maximum(self.squares / self.weight - (self.sums / self.weight) ** 2, 0)

    def _covariance(self) -> Doubles:
        lower, shift = np.tril(self.products) / self.weight, self.sums / self.weight
        return lower + np.tril(lower, -1).T - np.outer(shift, shift)


def _product(left: Doubles, right: Doubles) -> Doubles:
    """A matrix product whose bits, unlike a BLAS's, do not depend on its threads."""
    return project(read_only(np.ascontiguousarray(left)), np.zeros(len(right)), right, threads=1)
