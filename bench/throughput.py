"""Rows a second through a pipe, as whole processes, on mixture(4,000,000, d=16, k=32, spread=3)"""

import io
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bench.measuring import EVERMEANS, as_table, mixture, print_header, print_row, race, shell, sse

CLUSTERS, BATCH_ROWS = 32, 10_000
PEER_SCRIPT = f"""
import sys, pandas as pd, pyarrow as pa
from sklearn.cluster import MiniBatchKMeans
model = MiniBatchKMeans({CLUSTERS}, random_state=0)
if sys.argv[1] == "csv":
    batches = (frame.to_numpy() for frame in pd.read_csv(sys.stdin.buffer, chunksize={BATCH_ROWS}))
else:
    batches = (batch.to_tensor().to_numpy() for batch in pa.ipc.open_stream(sys.stdin.buffer))
for batch in batches:
    model.partial_fit(batch)
pd.DataFrame(model.cluster_centers_).to_csv(sys.stdout)
"""


def piped(path, command, width):
    return lambda: pd.read_csv(io.BytesIO(shell(f"cat {path} | {command}"))).to_numpy()[:, -width:]


def run(_setup):
    points = mixture(4_000_000, 16, CLUSTERS, 3)
    table, width = as_table(points), points.shape[1]

    cases = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "peer.py").write_text(PEER_SCRIPT)
        pyarrow.csv.write_csv(table, folder / "csv")
        with pa.ipc.new_stream(folder / "arrow", table.schema) as writer:
            writer.write_table(table, BATCH_ROWS)
        for kind, title in ("csv", "CSV pipe"), ("arrow", "Arrow pipe"):
            commands = f"{EVERMEANS} fit -k {CLUSTERS}", f"{sys.executable} {folder}/peer.py {kind}"
            runners = [piped(folder / kind, command, width) for command in commands]
            cases.append((title, runners))

        print_header("way in", "evermeans", "SSE", "MiniBatchKMeans", "SSE", "speed ratio")
        for title, runners in cases:
            runners[0]()
            seconds, centers = race(*runners, rounds=3, pause=0.2)
            cells = []
            for taken, found in zip(seconds, centers, strict=True):
                cells += [f"{len(points) / taken / 1e6:.2f}M", f"{sse(points, found):.5g}"]
            print_row(title, *cells, f"{seconds[1] / seconds[0]:.1f}x")
