"""Tens of thousands of centres"""

from functools import partial

import faiss
import numba
import numpy as np

from bench.embeddings import by_evermeans, by_faiss, by_superkmeans, real_sets, time_to
from bench.measuring import patches, print_header, print_row, race, sse
from evermeans import StreamingKMeans
from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import aligned_zeros
from evermeans.kernels.runtime.threads import available_threads

JUDGED_ROWS = 100_000
FAISS_PASSES = 26  # its 25 to train, and one to label
MOST_FAISS_WORK = 2**42  # multiplications in one pass; past it, faiss is timed on a part of one
WORDS = simd.REGISTER_LANES * simd.REGISTER_COUNT // 8
STEPS = 20_000_000
LINES = 64  # of bytes to go round; the compiler would work out the products of a few beforehand


@numba.njit
def _products(words):
    a = b = c = d = simd.splat(np.int32(0), WORDS)
    for step in range(STEPS):
        values = simd.load(words, step % LINES * WORDS, WORDS)
        a = simd.add_byte_products(a, values, simd.broadcast(words, 0, WORDS))
        b = simd.add_byte_products(b, values, simd.broadcast(words, 1, WORDS))
        c = simd.add_byte_products(c, values, simd.broadcast(words, 2, WORDS))
        d = simd.add_byte_products(d, values, simd.broadcast(words, 3, WORDS))
    return simd.lane_bits((a | b) + (c | d) != 0)


def int8_peak():
    """Multiplications a second, on all cores, of a loop that does nothing else."""
    run = partial(_products, aligned_zeros((LINES * WORDS,), np.int32))
    run()
    return available_threads() * STEPS * 16 * WORDS / race(run, rounds=5)[0][0]


def row(name, points, clusters):
    judged = np.ascontiguousarray(points[:: len(points) // JUDGED_ROWS])
    fits = [partial(fit, points, clusters, "euclidean") for fit in (by_evermeans, by_superkmeans, by_faiss)]
    is_whole = points.size * clusters <= MOST_FAISS_WORK
    (own, super_time, *others), centers = race(*fits[: 2 + is_whole], rounds=1)
    error, super_error, *faiss_error = (sse(judged, some) for some in centers)
    if is_whole:
        against_faiss = f"{others[0]:.0f} s ({others[0] / own:.1f}x)", f"{faiss_error[0] / error:.3f}"
    else:
        index = faiss.IndexFlatL2(points.shape[1])
        index.add(centers[0].astype(np.float32))
        taken = race(partial(index.search, judged, 1), rounds=1)[0][0] * len(points) / len(judged) * FAISS_PASSES
        against_faiss = f"about {taken:.0f} s ({taken / own:.1f}x)", "not run"
    model = StreamingKMeans(clusters, init=centers[0], max_iter=1, memory=None).fit(centers[0])
    rate = judged.size * clusters / race(partial(model.predict, judged), rounds=3)[0][0]
    short = time_to(fits[0], judged, super_error, super_time)
    against_super = f"{super_time:.3g} s", f"{super_error / error:.3f}", short
    print_row(name, f"{own:.0f} s", *against_faiss, *against_super, f"{rate / int8_peak():.0%}")


def run(setup):
    sets = real_sets(setup)
    for fit in by_evermeans, by_superkmeans, by_faiss:
        fit(sets["sentences"], 1024, "euclidean")
    peers = "faiss", "its SSE / ours", "superkmeans", "its SSE / ours", "to that SSE, with max_iter"
    print_header("data", "evermeans", *peers, "a full pass, of the int8 peak")
    if "words" in sets:
        row(f"words, {len(sets['words']):,}, k=16,384", sets["words"], 16_384)
    if "Fashion-MNIST" in sets:
        row("patches, 2,000,000, d=128, k=65,536", patches(sets["Fashion-MNIST"], 2_000_000), 65_536)
