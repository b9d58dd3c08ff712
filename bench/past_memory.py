"""Rows on disk, and a nightly run (Linux)"""

import ctypes
import itertools
import logging
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from bench.measuring import EVERMEANS, as_table, fed, print_header, print_row, race, shell
from evermeans import StreamingKMeans, load

MADV_PAGEOUT = 21
STEP = 100_000  # rows made at a time


def narrow_rows(count, seed):
    """Of mixture(d=16, k=32, spread=1)."""
    rng, centers = np.random.default_rng([1, seed]), np.random.default_rng(0).normal(size=(32, 16)).astype(np.float32)
    return centers[rng.integers(32, size=count)] + rng.standard_normal((count, 16), np.float32)


def wide_rows(sentences, count, seed):
    """Sentence embeddings, each with noise of about a third of its length."""
    rng, rows = np.random.default_rng([1, seed]), np.empty((count, sentences.shape[1]), np.float32)
    for part in np.array_split(rows, 1 + count // 10_000):
        rng.standard_normal(dtype=np.float32, out=part)
        part *= np.linalg.norm(sentences[0]) / 3 / sentences.shape[1] ** 0.5
        part += sentences[rng.integers(len(sentences), size=len(part))]
    return rows


def number_in(path, field):
    return int(Path(path).read_text().split(field)[1].split()[0])


@contextmanager
def watching(process="self"):
    """Gives the peak of a process's private memory during the block, which is looked at every 2 ms."""
    seen, has_ended = SimpleNamespace(peak=0), threading.Event()

    def watch():
        with suppress(OSError, IndexError):  # the process has gone
            while not has_ended.wait(0.002):
                seen.peak = max(seen.peak, 1024 * number_in(f"/proc/{process}/status", "RssAnon:"))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield seen
    finally:
        has_ended.set()
        watcher.join()


def measured(action):
    """The seconds, and the bytes that this process and its children read from the disk and wrote for it."""
    before, began = [number_in("/proc/self/io", f"\n{kind}_bytes:") for kind in ("read", "write")], time.perf_counter()
    action()
    seconds, after = (
        time.perf_counter() - began,
        [number_in("/proc/self/io", f"\n{kind}_bytes:") for kind in ("read", "write")],
    )
    return seconds, *np.subtract(after, before).tolist()


def drop_scratch_from_cache():
    os.sync()
    madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )
    for line in Path("/proc/self/maps").read_text().splitlines():
        if line.endswith("(deleted)"):
            start, stop = (int(address, 16) for address in line.split()[0].split("-"))
            np.ctypeslib.as_array((ctypes.c_uint8 * (stop - start)).from_address(start))[
                ::4096
            ].max()  # only mapped pages go
            madvise(start, stop - start, MADV_PAGEOUT)


def drop_from_cache(folder):
    os.sync()
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_through(folder):
    room = bytearray(2**23)
    for path in folder.glob("*-points-*"):
        with path.open("rb", buffering=0) as file:
            while file.readinto(room):
                pass


