"""The weighted update: each cluster's exact mass, sums and squares, and the means and scatters they give.

Every figure that comes out is the exact value, rounded once. Kernels work it out to about 100 bits, and
exact arithmetic in Python takes the rare one that falls too near a rounding boundary to call.
"""

import math

import numpy as np

from evermeans.kernels import limbs, simd
from evermeans.kernels.arrays import Bytes, Cloud, Doubles, Indices, Longs, Points
from evermeans.kernels.jit import inline, kernel
from evermeans.kernels.limbs import LANES, LimbTable
from evermeans.kernels.simd import Vector
from evermeans.kernels.survey import Survey
from evermeans.kernels.threads import run_chunks

STALE_MEAN, STALE_SCATTER = 1, 2
NEAR_UNDERFLOW = 2.0**-900


class Moments:
    """Running totals for `clusters` clusters of points with `width` columns."""

    def __init__(self, clusters: int, width: int) -> None:
        self._tables = [
            LimbTable.zeros(clusters, *shape) for shape in ((1, 1), (width, 2), (LANES, 4))
        ]  # of w, wx, wx²
        self._stale = np.zeros(clusters, np.uint8)
        self._masses = np.zeros(clusters)
        self._means = np.full((clusters, width), np.nan)
        self._scatters = np.zeros(clusters)
        self._value_high = limbs.LOWEST  # every value is below 2 to this power
        self._found: tuple[Doubles, Doubles, int] | None = None  # what `means` gave, until a point moves

    @property
    def nbytes(self) -> int:
        masses, sums, squares = self._tables
        return self._means.nbytes + masses.digits.nbytes + sums.digits.nbytes + squares.digits.nbytes

    def cover(self, values: Survey, weights: Survey) -> None:
        """Make room for points like these. Call it before any of them is moved in."""
        (value_high, value_low), (weight_high, weight_low) = _exponents(values), _exponents(weights)
        self._value_high = max(self._value_high, value_high)
        for power, table in enumerate(self._tables):
            table.cover(weight_high + power * value_high, weight_low + power * value_low)

    def cover_scatters(self, scatters: Survey) -> None:
        self._tables[2].cover(*_exponents(scatters))

    def move(self, cloud: Cloud, rows: Indices, old: Indices, new: Indices, threads: int) -> None:
        """Move those rows out of clusters `old` and into `new`. A negative label is no cluster."""
        tops, self._found = self._tops(), None
        least_rows = 32 * len(self._stale)  # a chunk's own tables must be worth clearing and adding up

        def move_part(part: slice) -> list[Longs]:
            digits = [table.digits for table in self._tables]
            if part.start and threads > 1:
                digits = [limbs.aligned_zeros(table.shape) for table in digits]
            masses, sums, squares = digits
            _move(*cloud, rows[part], old[part], new[part], masses, sums, squares, *tops, self._value_high, self._stale)
            return digits

        for digits in run_chunks(move_part, len(rows), 3 + cloud.points.shape[1] / 3, threads, least_rows):
            for table, change in zip(self._tables, digits, strict=True):
                if change is not table.digits:
                    table.digits += change

    def means(self) -> tuple[Doubles, Doubles, int]:
        """Each cluster's mass and mean (NaN without mass), and how many have no mass. The arrays are shared."""
        if self._found is None:
            mass, sums, _ = self._tables
            empty, unsure = _update_means(
                mass.digits, sums.digits, mass.top, sums.top, self._stale, self._masses, self._means
            )
            if unsure:
                for cluster in np.flatnonzero(self._stale & STALE_MEAN):
                    self._mean_from_integers(int(cluster))
            self._found = self._masses.copy(), self._means.copy(), empty
        return self._found

    def scatters(self) -> Doubles:
        """Each cluster's weighted sum of squared distances to its mean."""
        self.means()
        masses, sums, squares = [table.digits for table in self._tables]
        if _update_scatters(masses, sums, squares, *self._tops(), self._stale, self._means, self._scatters):
            for cluster in np.flatnonzero(self._stale).tolist():
                terms = _scatter_terms(masses, sums, squares, *self._tops(), self._means, cluster)
                self._scatters[cluster], self._stale[cluster] = max(math.fsum(terms.tolist()), 0.0), 0
        return self._scatters.copy()

    def exact_sums(self, cluster: int) -> tuple[list[int], int]:
        """Each column's weighted sum, as a whole number times the power of two whose exponent comes with them."""
        return self._tables[1].exact(cluster)[0][: len(self._means[0])], self._tables[1].bottom

    def _tops(self) -> tuple[int, int, int]:
        masses, sums, squares = self._tables
        return masses.top, sums.top, squares.top

    def _mean_from_integers(self, cluster: int) -> None:
        (masses, mass_unit), (sums, unit) = self._tables[0].exact(cluster), self._tables[1].exact(cluster)
        self._masses[cluster] = masses[0] * mass_unit
        over, under = (unit / (masses[0] * mass_unit)).as_integer_ratio()
        self._means[cluster] = [total * over / under for total in sums[: self._means.shape[1]]]
        self._stale[cluster] = STALE_SCATTER


