"""Sums float64 numbers exactly, as integers in 32-bit limbs, so that order and removal leave no trace.

A table of sums is an int64 array (cluster, limb, column), most significant limb first, with the exponent of
that first limb's unit. The first limb only takes carries. Units lie on a grid that ends at the smallest
float64, so any number fits once the table has the limbs for it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Longs, aligned_zeros
from evermeans.kernels.runtime.jit import inline
from evermeans.kernels.runtime.simd import Vector

LANES = 8  # the same on every CPU, since it fixes which columns share a sum of squares
BITS = 32
LOWEST = -1074


@dataclass
class LimbTable:
    """Holds exact sums as `digits` (cluster, limb, column). The first limb's unit is 2**top."""

    digits: Longs
    top: int

    @classmethod
    def zeros(cls, clusters: int, columns: int, least_limbs: int) -> "LimbTable":
        """Return a table of zeros with that many limbs below the first, and its columns padded to whole vectors."""
        return cls(
            aligned_zeros((clusters, 1 + least_limbs, -(-columns // LANES) * LANES), np.int64), _on_grid(0) + BITS
        )

    def cover(self, highest: int, lowest: int) -> None:
        """Make room for terms below 2**highest that are multiples of 2**lowest."""
        above = max(0, _on_grid(highest + 1) + BITS - self.top) // BITS
        below = max(0, self.bottom - _on_grid(lowest)) // BITS
        if above or below:
            old = self.digits
            clusters, count, columns = old.shape
            self.digits = aligned_zeros((clusters, above + count + below, columns), np.int64)
            self.digits[:, above : above + count] = old
            self.top += above * BITS

    def add(self, other: "LimbTable") -> None:
        """Add another table's sums to these, in place."""
        self.cover(other.top - BITS - 1, other.bottom)
        self.digits[:, (self.top - other.top) // BITS :][:, : other.digits.shape[1]] += other.digits

    def exact(self, cluster: int, columns: Sequence[int]) -> tuple[list[int], Fraction]:
        """Return a cluster's sums as whole numbers, and the unit that they count."""
        totals = [0] * len(columns)
        for limb in self.digits[cluster][:, columns].tolist():
            totals = [(total << BITS) + digit for total, digit in zip(totals, limb, strict=True)]
        return totals, Fraction(2) ** self.bottom

    @property
    def bottom(self) -> int:
        """Return the exponent of the last limb's unit."""
        return self.top - BITS * (len(self.digits[0]) - 1)


def _on_grid(exponent: int) -> int:
    return max(exponent - LOWEST, 0) // BITS * BITS + LOWEST


@inline
def rounder_for(top: int) -> float:
    """Return the number that, added to a term, rounds it to the second limb's unit.

    The sum then has the term's digit in its low bits.
    """
    return math.ldexp(1.5, top - BITS + 52)


@inline
def deposit(digits: Longs, cluster: int, column: int, rounder: float, term: Vector, first_limb: int) -> None:
    """Add LANES terms to a cluster's sums, from `column` on.

    The terms must have nothing above `first_limb`, and `rounder` must be that limb's.
    """
    for limb in range(first_limb, digits.shape[1]):
        if not simd.lane_bits(term != 0):
            break
        digit, term = peel(term, rounder)
        add_digits(digits, cluster, limb, column, digit)
        rounder *= 2.0**-BITS


@inline
def peel(term: Vector, rounder: float) -> tuple[Vector, Vector]:
    """Return the terms' digits in the rounder's limb, and what is left of the terms."""
    offset = simd.splat(rounder, LANES)
    rounded = term + offset
    return simd.reinterpret(rounded, np.int64) - simd.reinterpret(offset, np.int64), term - (rounded - offset)


@inline
def add_digits(digits: Longs, cluster: int, limb: int, column: int, more: Vector) -> None:
    """Add LANES digits to one limb of a cluster's sums, from `column` on, without carrying."""
    simd.store(digits, (cluster, limb, column), simd.load(digits, (cluster, limb, column), LANES) + more)


@inline
def carry(digits: Longs, cluster: int) -> None:
    """Bring each of a cluster's digits within ±2³¹, which leaves room for 2³¹ more deposits."""
    for column in range(0, digits.shape[2], LANES):
        carried = simd.splat(np.int64(0), LANES)
        for limb in range(digits.shape[1] - 1, 0, -1):
            digit = simd.load(digits, (cluster, limb, column), LANES) + carried
            carried = (digit + 2 ** (BITS - 1)) >> BITS
            simd.store(digits, (cluster, limb, column), digit - (carried << BITS))
        simd.store(digits, (cluster, 0, column), simd.load(digits, (cluster, 0, column), LANES) + carried)


@inline
def value(digits: Longs, cluster: int, limb: int, column: int, top: int) -> Vector:
    """Return exactly what one limb adds to LANES carried sums."""
    return simd.convert(simd.load(digits, (cluster, limb, column), LANES), np.float64) * math.ldexp(
        1.0, top - BITS * limb
    )


@inline
def approximate(digits: Longs, cluster: int, column: int, top_unit: float) -> tuple[Vector, Vector]:
    """Return LANES carried sums to about 100 bits, each as a high and a low float64."""
    total = simd.splat(0.0, LANES), simd.splat(0.0, LANES)
    for limb in range(digits.shape[1]):
        digit = simd.convert(simd.load(digits, (cluster, limb, column), LANES), np.float64)
        total = add_pairs(total, (digit * top_unit, simd.splat(0.0, LANES)))
        top_unit *= 2.0**-BITS
    return total


@inline
def add_pairs(left: tuple[Vector, Vector], right: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
    """Add two high-and-low pairs, by Knuth's error-free sum of the high parts."""
    high = left[0] + right[0]
    taken = high - left[0]
    low = (left[0] - (high - taken)) + (right[0] - taken) + (left[1] + right[1])
    total = high + low
    return total, low - (total - high)


@inline
def exact_product(left: Vector, right: Vector) -> tuple[Vector, Vector]:
    """Return the rounded product, and what the rounding lost."""
    product = left * right
    return product, simd.fused_multiply_add(left, right, 0.0 - product)


@inline
def scale_pair(pair: tuple[Vector, Vector], factor: Vector) -> tuple[Vector, Vector]:
    """Multiply a high-and-low pair by a factor, and return the product as such a pair."""
    high, low = exact_product(pair[0], factor)
    return high, low + pair[1] * factor
