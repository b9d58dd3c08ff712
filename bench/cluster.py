"""mixture(10M, d=16, k=32, spread=1) in 20 increments, on Ray and on its peers, all on this machine"""

import os
import tempfile
import time
from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet

from bench.measuring import as_table, fed, mixture, print_header, print_row, race, sse
from evermeans import StreamingKMeans
from evermeans.distributed.session import connect

CLUSTERS, SHARDS = 32, 2


def private_megabytes():
    """Without Ray's object store, which is shared."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1e3


def on_ray(datasets):
    """The seconds, the centres, and figures for each increment. The actors are started first."""
    model, figures = StreamingKMeans(CLUSTERS, shards=SHARDS), []
    began = time.perf_counter()
    model.partial_fit(np.empty((0, 16)))
    pool = model._model.backend.pool
    pool.ray.get([actor.__ray_ready__.remote() for actor in pool.actors])
    started = time.perf_counter()
    for dataset in datasets:
        model.partial_fit(dataset)
        figures.append([time.perf_counter() - started, *astuple(pool.traffic), model.n_iter_, private_megabytes()])
    assert model.exact_
    return started - began, model.cluster_centers_, np.array(figures)


def by_dask(batches):
    import dask.array
    from dask_ml.cluster import KMeans

    parts, centers = [dask.array.from_array(batch, (len(batch) // 2, -1)).persist() for batch in batches], "k-means||"
    began = time.perf_counter()
    for count in range(1, len(parts) + 1):
        centers = (
            KMeans(CLUSTERS, init=centers, random_state=0).fit(dask.array.concatenate(parts[:count])).cluster_centers_
        )
    return time.perf_counter() - began, centers


def by_spark(batches):
    """Its KMeans on DataFrames takes no starting centres."""
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    settings = {"driver.bindAddress": "127.0.0.1", "driver.host": "127.0.0.1", "driver.memory": "10g"}
    settings |= {"ui.enabled": "false", "ui.showConsoleProgress": "false", "log.level": "ERROR"}
    builder = SparkSession.builder.master("local[*]").config(
        map={f"spark.{key}": value for key, value in settings.items()}
    )
    with builder.getOrCreate() as spark, tempfile.TemporaryDirectory() as folder:
        parts = []
        for number, batch in enumerate(batches):
            pyarrow.parquet.write_table(table := as_table(batch), path := f"{folder}/{number}", len(batch) // 2)
            assembler = VectorAssembler(inputCols=table.column_names, outputCol="features")
            parts.append(assembler.transform(spark.read.parquet(path)).select("features").cache())
            parts[-1].count()
        KMeans(k=CLUSTERS, seed=0).fit(parts[0])
        began, rows = time.perf_counter(), None
        for part in parts:
            rows = rows.union(part) if rows else part
            model = KMeans(k=CLUSTERS, seed=0).fit(rows)
        return time.perf_counter() - began, model.clusterCenters()


def run(_setup):
    points, ray = mixture(10_000_000, 16, CLUSTERS, 1), connect("local")
    batches = np.split(points, 20)
    tables = [as_table(batch) for batch in batches]
    datasets = [ray.data.from_arrow([as_table(half) for half in np.split(batch, 2)]) for batch in batches]
    on_ray(datasets[:3])
    runs, threads = [], []
    for _ in range(3):
        threads += race(lambda: fed(StreamingKMeans(CLUSTERS), tables).cluster_centers_, rounds=1, pause=1)[0]
        runs.append(on_ray(datasets))
    start, centers, figures = sorted(runs, key=lambda found: found[2][-1, 0])[1]
    del datasets
    ray.shutdown()

    own, error = figures[-1, 0], sse(points, centers)
    print_header("how", "seconds", "over ours on Ray", "SSE / ours")
    print_row(f"evermeans, {SHARDS} shards, after {start:.1f} s to start them", f"{own:.2f}", "1.0x", "1.0000")
    local = fed(StreamingKMeans(CLUSTERS), tables).cluster_centers_
    others = {"evermeans, threads": lambda: (np.median(threads), local)}
    others |= {"dask-ml, warm refit": partial(by_dask, batches), "Spark MLlib, refit": partial(by_spark, batches)}
    for name, runner in others.items():
        seconds, theirs = runner()
        print_row(name, f"{seconds:.2f}", f"{seconds / own:.2f}x", f"{sse(points, theirs) / error:.4f}")

    print()
    print_header("increment", "ms", "iterations", "round trips", "MB to and from the driver", "driver's memory, MB")
    steps = np.diff(figures[:, :3], axis=0, prepend=0)
    for number, ((seconds, trips, size), (*_, iterations, memory)) in enumerate(zip(steps, figures, strict=True), 1):
        growth = f"{memory - figures[0, -1]:+.0f}"
        print_row(number, f"{seconds * 1e3:.0f}", f"{iterations:.0f}", f"{trips:.0f}", f"{size / 1e6:.1f}", growth)
