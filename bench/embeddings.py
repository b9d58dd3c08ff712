"""Real wide rows, against scikit-learn, faiss and superkmeans"""

from functools import partial

import faiss
import numpy as np

from bench.increments import compare
from bench.measuring import fashion_mnist, print_header, print_row, race, sse, superkmeans_centers, unit
from bench.sentences import sentence_embeddings
from evermeans import StreamingKMeans

# A set, how many of its rows, k, and the metric. Only the first of each list is in a quick run.
STREAMS = [
    ("sentences", 20_000, 128, "cosine"),
    ("words", 50_000, 200, "euclidean"),
    ("Fashion-MNIST", 60_000, 256, "euclidean"),
]
FITS = [
    ("sentences", 20_000, 256, "cosine"),
    ("sentences", 20_000, 1024, "euclidean"),
    ("Fashion-MNIST", 60_000, 64, "cosine"),
    ("Fashion-MNIST", 60_000, 256, "euclidean"),
    ("words", 150_000, 64, "euclidean"),
    ("words", 150_000, 1024, "euclidean"),
    ("words", 100_000, 2048, "cosine"),
    ("words", 100_000, 4096, "euclidean"),
]
SEARCHES = [
    ("sentences", 384, 1024),
    ("words", 64, 64),
    ("words", 64, 4096),
    ("words", 300, 64),
    ("words", 300, 1024),
    ("Fashion-MNIST", 784, 256),
    ("sentences", 1536, 4096),
]
QUERIES, NEIGHBOURS, SCANNED_SHARE = 1000, 10, 0.01


def real_sets(setup):
    """Those that are to be had, in a fixed random order."""
    words = None
    if setup.embeddings:
        words = np.load(setup.embeddings)
        words = np.random.default_rng(0).permutation(words[words.any(axis=1)])
    sets = {"sentences": sentence_embeddings(), "words": words, "Fashion-MNIST": fashion_mnist()}
    return {name: rows for name, rows in sets.items() if rows is not None}


def cases(table, sets, setup):
    for name, rows, clusters, metric in table if setup.full else table[:1]:
        if name in sets:
            points = sets[name][:rows]
            yield (
                f"{name}, {rows:,}, k={clusters:,}{', cosine' * (metric == 'cosine')}",
                unit(points) if metric == "cosine" else points,
                clusters,
                metric,
            )


def by_evermeans(points, clusters, metric, max_iter=None):
    model = StreamingKMeans(clusters, metric=metric, max_iter=max_iter, memory=None).fit(points)
    assert max_iter or model.exact_
    return model.cluster_centers_


def by_faiss(points, clusters, metric):
    model = faiss.Kmeans(points.shape[1], clusters, min_points_per_centroid=1, spherical=metric == "cosine")
    model.train(points)
    model.index.search(points, 1)
    return model.centroids


def by_superkmeans(points, clusters, metric):
    return superkmeans_centers(points, clusters, is_angular=metric == "cosine", labels_rows=True)


def recall(points, queries, centers):
    """The share of each query's true neighbours that an IVF index finds in a fixed number of the vectors."""
    exact, lists = faiss.IndexFlatL2(points.shape[1]), faiss.IndexFlatL2(points.shape[1])
    exact.add(points)
    lists.add(np.asarray(centers, np.float32))
    labels, neighbours = lists.search(points, 1)[1][:, 0], exact.search(queries, NEIGHBOURS)[1]
    order = lists.search(queries, len(centers))[1]
    sizes = np.bincount(labels, minlength=len(centers))[order]
    # The last list is scanned in part, so that both indexes get just the same number.
    scanned = np.clip((SCANNED_SHARE * len(points) - (sizes.cumsum(axis=1) - sizes)) / np.maximum(sizes, 1), 0, 1)
    return np.take_along_axis(scanned, np.take_along_axis(order.argsort(axis=1), labels[neighbours], 1), 1).mean()


def time_to(fit, judged, error, their_time, rounds=1):
    """The time of the least `max_iter`, up to 3, that reaches a peer's SSE on the judged rows."""
    for max_iter in 1, 2, 3:
        (taken,), (centers,) = race(partial(fit, max_iter), rounds=rounds, pause=0.2)
        if sse(judged, centers) <= error:
            return f"{taken:.3g} s at {max_iter} ({their_time / taken:.1f}x)"
    return "not in 3"


def fit_row(name, points, clusters, metric):
    points, queries = points[:-QUERIES], points[-QUERIES:]
    rounds = 1 if points.size * clusters > 2e10 else 3
    fits = [partial(fit, points, clusters, metric) for fit in (by_evermeans, by_faiss, by_superkmeans)]
    (own, faiss_time, super_time), centers = race(*fits, rounds=rounds, pause=0.2)
    error, faiss_error, super_error = (sse(points, some) for some in centers)
    short = time_to(fits[0], points, super_error, super_time, rounds)
    against_faiss = f"{faiss_time:.3g} s ({faiss_time / own:.1f}x)", f"{faiss_error / error:.3f}"
    recalls = " and ".join(f"{recall(points, queries, some):.3f}" for some in centers[:2])
    print_row(name, f"{own:.3g} s", *against_faiss, f"{super_time:.3g} s", f"{super_error / error:.3f}", short, recalls)


def search_row(name, rows, width, clusters):
    """Rows are cut to that width, or made wider by setting several side by side."""
    points = np.hstack([np.roll(rows[:20_000], shift, axis=0) for shift in range(-(-width // rows.shape[1]))])
    points = np.ascontiguousarray(points[:, :width])
    model, index, cells = StreamingKMeans(clusters, max_iter=1).fit(points), faiss.IndexFlatL2(width), []
    index.add(model.cluster_centers_.astype(np.float32))
    for count, ours in (1, model.predict), (8, partial(model.nearest, n=8)):
        for batch, times in (points, 1), (points[:1], 200):
            calls = partial(ours, batch), partial(index.search, batch, count)
            runners = [lambda call=call, times=times: [call() for _ in range(times)] for call in calls]
            race(*runners, rounds=1)
            (own, theirs), _ = race(*runners, rounds=5, pause=0.1)
            cells.append(f"{own / times * 1e3:.3g} ({theirs / own:.1f}x)")
    print_row(name, f"{width:,}", f"{clusters:,}", *cells)


def run(setup):
    sets = real_sets(setup)
    print_header("data", "evermeans", "slowest increment", "refit, tol=0", "its SSE / ours")
    for name, points, clusters, metric in cases(STREAMS, sets, setup):
        compare(name, np.array_split(points, 100), clusters, [0], metric)
    print()
    print_header(
        "data",
        "evermeans",
        "faiss",
        "its SSE / ours",
        "superkmeans",
        "its SSE / ours",
        "to that SSE, with max_iter",
        "recall, ours and faiss's",
    )
    for name, points, clusters, metric in cases(FITS, sets, setup):
        race(*(partial(fit, points[:5000], 200, metric) for fit in (by_evermeans, by_faiss, by_superkmeans)), rounds=1)
        fit_row(name, points, clusters, metric)
    print()
    print_header("data", "d", "k", "predict, 20,000 rows", "1 row", "nearest(n=8), 20,000 rows", "1 row")
    for name, width, clusters in SEARCHES if setup.full else SEARCHES[:1]:
        if name in sets:
            search_row(name, sets[name], width, clusters)
