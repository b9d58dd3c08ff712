"""Slow, obvious versions of what the fast paths compute. Nothing here imports evermeans."""

from fractions import Fraction

import numpy as np


def squared_distances(points, centers):
    """Squared differences added in column order, in float64; infinite to a dead centre."""
    total = np.zeros((len(points), len(centers)))
    for column in range(centers.shape[1]):
        total += (points[:, column, None].astype(np.float64) - centers[:, column]) ** 2
    return np.where(np.isnan(total), np.inf, total)


def nearest(points, centers):
    return squared_distances(points, centers).argmin(axis=1)


def means(points, weights, labels, clusters):
    centers = np.full((clusters, points.shape[1]), np.nan)
    for cluster in range(clusters):
        members = [
            (Fraction(w), x)
            for w, x in zip(weights[labels == cluster], points[labels == cluster].tolist(), strict=True)
        ]
        if mass := sum(weight for weight, _ in members):
            for column in range(points.shape[1]):
                centers[cluster, column] = sum(weight * Fraction(point[column]) for weight, point in members) / mass
    return centers


def scatter(points, weights, center):
    rows = zip(weights.tolist(), points.tolist(), strict=True)
    return float(
        sum(Fraction(w) * (Fraction(x) - Fraction(c)) ** 2 for w, row in rows for x, c in zip(row, center, strict=True))
    )


def refill(points, weights, labels, centers):
    """The empty ids, lowest first, take the farthest rows of positive weight, one from each cluster."""
    distances = squared_distances(points, centers)[np.arange(len(points)), labels]
    rows = sorted(
        (row for row in range(len(points)) if weights[row] and distances[row]), key=lambda row: -distances[row]
    )
    donors = {}
    for row in rows:
        donors.setdefault(labels[row], row)
    for cluster, row in zip(np.flatnonzero(np.isnan(centers[:, 0])), donors.values(), strict=False):
        centers[cluster] = points[row]
    return centers


def rounded_like(points, units):
    """The unit rows, each rounded to float32 if that holds its point exactly."""
    with np.errstate(over="ignore"):
        fits = [all(float(np.float32(value)) == value for value in point) for point in points.tolist()]
    return np.where(np.array(fits, bool)[:, None], units.astype(np.float32), units)


def unit(points):
    points = points.astype(np.float64)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def partition_error(points, weights, labels, is_spherical):
    """About each cluster's own mean, at unit length if `is_spherical`."""
    total = 0.0
    for cluster in np.unique(labels):
        rows, own_weights = points[labels == cluster].astype(np.float64), weights[labels == cluster]
        center = np.average(rows, axis=0, weights=own_weights)[None]
        total += own_weights @ ((rows - (unit(center) if is_spherical else center)) ** 2).sum(axis=1)
    return total


def weights_now(stamps, window=None, half_life=None):
    """Which rows are in scope once the latest stamp is now, and what each weighs."""
    ages = stamps.max() - stamps
    in_scope = (ages < (window or np.inf)) & (ages <= 64 * (half_life or np.inf))
    return in_scope, 0.5 ** (ages / (half_life or np.inf))


def ward_costs(centers, masses):
    """The error that each join adds, when the cheapest pair is joined again and again."""
    clusters, costs = list(zip(centers, masses, strict=True)), []
    while len(clusters) > 1:
        cost, one, other = min(
            (((a - b) ** 2).sum() * m * n / (m + n), i, j)
            for i, (a, m) in enumerate(clusters)
            for j, (b, n) in enumerate(clusters[:i])
        )
        (a, m), (b, n) = clusters.pop(one), clusters.pop(other)
        clusters.append(((a * m + b * n) / (m + n), m + n))
        costs.append(cost)
    return costs


class IncrementalKMeans:
    """The published method: assign the new rows, update the means, and reassign all rows until nothing changes."""

    def __init__(self, centers):
        self.centers = np.array(centers, np.float64)
        self.points, self.weights = np.empty((0, self.centers.shape[1])), np.empty(0)

    def partial_fit(self, points, weights=None):
        self.points = np.vstack([self.points, points])
        self.weights = np.append(self.weights, np.ones(len(points)) if weights is None else weights)
        self.iterations = 0
        while True:
            self.labels = nearest(self.points, self.centers)
            self.iterations += 1
            updated = means(self.points, self.weights, self.labels, len(self.centers))
            updated = refill(self.points, self.weights, self.labels, updated)
            if np.array_equal(updated, self.centers, equal_nan=True):
                return
            self.centers = updated
