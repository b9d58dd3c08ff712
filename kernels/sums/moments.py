"""Keeps each cluster's exact mass, sums and squares, and gives the means and scatters that follow from them.

Every figure that comes out is the exact value, rounded once. Kernels work it out to about 100 bits, and
exact arithmetic in Python takes the rare one that falls too near a rounding boundary to call.
"""

import math

import numpy as np

from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Bytes, Doubles, Indices, Longs, aligned_zeros
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.kernels.runtime.lazy_rows import Weighted
from evermeans.kernels.runtime.simd import Vector
from evermeans.kernels.runtime.threads import run_chunks
from evermeans.kernels.sums import limbs
from evermeans.kernels.sums.accumulate import (
    SQUARE_LIMBS,
    STALE_MEAN,
    STALE_SCATTER,
    SUM_LIMBS,
    Digits,
    Tops,
    move_points,
)
from evermeans.kernels.sums.limbs import LANES, LimbTable
from evermeans.kernels.sums.moves import moves_in_steps
from evermeans.kernels.sums.value_range import ValueRange

NEAR_UNDERFLOW = 2.0**-900


class Moments:
    """Keeps exact running totals for `clusters` clusters of points with `width` columns."""

    def __init__(self, clusters: int, width: int) -> None:
        self.tables = [
            LimbTable.zeros(clusters, 1, 1),  # of w
            LimbTable.zeros(clusters, width, SUM_LIMBS),  # of w·x
            LimbTable.zeros(clusters, LANES, SQUARE_LIMBS),  # of w·x²
        ]
        self.value_high = limbs.LOWEST  # every value is below 2 to this power
        self.ranges: tuple[ValueRange, ValueRange] | None = None  # of the values and weights that it has room for
        self._stale = np.zeros(clusters, np.uint8)
        self._masses = np.zeros(clusters)
        self._means = np.full((clusters, width), np.nan)
        self._scatters = np.zeros(clusters)
        self._found: tuple[Doubles, Doubles, int] | None = None  # what `means` gave, until a point moves

    @property
    def nbytes(self) -> int:
        """Return the bytes that the tables and the means take."""
        masses, sums, squares = self.tables
        return self._means.nbytes + masses.digits.nbytes + sums.digits.nbytes + squares.digits.nbytes

    def cover(self, values: ValueRange, weights: ValueRange) -> None:
        """Make room for points like these. Call it before any of them is moved in."""
        if self.ranges:
            values, weights = self.ranges[0].joined(values), self.ranges[1].joined(weights)
        if (values, weights) == self.ranges:
            return
        value_high, value_low = _exponents(values)
        weight_high, weight_low = _exponents(weights)
        self.value_high = max(self.value_high, value_high)
        for power, table in enumerate(self.tables):
            table.cover(weight_high + power * value_high, weight_low + power * value_low)
        self.ranges = values, weights

    def cover_scatters(self, scatters: ValueRange) -> None:
        """Make room for scatters in this range. Call it before any point that has one is moved in."""
        self.tables[2].cover(*_exponents(scatters))

    def move(self, weighted: Weighted, rows: Indices, old: Indices, new: Indices, threads: int) -> None:
        """Move those rows out of clusters `old` and into `new`. A negative label is no cluster."""
        tops = self._tops()
        self._found = None
        least_rows = 32 * len(self._stale)  # a chunk's own tables must be worth clearing and adding up

        def move_part(part: slice) -> Digits:
            digits = self._digits()
            if part.start and threads > 1:
                digits = tuple(aligned_zeros(table.shape, np.int64) for table in digits)
            for floats, moves in moves_in_steps(weighted, rows[part], old[part], new[part], len(self._stale)):
                move_points(*floats, *moves, digits, tops, self.value_high, self._stale)
            return digits

        for digits in run_chunks(move_part, len(rows), 6 + weighted.points.shape[1] / 2, threads, least_rows):
            for table, change in zip(self.tables, digits, strict=True):
                if change is not table.digits:
                    table.digits += change

    def joined(self, other: "Moments") -> "Moments":
        """Add the other's points to these totals, in place, and return this object."""
        self.add_tables(other.tables)
        self.value_high = max(self.value_high, other.value_high)
        return self

    def add_tables(self, tables: list[LimbTable]) -> None:
        """Add the `tables` of other moments to these totals, without making room for their points to move."""
        for table, theirs in zip(self.tables, tables, strict=True):
            table.add(theirs)
        self._found = None
        self._stale[:] = STALE_MEAN | STALE_SCATTER

    def means(self) -> tuple[Doubles, Doubles, int]:
        """Return the masses (k,), the means (k, d), and the number of clusters without mass, whose means are NaN.

        Callers share the arrays until a point moves.
        """
        if self._found is None:
            mass, sums, _ = self.tables
            empty, unsure = _update_means(
                mass.digits, sums.digits, mass.top, sums.top, self._stale, self._masses, self._means
            )
            if unsure:
                for cluster in np.flatnonzero(self._stale & STALE_MEAN):
                    self._mean_from_integers(int(cluster))
            self._found = self._masses.copy(), self._means.copy(), empty
        return self._found

    def scatters(self) -> Doubles:
        """Return each cluster's weighted sum of squared distances to its mean."""
        self.means()
        digits = self._digits()
        tops = self._tops()
        if _update_scatters(digits, tops, self._stale, self._means, self._scatters):
            for cluster in np.flatnonzero(self._stale).tolist():
                terms = _scatter_terms(digits, tops, self._means, cluster)
                self._scatters[cluster] = max(math.fsum(terms[terms != 0].tolist()), 0.0)
                self._stale[cluster] = 0
        return self._scatters.copy()

    def exact_sums(self, cluster: int) -> tuple[list[int], int]:
        """Return each column's weighted sum as a whole number, and the exponent of the power of two that they count."""
        return self.tables[1].exact(cluster, range(len(self._means[0])))[0], self.tables[1].bottom

    def _digits(self) -> Digits:
        masses, sums, squares = self.tables
        return masses.digits, sums.digits, squares.digits

    def _tops(self) -> Tops:
        masses, sums, squares = self.tables
        return masses.top, sums.top, squares.top

    def _mean_from_integers(self, cluster: int) -> None:
        """Work out a cluster's mass exactly, and those columns of its mean that the kernel left as NaN."""
        columns = np.isnan(self._means[cluster]).nonzero()[0].tolist()
        (mass,), mass_unit = self.tables[0].exact(cluster, [0])
        sums, unit = self.tables[1].exact(cluster, columns)
        self._masses[cluster] = mass * mass_unit
        over, under = (unit / (mass * mass_unit)).as_integer_ratio()
        self._means[cluster, columns] = [total * over / under for total in sums]
        self._stale[cluster] = STALE_SCATTER


