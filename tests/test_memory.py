"""Memory follows the rows kept."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from samples import mixture

from evermeans import StreamingKMeans

CONSTANT = 12e6


def traced_peak(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("width", "increments", "order"), [(2, 1, "random"), (2, 40, "sorted"), (32, 1, "random"), (32, 40, "random")]
)
def test_the_peak_is_at_most_one_and_a_half_times_the_rows_plus_32_bytes_each(width, increments, order):
    points = mixture(3_000_000 if width == 2 else 600_000, width, 8, 5)
    batches = np.array_split(points[np.argsort(points[:, 0])] if order == "sorted" else points, increments)
    StreamingKMeans(8).fit(points[:50_000])  # compiling is not the model's memory
    model = StreamingKMeans(8)

    peak = traced_peak(lambda: [model.partial_fit(batch) for batch in batches])

    assert points.nbytes < peak <= 1.5 * points.nbytes + 32 * len(points) + CONSTANT


def test_float64_rows_that_float32_holds_exactly_are_stored_in_half_the_space():
    points = mixture(400_000, 64, 2, 5).astype(np.float64)
    StreamingKMeans(2).fit(points[:50_000])
    assert traced_peak(lambda: StreamingKMeans(2).fit(points)) < 0.8 * points.nbytes


def test_many_small_increments_stay_flat():
    model, examined, held = StreamingKMeans(64), [], []
    batches = np.array_split(mixture(1_000_000, 4, 64, 100), 1000)
    StreamingKMeans(64).fit(np.vstack(batches[:50]))
    tracemalloc.start()
    for batch in batches:
        examined.append(model.partial_fit(batch).report_.examined)
        held.append(tracemalloc.get_traced_memory()[0] / model.n_samples_seen_)
    tracemalloc.stop()

    assert np.mean(examined[500:]) < 1.2 * np.mean(examined[50:200]) < 2000
    assert max(held[500:]) < 1.1 * max(held[100:200])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_repeated_calls_do_not_grow_the_process():
    program = """
import numpy as np
from evermeans import StreamingKMeans
points, model = np.random.default_rng(0).normal(size=(10_000, 8)), StreamingKMeans(4)
for round in range(1, 201):
    model.fit(points).predict(points)
    if round in (20, 200):
        print(int(open("/proc/self/statm").read().split()[1]) * 4096)
"""
    early, late = map(int, subprocess.check_output([sys.executable, "-c", program]).split())
    assert late - early < 10e6
