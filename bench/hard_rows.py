"""Noisy columns, cosine, real sentences and small tables, against scikit-learn with ten starts"""

from functools import partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_diabetes, load_iris, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from bench.measuring import fed, labelled_mixture, print_header, print_row, race, sse, unit
from bench.sentences import sentence_embeddings
from evermeans import StreamingKMeans

NOISY = [(200, 5000, 5, 0.13), (1000, 768, 20, 0.2)]


def streamed(points, clusters, increments, **options):
    return fed(StreamingKMeans(clusters, **options), np.array_split(points, increments))


def noisy():
    print_header("adjusted Rand index, worst of three seeds", "metric", "one fit", "20 increments", "scikit-learn")
    for shape in NOISY:
        for metric in "euclidean", "cosine":
            found = []
            for seed in range(3):
                points, classes = labelled_mixture(*shape, seed)
                points = unit(points) if metric == "cosine" else points
                models = [streamed(points, shape[2], count, metric=metric, random_state=seed) for count in (1, 20)]
                models.append(KMeans(shape[2], n_init=10, random_state=seed).fit(points))
                found.append([adjusted_rand_score(classes, model.predict(points)) for model in models])
            name = "mixture({:,}, d={:,}, k={}, spread={})".format(*shape)
            print_row(name, metric, *(f"{index:.2f}" for index in np.min(found, axis=0)))


def cosine():
    cases = [("mixture(4,000, d=384, k=20, spread=1)", unit(labelled_mixture(4000, 384, 20, 1)[0]), 20)]
    if (sentences := sentence_embeddings()) is not None:
        cases.append((f"{len(sentences):,} sentences, k=50", sentences, 50))
    print_header(
        "cosine", "one fit", "scikit-learn", "our SSE / its", "in 20 increments", "auto finds", "Euclidean auto"
    )
    for name, points, clusters in cases:
        ours = partial(streamed, points, clusters, metric="cosine")
        peer = KMeans(clusters, n_init=10, random_state=0)
        (own, taken), (model, _) = race(partial(ours, 1), partial(peer.fit, points), rounds=1, pause=0.2)
        theirs = sse(points, unit(peer.cluster_centers_))
        ratios = [f"{sse(points, each.cluster_centers_) / theirs:.4f}" for each in (model, ours(20))]
        counts = [streamed(points, "auto", 1, metric=metric).n_clusters_ for metric in ("cosine", "euclidean")]
        print_row(name, f"{own:.2f} s", f"{taken:.2f} s ({taken / own:.1f}x)", *ratios, *counts)


def small():
    print_header(
        "scaled table", "k", "seeds of 20 at the best", "the worst, over the best", "one fit", "scikit-learn's seeds"
    )
    tables = {"50 x 4 of noise": np.random.default_rng(0).normal(size=(50, 4))}
    tables |= {"iris": load_iris().data, "wine": load_wine().data, "diabetes": load_diabetes().data}
    for (name, table), clusters in zip(tables.items(), (4, 6, 6, 7), strict=True):
        points = scale(table)
        models = [StreamingKMeans(clusters, random_state=seed).fit(points) for seed in range(20)]
        peers = [KMeans(clusters, n_init=10, random_state=seed).fit(points) for seed in range(20)]
        errors = np.array([[sse(points, model.cluster_centers_) for model in group] for group in (models, peers)])
        ours, theirs = (errors < errors.min() * (1 + 1e-6)).sum(axis=1)
        seconds = np.median([model.report_.seconds for model in models])
        print_row(name, clusters, ours, f"{errors[0].max() / errors.min():.4f}", f"{seconds * 1e3:.0f} ms", theirs)


def run(_setup):
    for step in noisy, cosine, small:
        step()
        print()
