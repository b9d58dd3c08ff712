"""Nearest centre, in milliseconds a call, against the faster of scikit-learn and faiss"""

from functools import partial

import faiss
import numpy as np
from sklearn.cluster import KMeans

from bench.measuring import mixture, print_header, print_row, race
from evermeans import StreamingKMeans

SHAPES = [(2, 8), (16, 64), (8, 1024), (40, 100), (128, 1024), (768, 4096)]
ROWS = [1, 100, 10_000, 1_000_000]
MOST_BYTES, QUICK_WORK = 10**9, 4e10


def repeated(call, points, times):
    for _ in range(times):
        labels = call(points)
    return labels


def cell(points, centers):
    rows, (clusters, width) = len(points), centers.shape
    model = StreamingKMeans(clusters, init=centers, relocate=False).fit(centers)
    peer, index = KMeans(clusters, init=centers, n_init=1, max_iter=1).fit(centers), faiss.IndexFlatL2(width)
    index.add(centers)
    calls = model.predict, peer.predict, lambda batch: index.search(batch, 1)[1][:, 0]
    work = rows * clusters * (width + 16)
    times = max(int(3e8 / (work + 2e6)), 1)
    race(*(partial(call, points[:10_000]) for call in calls), rounds=1)
    runners = [partial(repeated, call, points, times) for call in calls]
    (own, *others), (ours, theirs, _) = race(*runners, rounds=1 if work > QUICK_WORK else 3, pause=0.05)
    assert np.mean(ours != theirs) < 1e-3  # scikit-learn does not settle near ties in float64
    return f"{own / times * 1e3:.3g} ({min(others) / own:.1f}x)"


def run(setup):
    print_header("d", "k", "type", *(f"{rows:,} row{'s' * (rows > 1)}" for rows in ROWS))
    for width, clusters in SHAPES:
        for dtype in map(np.dtype, ("float32", "float64")):
            most = min(ROWS[-1], MOST_BYTES // width // dtype.itemsize)
            most = most if setup.full else min(most, int(QUICK_WORK / clusters / (width + 16)))
            points = mixture(most + 4 * clusters, width, clusters, 1).astype(dtype)
            centers = (
                KMeans(clusters, init="random", max_iter=2, n_init=1, random_state=0)
                .fit(points[most:])
                .cluster_centers_
            )
            print_row(width, f"{clusters:,}", dtype, *(cell(points[: min(rows, most)], centers) for rows in ROWS))
