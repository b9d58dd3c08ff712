"""Runs ranges of rows on a thread pool that survives fork."""

import os
from _thread import RLock, start_new_thread
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from evermeans.kernels.runtime.cgroups import cpu_quota

MAX_THREADS = 1024
# Waking a thread costs tens of microseconds, and Ctrl-C waits for the chunks that are under way.
LEAST_SHARE_NS = 60_000
MOST_CHUNK_NS = 2_000_000
CHUNK_MULTIPLE = 64  # whole tiles
MOST_START_SECONDS = 1.0


class _Pool:
    """Runs jobs on worker threads, with no lock written in Python.

    A Ctrl-C inside ThreadPoolExecutor can leave one of its locks held for good.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._workers = 0

    def run(self, jobs: list[Callable[[], None]]) -> None:
        """Start as many of the jobs as there are threads for."""
        with suppress(RuntimeError, Empty):  # no thread to be had, as at interpreter exit
            while self._workers < len(jobs):
                # Thread.start would wait for good for a thread that has no memory for its first call.
                has_started = SimpleQueue[None]()
                start_new_thread(self._serve, (has_started,))
                has_started.get(timeout=MOST_START_SECONDS)
                self._workers += 1
        for job in jobs[: self._workers]:
            self._jobs.put(job)

    def _serve(self, has_started: SimpleQueue[None]) -> None:
        has_started.put(None)
        while True:
            self._jobs.get()()


def _start_pool() -> None:
    global _pool
    _pool = _Pool()


_pool: _Pool
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)


def available_threads() -> int:
    """Return how many cores this process may run on, or as many as its CPU quota keeps busy if that is fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = cpu_quota()
    return quota if quota and quota < cores else cores


def run_chunks[Result](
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

    def help_behind(gate: RLock) -> None:
        with gate:
            try:
                work()
            except BaseException as error:
                errors.append(error)

    gates = [RLock() for _ in range(min(threads, len(waiting)) - 1)]
    errors = list[BaseException]()
    try:
        _pool.run([partial(help_behind, gate) for gate in gates])
        work()
        _pass_through(gates)
    except BaseException:
        waiting.clear()  # so a helper that comes late finds nothing to do
        _pass_through(gates)
        raise
    if errors:
        raise errors[0]
    return [results[start] for start in range(0, rows, step)]


def _pass_through(gates: list[RLock]) -> None:
    for gate in gates:
        with gate:
            pass
