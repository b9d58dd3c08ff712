"""The data, clock and table that the sections share."""

import gzip
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

EVERMEANS = f"{sys.executable} -m evermeans"
SUPERKMEANS_PYTHON = Path(__file__).parents[1] / "build/superkmeans/bin/python"  # which the Makefile installs


def labelled_mixture(rows, width, clusters, spread, seed=0):
    """Centres from N(0, spread²), float32 rows at unit noise about them in random order, and each row's centre."""
    rng = np.random.default_rng(seed)
    centers, labels = rng.normal(0, spread, (clusters, width)), rng.integers(clusters, size=rows)
    return (centers[labels] + rng.normal(size=(rows, width))).astype(np.float32), labels


def mixture(rows, width, clusters, spread, seed=0):
    return labelled_mixture(rows, width, clusters, spread, seed)[0]


def unit(points):
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def public_set(folder, name):
    frame = pd.read_csv(folder / f"{name}.csv.gz").drop(columns="class", errors="ignore")
    return frame.select_dtypes("number").to_numpy(np.float64).copy()


def fashion_mnist():
    """From Debian's dataset-fashion-mnist; None if that is not installed."""
    path = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")
    if not path.exists():
        return None
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16).reshape(-1, 784).astype(np.float32)


def patches(images, count):
    """Pieces of 8 by 16 pixels, from random places in the images."""
    pieces = np.lib.stride_tricks.sliding_window_view(images.reshape(-1, 28, 28), (8, 16), axis=(1, 2))
    return pieces[tuple(np.random.default_rng(0).integers(pieces.shape[:3], size=(count, 3)).T)].reshape(count, -1)


def by_first_column(points):
    return points[np.argsort(points[:, 0], kind="stable")]


def drifting(points):
    """Moved by 6 along the first column, from first row to last."""
    moved = points.copy()
    moved[:, 0] += np.linspace(0, 6, len(points), dtype=np.float32)
    return moved


def as_table(points):
    return pa.table({f"x{position}": column for position, column in enumerate(np.ascontiguousarray(points.T))})


def sse(points, centers):
    """Over all rows, in float64, and without evermeans."""
    centers, total = np.asarray(centers, np.float64), 0.0
    origin = centers.mean(axis=0)
    for part in np.array_split(points, 1 + len(points) * max(len(centers), 1000) // 10**7):
        scores = (part - origin) @ (origin - centers).T + ((centers - origin) ** 2).sum(axis=1) / 2
        total += ((part - centers[scores.argmin(axis=1)]) ** 2).sum()
    return total


def fed(model, batches):
    for batch in batches:
        model.partial_fit(batch)
    return model


class SelfTimed(NamedTuple):
    """A result from another process, with the seconds that the job took there."""

    seconds: float
    result: object


def superkmeans_centers(points, clusters, is_angular=False, labels_rows=False):
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/rows.npy", points)
        arguments = [str(int(value)) for value in (clusters, is_angular, labels_rows)]
        script = Path(__file__).with_name("run_superkmeans.py")
        subprocess.run([SUPERKMEANS_PYTHON, "-I", script, folder, *arguments], check=True, stdout=subprocess.DEVNULL)
        with np.load(f"{folder}/result.npz") as saved:
            return SelfTimed(float(saved["seconds"]), unit(saved["centers"]) if is_angular else saved["centers"])


def race(*runners, rounds, pause=0.0):
    """Each runner's median seconds and last result, taking turns. The pause lets a peer's threads stop spinning."""
    seconds, results = [[] for _ in runners], [None] * len(runners)
    for _ in range(rounds):
        for place, runner in enumerate(runners):
            time.sleep(pause)
            began = time.perf_counter()
            result = runner()
            taken, results[place] = result if isinstance(result, SelfTimed) else (time.perf_counter() - began, result)
            seconds[place].append(taken)
    return [statistics.median(times) for times in seconds], results


def shell(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True).stdout


def print_header(*names):
    print_row(*names)
    print("|" + "---|" * len(names))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
