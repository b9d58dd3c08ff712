"""Scale and PCA in 50 increments, with each SSE taken in the space of scikit-learn's pipeline on the same rows"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.measuring import as_table, by_first_column, fed, mixture, print_header, print_row, public_set, race, sse
from evermeans import StreamingKMeans

FLIGHT_COLUMNS = ["month", "hour", "dep_delay", "arr_delay", "distance"]


def streamed(points, clusters, components):
    return fed(StreamingKMeans(clusters, scale=True, pca=components), np.array_split(points, 50))


def pipeline(points, clusters, components, starts):
    steps = StandardScaler(), PCA(components), KMeans(clusters, n_init=starts, random_state=0)
    return make_pipeline(*steps).fit(points)


def sse_ratio(points, model, peer):
    """Ours over theirs, both in the pipeline's space."""
    images, centers = peer[:2].transform(points), peer[:2].transform(model.cluster_centers_.astype(points.dtype))
    return sse(images, centers) / sse(images, peer[2].cluster_centers_)


def speed(rows):
    print_header(f"mixture({rows:,}, d=16, k=32, spread=1), pca=8", "evermeans", "pipeline, one start", "our SSE / its")
    shuffled = mixture(rows, 16, 32, 1)
    streamed(shuffled[:100_000], 32, 8)
    for order, points in ("random", shuffled), ("sorted by the first column", by_first_column(shuffled)):
        runners = partial(streamed, points, 32, 8), partial(pipeline, points, 32, 8, starts=1)
        (own, theirs), models = race(*runners, rounds=3, pause=0.2)
        print_row(order, f"{own:.2f} s", f"{theirs:.2f} s ({theirs / own:.1f}x)", f"{sse_ratio(points, *models):.4f}")


def growing(points):
    """Each increment, with the rows that the model has after it."""
    for rows in np.array_split(np.arange(len(points)), 50):
        yield points[rows], points[: rows[-1] + 1]


def rewritten(points):
    """A keyed table whose first column is multiplied by ten, a fiftieth of its rows at a time."""
    points = points.copy()
    for rows in np.arange(len(points)), *np.array_split(np.arange(len(points)), 50):
        points[rows, 0] *= 10
        yield as_table(points[rows]).append_column("id", [rows]), points


def quality(data):
    tenth = "a tenth of the memory"
    points = by_first_column(mixture(50_000, 16, 32, 1)).astype(np.float64)
    cases = [
        ("sorted mixture(50,000, d=16, k=32, spread=1)", points, 32, 8, ""),
        ("the same", points, 32, 8, "a key, and a column's unit changing"),
        ("the same", points, 32, 8, tenth),
        ("wdbc, sorted", by_first_column(load_breast_cancer().data), 8, 5, ""),
    ]
    if data:
        flights = pd.read_csv(data / "nycflights13.csv.gz").sort_values(["month", "day"], kind="stable")
        flights = flights[FLIGHT_COLUMNS].dropna().to_numpy(np.float64)
        cases.append(("letter, sorted", by_first_column(public_set(data, "letter")), 26, 8, ""))
        cases += [("nycflights13, by date", flights, 6, components, tenth) for components in (None, 3)]
    print_header("set", "k", "pca", "with", "our SSE / that of ten starts: worst of every tenth increment", "last")
    for name, points, clusters, components, twist in cases:
        options = {"memory": points.nbytes // 10} if twist == tenth else {"key": "id"} if twist else {}
        model, ratios = StreamingKMeans(clusters, scale=True, pca=components, **options), []
        for count, (batch, rows) in enumerate((rewritten if "key" in options else growing)(points), 1):
            model.partial_fit(batch)
            if count % 10 == 0:
                ratios.append(sse_ratio(rows, model, pipeline(rows, clusters, components, starts=10)))
        print_row(name, clusters, components or "", twist, f"{max(ratios):.4f}", f"{ratios[-1]:.4f}")


def run(setup):
    speed(1_000_000 if setup.full else 200_000)
    print()
    quality(setup.data)
