"""Decides in float64 what the float32 screen cannot. This is the last stage.

With g = (d + 16) / 2²⁴, rounding leaves a float32 score's |x|² + 2·score within g·(6|x|² + 3D) of the squared
distance D. That bound does not grow with centres that lie far away.
"""

import math

import numpy as np

from evermeans.kernels.distance import squared_distance
from evermeans.kernels.nearest.float32 import UNDERFLOW, WIDEST_MARGIN
from evermeans.kernels.runtime.arrays import Doubles, Points, Singles
from evermeans.kernels.runtime.jit import inline


@inline
def precision(width: int, origin: Points, scale: float) -> tuple[float, float]:
    """Return g, the bound on rounding, and the scale for the rows.

    A scale that float32 cannot hold would void the bound, so it becomes NaN, which sends every row to float64.
    """
    return (width + 16) * 2.0**-24, scale if origin.itemsize == 8 or scale > 2.0**-126 else np.nan


@inline
def settle_row(
    points: Points,
    row: int,
    centers: Doubles,
    scale: float,
    scores: Singles,
    lane: int,
    base: float,
    reach: float,
    rounding: float,
) -> tuple[int, float]:
    """Return a row's label and margin, from float64 distances to the centres that may lie within `reach` of it."""
    label = -1
    nearest = np.inf
    second = np.inf
    ruled_out = np.inf
    limit = np.float64(reach) ** 2 * (1 + 3 * rounding)
    for center in range(len(centers)):
        at_least = base + 2.0 * scores[center, lane]
        if at_least > limit:  # never true after an overflow in float32, which leaves NaN
            ruled_out = min(ruled_out, at_least)
            continue
        distance = squared_distance(points, row, centers, center)
        if distance < nearest:
            label, nearest, second = center, distance, nearest
        elif distance < second:
            second = distance
    rival = min(math.sqrt(second) * scale, math.sqrt(ruled_out / (1 + 3 * rounding)))
    return label, safe_margin(math.sqrt(nearest) * scale, rival, rounding)


@inline
def safe_margin(own: float, rival: float, rounding: float) -> float:
    """Return the gap between two distances, less room for its own rounding and that of later float64 distances."""
    return min((rival * (1 - rounding * 2.0**-26) - own) * (1 - 2.0**-20) - UNDERFLOW, WIDEST_MARGIN)
