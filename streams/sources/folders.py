"""Lists the data files of a folder."""

import os
import re
from pathlib import Path

from evermeans.errors import InputError, printable

NOT_DATA = re.compile(r"[._]|~\$|(Thumbs\.db|desktop\.ini)$|.*\.md$")


def files_in(folder: Path) -> list[Path]:
    """Return the files of a folder and its subfolders, in the order that people number them: part-2 before part-10."""
    files = _files_under(folder)
    if any(file.suffix == ".parquet" for file in files):  # it may be a table's data folder, or one of its partitions
        for parent in folder.resolve().parents:
            _refuse_logged_table(parent)
    return files


def _files_under(folder: Path) -> list[Path]:
    _refuse_logged_table(folder)
    files = []
    for entry in sorted(folder.iterdir(), key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), path.name)):
        if not NOT_DATA.match(entry.name):
            files += _files_under(entry) if entry.is_dir() else [entry]
    return files


def _refuse_logged_table(folder: Path) -> None:
    """Refuse a table whose log says which of its files, and which of their rows, still count."""
    if os.path.isdir(folder / "_delta_log"):
        kind = "a Delta"
    elif os.path.isdir(folder / ".hoodie"):
        kind = "a Hudi"
    elif os.path.isdir(folder / "metadata") and any(folder.glob("metadata/*.metadata.json*")):
        kind = "an Iceberg"
    else:
        return
    raise InputError(
        f"this is {kind} table, whose files also hold rows that have been deleted or replaced. Export its current "
        "rows as Parquet, or pipe them in as Arrow.",
        source=printable(str(folder)),
    )