def megabytes(size):
    return f"{size / 1e6:,.{1 if size < 1e7 else 0}f} MB"


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def stream(make_rows, rows, increments, parameters):
    logging.disable(logging.WARNING)
    fed(StreamingKMeans(**parameters), np.split(make_rows(20_000, 0), 2))  # so that the kernels are loaded
    model, taken, examined = StreamingKMeans(**parameters), [], []
    with watching() as seen:
        for seed in range(increments):
            taken.append(measured(partial(model.partial_fit, make_rows(rows // increments, seed))))
            examined.append(model.report_.examined / model.n_rows_)
    result = SimpleNamespace(totals=np.sum(taken, axis=0), peak=seen.peak, examined=statistics.median(examined))
    result.bits, result.cold = (model.exact_, model.cluster_centers_.tobytes()), []
    for seed in range(increments, increments + 5 * bool(parameters["memory"])):
        drop_scratch_from_cache()
        result.cold.append(measured(partial(model.partial_fit, make_rows(rows // 1000, seed))))
    return result


def on_disk(cases):
    print_header(
        "rows", "in memory", "on disk", "read, written", "private memory", "median rows examined", "0.1% more, cold"
    )
    for name, make_rows, rows, increments, parameters in cases:
        held, spilled = (
            in_new_process(stream, make_rows, rows, increments, some)
            for some in (parameters | {"memory": None}, parameters)
        )
        assert held.bits == spilled.bits
        assert spilled.bits[0]
        seconds, read, _ = np.median(spilled.cold, axis=0)
        print_row(
            name,
            f"{held.totals[0]:.1f} s",
            f"{spilled.totals[0]:.1f} s ({spilled.totals[0] / held.totals[0]:.2f}x)",
            ", ".join(map(megabytes, spilled.totals[1:])),
            f"{megabytes(spilled.peak)}, against {megabytes(held.peak)}",
            f"{spilled.examined:.1%}" if spilled.examined < 1 else "all",
            f"{seconds:.2f} s, {megabytes(read)} read",
        )


def refit(make_rows, rows, centers):
    from sklearn.cluster import KMeans

    points = np.empty((rows + rows // 1000, centers.shape[1]), np.float32)
    for seed, start in enumerate(range(0, len(points), STEP)):
        points[start : start + STEP] = make_rows(min(STEP, len(points) - start), seed)
    peer = KMeans(len(centers), init=centers.astype(np.float32), n_init=1, tol=0, copy_x=False)
    return measured(partial(peer.fit, points))[0], peer.n_iter_


def loading(cases, folder):
    print_header(
        "rows, and 0.1% more",
        "load and increment",
        "on later nights",
        "scikit-learn's warm refit",
        "cold",
        "one cold read of the rows",
    )
    for number, (name, make_rows, rows, clusters) in enumerate(cases):
        state, more = folder / f"loaded {number}", make_rows(rows // 1000, rows // STEP)
        batches = (make_rows(STEP, seed) for seed in range(rows // STEP))
        StreamingKMeans(clusters, disk="40GiB").partial_fit(
            pa.RecordBatchReader.from_batches(*as_stream(batches))
        ).save(state)

        def go_on(state=state, more=more):
            assert load(state).partial_fit(more).exact_

        (own,), _ = race(go_on, rounds=3, pause=0.2)
        drop_from_cache(state)
        cold, read, _ = measured(go_on)
        drop_from_cache(state)
        sequential, all_read, _ = measured(partial(read_through, state))
        centers, nights = load(state, rows=False).cluster_centers_, []
        for night in range(6):
            load(state).partial_fit(more).save(state)
            more = make_rows(rows // 1000, rows // STEP + 1 + night)
            nights.append(measured(partial(go_on, more=more))[0])
        later = statistics.median(nights)
        other, passes = in_new_process(refit, make_rows, rows, centers)
        print_row(
            name,
            f"{own:.3g} s ({other / own:.1f}x)",
            f"{later:.3g} s ({other / later:.1f}x), at most {max(nights):.3g} s",
            f"{other:.3g} s in {passes} passes",
            f"{cold:.3g} s, {megabytes(read)}",
            f"{sequential:.3g} s, {megabytes(all_read)}",
        )


def as_stream(batches):
    vectors = (
        pa.record_batch({"x": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])}) for rows in batches
    )
    return (first := next(vectors)).schema, itertools.chain([first], vectors)


def keyed(first, count):
    return as_table(narrow_rows(count, first)).append_column("id", pa.array(np.arange(first, first + count)))


def write_keyed(path, rows, start=0):
    with pyarrow.parquet.ParquetWriter(path, keyed(0, 1).schema, use_dictionary=False) as writer:
        for first in range(start, start + rows, STEP):
            writer.write_table(keyed(first, STEP))


def nightly(folder, sizes):
    print_header("rows with keys", "state", "10,000 new rows", "written", "cold", "removing 20 keys", "written")
    for rows in sizes:
        state, times = folder / f"nightly {rows}", []
        write_keyed(folder / "all.parquet", rows)
        shell(f"{EVERMEANS} fit -k 32 --key id {folder}/all.parquet --state '{state}'")
        for night in range(8):
            pyarrow.parquet.write_table(keyed(rows + night * 10_000, 10_000), folder / f"{night}.parquet")
            if night == 7:
                drop_from_cache(state)
            times.append(measured(partial(shell, f"{EVERMEANS} fit {folder}/{night}.parquet --state '{state}'")))
        read_through(state)
        for seed in range(2):  # the first may have kernels to compile
            np.savetxt(folder / "gone.txt", np.random.default_rng(seed).integers(rows, size=20), "%d")
            removal = measured(
                partial(shell, f"{EVERMEANS} fit --remove {folder}/gone.txt --state '{state}' </dev/null")
            )
        seconds, _, written = np.median(times[:-1], axis=0)
        print_row(
            f"{rows:,}",
            megabytes(sum(path.stat().st_size for path in state.iterdir())),
            f"{seconds:.2f} s",
            megabytes(written),
            f"{times[-1][0]:.2f} s, {megabytes(times[-1][1])} read",
            f"{removal[0]:.2f} s",
            megabytes(removal[2]),
        )


def peaks(folder, rows):
    write_keyed(folder / "rows.parquet", rows)
    pyarrow.csv.write_csv(pyarrow.parquet.read_table(folder / "rows.parquet"), folder / "rows.csv")
    pyarrow.csv.write_csv(keyed(rows, 10_000), folder / "more.csv")
    write_keyed(folder / "other.parquet", rows, rows)
    fit = "fit -k 32 --memory 128MiB"
    print_header(f"command, on {rows:,} rows", "peak of private memory")
    for command in (
        f"{fit} rows.csv",
        f"{fit} rows.parquet",
        f"{fit} --disk 10GiB rows.csv",
        f"{fit} --key id rows.parquet --state a",
        f"{fit} --key id rows.csv --state b --snapshot --changes changes.csv",
        "fit more.csv --state b --changes changes.csv",
        "show a --assignments -o listed.parquet",
        "report a -o report.html",
        f"{fit} --key id other.parquet --state c",
        "merge a c --state d",
    ):
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        with (
            subprocess.Popen([*EVERMEANS.split(), *command.split()], cwd=folder, **quiet) as run,
            watching(run.pid) as seen,
        ):
            assert not run.wait()
        print_row(f"`{command}`", megabytes(seen.peak))


def run(_setup):
    from bench.sentences import sentence_embeddings  # here, so that the processes that it starts stay small

    wide = partial(wide_rows, sentence_embeddings())
    on_disk(
        [
            ("100M narrow", narrow_rows, 10**8, 1000, {"n_clusters": 32, "memory": "1GiB", "disk": "20GiB"}),
            ("4M wide", wide, 4 * 10**6, 100, {"n_clusters": 256, "memory": 4 * 10**6 * 384 * 4 // 5, "disk": "20GiB"}),
        ]
    )
    for step in (
        partial(loading, [("10M narrow", narrow_rows, 10**7, 32), ("10M wide", wide, 10**7, 256)]),
        partial(nightly, sizes=[10**6, 5 * 10**7]),
        partial(peaks, rows=10**7),
    ):
        print()
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            step(Path(folder))
