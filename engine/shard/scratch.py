"""Makes the files that hold what memory has no room for. They have no name, so they are private and die with us."""

import ctypes
import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from evermeans.errors import DiskError, printable

HAS_DISK = sys.platform == "linux"
USUAL_FOLDERS = "/tmp", "/var/tmp"
IN_MEMORY = {0x01021994, 0x858458F6}  # the magic numbers of tmpfs and ramfs


def free_bytes() -> int:
    """Return the space that is free for scratch files."""
    folder = _folder() if HAS_DISK else None
    return shutil.disk_usage(folder).free if folder and os.path.isdir(folder) else 0


@contextmanager
def new_file() -> Iterator[int]:
    """Give the descriptor of an empty file, which lasts for as long as the block does or a page of it is mapped."""
    folder = _folder()
    try:
        if not folder:
            raise OSError(errno.ENODEV, "no temporary folder is on a disk")
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            yield file.fileno()
    except OSError as error:
        place = f" in {printable(folder)}" if folder else ""
        raise DiskError(
            error.errno,
            f"the rows past memory cannot go to disk{place}: {error.strerror}. The model is as it was before this "
            "call. Free some space, set TMPDIR to a folder that has some, or give more memory.",
        ) from None


def _folder() -> str | None:
    """Return the folder that TMPDIR names, or else a usual one. A folder that lies in memory is passed over."""
    if (chosen := os.environ.get("TMPDIR")) and not _is_in_memory(chosen):
        return chosen
    return next((path for path in USUAL_FOLDERS if os.access(path, os.W_OK) and not _is_in_memory(path)), None)


def _is_in_memory(folder: str) -> bool:
    facts = (ctypes.c_ulong * 32)()  # room for a `struct statfs`, which starts with the file system's type
    return ctypes.CDLL(None).statfs(os.fsencode(folder), facts) == 0 and facts[0] in IN_MEMORY
