"""100 increments, against scikit-learn refitting all rows from its previous centres"""

from functools import partial

import numpy as np
from sklearn.cluster import KMeans

from bench.measuring import fed, mixture, print_header, print_row, public_set, race, sse
from evermeans import StreamingKMeans

MIXTURES = [(1_000_000, 3, 16, 3), (1_000_000, 16, 32, 1), (200_000, 64, 128, 0.5)]


def warm_refit(points, clusters, ends, **options):
    centers = "k-means++"
    for end in ends:
        centers = KMeans(clusters, init=centers, n_init=1, random_state=0, **options).fit(points[:end]).cluster_centers_
    return centers


def ours(points, clusters):
    model = fed(StreamingKMeans(clusters), np.array_split(points, 100))
    assert model.exact_
    return model.cluster_centers_


def run(data):
    cases = [("mixture({:,}, d={}, k={}, spread={})".format(*shape), mixture(*shape), shape[2]) for shape in MIXTURES]
    if data:
        cases += [(f"{name}, k={k}", public_set(data, name), k) for name, k in (("shuttle", 7), ("letter", 26))]
    print_header("data", "evermeans", "refit, tol=0", "its SSE / ours", "refit, default tol", "its SSE / ours")
    for name, points, clusters in cases:
        ends = np.cumsum([len(batch) for batch in np.array_split(points, 100)])
        ours(points, clusters), warm_refit(points, clusters, ends[:2])
        own_seconds, peers = [], []
        for options in {"tol": 0}, {}:
            (own,), (centers,) = race(partial(ours, points, clusters), rounds=3, pause=0.2)
            own_seconds.append(own)
            peers.append(race(partial(warm_refit, points, clusters, ends, **options), rounds=1))
        own, cells = np.mean(own_seconds), []
        for (seconds,), (theirs,) in peers:
            cells += [f"{seconds:.2f} s ({seconds / own:.1f}x)", f"{sse(points, theirs) / sse(points, centers):.4f}"]
        print_row(name, f"{own:.3f} s", *cells)
