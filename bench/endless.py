"""Folding, automatic k, outliers, merging and forgetting: each set in its own order, in 50 increments"""

from functools import partial

import numpy as np

from bench.measuring import by_first_column, fashion_mnist, fed, mixture, print_header, print_row, public_set, race, sse
from bench.quality import BEST_KNOWN
from evermeans import StreamingKMeans


def streamed(points, clusters, **options):
    return fed(StreamingKMeans(clusters, **options), np.array_split(points, 50))


def folding(sets):
    cases = [("sorted mixture(200,000, d=16, k=64, spread=1)", by_first_column(mixture(200_000, 16, 64, 1)), 64, 8, 3)]
    cases += [(name, sets[name], BEST_KNOWN[name][0], 8, 3) for name in ("birch1", "shuttle", "letter") if sets]
    if (images := fashion_mnist()) is not None:
        cases.append(("Fashion-MNIST, k=256", images, 256, 4, 1))
    print_header("set", "memory", "SSE over that of the unbounded run", "seeds, of which the worst")
    for name, points, clusters, size, seeds in cases:
        memory, ratios = points.size * size // 10, []
        for seed in range(seeds):
            bounded, whole = (streamed(points, clusters, memory=limit, random_state=seed) for limit in (memory, None))
            assert whole.exact_
            assert not bounded.exact_
            ratios.append(sse(points, bounded.cluster_centers_) / sse(points, whole.cluster_centers_))
        print_row(name, f"{memory / 1e3:,.0f} kB", f"{max(ratios):.4f}", seeds)


def automatic(sets):
    cases = [
        (name, sets[name], BEST_KNOWN[name][0]) for name in ("s1", "a1", "a3", "unbalance", "r15", "birch1") if sets
    ]
    cases += [(f"one Gaussian, d={width}", mixture(20_000, width, 1, 0), 1) for width in (2, 16)]
    print_header("set", "true k", "found by three seeds", "time over that with k given")
    for name, points, clusters in cases:
        found = [streamed(points, "auto", random_state=seed).n_clusters_ for seed in range(3)]
        (free, given), _ = race(partial(streamed, points, "auto"), partial(streamed, points, clusters), rounds=3)
        print_row(name, clusters, ", ".join(map(str, found)), f"{free / given:.1f}")


def outliers(clean):
    print_header("s1, with outliers=0.02", "rows held", "SSE of the clean rows over the best known")
    for count in 0, 50:
        held, ratios = [], []
        for seed in range(5):
            rng = np.random.default_rng(seed)
            noisy = np.insert(clean, rng.integers(len(clean), size=count), rng.uniform(-1e7, 1e7, (count, 2)), axis=0)
            model = streamed(noisy, 15, outliers=0.02, random_state=seed)
            held.append(model.report_.held), ratios.append(sse(clean, model.cluster_centers_) / BEST_KNOWN["s1"][1])
        print_row(f"and {count} rows of far noise, five seeds", f"{min(held)} to {max(held)}", f"{max(ratios):.4f}")


def merging(sets):
    print_header("set, cut in file order", "two parts merged: SSE over that of one fit", "five parts")
    for name in "s1", "a3", "birch1", "letter", "shuttle":
        points, clusters, cells = sets[name], BEST_KNOWN[name][0], []
        for count in 2, 5:
            first, *others = (StreamingKMeans(clusters).fit(part) for part in np.array_split(points, count))
            for other in others:
                first.merge(other)
            cells.append(f"{sse(points, first.cluster_centers_) / StreamingKMeans(clusters).fit(points).inertia_:.4f}")
        print_row(name, *cells)


def redrawn(width, clusters, spread, seed, rows, **options):
    """The SSE on the new rows over that of a fresh fit, and whether the unchanged clusters have their ids."""
    rng, changed = np.random.default_rng(seed), clusters // 4
    old = rng.normal(0, spread, (clusters, width))
    new = np.vstack([rng.normal(0, spread, (changed, width)), old[changed:]])
    first, second = (
        centers[rng.integers(clusters, size=rows)] + rng.normal(size=(rows, width)) for centers in (old, new)
    )
    model = streamed(first, clusters, **options)
    ids = model.predict(old[changed:])
    fed(model, np.array_split(second, 50))
    ratio = sse(second, model.cluster_centers_) / StreamingKMeans(clusters).fit(second).inertia_
    return ratio, (model.predict(old[changed:]) == ids).all()


def forgetting():
    print_header(
        "a quarter of the centres redrawn",
        "after",
        "worst SSE over a fresh fit's",
        "runs of 10 in which no other id changed",
    )
    for shape in (16, 32, 3), (8, 16, 5), (2, 16, 20):
        for title, options in ("one window", {"window": 20_000}), ("eight half-lives", {"half_life": 2500}):
            ratios, kept = zip(*(redrawn(*shape, seed, 20_000, **options) for seed in range(10)), strict=True)
            print_row("d={}, k={}, spread={}".format(*shape), title, f"{max(ratios):.3f}", sum(kept))


def run(setup):
    data = setup.data
    sets = {name: public_set(data, name) for name in BEST_KNOWN} if data else {}
    steps = [partial(folding, sets), partial(automatic, sets), forgetting]
    for step in steps + ([partial(outliers, sets["s1"]), partial(merging, sets)] if sets else []):
        step()
        print()
