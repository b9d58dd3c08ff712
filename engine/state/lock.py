"""Takes the lock that gives a state one writer at a time. The system lets go of it when its process ends."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from evermeans.errors import StateError, printable
from evermeans.state.permissions import create_file

if sys.platform == "win32":
    import msvcrt

    def _set_lock(file: BinaryIO, is_locked: bool) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK if is_locked else msvcrt.LK_UNLCK, 1)
else:
    import fcntl

    def _set_lock(file: BinaryIO, is_locked: bool) -> None:
        fcntl.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB if is_locked else fcntl.LOCK_UN)


_lock_files: set[BinaryIO] = set()  # that this process has open


@contextmanager
def holding_lock(path: Path) -> Iterator[None]:
    """Hold the lock on this file, or raise a StateError at once. The file stays, so that all writers lock the same."""
    with _open(path) as file:
        _lock_files.add(file)
        try:
            _acquire(file, path)
            yield
        finally:
            _lock_files.discard(file)
            if not file.closed:
                with suppress(OSError):  # closing is not enough while a child that was just forked has the file
                    _set_lock(file, is_locked=False)


def _open(path: Path) -> BinaryIO:
    try:
        return create_file(path)
    except FileExistsError:
        return path.open("r+b")  # NFS locks only a file that is open for writing


def _acquire(file: BinaryIO, path: Path) -> None:
    try:
        _set_lock(file, is_locked=True)
    except (BlockingIOError, PermissionError) as error:  # Windows and SMB give the second
        raise StateError(
            f"{printable(str(path.parent))}: another process is writing to this state. Wait until it has ended."
        ) from error
    except OSError as error:
        raise StateError(
            f"{printable(str(path))}: this lock cannot be taken ({error.strerror}), so a second writer could not be "
            "kept out. Keep the state on a local disk, or mount the folder with locking switched on."
        ) from error


def _leave_locks_to_parent() -> None:
    """Close the lock files in a child, which would otherwise hold the locks after its parent's death."""
    while _lock_files:
        _lock_files.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_locks_to_parent)
