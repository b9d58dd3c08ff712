"""Whole processes on each format: mixture(1,000,000, d=16, k=32, spread=3), times 1,000, to two decimals"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from bench.measuring import EVERMEANS, as_table, mixture, print_header, print_row, race, shell

# What a clean CSV would cost with no guessing, checking or line numbers, in the same increments.
BARE_SCRIPT = """
import sys, numpy as np, pyarrow.csv
from concurrent.futures import ThreadPoolExecutor
from evermeans import StreamingKMeans
def pieces(file):
    options = pyarrow.csv.ReadOptions(column_names=file.readline().decode().split(","), block_size=2**19)
    while text := file.read(2**22) + file.readline():
        table = pyarrow.csv.read_csv(pyarrow.BufferReader(text), options)
        yield table.combine_chunks().to_batches()[0].to_tensor().to_numpy()
model, held, seen, reader, source = StreamingKMeans(32), [], 0, ThreadPoolExecutor(1), pieces(open(sys.argv[1], "rb"))
ahead = [reader.submit(next, source, None) for _ in range(4)]
while (piece := ahead.pop(0).result()) is not None:
    ahead.append(reader.submit(next, source, None))
    held.append(piece)
    while sum(map(len, held)) >= (size := min(max(2**14, seen // 2), 2**18)):
        rows = np.concatenate(held)
        model.partial_fit(rows[:size])
        held, seen = [rows[size:]], seen + size
model.partial_fit(np.concatenate(held))
"""


def write_files(folder, points):
    table = as_table(points)
    header = ",".join(table.column_names) + "\n"

    def lines(pattern):
        return "".join(pattern.format(*row) for row in points.tolist())

    clean = header + lines(",".join(["{:.2f}"] * 16) + "\n")
    grouped = header.replace(",", ";") + lines(";".join(["{:,.2f}"] * 16) + "\r\n")
    texts = {
        "clean CSV": clean.encode(),
        "CSV with ; and decimal commas": clean.translate(str.maketrans(",.", ";,")).encode(),
        "CSV with thousands separators too": grouped.translate(str.maketrans(",.", ".,")).encode(),
        "runs of spaces": clean.replace(",", "  ").encode(),
        "CSV in UTF-16": clean.encode("utf-16"),
        "CSV, gzip": pa.Codec("gzip", 1).compress(clean.encode(), asbytes=True),
        "JSON Lines": lines("{{" + ",".join(f'"{name}":{{:.2f}}' for name in table.column_names) + "}}\n").encode(),
    }
    paths = {title: folder / f"{place}.npy" for place, title in enumerate([*texts, "Arrow", "Parquet", ".npy"])}
    for title, data in texts.items():
        paths[title].write_bytes(data)
    with pa.ipc.new_stream(paths["Arrow"], table.schema) as writer:
        writer.write_table(table, 65_536)
    pyarrow.parquet.write_table(table, paths["Parquet"])
    np.save(paths[".npy"], points)
    return paths


def run(_setup):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = write_files(folder, np.round(mixture(1_000_000, 16, 32, 3).astype(np.float64) * 1000, 2))
        (folder / "bare.py").write_text(BARE_SCRIPT)
        fits = [partial(shell, f"{EVERMEANS} fit -k 32 {path}") for path in paths.values()]
        labels = [partial(shell, f"{EVERMEANS} label -k 32 {path} > /dev/null") for path in paths.values()]
        labels[2]()
        fit_seconds, label_seconds = race(*fits, rounds=3)[0], race(*labels, rounds=1)[0]
        print_header("input", "MB", "fit", "against clean CSV", "label")
        for (title, path), fit, label in zip(paths.items(), fit_seconds, label_seconds, strict=True):
            size = f"{path.stat().st_size / 1e6:.0f}"
            print_row(title, size, f"{fit:.2f} s", f"{fit / fit_seconds[0]:.2f}", f"{label:.2f} s")

        print()
        print_header("clean CSV, MB", "fit", "a bare pyarrow script", "ratio")
        header, _, rows = paths["clean CSV"].read_bytes().partition(b"\n")
        for copies in 1, 8:
            (path := folder / "copies").write_bytes(header + b"\n" + rows * copies)
            commands = f"{EVERMEANS} fit -k 32 {path}", f"{sys.executable} {folder}/bare.py {path}"
            own, bare = race(*(partial(shell, command) for command in commands), rounds=3)[0]
            print_row(f"{path.stat().st_size / 1e6:,.0f}", f"{own:.2f} s", f"{bare:.2f} s", f"{own / bare:.2f}")
