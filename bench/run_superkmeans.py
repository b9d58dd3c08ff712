"""Times one fit of superkmeans. It runs in a Python of its own, since superkmeans has no build for ours."""

import sys
import time
from pathlib import Path

import numpy as np
from superkmeans import SuperKMeans


def fit(points, clusters, is_angular, labels_rows):
    model = SuperKMeans(clusters, points.shape[1], angular=is_angular)
    centers = model.train(points)
    if labels_rows:
        model.assign(points, centers)
    return centers


folder, (count, *flags) = Path(sys.argv[1]), map(int, sys.argv[2:])
rows = np.load(folder / "rows.npy")
fit(rows[:5000], min(count, 200), *map(bool, flags))
time.sleep(0.2)
began = time.perf_counter()
found = fit(rows, count, *map(bool, flags))
np.savez(folder / "result.npz", seconds=time.perf_counter() - began, centers=found)
