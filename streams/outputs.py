"""Output files: never one of the inputs, and in place only once they are complete."""

import os
import secrets
import shutil
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from evermeans.errors import ParameterError, printable
from evermeans.state_folder import DATA_FILE, LOCK, MANIFEST
from evermeans.streams.inputs import Input

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
SUFFIXES = {
    ".csv": "csv", ".tsv": "csv", ".parquet": "parquet", ".pq": "parquet", ".jsonl": "jsonl", ".ndjson": "jsonl",
    ".arrows": "arrow", ".arrow": "arrow", ".feather": "arrow",
}  # fmt: skip
UNWRITTEN_SUFFIXES = (".xlsx", ".xls", ".json", ".npy", ".zip")


def format_suffix(path: Path | None) -> str:
    if path is None:
        return ""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def require_csv(path: Path | None) -> None:
    if (suffix := format_suffix(path)) in (*UNWRITTEN_SUFFIXES, *SUFFIXES) and suffix != ".csv":
        raise ParameterError(f"the clusters are written as CSV, not to {suffix} files. Choose another name.")


def refuse_overlap(inputs: list[Input], outputs: list[Path | None], state: Path | None) -> None:
    """Refuse to write over an input or a state's file, or to write two things to one file."""
    for place in [path.resolve() for path in outputs if path]:
        is_own = place.name in (MANIFEST, LOCK) or DATA_FILE.fullmatch(place.name)
        if state and is_own and place.parent == state.resolve():
            raise ParameterError(f"{printable(str(place))} is a part of the state. Write to another file.")
    taken: set[object] = {_identity(given.status()) for given in inputs}
    for path in [*filter(None, outputs), None]:
        if path and not path.exists():
            identity: object = path.resolve()
        else:
            identity = _identity(path.stat() if path else Input("", sys.stdout).status())
        if identity is not None and identity in taken:
            name = printable(str(path or "standard output"))
            raise ParameterError(f"{name} is also an input or another output of this run. Write to another file.")
        taken.add(identity)


def _identity(status: os.stat_result | None) -> object:
    return (status.st_dev, status.st_ino) if status and stat.S_ISREG(status.st_mode) else None


@contextmanager
def open_output(path: Path | None, is_live: bool) -> Iterator[IO[bytes]]:
    """Standard output, or a file. Unless it is live, the file replaces any old one only on success."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    is_direct = is_live or (path.exists() and not path.is_file())
    final = path if is_direct else path.resolve()
    target = final if is_direct else final.with_name(f".{final.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with ExitStack() as stack:
            try:
                file: IO[bytes] = stack.enter_context(target.open("wb"))
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from None
            if not is_direct and final.exists():
                shutil.copymode(final, target)
            if codec := COMPRESSIONS.get(path.suffix.lower()):
                file = stack.enter_context(pa.CompressedOutputStream(file, codec))
            yield file
        if not is_direct:
            target.replace(final)
    finally:
        if not is_direct:
            target.unlink(missing_ok=True)


@contextmanager
def signals_held() -> Iterator[None]:
    """Put off a first Ctrl-C or SIGTERM until the block ends, so that no row is half written."""
    held: list[int] = []

    def hold(number: int, _frame: object) -> None:
        held.append(number)
        if len(held) > 1:
            raise KeyboardInterrupt

    handlers = {number: signal.signal(number, hold) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if held:
        signal.raise_signal(held[0])