def _exponents(numbers: Survey) -> tuple[int, int]:
    return (math.frexp(numbers.largest)[1], math.frexp(numbers.finest)[1] - 1) if numbers.largest else (0, 0)


@inline
def _add_row(
    points: Points,
    row: int,
    weight: float,
    cluster: int,
    sums: Longs,
    squares: Longs,
    rounders: tuple[float, float],
    light: tuple[float, float],
) -> None:
    """The limbs that nearly every term fills are done without a branch, and the squares' stay in registers."""
    width, step = points.shape[1], 2.0**-limbs.BITS
    at, rounder = (2, rounders[0] * step) if abs(weight) < light[0] else (1, rounders[0])
    square_at, square_rounder = (2, rounders[1] * step) if abs(weight) < light[1] else (1, rounders[1])
    total_1 = total_2 = total_3 = total_4 = simd.splat(np.int64(0), LANES)
    for column in range(0, width, LANES):
        values = simd.convert(simd.load_first(points, (row, column), width - column, LANES), np.float64)
        term, term_low = limbs.exact_product(simd.splat(weight, LANES), values)
        square, square_low = limbs.exact_product(term, values)
        digit_1, rest = limbs.peel(term, rounder)
        digit_2, rest = limbs.peel(rest, rounder * step)
        limbs.add_digits(sums, cluster, at, column, digit_1)
        limbs.add_digits(sums, cluster, at + 1, column, digit_2)
        digit_1, square = limbs.peel(square, square_rounder)
        digit_2, square = limbs.peel(square, square_rounder * step)
        digit_3, square = limbs.peel(square, square_rounder * step * step)
        digit_4, square = limbs.peel(square, square_rounder * step * step * step)
        total_1, total_2, total_3, total_4 = total_1 + digit_1, total_2 + digit_2, total_3 + digit_3, total_4 + digit_4
        if simd.lane_bits((rest != 0) | (square != 0) | (square_low != 0) | (term_low != 0)):
            limbs.deposit(sums, cluster, column, rounder * step * step, rest, at + 2)
            limbs.deposit(squares, cluster, 0, square_rounder * step * step * step * step, square, square_at + 4)
            limbs.deposit(squares, cluster, 0, square_rounder * step, square_low, square_at + 1)
            if simd.lane_bits(term_low != 0):
                limbs.deposit(sums, cluster, column, rounder * step, term_low, at + 1)
                for part in limbs.exact_product(term_low, values):
                    limbs.deposit(squares, cluster, 0, square_rounder * step, part, square_at + 1)
    limbs.add_digits(squares, cluster, square_at, 0, total_1)
    limbs.add_digits(squares, cluster, square_at + 1, 0, total_2)
    limbs.add_digits(squares, cluster, square_at + 2, 0, total_3)
    limbs.add_digits(squares, cluster, square_at + 3, 0, total_4)


@kernel
def _move(
    points: Points,
    weights: Doubles,
    scatters: Doubles,
    rows: Indices,
    old: Indices,
    new: Indices,
    masses: Longs,
    sums: Longs,
    squares: Longs,
    mass_top: int,
    sum_top: int,
    square_top: int,
    value_high: int,
    stale: Bytes,
) -> None:
    mass_rounder, square_rounder = limbs.rounder_for(mass_top), limbs.rounder_for(square_top)
    sum_rounder = limbs.rounder_for(sum_top)
    # Below these weights, a row has nothing for a table's first limb, which is there for heavier ones.
    light = (
        math.ldexp(1.0, sum_top - limbs.BITS - 2 - value_high) if sums.shape[1] > 3 else 0.0,
        math.ldexp(1.0, square_top - limbs.BITS - 2 - 2 * value_high) if squares.shape[1] > 5 else 0.0,
    )
    for position in range(len(rows)):
        row = rows[position]
        simd.prefetch(points, (rows[min(position + 4, len(rows) - 1)], 0))
        for side in range(1 + (old[position] >= 0)):
            cluster, sign = (old[position], -1.0) if side else (new[position], 1.0)
            if cluster < 0:
                continue
            if stale[cluster] != STALE_MEAN | STALE_SCATTER:  # a write each time would make threads fight over the line
                stale[cluster] = STALE_MEAN | STALE_SCATTER
            if len(scatters):
                limbs.deposit(squares, cluster, 0, square_rounder, simd.load_first(scatters, row, 1, LANES) * sign, 1)
            weight = sign * weights[row] if len(weights) else sign
            digit, rest = limbs.peel(simd.splat(weight, LANES), mass_rounder)
            limbs.add_digits(masses, cluster, 1, 0, digit)
            limbs.deposit(masses, cluster, 0, mass_rounder * 2.0**-limbs.BITS, rest, 2)
            _add_row(points, row, weight, cluster, sums, squares, (sum_rounder, square_rounder), light)
    for cluster in range(len(stale)):
        if stale[cluster] & STALE_MEAN:
            limbs.carry(squares, cluster)  # each row adds to these many times, so they cannot wait


