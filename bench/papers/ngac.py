"""Kamalavalli, Vinothini and Jaganathan: NGAC against k-means with PCA"""

import os
import tempfile
import time
from functools import partial
from unittest.mock import patch

import adbc_driver_duckdb.dbapi
import adbc_driver_postgresql.dbapi
import adbc_driver_sqlite.dbapi
import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure

from bench.measuring import as_table, mixture, print_header, print_row, public_set, race
from evermeans import NGAC, StreamingKMeans
from evermeans.streams.sources.inputs import list_inputs

TABLE = "evermeans_papers"


def ngac(points, **parameters):
    return NGAC(**parameters).fit(points)


def ngac_without_discard_set(points, **parameters):
    with patch("evermeans.estimators.ngac.close_radii", lambda centers, _threads: np.zeros(len(centers))):
        return ngac(points, **parameters)


def kmeans(points, init="random", **parameters):
    return StreamingKMeans(init=init, relocate=False, **parameters).fit(points)


def dash(points, **parameters):
    """Sort by the column that varies most, cut into k groups, and start from their means."""
    order = np.argsort(points[:, points.var(axis=0).argmax()], kind="stable")
    groups = np.array_split(order, parameters["n_clusters"])
    return kmeans(points, [points[rows].mean(axis=0) for rows in groups], **parameters)


def yedla(points, **parameters):
    """Sort by distance from the origin, cut into k groups, and start from their middle rows."""
    groups = np.array_split(np.argsort((points**2).sum(axis=1), kind="stable"), parameters["n_clusters"])
    return kmeans(points, [points[rows[len(rows) // 2]] for rows in groups], **parameters)


METHODS = {
    "NGAC": ngac,
    "NGAC without the discard set": ngac_without_discard_set,
    "k-means, random start": kmeans,
    "k-means, start of Dash et al.": dash,
    "k-means, start of Yedla et al.": yedla,
    "our defaults": lambda points, **parameters: StreamingKMeans(**parameters).fit(points),
}


def sets(data):
    """Each one's name, rows, k, components and number of seeds."""
    ljubljana = pd.read_csv(data / "breast_ljubljana.csv.gz", dtype=str).drop(columns="class")
    yield "iris", public_set(data, "iris"), 3, 2, 30
    yield "breast cancer (Ljubljana, one-hot)", pd.get_dummies(ljubljana).to_numpy(float).copy(), 2, 5, 30
    yield "parkinsons", public_set(data, "parkinsons"), 2, 5, 30
    yield "mixture(1,000,000, d=16, k=32, spread=3)", mixture(1_000_000, 16, 32, 3).astype(float), 32, 8, 3


def read(address):
    (database,) = list_inputs(address)
    return pa.concat_batches(list(database.source.batches(f"SELECT * FROM {TABLE}"))).to_tensor().to_numpy()


def reading_seconds(points):
    """How long each database takes to give the rows back."""
    with tempfile.TemporaryDirectory() as folder:
        databases = {
            "SQLite": (adbc_driver_sqlite.dbapi, f"{folder}/a.db", "sqlite:///"),
            "DuckDB": (adbc_driver_duckdb.dbapi, f"{folder}/b.db", "duckdb:///"),
        }
        if server := os.environ.get("EVERMEANS_POSTGRES"):
            databases = {"PostgreSQL": (adbc_driver_postgresql.dbapi, server, "")} | databases
        for driver, place, _ in databases.values():
            with driver.connect(place) as connection, connection.cursor() as cursor:
                cursor.adbc_ingest(TABLE, as_table(points), mode="replace")
                connection.commit()
        seconds, copies = race(*(partial(read, prefix + place) for _, place, prefix in databases.values()), rounds=3)
    assert all(np.allclose(np.sort(copy[:, 0]), np.sort(points[:, 0])) for copy in copies)
    return dict(zip(databases, seconds, strict=True))


def measure(method, points, seeds, **parameters):
    """Median seconds, mean SSE and the last model."""
    method(points[:5000], **parameters)
    seconds, errors = [], []
    for seed in range(seeds):
        began, model = time.perf_counter(), method(points, random_state=seed, **parameters)
        seconds.append(time.perf_counter() - began)
        errors.append(model.inertia_)
    return np.median(seconds), np.mean(errors), model


def run(data, out):
    if "EVERMEANS_POSTGRES" not in os.environ:
        print("\nPostgreSQL is left out: EVERMEANS_POSTGRES names no server.")
    figure = Figure((14, 5), layout="constrained")
    for (name, points, clusters, pca, seeds), axes in zip(
        sets(data), figure.subplots(2, 4, sharey=True).T, strict=True
    ):
        reading = reading_seconds(points)
        results = {title: measure(way, points, seeds, n_clusters=clusters, pca=pca) for title, way in METHODS.items()}
        best = results["our defaults"][1]

        print(f"\n### {name}, k={clusters}, pca={pca}: milliseconds, over {seeds} seeds\n")
        print_header("method", "in memory", *(f"from {database}" for database in reading), "SSE / that of our defaults")
        for title, (seconds, error, _) in results.items():
            times = (f"{1e3 * (seconds + extra):,.1f}" for extra in (0, *reading.values()))
            print_row(title, *times, f"{error / best:.2f}")
        report = results["NGAC"][2].report_
        shares = report.discarded / report.rows, report.distances / report.rows / clusters
        print(
            "\nWith the last seed, NGAC found {:.0%} of the rows close, and computed {:.0%} of the distances.".format(
                *shares
            )
        )

        axes[0].barh(list(results), [1e3 * seconds for seconds, _, _ in results.values()])
        axes[1].barh(list(results), [error / best for _, error, _ in results.values()], color="C1")
        axes[0].set(title=name.partition("(")[0], xlabel="milliseconds in memory")
        axes[1].set(xlabel="SSE / that of our defaults")
    figure.savefig(out / "ngac.png")
