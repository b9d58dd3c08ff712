"""Checkpoints, loading, and labelling from a state"""

import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from bench.measuring import EVERMEANS, as_table, mixture, print_header, print_row, race, shell
from bench.throughput import PEER_SCRIPT
from evermeans import load

PARSE_SCRIPT = """
import sys, pyarrow as pa, pyarrow.csv
from concurrent.futures import ThreadPoolExecutor
file, pool, ahead = open(sys.argv[1], "rb"), ThreadPoolExecutor(2), []
options = pyarrow.csv.ReadOptions(column_names=file.readline().decode().split(","), use_threads=False, block_size=2**23)
while text := file.read(2**22) + file.readline():
    ahead = [*ahead[-3:], pool.submit(pyarrow.csv.read_csv, pa.BufferReader(text), options)]
    ahead[0].result()
pool.shutdown()
"""
LABEL_SCRIPT = """
import sys, numpy as np, pyarrow as pa, pyarrow.parquet as pq
from sklearn.cluster import KMeans
centers = np.load(sys.argv[2]).astype(np.float32)
model, writer = KMeans(len(centers), init=centers, n_init=1).fit(centers), None
is_parquet = sys.argv[1].endswith("Parquet")
for batch in pq.ParquetFile(sys.argv[1]).iter_batches() if is_parquet else pa.ipc.open_stream(sys.argv[1]):
    points = batch.to_tensor().to_numpy()
    labels = model.predict(points)
    distances = np.linalg.norm(points - centers[labels], axis=1)
    batch = batch.append_column("cluster", labels).append_column("distance", distances)
    writer = writer or (pq.ParquetWriter if is_parquet else pa.ipc.new_stream)(sys.stdout.buffer, batch.schema)
    writer.write_batch(batch)
writer.close()
"""


def write_and_sync(path, data):
    with path.open("wb") as file:
        file.write(data)
        os.fsync(file.fileno())


def write_arrow(path, table):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 65_536)


def checkpoints(folder):
    points, state = mixture(16_000_000, 16, 32, 3), folder / "state"
    pyarrow.csv.write_csv(as_table(points[:6_000_000]), folder / "CSV")
    write_arrow(folder / "Arrow", as_table(points))
    (folder / "parse.py").write_text(PARSE_SCRIPT), (folder / "label.py").write_text(LABEL_SCRIPT)
    pyarrow.parquet.write_table(as_table(points[:12_000_000]), folder / "Parquet")
    (folder / "peer.py").write_text(PEER_SCRIPT)
    os.sync()
    print_header("fit -k 32 on mixture(d=16, k=32, spread=3)", "without a state", "with one", "added")
    for path in folder / "CSV", folder / "Arrow":
        fit, clear = f"{EVERMEANS} fit -k 32 {path}", partial(shutil.rmtree, state, ignore_errors=True)
        (plain, _, saving), _ = race(partial(shell, fit), clear, partial(shell, f"{fit} --state {state}"), rounds=5)
        print_row(
            f"{path.name}, {path.stat().st_size / 1e6:,.0f} MB",
            f"{plain:.2f} s",
            f"{saving:.2f} s",
            f"{saving / plain - 1:.0%}",
        )
    (seconds,), _ = race(partial(write_and_sync, folder / "probe", points.data), rounds=1)
    print(f"\nThe disk writes and syncs {points.nbytes / seconds / 1e6:,.0f} MB/s.\n")

    np.save(folder / "centers.npy", load(state, rows=False).cluster_centers_)
    pairs = {
        "fit on the CSV, and pyarrow only parsing it": (
            f"{EVERMEANS} fit -k 32 {folder}/CSV",
            f"parse.py {folder}/CSV",
        ),
        "fit on the CSV, and pandas with MiniBatchKMeans": (
            f"{EVERMEANS} fit -k 32 {folder}/CSV",
            f"peer.py csv < {folder}/CSV",
        ),
    }
    for kind in "Arrow", "Parquet":
        pairs[f"label --state on the {kind}, and pyarrow with scikit-learn"] = (
            f"{EVERMEANS} label --state {state} {folder}/{kind}",
            f"label.py {folder}/{kind} {folder}/centers.npy",
        )
    print_header("whole processes", "evermeans", "the other")
    for title, (ours, theirs) in pairs.items():
        commands = ours, f"{sys.executable} {folder}/{theirs}"
        (own, other), _ = race(*(partial(shell, f"{command} > /dev/null") for command in commands), rounds=3)
        print_row(title, f"{own:.2f} s", f"{other:.2f} s ({other / own:.1f}x)")


def run(_setup):
    with tempfile.TemporaryDirectory() as folder:
        checkpoints(Path(folder))
