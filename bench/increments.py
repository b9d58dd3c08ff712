"""100 increments, against scikit-learn refitting all rows from its previous centres"""

import time
from functools import partial

import numpy as np
from sklearn.cluster import KMeans

from bench.measuring import (
    by_first_column,
    drifting,
    fed,
    mixture,
    print_header,
    print_row,
    public_set,
    race,
    sse,
    unit,
)
from evermeans import StreamingKMeans

MIXTURES = [(1_000_000, 3, 16, 3), (1_000_000, 16, 32, 1), (200_000, 64, 128, 0.5)]


def warm_refit(points, clusters, ends, **options):
    centers = "k-means++"
    for end in ends:
        centers = KMeans(clusters, init=centers, n_init=1, random_state=0, **options).fit(points[:end]).cluster_centers_
    return centers


def seconds_of(model, batches):
    seconds = []
    for batch in batches:
        began = time.perf_counter()
        model.partial_fit(batch)
        seconds.append(time.perf_counter() - began)
    assert model.exact_
    return np.array(seconds)


def ours(batches, clusters, **options):
    model = StreamingKMeans(clusters, **options)
    return seconds_of(model, batches), model.cluster_centers_


def compare(name, batches, clusters, tolerances, metric="euclidean"):
    points, ends = np.concatenate(batches), np.cumsum([len(batch) for batch in batches])
    ours(batches[:20], clusters, metric=metric), warm_refit(points, clusters, ends[:2])
    rounds, cells = 1 if points.size > 2e7 else 3, []
    (own,), ((seconds, centers),) = race(partial(ours, batches, clusters, metric=metric), rounds=rounds, pause=0.2)
    for tol in tolerances:
        (taken,), (theirs,) = race(partial(warm_refit, points, clusters, ends, tol=tol), rounds=1)
        theirs = unit(theirs) if metric == "cosine" else theirs
        cells += [f"{taken:.2f} s ({taken / own:.1f}x)", f"{sse(points, theirs) / sse(points, centers):.4f}"]
    print_row(name, f"{own:.3f} s", f"{seconds.max() * 1e3:.0f} ms", *cells)


def small_increments():
    print_header("1,000 rows more", "median after 1M", "after 10M", "ratio", "mean after 10M", "slowest")
    for _, *shape in MIXTURES[:2]:
        points, found = mixture(10_300_000, *shape), []
        for rows in 1_000_000, 10_000_000:
            model = fed(StreamingKMeans(shape[1]), np.split(points[:rows], 10))
            found.append(seconds_of(model, np.split(points[-300_000:], 300)) * 1e3)
        early, late = map(np.median, found)
        cells = f"{early:.2f} ms", f"{late:.2f} ms", f"{late / early:.1f}", f"{found[1].mean():.2f} ms"
        print_row("mixture(d={}, k={}, spread={})".format(*shape), *cells, f"{found[1].max():.0f} ms")


def run(setup):
    cases = [("mixture({:,}, d={}, k={}, spread={})".format(*shape), mixture(*shape), shape[2]) for shape in MIXTURES]
    if setup.data:
        cases += [(f"{name}, k={k}", public_set(setup.data, name), k) for name, k in (("shuttle", 7), ("letter", 26))]
    if setup.full:
        points, grid = mixture(500_000, 16, 32, 3), np.random.default_rng(0).integers(100, size=(500_000, 2))
        cases += [
            ("mixture(500,000, d=16, k=32, spread=3), drifting", drifting(points), 32),
            ("the same, sorted", by_first_column(points), 32),
            ("500,000 rows on a grid of 100 by 100, k=32", grid.astype(np.float32), 32),
            ("one Gaussian, 200,000 rows, d=16, k=64", mixture(200_000, 16, 1, 0), 64),
        ]
    tolerances = {0: "refit, tol=0"} | ({1e-4: "refit, default tol"} if setup.full else {})
    print_header(
        "data",
        "evermeans",
        "slowest increment",
        *(cell for name in tolerances.values() for cell in (name, "its SSE / ours")),
    )
    for name, points, clusters in cases:
        compare(name, np.array_split(points, 100), clusters, tolerances)
    live = np.split(unit(mixture(30_000, 384, 64, 0.3)), range(20_100, 30_000, 100))
    compare("cosine, d=384, k=64: 20,100 rows, then 100 at a time", live, 64, tolerances, "cosine")
    print()
    small_increments()
