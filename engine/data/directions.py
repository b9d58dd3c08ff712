"""Makes the unit rows that the cosine metric clusters, and tells directions from their rounding."""

import math

import numpy as np

from evermeans.data.row_types import KeptRows
from evermeans.kernels.narrow import NarrowRows
from evermeans.kernels.runtime.arrays import Doubles, Flags, Points, read_only
from evermeans.kernels.runtime.lazy_rows import as_floats, runs
from evermeans.kernels.runtime.threads import run_chunks
from evermeans.kernels.sphere import fit_factors, unit_rows
from evermeans.kernels.sums.value_range import value_range

STEP_VALUES = 2**16  # worked on at a time, so that they stay in the cache
# Two multiples of a row are each rounded to float32 twice, and scaled by a length that has felt the first rounding.
ROUNDING = 2.0**-21  # of a value
UNSEEN = 2.0**-36  # a smaller gap can be lost in the distance between a rounded row and a centre


def directions(points: Points, threads: int, rounds: bool) -> Points:
    """Return the rows at unit length. If it `rounds`, each row that float32 holds exactly is then rounded to float32.

    A row's result depends only on its own values. The array is float32 if all its rows are rounded.
    """
    if not rounds:
        return read_only(unit_rows(points, threads))
    are_all_narrow = points.dtype == np.float32 or value_range(points, threads).fits_float32
    units: Points = np.empty(points.shape, np.float32) if are_all_narrow else np.empty(points.shape)
    step = max(STEP_VALUES // points.shape[1], 1)

    def fill(part: slice) -> None:
        for start in range(part.start, part.stop, step):
            some = slice(start, min(start + step, part.stop))
            exact = unit_rows(points[some], threads=1)
            with np.errstate(over="ignore", under="ignore"):
                if not are_all_narrow:
                    are_narrow = (points[some].astype(np.float32) == points[some]).all(axis=1)
                    exact[are_narrow] = exact[are_narrow].astype(np.float32)
                units[some] = exact

    run_chunks(fill, len(points), 8 + points.shape[1], threads)
    return read_only(units)


def kept_directions(points: KeptRows, threads: int, rounds: bool) -> KeptRows:
    """Return rows that read as the `directions` of these. Narrow rows stay narrow, and get a factor each."""
    if rounds and isinstance(points, NarrowRows):
        factors = np.empty(len(points))

        def fit(part: slice) -> bool:
            return all(fit_factors(floats, unit_rows(floats, 1), factors[some]) for some, floats in runs(points, part))

        if all(run_chunks(fit, len(points), 8 + points.shape[1], threads)):
            return NarrowRows(points.values, factors)
    return directions(as_floats(points, threads), threads, rounds)


def are_same_direction(ones: Doubles, others: Doubles) -> Flags:
    """Return which pairs of unit rows differ in no value by more than rounding can account for."""
    allowed = ROUNDING * np.maximum(np.abs(ones), np.abs(others)) + UNSEEN
    return np.asarray((np.abs(ones - others) <= allowed).all(axis=1))


def without_twins(centers: Doubles) -> Doubles:
    """Return the unit centres, with NaN for each that has the same direction as one with a lower id."""
    width = centers.shape[1]
    # Twins lie close together along any line, so only neighbours along one need be compared.
    places = np.einsum("ij,j->i", centers, np.sin(np.arange(1, width + 1)))
    reach = 2 * ROUNDING * math.sqrt(width)
    order = places.argsort()
    places = places[order]
    step = max(STEP_VALUES // width, 1)
    are_twins = np.zeros(len(centers), bool)
    apart = 1
    while len(near := np.flatnonzero(places[apart:] - places[:-apart] <= reach)):
        for start in range(0, len(near), step):
            some = near[start : start + step]
            ones, others = order[some], order[some + apart]
            are_twins[np.maximum(ones, others)[are_same_direction(centers[ones], centers[others])]] = True
        apart += 1
    return np.where(are_twins[:, None], np.nan, centers) if are_twins.any() else centers
