"""Holds an increment up halfway, so that a test's checks are sure to run while another thread learns."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow as pa


def as_table(points):
    return pa.table({f"x{place}": values for place, values in enumerate(points.T)})


@contextmanager
def halfway_through(model, *batches):
    """Learn each table on a thread of its own, and enter once the first increment has read half its rows.

    It yields a function that lets the increments go on, and their futures.
    """
    has_begun, may_go_on = threading.Event(), threading.Event()

    def in_halves(table):
        first, second = table.to_batches(-(-len(table) // 2))
        yield first
        has_begun.set()
        may_go_on.wait()
        yield second

    def learn(table):
        model.partial_fit(pa.RecordBatchReader.from_batches(table.schema, in_halves(table)))

    with ThreadPoolExecutor(len(batches)) as pool:
        increments = [pool.submit(learn, batch) for batch in batches]
        try:
            assert has_begun.wait(60)
            yield may_go_on.set, increments
        finally:
            may_go_on.set()
    for increment in increments:
        increment.result()
