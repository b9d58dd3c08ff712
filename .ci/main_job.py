"""Runs the main job on the installed package, in an empty folder, and fails unless that compiled every kernel.

It writes a digest of each result to the file that is named, so that two installs can be compared. Numba's cache must
start empty. When a new kernel is reported as never compiled, add a case that reaches it.
"""

import gc
import hashlib
import importlib
import json
import logging
import os
import pickle
import pkgutil
import sqlite3
import subprocess
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numba.core.dispatcher import Dispatcher

import evermeans
from evermeans import NGAC, StreamingKMeans, load
from evermeans.kernels.nearest import discard_set, sections
from evermeans.kernels.runtime import simd
from evermeans.streams.cli.main import main

Results = Iterator[tuple[str, bytes]]
INT8_SCREEN = (
    "evermeans.kernels.nearest.int8.",
    "evermeans.kernels.nearest.few_rows._bound",
    "evermeans.kernels.runtime.simd.starting_sums",
)


def mixture(rows: int, width: int, clusters: int) -> Any:
    """Return rows about that many centres, one cluster after another. RandomState draws alike in every NumPy."""
    random = np.random.RandomState(0)
    centers = random.normal(0, 6, (clusters, width))
    return centers[np.arange(rows) * clusters // rows] + random.normal(size=(rows, width))


def bits_of(model: Any, points: Any) -> bytes:
    arrays = model.cluster_centers_, model.cluster_sizes_, model.cluster_radii_, model.labels_
    answers = model.predict(points), model.predict(points[:1]), model.transform(points[:50])
    nearest = *model.nearest(points[:500], n=3), *model.nearest(points[:1], n=3)
    return b"".join(array.tobytes() for array in (*arrays, *answers, *nearest))


def streamed(model: Any, points: Any) -> Any:
    """Return the model after four increments, each of which it took after being saved and loaded."""
    for batch in np.array_split(points, 2):
        for half in np.array_split(batch, 2):
            model.partial_fit(half)
        model.save("streamed", replace=True)
        model = load("streamed")
    return model


def library_results() -> Results:
    narrow = mixture(8000, 5, 6)
    wide = mixture(6000, 200, 200)
    cases = {
        "float64": (StreamingKMeans(6), narrow),
        "float32": (StreamingKMeans(6), narrow.astype(np.float32)),
        "far from zero": (StreamingKMeans(6), narrow + 1e9),
        "wide": (StreamingKMeans(200), wide),
        "auto": (StreamingKMeans("auto"), narrow),
        "small": (StreamingKMeans(6), narrow[::40]),
        "small, many clusters": (StreamingKMeans(40), narrow[::40]),
        "random start": (StreamingKMeans(6, init="random"), narrow),
        "cosine": (StreamingKMeans(6, metric="cosine"), narrow),
        "uint8": (StreamingKMeans(6), (4 * narrow + 128).clip(0, 255).astype(np.uint8)),
        "float16 cosine": (StreamingKMeans(6, metric="cosine"), wide[:, :21].astype(np.float16)),
        "scale": (StreamingKMeans(6, scale=True), narrow),
        "folded": (StreamingKMeans(6, memory="100kB"), narrow),
        "window": (StreamingKMeans(6, window=3000, outliers=0.01, tol=1e-4), narrow),
        "NGAC": (NGAC(6), narrow),
    }
    for name, (model, points) in cases.items():
        yield name, bits_of(streamed(model, points), points)

    # These depend on NumPy's LAPACK and exp2, so their bits may differ.
    for model in StreamingKMeans(6, pca=3), StreamingKMeans(6, half_life=50_000):
        assert len(np.unique(streamed(model, narrow).predict(narrow))) == 6

    line = np.arange(2.0 * sections.SECTION + 1)[:, None]
    model = StreamingKMeans(len(line), init=line).fit(line)
    assert np.array_equal(model.labels_, line[:, 0])

    assert discard_set.slack(narrow[:6], narrow[6:12]) > 0  # only a model on Ray calls it

    model = StreamingKMeans(2, key="id").fit(pa.table({"id": list("abcd"), "x": [0, 2, 10, 12]}))
    model.partial_fit(pa.table({"id": ["b", "e"], "x": [4, 50]})).remove(["c", "e"])
    model.merge(StreamingKMeans(1, key="id").fit(pa.table({"id": ["f"], "x": [14]})))
    model = pickle.loads(pickle.dumps(model))
    assert sorted(model.cluster_centers_[:, 0]) == [2, 13]
    yield "keys", json.dumps([model.assignments().to_pydict(), model.changes().to_pydict()]).encode()


def command(line: str, *more: str) -> None:
    """Run the command in this process, where its kernels can be counted."""
    sys.argv = ["evermeans", *line.split(), *more]
    logging.getLogger("evermeans").handlers.clear()  # each run adds its own
    try:
        main()
    except SystemExit as ended:
        if ended.code:
            sys.exit(f"evermeans {line} ended with status {ended.code}")


def write_inputs() -> list[str]:
    """Write one table in each kind of input, and return the arguments that name them."""
    table = pa.table({"id": ["José", "Zoë", "c", "d"], "x": [0.0, 0, 10, 10], "y": [0, 2, 10, 12]})
    rows = [tuple(row.values()) for row in table.to_pylist()]
    text = "id,x,y\n" + "".join(f"{key},{x},{y}\n" for key, x, y in rows)
    Path("a.csv").write_text(text, encoding="utf-8")
    Path("excel.csv").write_bytes(text.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("cp1252"))
    Path("wide.txt").write_text(text.replace(",", "\t"), encoding="utf-16")
    with pa.output_stream("a.csv.gz") as compressed:
        compressed.write(text.encode())
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    pyarrow.parquet.write_table(table, "a.parquet")
    with pa.ipc.new_file("a.arrow", table.schema) as writer:
        writer.write_table(table)
    for connection in sqlite3.connect("a.sqlite"), duckdb.connect("a.duckdb"):
        with closing(connection):
            connection.execute("create table t (id text, x double, y bigint)")
            connection.executemany("insert into t values (?, ?, ?)", rows)
            connection.commit()
    files = ["a.csv", "excel.csv", "wide.txt", "a.csv.gz", "a.jsonl", "a.parquet", "a.arrow"]
    return [*files, "sqlite:///a.sqlite", "duckdb:///a.duckdb"]


def disk_results() -> Results:
    """Keep most rows on disk, first in scratch files and then in a state's."""
    points = np.random.default_rng(0).normal(size=(100_300, 8)).astype(np.float32)
    StreamingKMeans(4, memory="2MiB", disk="1GiB").fit(points[:100_000]).save("large")
    model = load("large")
    for batch in np.split(points[100_000:], 10):
        model.partial_fit(batch)
    assert model.exact_
    yield "on disk", model.cluster_centers_.tobytes()


def command_results() -> Results:
    for place, source in enumerate(write_inputs()):
        query = ["--query", "select * from t"] if "://" in source else []
        command(f"fit -q -k 2 {source} --key id --state state{place} -o clusters.csv", *query)
        model = load(f"state{place}")
        assert sorted(model.cluster_centers_.tolist()) == [[0, 1], [10, 11]], source
        assert model.assignments()["id"].to_pylist() == ["José", "Zoë", "c", "d"], source
        if not query:
            command(f"label -q {source} --state state{place} -o labelled.parquet")
            assert pyarrow.parquet.read_table("labelled.parquet")["distance"].to_pylist() == [1] * 4, source

    Path("next.csv").write_text('id,x,y\nc,10,14\ne,NA,1\nf,"1,000.5",3\ng,oops,1\nh,0,1\n')
    Path("gone.txt").write_text("f\n")
    update = "next.csv --state state0 --missing skip --rejects rejects.csv --remove gone.txt"
    command(f"fit -q {update} --changes changes.csv -o clusters.csv")
    assert sorted(load("state0").cluster_centers_.tolist()) == [[0, 1], [10, 13]]
    command("fit -q -k 2 a.csv --truth id -o scored.csv")
    command("label -q -k 2 a.parquet --columns x,y --learn --score -o labelled.csv")
    command("label -q a.csv --state state0 -o labelled.jsonl")
    command("merge -q state0 state1 --state merged")
    command("show -q merged --assignments -o assignments.csv")
    command("show -q merged --export exported")
    command("report -q merged -o report.html")
    assert "<svg" in Path("report.html").read_text(encoding="utf-8")
    for name in "clusters.csv", "changes.csv", "rejects.csv", "labelled.csv", "labelled.jsonl", "assignments.csv":
        yield name, Path(name).read_bytes()

    script = Path(sysconfig.get_path("scripts"), "evermeans")
    assert b"--learn" in subprocess.check_output([script, "label", "--help"])
    yield "pipe", subprocess.check_output([script, "label", "--state", "exported"], input=b"x,y\n0,3\n")
    query = [script, "fit", "-k", "2", "duckdb:///a.duckdb", "--query", "select x, y from t"]
    assert subprocess.check_output(query).startswith(b"cluster,size,x,y"), "a driver wrote to standard output"
    assert "size" in on_a_terminal(script, "fit", "-k", "2", "a.csv", "--key", "id")


def on_a_terminal(*arguments: str | Path) -> str:
    """Return what a command shows on a terminal, where it draws a table and a progress bar."""
    screen, terminal = os.openpty()
    subprocess.run(arguments, stdout=terminal, stderr=terminal, check=True, timeout=120)
    return os.read(screen, 2**16).decode(errors="replace")


def check_all_compiled() -> None:
    """Exit unless every `@kernel` and `@inline` function of the package has been compiled."""
    for module in pkgutil.walk_packages(evermeans.__path__, "evermeans."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    found = {
        f"{function.__module__}.{function.__qualname__}": bool(function.signatures)
        for function in gc.get_objects()
        if issubclass(type(function), Dispatcher) and function.__module__.startswith("evermeans.")
    }
    missing = sorted(name for name, is_compiled in found.items() if not is_compiled)
    if not simd.HAS_BYTE_PRODUCTS:
        print("This CPU has neither AVX2 nor sdot, so the int8 screen is left out.")
        missing = [name for name in missing if not name.startswith(INT8_SCREEN)]
    if missing or not found:
        sys.exit(f"Of {len(found)} kernels and their parts, the main job never compiled: {', '.join(missing)}")
    print(f"{sum(found.values())} kernels and their parts are compiled.")


if __name__ == "__main__":
    digests = Path(sys.argv[1])  # before the commands replace the arguments
    warnings.filterwarnings("error", module="evermeans")
    results = [*library_results(), *disk_results(), *command_results()]
    check_all_compiled()
    digests.write_text("".join(f"{hashlib.sha256(bits).hexdigest()} {name}\n" for name, bits in results))
