"""Finds where some rising numbers lie among more."""

from evermeans.kernels.runtime.arrays import Indices
from evermeans.kernels.runtime.jit import kernel


@kernel
def find_places(wanted: Indices, among: Indices, places: Indices) -> bool:
    """Write each wanted number's place to `places`, and return whether all were found. Both lists must rise."""
    low = 0
    for turn, number in enumerate(wanted):
        # The next is seldom far on, so the search starts with short leaps.
        leap = 1
        while low + leap < len(among) and among[low + leap] <= number:
            low += leap
            leap *= 2
        while leap := leap // 2:
            low += leap * (low + leap < len(among) and among[low + leap] <= number)
        if low >= len(among) or among[low] != number:
            return False
        places[turn] = low
    return True
