"""A cold fit, with each library's defaults"""

from functools import partial

import faiss
import numpy as np
from sklearn.cluster import KMeans

from bench.measuring import mixture, print_header, print_row, public_set, race, sse, superkmeans_centers
from evermeans import StreamingKMeans


def by_faiss(points, clusters):
    model = faiss.Kmeans(points.shape[1], clusters, min_points_per_centroid=1)
    model.train(points)
    return model.centroids


FITS = {
    "evermeans": lambda points, clusters: StreamingKMeans(clusters).fit(points).cluster_centers_,
    "scikit-learn": lambda points, clusters: KMeans(clusters, random_state=0).fit(points).cluster_centers_,
    "faiss": by_faiss,
    "superkmeans": superkmeans_centers,
}


def quickest_to(points, clusters, error, relocate):
    """The seconds, and the least max_iter, that reach that SSE."""
    for most in 1, 2, 3, 4, 6, 8, 12, 16, 24, 32:
        model = StreamingKMeans(clusters, max_iter=most, relocate=relocate)
        if model.fit(points).inertia_ <= error:
            (seconds,), _ = race(partial(model.fit, points), rounds=3 if points.size < 1e8 else 1)
            assert sse(points, model.cluster_centers_) <= error
            return seconds, most
    return None


def run(setup):
    cases = [("mixture(500,000, d=32, k=100, spread=1)", mixture(500_000, 32, 100, 1), 100)]
    if setup.data:
        cases += [(f"{name}, k={k}", public_set(setup.data, name), k) for name, k in (("birch1", 100), ("letter", 26))]
    print_header("data", "evermeans", *(title for name in list(FITS)[1:] for title in (name, "its SSE / ours")))
    marks = []
    for name, points, clusters in cases:
        points = points.astype(np.float32)
        race(*(partial(fit, points[:5000], clusters) for fit in FITS.values()), rounds=1)
        runners = [partial(fit, points, clusters) for fit in FITS.values()]
        (own, *seconds), (ours, *centers) = race(*runners, rounds=1 if points.size > 1e7 else 3, pause=0.2)
        error, cells = sse(points, ours), []
        for peer, taken, theirs in zip(list(FITS)[1:], seconds, centers, strict=True):
            cells += [f"{taken:.3g} s ({taken / own:.1f}x)", f"{(their_error := sse(points, theirs)) / error:.3f}"]
            marks += [(name, points, clusters, peer, taken, their_error)] * (peer != "scikit-learn")
        print_row(name, f"{own:.3g} s", *cells)
    if setup.full:
        print()
        print_header("data", "to the SSE of", "its time", "with max_iter", "and relocate=False")
        for name, points, clusters, peer, taken, error in marks:
            found = [quickest_to(points, clusters, error, relocate) for relocate in (True, False)]
            cells = [
                f"{ours[0]:.3g} s at {ours[1]} ({taken / ours[0]:.1f}x)" if ours else "not in 32" for ours in found
            ]
            print_row(name, peer, f"{taken:.3g} s", *cells)
