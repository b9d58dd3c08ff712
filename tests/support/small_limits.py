"""Lowers the sizes at which the paths for large models begin, so that a few thousand rows take them all."""

import errno
import os
from pathlib import Path

from evermeans.estimators import kmeans
from evermeans.shard import listing, near_rows, spool, sweep, table
from evermeans.state import column_files, lane_caches, lanes, parts, patches

SMALL_LIMITS = {
    kmeans: {"LISTED_ROWS": 700},
    listing: {"MOST_LISTED": 150, "STEP": 300},
    near_rows: {"PATIENCE": 1, "SHARE": 4},
    spool: {"LEAST_BYTES": 0},
    table: {"FEW_SOUGHT": 20},
    sweep: {"MOST_AT_ONCE": 1000, "PROBED": 600, "STEP": 900},
    column_files: {"LEAST_BYTES": 2**13, "MOST_BYTES": 2**15, "MOST_SMALL": 4, "MOST_FILES": 6},
    lane_caches: {"MOST_SHARE": 1e3, "LEAST_LEVEL": 1, "LEAST_INDEXED": 50},
    lanes: {"LEAST_CACHED": 0, "MOST_READ": 0},
    parts: {"MOST_COPIED": 100},
    patches: {"CHUNK": 2000, "STEP": 500},
}
ON_DISK = {"memory": 16_000, "disk": "1GiB"}


def lower_limits(assign=setattr):
    for module, limits in SMALL_LIMITS.items():
        for name, value in limits.items():
            assign(module, name, value)


def share_on_disk(model):
    rows = (own := model._model.backend.shard.table).columns[own.source]
    return 1 - rows.private_bytes / rows.nbytes


def mapped_files():
    """The paths of the files that this process has mapped."""
    return {line.split(None, 5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}


def fill_disk(monkeypatch, calls=0):
    """Have scratch files find the disk full, after that many writes."""
    left = [calls]

    def fallible(function):
        def call(descriptor, *arguments):
            if not os.fstat(descriptor).st_nlink and os.path.isfile(descriptor):
                left[0] -= 1
                if left[0] < 0:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return function(descriptor, *arguments)

        return call

    for name in "write", "posix_fallocate":
        monkeypatch.setattr(os, name, fallible(getattr(os, name)))
    return left
