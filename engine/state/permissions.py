"""Decides who may read a state: its owner alone in a new folder, and otherwise whoever may read the folder."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

OWNERS_FOLDER = 0o700
OWNERS_FILE = 0o600


def make_private_folder(path: Path) -> None:
    """Make a folder that only its owner can enter. One that exists is left as it is."""
    path.mkdir(OWNERS_FOLDER, parents=True, exist_ok=True)


def create_file(path: Path) -> BinaryIO:
    """Open a new file for writing, with the group and the permissions of its folder, whatever the umask."""
    return open(path, "xb", opener=_create_like_folder)


def _create_like_folder(path: str, flags: int) -> int:
    folder = Path(path).parent.stat()
    mode = folder.st_mode & 0o666 | OWNERS_FILE
    if folder.st_mode & stat.S_ISVTX:  # as in /tmp, where users may not change each other's files
        mode &= ~0o022
    descriptor = os.open(path, flags, OWNERS_FILE)
    if os.name == "posix":
        # Root hands the file over, or one run under sudo would lock the folder's owner out.
        with suppress(OSError):  # the writer is not in that group
            os.fchown(descriptor, folder.st_uid if os.geteuid() == 0 else -1, folder.st_gid)
        with suppress(OSError):  # some network folders have no modes
            os.fchmod(descriptor, mode)
    return descriptor
