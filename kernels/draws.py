"""Makes random draws that depend only on a seed and a row's number, and takes a weighted sample with them."""

import hashlib
import math

import numpy as np

from evermeans.kernels.distance import quick_distance
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, Points
from evermeans.kernels.runtime.jit import inline, kernel
from evermeans.kernels.runtime.lazy_rows import Weighted, part_of, runs
from evermeans.kernels.runtime.threads import run_chunks

NO_NUMBERS = np.empty(0, np.int64)
RUN = 2**15  # labels that are counted together


def derive_seed(*parts: int | str) -> int:
    """Return a seed for each different list of parts, the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), signed=True)


@inline
def scramble(bits: np.uint64) -> np.uint64:
    """Return the bits after SplitMix64's mixing step."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def uniform(seed: int, counter: int) -> float:
    """Return the draw in [0, 1) at one position of a seed's stream."""
    bits = scramble(np.uint64(seed) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15))
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@kernel
def uniforms(seed: int, count: int) -> Doubles:
    """Return the first `count` draws of a seed's stream."""
    draws = np.empty(count)
    for counter in range(count):
        draws[counter] = uniform(seed, counter)
    return draws


def sample_rows(
    weighted: Weighted,
    labels: Indices,
    centers: Doubles,
    per_weight: Doubles,
    per_error: float,
    seed: int,
    threads: int,
    numbers: Longs = NO_NUMBERS,
) -> tuple[Indices, Doubles]:
    """Return a sample of rows, and weights under which they stand for all the points that are in a cluster.

    A row's chance is at least its weight times per_weight[label] + per_error · (its squared distance). Its draw depends
    on its number, if those are given, and else on its place among those points, so that gaps decide nothing.
    """
    points, weights, _ = weighted
    inside = np.cumsum([0, *(np.count_nonzero(labels[at : at + RUN] >= 0) for at in range(0, len(labels), RUN))])

    def sample_part(part: slice) -> tuple[Indices, Doubles]:
        rows = np.empty(part.stop - part.start, np.int32)
        scaled = np.empty(part.stop - part.start)
        count = 0
        for some, floats in runs(points, part):
            run = some.start // RUN
            place = int(inside[run] + np.count_nonzero(labels[run * RUN : some.start] >= 0))
            columns = floats, part_of(weights, some), labels[some], part_of(numbers, some)
            count += _sample(
                *columns, centers, per_weight, per_error, seed, place, some.start, rows[count:], scaled[count:]
            )
        return rows[:count].copy(), scaled[:count].copy()

    parts = run_chunks(sample_part, len(labels), 3 + points.shape[1] / 6, threads)
    return np.concatenate([rows for rows, _ in parts]), np.concatenate([scaled for _, scaled in parts])


@kernel
def _sample(
    points: Points,
    weights: Doubles,
    labels: Indices,
    numbers: Longs,
    centers: Doubles,
    per_weight: Doubles,
    per_error: float,
    seed: int,
    place: int,
    first: int,
    rows: Indices,
    scaled: Doubles,
) -> int:
    count = 0
    for row in range(len(points)):
        if labels[row] < 0:
            continue
        weight = weights[row] if len(weights) else 1.0
        chance = weight * (per_weight[labels[row]] + per_error * quick_distance(points, row, centers, labels[row]))
        draw = uniform(seed, numbers[row] if len(numbers) else place)
        place += 1
        if draw > 2 * chance:
            continue
        # A whole-number stride keeps weighted float32 products exact in one float64, and so quick to sum.
        stride = max(np.floor(1 / chance), 1.0)
        if draw * stride < 1 and not math.isinf(stride):
            rows[count], scaled[count] = first + row, weight * stride
            count += 1
    return count