def _exponents(numbers: ValueRange) -> tuple[int, int]:
    return (math.frexp(numbers.largest)[1], math.frexp(numbers.finest)[1] - 1) if numbers.largest else (0, 0)


@inline
def _round_once(high: Vector, low: Vector, doubt: Vector) -> Vector:
    """Return high + low, or NaN where an error of up to `doubt` could change that."""
    upper = high + (low + doubt)
    return simd.where(upper == high + (low - doubt), upper, np.nan)


@kernel
def _update_means(
    mass_digits: Longs, sums: Longs, mass_top: int, sum_top: int, stale: Bytes, masses: Doubles, means: Doubles
) -> tuple[int, bool]:
    """Write the stale clusters' `masses` and `means`.

    Return the number of clusters without mass, and whether any is still stale.
    """
    mass_unit = math.ldexp(1.0, mass_top)
    sum_unit = math.ldexp(1.0, sum_top)
    width = means.shape[1]
    empty = 0
    any_unsure = False
    for cluster in range(len(stale)):
        if stale[cluster] & STALE_MEAN:
            limbs.carry(mass_digits, cluster)
            limbs.carry(sums, cluster)
            mass, mass_low = limbs.approximate(mass_digits, cluster, 0, mass_unit)
            masses[cluster] = simd.lane(_round_once(mass, mass_low, mass * 2.0**-90), 0)
            unsure = math.isnan(masses[cluster])
            for column in range(0, width, LANES):
                high, low = limbs.approximate(sums, cluster, column, sum_unit)
                quotient = high / mass
                remainder = simd.fused_multiply_add(0.0 - quotient, mass, high) + (low - quotient * mass_low)
                mean = _round_once(quotient, remainder / mass, simd.absolute(quotient) * 2.0**-90)
                tiny = (simd.absolute(high) < NEAR_UNDERFLOW) | (simd.absolute(quotient) < NEAR_UNDERFLOW)
                mean = simd.where(tiny & (high != 0), np.nan, mean)
                unsure |= simd.lane_bits(mean == mean) != 2**LANES - 1
                simd.store_first(means, (cluster, column), width - column, simd.where(mass > 0, mean, np.nan))
            if unsure and masses[cluster] != 0:
                any_unsure = True
            else:
                stale[cluster] = STALE_SCATTER
        empty += masses[cluster] == 0
    return empty, any_unsure


