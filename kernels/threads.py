"""Runs ranges of rows on a thread pool that survives fork."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

Result = TypeVar("Result")

MAX_THREADS = 1024
# Waking a thread costs tens of microseconds, and Ctrl-C waits for the chunks that are under way.
LEAST_SHARE_NS = 75_000
MOST_CHUNK_NS = 2_000_000
CHUNK_MULTIPLE = 64  # whole tiles


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MAX_THREADS, "evermeans")  # threads start only when needed


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_chunks(
    task: Callable[[slice], Result], rows: int, row_ns: float, threads: int, least_rows: int = 1
) -> list[Result]:
    """Call `task` on consecutive slices of `rows` rows, each row taking about `row_ns` nanoseconds.

    Results come in the order of the slices. 0 threads means all. No chunk is still running when this returns or raises.
    """
    total_ns = rows * row_ns
    if total_ns < 2 * LEAST_SHARE_NS or rows < 2 * least_rows:
        return [task(slice(0, rows))]
    threads = min(threads or available_threads(), int(total_ns / LEAST_SHARE_NS), MAX_THREADS)
    chunks = min(threads * (1 + int(total_ns / threads / MOST_CHUNK_NS)), rows // least_rows)
    step = -(-rows // (chunks * CHUNK_MULTIPLE)) * CHUNK_MULTIPLE
    waiting = deque((task, start) for start in range(0, rows, step))  # so that an idle helper holds no array
    results: dict[int, Result] = {}

    def work() -> None:
        while True:
            try:
                call, start = waiting.popleft()
            except IndexError:
                return
            results[start] = call(slice(start, min(start + step, rows)))

    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # no thread to be had, as at interpreter exit: this one does it all
            helpers.extend(_pool.submit(work) for _ in range(min(threads, len(waiting)) - 1))
        work()
    finally:
        waiting.clear()
        started = [helper for helper in helpers if not helper.cancel()]
        for helper in started:
            helper.exception()  # waits
    for helper in started:
        helper.result()
    return [results[start] for start in range(0, rows, step)]
