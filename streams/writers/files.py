"""Opens output files, which are never one of the inputs, and are in place only once they are complete."""

import os
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO

import pyarrow as pa

from evermeans.errors import ParameterError, printable
from evermeans.state.folder import DATA_FILE, LOCK, MANIFEST
from evermeans.streams.sources.files import regular_file_status
from evermeans.streams.sources.inputs import Input

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
SUFFIXES = {
    ".csv": "csv", ".tsv": "csv", ".parquet": "parquet", ".pq": "parquet", ".jsonl": "jsonl", ".ndjson": "jsonl",
    ".arrows": "arrow", ".arrow": "arrow", ".feather": "arrow",
}  # fmt: skip
UNWRITTEN_SUFFIXES = (".xlsx", ".xls", ".json", ".npy", ".zip")
COPIED_BYTES = 2**20  # at a time


def format_suffix(path: Path | None) -> str:
    """Return the suffix that names the file's format, such as ".csv" for a.csv.gz."""
    if path is None:
        return ""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def require_writable(suffix: str) -> None:
    """Refuse the suffix of a format that evermeans does not write."""
    if suffix in UNWRITTEN_SUFFIXES:
        raise ParameterError(
            f"evermeans does not write {suffix} files. Choose another name, or give label a format with --to."
        )


def require_csv(path: Path | None) -> None:
    """Refuse a name that promises another format than CSV."""
    if (suffix := format_suffix(path)) in (*UNWRITTEN_SUFFIXES, *SUFFIXES) and suffix != ".csv":
        raise ParameterError(f"the clusters are written as CSV, not to {suffix} files. Choose another name.")


def refuse_overlap(inputs: list[Input], outputs: list[Path | None], state: Path | None) -> None:
    """Refuse to write over an input or a state's file, or to write two things to one file."""
    for place in [path.resolve() for path in outputs if path]:
        is_own = place.name in (MANIFEST, LOCK) or DATA_FILE.fullmatch(place.name)
        if state and is_own and place.parent == state.resolve():
            raise ParameterError(f"{printable(str(place))} is a part of the state. Write to another file.")
    taken: set[object] = {_inode(given.source.file_status()) for given in inputs}
    for path in [*filter(None, outputs), None]:
        if path and not path.exists():
            identity: object = path.resolve()
        else:
            identity = _inode(regular_file_status(path or sys.stdout))
        if identity is not None and identity in taken:
            name = printable(str(path or "standard output"))
            raise ParameterError(f"{name} is also an input or another output of this run. Write to another file.")
        taken.add(identity)


def _inode(status: os.stat_result | None) -> object:
    return (status.st_dev, status.st_ino) if status else None


@contextmanager
def open_output(path: Path | None, is_live: bool) -> Iterator[IO[bytes]]:
    """Open a file, or standard output for None. Unless it is live, the file replaces any old one only on success."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with closing(OutputFile(path, is_live)) as output:
        yield output.file
        output.publish()


class OutputFile:
    """This file has no name until it is published, so that not even a killed process leaves a part of it behind.

    A live file, a device and a named pipe are written in place.
    """

    def __init__(self, path: Path, is_live: bool = False) -> None:
        self._path = path.resolve()
        self._nameless: IO[bytes] | None = None
        with ExitStack() as stack:
            try:
                if is_live or (path.exists() and not path.is_file()):
                    self.file: IO[bytes] = stack.enter_context(path.open("wb"))
                else:
                    self._nameless = stack.enter_context(_nameless_file(self._path.parent))
                    # A handle of its own, since a compressor closes the one that it is given.
                    self.file = stack.enter_context(os.fdopen(os.dup(self._nameless.fileno()), "wb"))
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from None
            if codec := COMPRESSIONS.get(path.suffix.lower()):
                self.file = stack.enter_context(pa.CompressedOutputStream(self.file, codec))
            self.close = stack.pop_all().close

    def publish(self, is_durable: bool = False) -> None:
        """Put it in place of any old file. With `is_durable`, it then survives a power cut."""
        self.file.close()
        if not self._nameless:
            return
        part = self._path.with_name(f".{self._path.name[:100]}.{secrets.token_hex(4)}.part")
        try:
            _give_name(self._nameless, part, self._path, is_durable)
            part.replace(self._path)
        finally:
            part.unlink(missing_ok=True)
        if is_durable:
            with suppress(OSError), _opened_folder(part.parent) as folder:  # not every system can sync a folder
                os.fsync(folder)


def _nameless_file(folder: Path) -> IO[bytes]:
    if sys.platform == "linux":
        with suppress(OSError):  # not every file system has these
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "r+b")
    return tempfile.TemporaryFile(dir=folder)


def _give_name(nameless: IO[bytes], path: Path, replaced: Path, is_durable: bool) -> None:
    """Link the file into its folder where the system can, or else copy it there, with the replaced file's mode."""
    if is_durable:
        os.fsync(nameless.fileno())
    with suppress(OSError), _opened_folder(Path("/proc/self/fd")) as descriptors:
        if replaced.exists():
            os.chmod(nameless.fileno(), stat.S_IMODE(replaced.stat().st_mode))
        os.link(str(nameless.fileno()), path, src_dir_fd=descriptors)
        return
    nameless.seek(0)
    with path.open("xb") as copy:
        if replaced.exists():
            shutil.copymode(replaced, path)
        shutil.copyfileobj(nameless, copy, COPIED_BYTES)
        if is_durable:
            copy.flush()
            os.fsync(copy.fileno())


@contextmanager
def _opened_folder(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
