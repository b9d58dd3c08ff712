"""Folds points into summaries. Each point joins the nearest seed of its own group, and meets no other group's.

A seed here is a point that a summary grows around, not a random seed.
"""

from typing import NamedTuple

import numpy as np

from evermeans.kernels.distance import LANES, offsets_from
from evermeans.kernels.nearest.assign import assign_rows
from evermeans.kernels.nearest.float32 import GROUP, SIDE
from evermeans.kernels.nearest.packing import pack
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, Points, WeightedPoints
from evermeans.kernels.runtime.jit import kernel
from evermeans.kernels.runtime.lazy_rows import Rows, Weighted, gathered, gathered_weighted
from evermeans.kernels.runtime.threads import run_chunks


class Grouped(NamedTuple):
    """Lists rows by group: group g is rows[starts[g]:starts[g + 1]], in ascending order."""

    rows: Indices
    starts: Longs


def by_group(rows: Indices, groups: Indices, count: int) -> Grouped:
    """Sort `rows`, which picks some of the points, by group. `groups` has a number below `count` for every point."""
    return Grouped(*_sort(rows, groups, count))


def nearest_seeds(points: Rows, members: Grouped, seeds: Grouped, threads: int) -> Indices:
    """Return, for each member, the place among the seeds of its nearest one. A group with members must have a seed."""
    partners = np.empty(len(members.rows), np.int32)
    centers = points[seeds.rows].astype(np.float64)
    each = len(centers) / max(int(np.count_nonzero(np.diff(seeds.starts))), 1)

    def pair_part(part: slice) -> None:
        for some, floats, places in gathered(points, members.rows[part]):
            starts = members.starts - (part.start + some.start)
            _nearest(floats, places, starts, centers, seeds.starts, partners[part][some])

    run_chunks(pair_part, len(partners), 4 + each * (points.shape[1] + 4) / 120, threads)
    return partners


def summarize(weighted: Weighted, members: Grouped, partners: Indices, seeds: Grouped, threads: int) -> WeightedPoints:
    """Return the mean, weight and scatter of each seed's members."""
    all_means = weighted.points[seeds.rows].astype(np.float64)
    summaries = WeightedPoints(all_means, *np.zeros((2, len(seeds.rows))))

    def summarize_part(part: slice) -> None:
        # Whole groups, so that each sum has one order at any thread count.
        first, last = np.searchsorted(members.starts[:-1], [part.start, part.stop])
        some = slice(*members.starts[[first, last]])
        own = slice(*seeds.starts[[first, last]])
        means = all_means[own]
        weights = summaries.weights[own]
        scatters = summaries.scatters[own]
        shifts = np.zeros((len(means), means.shape[1] + LANES))
        for step, floats, places in gathered_weighted(weighted, members.rows[some]):
            _add_members(*floats, places, partners[some][step], own.start, means, shifts, weights, scatters)
        _move_to_means(means, shifts, weights, scatters)

    run_chunks(summarize_part, len(partners), 3 + weighted.points.shape[1] / 4, threads)
    return summaries


@kernel
def _sort(rows: Indices, groups: Indices, count: int) -> tuple[Indices, Longs]:
    starts = np.zeros(count + 2, np.int64)
    ordered = np.empty(len(rows), np.int32)
    for row in rows:
        starts[groups[row] + 2] += 1
    for group in range(2, count + 2):
        starts[group] += starts[group - 1]
    for row in rows:
        ordered[starts[groups[row] + 1]] = row
        starts[groups[row] + 1] += 1
    return ordered, starts[:-1]


@kernel
def _nearest(
    points: Points, rows: Indices, starts: Longs, seeds: Doubles, seed_starts: Longs, partners: Indices
) -> None:
    height = points.shape[1] + -points.shape[1] % SIDE
    no_margins = np.empty(0, np.float32)
    for group in range(len(starts) - 1):
        start, stop = max(starts[group], 0), min(starts[group + 1], len(rows))
        if start < stop:
            own = seeds[seed_starts[group] : seed_starts[group + 1]]
            negated = np.zeros((len(own) + -len(own) % GROUP, height), np.float32)
            half_norms = np.empty(len(negated), np.float32)
            origin = np.zeros(height, points.dtype)
            scale = pack(own, negated, half_norms, origin)
            found = partners[start:stop]
            assign_rows(
                points, rows[start:stop], own, negated, half_norms, origin, scale, None, found, no_margins, None
            )
            for position in range(len(found)):
                found[position] += seed_starts[group]


@kernel
def _add_members(
    points: Points,
    weights: Doubles,
    scatters: Doubles,
    rows: Indices,
    partners: Indices,
    first_seed: int,
    seeds: Doubles,
    shifts: Doubles,
    masses: Doubles,
    errors: Doubles,
) -> None:
    """Add the rows to their seeds' `shifts`, `masses` and `errors`. Sums about the seeds have little to cancel."""
    width = points.shape[1]
    for position in range(len(rows)):
        simd.prefetch(points, (rows[min(position + 8, len(rows) - 1)], 0))
        row = rows[position]
        seed = partners[position] - first_seed
        squares = simd.splat(0.0, LANES)
        weight = weights[row] if len(weights) else 1.0
        for column in range(0, width, LANES):
            offset = offsets_from(points, row, seeds, seed, column)
            simd.store(shifts, (seed, column), simd.load(shifts, (seed, column), LANES) + offset * weight)
            squares += offset * offset
        masses[seed] += weight
        errors[seed] += weight * simd.add_lanes(squares) + (scatters[row] if len(scatters) else 0.0)


@kernel
def _move_to_means(means: Doubles, shifts: Doubles, masses: Doubles, errors: Doubles) -> None:
    """Move `means`, which start as the seeds, to their members' means, and take the `errors` about those."""
    for seed in range(len(means)):
        for column in range(means.shape[1] if masses[seed] else 0):
            shift = shifts[seed, column] / masses[seed]
            means[seed, column] += shift
            errors[seed] = max(errors[seed] - shift * shifts[seed, column], 0.0)
