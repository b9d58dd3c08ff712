"""The thread pool."""

import os
import signal
import time
from contextlib import suppress
from threading import current_thread, main_thread

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evermeans.kernels.runtime.threads import run_chunks


@given(st.integers(0, 100_000), st.sampled_from([0.1, 10, 1e4]), st.integers(1, 8))
def test_chunks_cover_the_rows_in_order(rows, row_ns, threads):
    parts = run_chunks(lambda part: np.arange(part.start, part.stop), rows, row_ns, threads)
    np.testing.assert_array_equal(np.concatenate(parts), np.arange(rows))


@pytest.mark.skipif(os.name != "posix", reason="needs a timer's signal")
def test_no_chunk_outlives_an_interrupt_wherever_it_lands():
    def task(_part):
        if current_thread() is not main_thread():
            running.append(1)
            time.sleep(2e-3)
            running.pop()
        else:
            time.sleep(2e-4)

    running, previous = [], signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in np.linspace(1e-6, 2e-3, 200):
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay)
            while True:
                run_chunks(task, 192, 1e4, 3)
        assert not running
    signal.signal(signal.SIGALRM, previous)
