"""Seeds many centres at once: it cuts a sample into about √k groups, and seeds each group by itself."""

import math

import numpy as np

from evermeans.kernels.draws import derive_seed
from evermeans.kernels.runtime.arrays import Doubles, Indices, Longs, read_only
from evermeans.kernels.runtime.threads import CHUNK_MULTIPLE, MOST_CHUNK_NS, run_chunks
from evermeans.kernels.summaries import by_group
from evermeans.solver.lloyd import Limits
from evermeans.solver.sample import Sample

MANY_CLUSTERS = 128
MUCH_WORK = 2**28  # points times the centres' values; below these two, k-means++ on the whole sample is quick enough
ROWS_FOR_A_CENTER = 48  # in the sample, as long as that is at most a third of all
ROWS_FOR_A_GROUP = 128  # that the groups are found from
TOP_UPDATES = 6
GROUP_UPDATES = 4


def two_level_size(clusters: int, width: int, points: int, usual_size: int) -> int | None:
    """Return the size of sample to seed on two levels from, or None if one level on the usual size is quick enough."""
    if clusters < MANY_CLUSTERS or min(usual_size, points) * clusters * width < MUCH_WORK:
        return None
    return max(usual_size, min(ROWS_FOR_A_CENTER * clusters, points // 3))


def two_level_centers(sample: Sample, clusters: int, seed: int) -> Doubles:
    """Return up to that many centres for the sample. Each row meets about 2√k of them on the way, and not all k."""
    count = math.isqrt(clusters)
    tops = _settled(_thinned(sample, ROWS_FOR_A_GROUP * count), count, TOP_UPDATES, seed)
    shard = sample.shard()
    shard.sweep(tops)
    members = by_group(shard.slots(), shard.labels, len(tops))
    quotas = _quotas(shard.moments.scatters(), np.diff(members.starts), clusters, sample.points.shape[1])

    def seed_group(group: int) -> Doubles:
        part = _part(sample, members.rows[members.starts[group] : members.starts[group + 1]], threads=1)
        return _settled(part, int(quotas[group]), GROUP_UPDATES, derive_seed(seed, "group", group))

    # Each group is a chunk of its own, so that the threads share them out as they go.
    groups = np.flatnonzero(quotas).tolist()
    parts = run_chunks(
        lambda part: [
            seed_group(group) for group in groups[part.start // CHUNK_MULTIPLE : part.stop // CHUNK_MULTIPLE]
        ],
        len(groups) * CHUNK_MULTIPLE,
        MOST_CHUNK_NS,
        sample.threads,
    )
    return np.concatenate([centers for part in parts for centers in part])


def _part(sample: Sample, rows: Indices | Longs, threads: int) -> Sample:
    return Sample(read_only(sample.points.take(rows, axis=0)), sample.weights[rows], sample.is_spherical, threads)


def _thinned(sample: Sample, size: int) -> Sample:
    """Return that many of the points, evenly spaced, or all if there are no more."""
    if len(sample.points) <= size:
        return sample
    return _part(sample, np.arange(size) * len(sample.points) // size, sample.threads)


def _settled(sample: Sample, clusters: int, updates: int, seed: int) -> Doubles:
    """Return up to that many centres, seeded by k-means++ and then moved a few times."""
    solver = sample.solver()
    found = solver.settle(solver.centers_of(sample.spread_out_rows(clusters, seed)), Limits(updates))
    return found.centers[found.masses > 0]


def _quotas(errors: Doubles, sizes: Longs, clusters: int, width: int) -> Longs:
    """Share the centres out: one to each group, and the rest as they lower its error, but no more than it has rows."""
    # With m centres, a group's error falls about as m to the power -2 / width.
    shares = np.array([math.pow(error, width / (width + 2)) for error in errors.tolist()])
    quotas = np.minimum(sizes, 1)
    while (left := clusters - int(quotas.sum())) and (open_shares := shares * (quotas < sizes)).any():
        bounds = np.cumsum(open_shares)
        quotas = np.minimum(quotas + np.diff(np.rint(bounds / bounds[-1] * left).astype(np.int64), prepend=0), sizes)
    return quotas
