"""Streaming with scale and PCA in 50 increments, against one run of scikit-learn's pipeline on all the rows"""

from functools import partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.measuring import by_first_column, fed, mixture, print_header, print_row, public_set, race, sse
from evermeans import StreamingKMeans


def streamed(points, clusters, components, seed=0):
    model = StreamingKMeans(clusters, scale=True, pca=components, random_state=seed)
    return fed(model, np.array_split(points, 50))


def pipeline(points, clusters, components, starts, seed=0):
    steps = StandardScaler(), PCA(components), KMeans(clusters, n_init=starts, random_state=seed)
    return make_pipeline(*steps).fit(points)


def sse_ratio(points, model, peer):
    """Ours over theirs, both in the pipeline's space."""
    images, centers = peer[:2].transform(points), peer[:2].transform(model.cluster_centers_.astype(points.dtype))
    return sse(images, centers) / sse(images, peer[2].cluster_centers_)


def run(setup):
    data = setup.data
    print_header("order", "evermeans", "pipeline, one start", "our SSE / its")
    shuffled = mixture(1_000_000, 16, 32, 1)
    streamed(shuffled[:100_000], 32, 8)
    for order, points in ("random", shuffled), ("sorted by the first column", by_first_column(shuffled)):
        runners = partial(streamed, points, 32, 8), partial(pipeline, points, 32, 8, starts=1)
        (own, theirs), models = race(*runners, rounds=3, pause=0.2)
        print_row(order, f"{own:.2f} s", f"{theirs:.2f} s ({theirs / own:.1f}x)", f"{sse_ratio(points, *models):.4f}")

    sets = [("wdbc", load_breast_cancer().data, 8, 5)]
    if data:
        sets += [(name, public_set(data, name), k, pca) for name, k, pca in (("parkinsons", 3, 5), ("letter", 26, 8))]
    print()
    print_header("set, sorted by its first column", "k", "pca", "our SSE / that of ten starts, median of five seeds")
    for name, points, *shape in sets:
        points = by_first_column(points)
        ratios = [sse_ratio(points, streamed(points, *shape, s), pipeline(points, *shape, 10, s)) for s in range(5)]
        print_row(name, *shape, f"{np.median(ratios):.4f}")
