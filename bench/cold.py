"""A cold fit, with each library's defaults"""

from functools import partial

import faiss
import numpy as np
from sklearn.cluster import KMeans
from superkmeans import SuperKMeans

from bench.measuring import fashion_mnist, mixture, print_header, print_row, public_set, race, sse
from evermeans import StreamingKMeans


def by_faiss(points, clusters):
    model = faiss.Kmeans(points.shape[1], clusters, min_points_per_centroid=1)
    model.train(points)
    return model.centroids


FITS = {
    "evermeans": lambda points, clusters: StreamingKMeans(clusters).fit(points).cluster_centers_,
    "scikit-learn": lambda points, clusters: KMeans(clusters, random_state=0).fit(points).cluster_centers_,
    "faiss": by_faiss,
    "superkmeans": lambda points, clusters: SuperKMeans(clusters, points.shape[1]).train(points),
}


def run(data):
    cases = [("mixture(500,000, d=32, k=100, spread=1)", mixture(500_000, 32, 100, 1), 100)]
    if data:
        cases += [(f"{name}, k={k}", public_set(data, name), k) for name, k in (("birch1", 100), ("letter", 26))]
    if (images := fashion_mnist()) is not None:
        cases.append(("Fashion-MNIST, k=256", images, 256))
    print_header("data", "evermeans", *(title for name in list(FITS)[1:] for title in (name, "its SSE / ours")))
    for name, points, clusters in cases:
        points = points.astype(np.float32)
        race(*(partial(fit, points[:5000], clusters) for fit in FITS.values()), rounds=1)
        runners = [partial(fit, points, clusters) for fit in FITS.values()]
        (own, *seconds), (ours, *centers) = race(*runners, rounds=1 if points.size > 2e7 else 3, pause=0.2)
        error, cells = sse(points, ours), []
        for taken, theirs in zip(seconds, centers, strict=True):
            cells += [f"{taken:.3g} s ({taken / own:.1f}x)", f"{sse(points, theirs) / error:.3f}"]
        print_row(name, f"{own:.3g} s", *cells)
