"""SSE over the best known, in file order in 50 increments, for the worst of five seeds"""

import numpy as np
from sklearn.cluster import MiniBatchKMeans

from bench.measuring import fed, print_header, print_row, public_set, sse
from evermeans import StreamingKMeans

# The lowest of two breathing k-means runs and ten scikit-learn starts.
BEST_KNOWN = {
    "s1": (15, 8.917615617e12),
    "s3": (15, 1.689013643e13),
    "a1": (20, 1.214625752e10),
    "a3": (50, 2.893852694e10),
    "unbalance": (8, 2.144920629e11),
    "r15": (15, 108.61904),
    "birch1": (100, 9.277492058e13),
    "letter": (26, 610795.43),
    "shuttle": (7, 4.344509478e8),
}


def run(setup):
    data = setup.data
    if not data:
        print("Not run: give DATA=folder.")
        return
    print_header("set", "k", "evermeans", "with relocate=False", "MiniBatchKMeans")
    for name, (clusters, best) in BEST_KNOWN.items():
        points, cells = public_set(data, name), []
        for kind, options in (StreamingKMeans, {}), (StreamingKMeans, {"relocate": False}), (MiniBatchKMeans, {}):
            batches = np.array_split(points, 50)
            while kind is MiniBatchKMeans and len(batches[0]) < clusters:  # it refuses a first batch below k
                batches[:2] = [np.vstack(batches[:2])]
            models = (fed(kind(clusters, random_state=seed, **options), batches) for seed in range(5))
            cells.append(f"{max(sse(points, model.cluster_centers_) for model in models) / best:.4f}")
        print_row(name, clusters, *cells)