@kernel
def _update_scatters(digits: Digits, tops: Tops, stale: Bytes, means: Doubles, scatters: Doubles) -> bool:
    """Write Σwx² + Σc·(Wc - 2Σwx) to `scatters` for each stale cluster, and return whether any is still stale."""
    masses, sums, squares = digits
    mass_top, sum_top, square_top = tops
    mass_unit = math.ldexp(1.0, mass_top)
    sum_unit = math.ldexp(1.0, sum_top)
    width = means.shape[1]
    any_unsure = False
    for cluster in range(len(stale)):
        if not stale[cluster]:
            continue
        if math.isnan(means[cluster, 0]):
            scatters[cluster] = 0.0
            stale[cluster] = 0
            continue
        limbs.carry(squares, cluster)
        mass = limbs.approximate(masses, cluster, 0, mass_unit)
        raw = limbs.approximate(squares, cluster, 0, math.ldexp(1.0, square_top))
        centered = raw
        for column in range(0, width, LANES):
            mean = simd.load_first(means, (cluster, column), width - column, LANES)
            high, low = limbs.approximate(sums, cluster, column, sum_unit)
            factor = limbs.add_pairs(limbs.scale_pair(mass, mean), (high * -2.0, low * -2.0))
            centered = limbs.add_pairs(centered, limbs.scale_pair(factor, mean))
        total = simd.splat(0.0, LANES), simd.splat(0.0, LANES)
        size = 0.0
        for lane in range(LANES):
            part = simd.splat(simd.lane(centered[0], lane), LANES), simd.splat(simd.lane(centered[1], lane), LANES)
            total = limbs.add_pairs(total, part)
            size += simd.lane(raw[0], lane)
        doubt = simd.splat(size * (width + 256) * 2.0**-102 + NEAR_UNDERFLOW, LANES)
        scatter = simd.lane(_round_once(total[0], total[1], doubt), 0)
        if math.isnan(scatter):
            any_unsure = True
        else:
            scatters[cluster] = scatter
            stale[cluster] = 0
    return any_unsure


@kernel
def _scatter_terms(digits: Digits, tops: Tops, means: Doubles, cluster: int) -> Doubles:
    """Return numbers that add up to exactly what `_update_scatters` rounds."""
    masses, sums, squares = digits
    mass_top, sum_top, square_top = tops
    width = means.shape[1]
    count = 0
    terms = np.empty(LANES * squares.shape[1] + sums.shape[2] * (2 * sums.shape[1] + 4 * masses.shape[1]))
    for limb in range(squares.shape[1]):
        simd.store(terms, count, limbs.value(squares, cluster, limb, 0, square_top))
        count += LANES
    for column in range(0, width, LANES):
        mean = simd.load_first(means, (cluster, column), width - column, LANES)
        for limb in range(sums.shape[1]):
            count = _add_product(terms, count, limbs.value(sums, cluster, limb, column, sum_top) * -2.0, mean)
        for limb in range(masses.shape[1]):
            for part in limbs.exact_product(limbs.value(masses, cluster, limb, 0, mass_top), mean):
                count = _add_product(terms, count, part, mean)
    return terms


@inline
def _add_product(terms: Doubles, count: int, left: Vector, right: Vector) -> int:
    high, low = limbs.exact_product(left, right)
    simd.store(terms, count, high)
    simd.store(terms, count + LANES, low)
    return count + 2 * LANES
