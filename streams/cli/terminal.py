"""Shows progress and a table of the clusters on a terminal. Anything else gets plain CSV."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from evermeans import heartbeat
from evermeans.errors import printable
from evermeans.estimators.base import Estimator
from evermeans.estimators.notebook import largest, number_text
from evermeans.streams.readers.selection import unused_name
from evermeans.streams.sources.inputs import Input
from evermeans.streams.writers.cells import as_csv, escape_formula

MOST_SHOWN = 40  # clusters


@contextmanager
def progress(inputs: list[Input], is_quiet: bool) -> Iterator[Callable[[int, float | None], None]]:
    """Show progress during the block, which gets a function to call with the rows so far and the SSE.

    A long increment's own progress is shown on the same line, and nowhere else.
    """
    if is_quiet or not sys.stderr.isatty():
        with heartbeat.shown_by(lambda _news: None):
            yield lambda _rows, _inertia: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    sizes = [status.st_size if (status := given.source.file_status()) else 0 for given in inputs]
    total = sum(sizes) if all(sizes) else None
    began = time.monotonic()
    columns = [
        TextColumn("{task.description}"),
        *([BarColumn(20), TimeRemainingColumn(), TextColumn("left")] if total else []),
    ]
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("reading", total=total)

        def show(rows: int, inertia: float | None) -> None:
            text = f"{rows:,} rows, {rows / max(time.monotonic() - began, 1e-3):,.0f} rows/s"
            text += "" if inertia is None else f", SSE {inertia:.6g}"
            bar.update(task, description=text, completed=sum(given.bytes_read for given in inputs))

        with heartbeat.shown_by(lambda news: bar.update(task, description=news)):
            yield show


def write_clusters(model: Estimator, file: IO[bytes], path: Path | None) -> None:
    """Write the clusters' sizes and centres, as a table on a terminal and as CSV elsewhere."""
    assert model.columns_
    names = model.columns_.feature_names
    if path is None and sys.stdout.isatty():
        _print_table(model, names)
        return
    table: list[list[Any]] = [[unused_name("cluster", names), unused_name("size", names), *map(escape_formula, names)]]
    for cluster, (size, center) in enumerate(zip(model.cluster_sizes_, model.cluster_centers_, strict=True)):
        if size:
            table.append([cluster, size.item(), *center.tolist()])
    file.write(as_csv(table))


def _print_table(model: Estimator, names: list[str]) -> None:
    """Print the largest clusters, and as many columns as fit."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    sizes = model.cluster_sizes_
    console = Console()
    ids = largest(sizes, MOST_SHOWN)
    columns = [["cluster", *map(str, ids)], ["size", *map(number_text, sizes[ids])]]
    columns += [
        ["share", *(f"{size / sizes.sum():.1%}" for size in sizes[ids])],
        ["radius", *map(number_text, model.cluster_radii_[ids])],
    ]
    room = console.width - sum(2 + max(map(len, column)) for column in columns)
    shown = 0
    for name, values in zip(names, model.cluster_centers_[ids].T, strict=True):
        column = [printable(name)[:24], *map(number_text, values)]
        if (room := room - 2 - max(map(cell_len, column))) < 0:
            break
        columns = [*columns, column]
        shown += 1
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column in columns:
        table.add_column(Text(column[0]), justify="right", no_wrap=True)
    for row in zip(*(column[1:] for column in columns), strict=True):
        table.add_row(*row)
    console.print(table)
    if len(ids) < model.n_clusters_ or shown < len(names):
        counts = f"{len(ids):,} of {model.n_clusters_:,} clusters and {shown:,} of {len(names):,} columns"
        console.print(f"{counts}. A pipe, or -o FILE, gets them all as CSV.", highlight=False)
