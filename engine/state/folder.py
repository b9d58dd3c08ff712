"""Keeps a folder of checksummed files and the manifest that names them. Renaming the manifest is the commit."""

import errno
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

import pyarrow as pa
import xxhash

from evermeans.errors import DiskError, MissingExtraError, ShardError, StateError, printable
from evermeans.state.lock import holding_lock
from evermeans.state.permissions import create_file, make_private_folder

FORMAT = 4
MANIFEST = "manifest.json"
NEXT_MANIFEST = "evermeans-manifest.part"
LOCK = "evermeans.lock"
DATA_FILE = re.compile(r"([0-9a-f]{12})-[a-z]+-[0-9a-f]{12}\.(?:arrow|bin)")  # the state's id, a kind, and a token
# How a file system says that it does not sync folders, as opposed to having tried and failed.
CANNOT_SYNC = {errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EBADF, errno.EACCES, errno.EPERM}

type Entry = dict[str, Any]  # a file's "name", "bytes" and "checksum", and what else its kind needs
type Manifest = dict[str, Any]


class StateFolder:
    """This reads and writes the files of one saved state, whatever they hold."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.state_id = ""  # that starts the names of the files which it writes
        self._locks = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"path": self.path.resolve(), "_locks": 0}

    def error(self, cause: str, name: str = "") -> StateError:
        """Return a StateError that names the folder, or this file in it."""
        return StateError(f"{printable(str(self.path / name))}: {cause}")

    def damage(self, name: str, cause: object) -> StateError:
        """Return a StateError that says that this file is damaged, and what can be done."""
        return self.error(
            f"the saved state is damaged ({cause}). Restore it from a backup, or use another folder.", name
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder if need be, and be its only writer. The system lets go of the lock if the process dies."""
        if self._locks:
            yield
            return
        if self.path.exists() and not self.path.is_dir():
            raise self.error("this is a file, and a state is a folder.")
        make_private_folder(self.path)
        with holding_lock(self.path / LOCK):
            self._locks = 1
            try:
                yield
            finally:
                self._locks = 0

    def manifest(self) -> Manifest | None:
        """Return the manifest, or None if there is no state. It has no "model" until a first checkpoint ends."""
        try:
            text = (self.path / MANIFEST).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            if self.path.is_dir() and any(map(DATA_FILE.fullmatch, os.listdir(self.path))):
                if (self.path / MANIFEST).exists():  # a first checkpoint has just begun
                    return self.manifest()
                raise self.damage(MANIFEST, "it is missing") from None
            return None
        except OSError as error:
            raise self.error(f"cannot be read: {error.strerror}.", MANIFEST) from None
        try:
            outer = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self.damage(MANIFEST, f"it is not whole JSON: {error}") from None
        if not (isinstance(outer, dict) and outer.get("product") == "evermeans" and type(outer.get("format")) is int):
            raise self.error("this is not the manifest of an evermeans state. Use another folder.", MANIFEST)
        if outer["format"] > FORMAT:
            cause = (
                f"this state has format {outer['format']}, and this version reads up to {FORMAT}. Upgrade evermeans."
            )
            raise self.error(cause, MANIFEST)
        manifest = outer.get("state")
        if not isinstance(manifest, dict) or outer["format"] < 1 or outer.get("checksum") != _checksum(manifest):
            raise self.damage(MANIFEST, "its checksum does not match")
        if not re.fullmatch("[0-9a-f]{12}", str(manifest.get("id"))):
            raise self.damage(MANIFEST, "it has no id")
        return manifest

    def has_model(self) -> bool:
        """Return whether a whole checkpoint has been written here."""
        return "model" in (self.manifest() or {})

    def publish(self, manifest: Manifest, new_files: list[str], frees_cache: bool = False) -> None:
        """Make these files durable, and then the manifest that names them."""
        for name in new_files:
            with (self.path / name).open("r+b") as file:
                os.fsync(file.fileno())
                if frees_cache and hasattr(os, "posix_fadvise"):
                    with suppress(OSError):  # it is only advice, which not every file system takes
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        outer = {"product": "evermeans", "format": FORMAT, "checksum": _checksum(manifest), "state": manifest}
        (self.path / NEXT_MANIFEST).unlink(missing_ok=True)
        with create_file(self.path / NEXT_MANIFEST) as file:
            file.write(json.dumps(outer, indent=1).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        _sync_folder(self.path)
        os.replace(self.path / NEXT_MANIFEST, self.path / MANIFEST)
        _sync_folder(self.path)
        if "model" not in manifest:  # the folder itself may be new
            _sync_folder(self.path.resolve().parent)

    def delete_unused(self, manifest: Manifest) -> None:
        """Delete this state's own files that the manifest does not name."""
        named = {entry["name"] for entry in entries_of(manifest)}
        for name in os.listdir(self.path):
            found = DATA_FILE.fullmatch(name)
            if name == NEXT_MANIFEST or (found and found[1] == manifest["id"] and name not in named):
                with suppress(OSError):  # on Windows a reader may have it open; a later call deletes it
                    (self.path / name).unlink()

    @contextmanager
    def created(self, kind: str, suffix: str) -> Iterator[tuple[str, BinaryIO]]:
        """Give the name of a new file, and that file open for writing. It is not durable until `publish`."""
        name = f"{self.state_id}-{kind}-{secrets.token_hex(6)}.{suffix}"
        with create_file(self.path / name) as file:
            yield name, file

    def write(self, kind: str, data: pa.RecordBatch | pa.Table) -> Entry:
        """Write a batch or a table to a new Arrow file, and return its entry."""
        with self.created(kind, "arrow") as (name, file):
            with pa.ipc.new_file(summed := _SummedFile(file), data.schema) as writer:
                writer.write(data)
            return {"name": name, "bytes": file.tell(), "checksum": summed.digest.hexdigest()}

    @contextmanager
    def opened(self, entry: Entry) -> Iterator[int]:
        """Give the descriptor of a file that has the size that it should. Its bytes are not checked yet."""
        name = entry["name"]
        if not DATA_FILE.fullmatch(name):
            raise self.damage(MANIFEST, "it names a file that is not a state's")
        try:
            with open(os.path.join(self.path, name), "rb", buffering=0) as file:
                if (size := os.fstat(file.fileno()).st_size) != entry["bytes"] or not size:
                    raise self.damage(name, f"it has {size:,} bytes, and should have {entry['bytes']:,}")
                yield file.fileno()
        except FileNotFoundError:
            raise self.damage(name, "it is missing") from None
        except OSError as error:
            raise self.error(f"cannot be read: {error.strerror or error}.", name) from None

    def open(self, entry: Entry) -> pa.Buffer:
        """Return the file's bytes, which stay readable if a writer deletes it. They are not checked yet."""
        with self.opened(entry), pa.memory_map(str(self.path / entry["name"])) as file:
            return file.read_buffer()

    def read_table(self, entry: Entry) -> pa.Table:
        """Check an Arrow file, and return its table."""
        if xxhash.xxh3_128_hexdigest(data := self.open(entry)) != entry["checksum"]:
            raise self.damage(entry["name"], "its checksum does not match")
        try:
            table = pa.ipc.open_file(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
            table.validate(full=True)
        except MemoryError:  # Arrow's is also an ArrowException, and says nothing about the file
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            raise self.damage(entry["name"], error) from None
        return table

    def read(self, entry: Entry) -> pa.RecordBatch:
        """Check an Arrow file of one batch, and return that."""
        if len(batches := self.read_table(entry).to_batches()) != 1:
            raise self.damage(entry["name"], "it should have one batch")
        return batches[0]


def entries_of(manifest: Manifest) -> list[Entry]:
    """Return the entry of every file that the manifest names."""
    entries = []
    waiting = [manifest.get(section) for section in ("parts", "batch_ids", "lanes")]
    for facts in waiting:
        if isinstance(facts, dict) and "name" in facts:
            entries.append(facts)
        elif isinstance(facts, dict | list):
            waiting += facts.values() if isinstance(facts, dict) else facts
    return entries


@contextmanager
def reporting_damage(folder: StateFolder) -> Iterator[None]:
    """Turn the errors that come of a manifest whose contents do not fit into a StateError."""
    try:
        yield
    except (StateError, ShardError, DiskError, MissingExtraError, MemoryError):  # Arrow's last is an ArrowException too
        raise
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError, pa.ArrowException) as error:
        raise folder.damage(MANIFEST, f"{error} is missing" if isinstance(error, KeyError) else error) from error


class _SummedFile:
    """This file works out the checksum of all that is written to it."""

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.digest = xxhash.xxh3_128()

    def write(self, data: Any) -> None:
        """Write the bytes, and add them to the checksum."""
        self.digest.update(data)
        self._file.write(data)


def _checksum(manifest: Manifest) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(manifest, sort_keys=True).encode())


def _sync_folder(path: Path) -> None:
    """Make the folder's list of files durable. Many network file systems refuse, and leave that to their server."""
    if os.name != "posix":
        return
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in CANNOT_SYNC:
            raise