@inline
def _round_once(high: Vector, low: Vector, doubt: Vector) -> tuple[Vector, bool]:
    """high + low, and whether an error of up to `doubt` could change any lane of it."""
    upper = high + (low + doubt)
    return upper, simd.lane_bits(upper == high + (low - doubt)) != 2**LANES - 1


@kernel
def _update_means(
    mass_digits: Longs, sums: Longs, mass_top: int, sum_top: int, stale: Bytes, masses: Doubles, means: Doubles
) -> tuple[int, bool]:
    """Returns the number of clusters without mass, and whether any is still stale."""
    mass_unit, sum_unit, width = math.ldexp(1.0, mass_top), math.ldexp(1.0, sum_top), means.shape[1]
    empty, any_unsure = 0, False
    for cluster in range(len(stale)):
        if stale[cluster] & STALE_MEAN:
            limbs.carry(mass_digits, cluster)
            limbs.carry(sums, cluster)
            mass, mass_low = limbs.approximate(mass_digits, cluster, 0, mass_unit)
            rounded_mass, unsure = _round_once(mass, mass_low, mass * 2.0**-90)
            masses[cluster] = simd.lane(rounded_mass, 0)
            for column in range(0, width, LANES):
                high, low = limbs.approximate(sums, cluster, column, sum_unit)
                quotient = high / mass
                remainder = simd.fused_multiply_add(0.0 - quotient, mass, high) + (low - quotient * mass_low)
                mean, doubtful = _round_once(quotient, remainder / mass, simd.absolute(quotient) * 2.0**-90)
                tiny = (simd.absolute(high) < NEAR_UNDERFLOW) | (simd.absolute(quotient) < NEAR_UNDERFLOW)
                unsure |= doubtful or simd.lane_bits(tiny & (high != 0)) != 0
                simd.store_first(means, (cluster, column), width - column, simd.where(mass > 0, mean, np.nan))
            if unsure and masses[cluster] > 0:
                any_unsure = True
            else:
                stale[cluster] = STALE_SCATTER
        empty += masses[cluster] == 0
    return empty, any_unsure


@kernel
def _update_scatters(
    masses: Longs,
    sums: Longs,
    squares: Longs,
    mass_top: int,
    sum_top: int,
    square_top: int,
    stale: Bytes,
    means: Doubles,
    scatters: Doubles,
) -> bool:
    """Σwx² + Σc·(Wc - 2Σwx) for each stale cluster. Returns whether any is still stale."""
    mass_unit, sum_unit, width = math.ldexp(1.0, mass_top), math.ldexp(1.0, sum_top), means.shape[1]
    any_unsure = False
    for cluster in range(len(stale)):
        if not stale[cluster]:
            continue
        if math.isnan(means[cluster, 0]):
            scatters[cluster], stale[cluster] = 0.0, 0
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
        total, size = (simd.splat(0.0, LANES), simd.splat(0.0, LANES)), 0.0
        for lane in range(LANES):
            part = simd.splat(simd.lane(centered[0], lane), LANES), simd.splat(simd.lane(centered[1], lane), LANES)
            total, size = limbs.add_pairs(total, part), size + simd.lane(raw[0], lane)
        doubt = simd.splat(size * (width + 256) * 2.0**-102 + NEAR_UNDERFLOW, LANES)
        scatter, unsure = _round_once(total[0], total[1], doubt)
        if unsure:
            any_unsure = True
        else:
            scatters[cluster], stale[cluster] = simd.lane(scatter, 0), 0
    return any_unsure


@kernel
def _scatter_terms(
    masses: Longs,
    sums: Longs,
    squares: Longs,
    mass_top: int,
    sum_top: int,
    square_top: int,
    means: Doubles,
    cluster: int,
) -> Doubles:
    """Numbers that add up to exactly what `_update_scatters` rounds."""
    width, count = means.shape[1], 0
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
