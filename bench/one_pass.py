"""One pass over mixture(n, d=16, k=64): million rows a second, and in brackets the SSE over the bounded model's"""

from functools import partial

import numpy as np
import river.cluster
from betula_cluster import Betula
from sklearn.cluster import MiniBatchKMeans

from bench.measuring import by_first_column, drifting, fed, mixture, print_header, print_row, race, sse
from evermeans import StreamingKMeans

CLUSTERS, RIVER_ROWS, SCORED_ROWS = 64, 10_000, 500_000


def by_betula(batches):
    model = fed(Betula(CLUSTERS, feature="spherical", method="kmeans"), batches)
    model.partial_fit()
    return model.cluster_centers_


def by_river(points):
    model = river.cluster.KMeans(CLUSTERS, halflife=0.05, sigma=3, seed=0)
    for row in points.tolist():
        model.learn_one(dict(enumerate(row)))
    return [[center[column] for column in range(points.shape[1])] for center in model.centers.values()]


def run(setup):
    rows = 20_000_000 if setup.full else 4_000_000
    far, near = mixture(rows, 16, CLUSTERS, 3), mixture(rows, 16, CLUSTERS, 1)
    cases = [("spread=3", far if setup.full else far[: size * 2000], size) for size in (100, 1000, 10_000, 100_000)]
    cases += [("spread=1", near, 10_000), ("spread=3, drifting", drifting(far[:2_000_000]), 10_000)]
    cases += [("spread=3, sorted", by_first_column(far[:2_000_000]), 10_000)] if setup.full else []
    passes = {
        "memory=16MiB": lambda batches: fed(StreamingKMeans(CLUSTERS, memory="16MiB"), batches).cluster_centers_,
        "exact": lambda batches: fed(StreamingKMeans(CLUSTERS, memory=None), batches).cluster_centers_,
        "MiniBatchKMeans": lambda batches: fed(MiniBatchKMeans(CLUSTERS, random_state=0), batches).cluster_centers_,
        "betula-cluster": by_betula,
    }
    race(*(partial(one, np.split(far[:400_000], 40)) for one in passes.values()), rounds=1)
    print_header("stream", "rows", "batch", *passes, "River")
    for name, points, size in cases:
        batches, scored = np.split(points, len(points) // size), points[:: -(-len(points) // SCORED_ROWS)]
        seconds, centers = race(*(partial(one, batches) for one in passes.values()), rounds=1, pause=0.2)
        rates = [len(points) / taken / 1e6 for taken in seconds]
        (taken,), (theirs,) = race(partial(by_river, points[:: len(points) // RIVER_ROWS]), rounds=1)
        errors = [sse(scored, found) for found in [*centers, theirs]]
        cells = [
            f"{rate:.3g} ({error / errors[0]:.3f})"
            for rate, error in zip([*rates, RIVER_ROWS / taken / 1e6], errors, strict=True)
        ]
        print_row(name, f"{len(points):,}", f"{size:,}", *cells)
