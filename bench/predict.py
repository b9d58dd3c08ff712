"""Nearest centre, float32, in milliseconds a call"""

from functools import partial

import faiss
import numpy as np
from sklearn.cluster import KMeans

from bench.measuring import mixture, print_header, print_row, race
from evermeans import StreamingKMeans

SHAPES = [
    (2_000_000, 2, 8),
    (2_000_000, 3, 16),
    (1_000_000, 16, 64),
    (500_000, 40, 100),
    (500_000, 64, 256),
    (200_000, 128, 1024),
    (100_000, 768, 1024),
    (250_000, 8, 1024),
    (20_000, 768, 4096),
    (10_000, 16, 64),
    (100, 16, 64),
    (1, 16, 64),
    (1, 768, 4096),
]


def repeated(call, points, times):
    for _ in range(times):
        labels = call(points)
    return labels


def run(_data):
    print_header("rows", "d", "k", "evermeans", "scikit-learn", "faiss", "labels that differ")
    for rows, width, clusters in SHAPES:
        points = mixture(rows + 4 * clusters, width, clusters, 1)
        points, training = points[:rows], points[rows:]
        peer = KMeans(clusters, init="random", n_init=1, max_iter=3, random_state=0).fit(training)
        model = StreamingKMeans(clusters, init=peer.cluster_centers_, relocate=False).fit(peer.cluster_centers_)
        index = faiss.IndexFlatL2(width)
        index.add(peer.cluster_centers_)
        calls = model.predict, peer.predict, lambda batch, index=index: index.search(batch, 1)[1][:, 0]
        times = max(int(3e8 / (rows * clusters * width + 2e6)), 1)
        runners = [partial(repeated, call, points, times) for call in calls]
        race(*runners, rounds=1)
        (own, *others), labels = race(*runners, rounds=5, pause=0.1)
        cells = [f"{seconds / times * 1e3:.3g} ({seconds / own:.1f}x)" for seconds in others]
        print_row(f"{rows:,}", width, clusters, f"{own / times * 1e3:.3g}", *cells, np.sum(labels[0] != labels[1]))
