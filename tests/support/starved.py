"""A program that gives increments less and less address space. It has a process of its own, for the limit's sake."""

import copy
import ctypes
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from evermeans import StreamingKMeans

from support.samples import mixture

M_MMAP_THRESHOLD = -3
FIRST, SECOND, SMALL = np.split(mixture(400_100, 8, 4, 9), [100_000, 400_000])


@contextmanager
def spare_megabytes(count):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (in_use + count * 2**20, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def facts(model):
    listed = model.assignments(partial=True)
    return model.n_samples_seen_, model.cluster_centers_.tobytes(), listed["cluster"].to_numpy().tobytes()


def check(start):
    """Whatever became of the large increment, a small one is then taken under the same limit."""
    expected = {
        False: facts(copy.deepcopy(start).partial_fit(SMALL)),
        True: facts(copy.deepcopy(start).partial_fit(SECOND).partial_fit(SMALL)),
    }
    outcomes = set()
    for megabytes in range(8, 70, 2):
        model, is_taken = copy.deepcopy(start), True
        with spare_megabytes(megabytes):
            try:
                model.partial_fit(SECOND)
            except MemoryError as error:
                is_taken, message = False, str(error)
            if not is_taken:
                assert "out of memory" in message
                model.partial_fit(SMALL)
        assert facts(model.partial_fit(SMALL) if is_taken else model) == expected[is_taken], megabytes
        outcomes.add(is_taken)
    assert outcomes == {False, True}


if __name__ == "__main__":
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**17)  # so that freed arrays leave no room that the limit misses
    for options in {}, {"window": 110_000}:
        check(StreamingKMeans(4, **options).partial_fit(FIRST))
