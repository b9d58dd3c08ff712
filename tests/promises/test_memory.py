"""Memory follows the rows kept. The peak is the process's own, since the rows lie outside Python's heap."""

import ctypes
import multiprocessing
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from evermeans import StreamingKMeans, load

from support.samples import mixture

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
CONSTANT = 16e6


def resident(field):
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) * 1024


def held():
    ctypes.CDLL(None).malloc_trim(0)  # so that memory freed by earlier tests hides nothing
    return resident("VmRSS:")


def peak_growth(action):
    before = held()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    action()
    return resident("VmHWM:") - before


def sizes_while_learning(rows, width, clusters, increments, order):
    """Return the bytes of the rows, and how far the process grew at its peak."""
    points = mixture(rows, width, clusters, 5)
    batches = np.array_split(points[np.argsort(points[:, 0])] if order == "sorted" else points, increments)
    StreamingKMeans(clusters).fit(points[:5000])  # compiling is not the model's memory
    model = StreamingKMeans(clusters)
    return points.nbytes, peak_growth(lambda: [model.partial_fit(batch) for batch in batches])


@pytest.mark.parametrize(
    ("rows", "width", "clusters", "increments", "order"),
    [
        (3_000_000, 2, 8, 1, "random"),
        (3_000_000, 2, 8, 20, "sorted"),
        (800_000, 32, 8, 1, "random"),
        (800_000, 32, 8, 40, "random"),
        (100_000, 256, 200, 1, "random"),
    ],
)
@pytest.mark.slow
def test_the_peak_is_at_most_one_and_a_half_times_the_rows_plus_32_bytes_each(rows, width, clusters, increments, order):
    case = rows, width, clusters, increments, order
    sizes_while_learning(*case)  # so that the kernels are in the cache on disk
    # In a new process, since how much freed memory malloc keeps depends on what earlier tests have freed.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        given, peak = pool.submit(sizes_while_learning, *case).result()

    assert given < peak <= 1.5 * given + 32 * rows + CONSTANT


def test_float64_rows_that_float32_holds_exactly_are_stored_in_half_the_space():
    points = mixture(400_000, 64, 2, 5).astype(np.float64)
    StreamingKMeans(2).fit(points[:5000])
    assert peak_growth(lambda: StreamingKMeans(2).fit(points)) < 0.7 * points.nbytes


def test_many_small_increments_stay_flat():
    batches = np.array_split(mixture(1_000_000, 4, 64, 100), 1000)
    StreamingKMeans(64).fit(np.vstack(batches[:50]))
    model, examined, bytes_per_row, before = StreamingKMeans(64), [], [], held()
    for batch in batches:
        examined.append(model.partial_fit(batch).report_.examined)
        if len(examined) % 500 == 0:
            bytes_per_row.append((held() - before) / model.n_samples_seen_)

    assert np.mean(examined[500:]) < 1.2 * np.mean(examined[50:200]) < 2000
    assert bytes_per_row[1] < 1.1 * bytes_per_row[0]


@pytest.mark.slow
def test_repeated_calls_do_not_grow_the_process():
    points, model, sizes = np.random.default_rng(0).normal(size=(10_000, 8)), StreamingKMeans(4), []
    for _ in range(200):
        model.fit(points).predict(points)
        sizes.append(resident("VmRSS:"))
    assert sizes[199] - sizes[19] < 10e6


def private_peak_of_a_mapped_fit(path):
    StreamingKMeans(8).fit(mixture(5000, 4, 8, 3)).assignments()  # compiling is not the model's memory
    ctypes.CDLL(None).malloc_trim(0)
    sizes, has_ended = [resident("RssAnon:")], threading.Event()

    def watch():
        while not has_ended.wait(0.002):
            sizes.append(resident("RssAnon:"))

    (watcher := threading.Thread(target=watch)).start()
    model = StreamingKMeans(8, memory="16MiB", disk="2GiB").fit(np.load(path, mmap_mode="r"))
    listed = len(model.assignments())
    model.save(path.with_suffix(""))
    merged = load(path.with_suffix("")).merge(model)
    has_ended.set()
    watcher.join()
    return listed, merged.n_rows_, max(sizes) - sizes[0]


@pytest.mark.slow
def test_fitting_listing_saving_and_merging_rows_on_disk_take_little_memory(tmp_path):
    np.save(tmp_path / "rows.npy", mixture(10_000_000, 4, 8, 3))
    np.save(small := tmp_path / "small.npy", mixture(10**6, 4, 8, 3))
    private_peak_of_a_mapped_fit(small)  # so that the kernels are in the cache on disk
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        listed, merged, peak = pool.submit(private_peak_of_a_mapped_fit, tmp_path / "rows.npy").result()
    assert (listed, merged) == (10**7, 2 * 10**7)
    assert peak < 100e6  # where the rows alone take 160 MB, and the list 200
