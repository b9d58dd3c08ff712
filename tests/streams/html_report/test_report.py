"""The HTML report, in a real browser, and what a terminal shows."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from evermeans import NGAC, StreamingKMeans

from support.samples import blobs, feed, mixture

NAMES = ["</svg><script>document.title='run'</script>", "<img src=x onerror=alert(1)>", "$\\frac$ & 日本"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.texts.append(data)


def test_in_a_browser_it_has_its_charts_fetches_nothing_and_keeps_names_as_text(run, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    table = pa.table(list(mixture(2000, 3, 4, 5).T), NAMES)
    StreamingKMeans(4).partial_fit(table[:1000]).partial_fit(table[1000:]).save("state")
    assert run("report state -o page.html").status == 0

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
    flags = [
        "--headless",
        "--disable-gpu",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path}/profile",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *quiet, *flags, "--dump-dom", (tmp_path / "page.html").as_uri()]
    page = Page(subprocess.run(command, capture_output=True, timeout=100, check=True).stdout.decode())

    assert (page.tags.count("svg"), page.tags.count("tr"), {"script", "img"} & set(page.tags)) == (4, 5, set())
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert all(any(name in text for text in page.texts) for name in NAMES)
    assert page.texts.count("state") == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: StreamingKMeans(1).fit([[3.0]]),
        lambda: NGAC(2, pca=1).fit(mixture(100, 3, 2, 5)),
        lambda: feed(StreamingKMeans(2, metric="cosine", memory="20kB"), mixture(3000, 5, 2, 5), 2).without_rows(),
        lambda: StreamingKMeans(1, key="id").fit(pa.table({"id": [1], "x": [1]})).remove([1]),
        lambda: StreamingKMeans(1000, init="random", relocate=False, max_iter=1).fit(mixture(3000, 768, 1000, 1)),
    ],
    ids=["one row", "ngac", "without rows", "emptied", "large"],
)
def test_any_model_gives_a_small_page(run, make):
    make().save("state")
    outcome = run("report state -o -")
    assert (outcome.status, b"<svg" in outcome.output, len(outcome.output) < 1e6) == (0, True, True)


def test_contrasts_are_in_each_columns_own_standard_deviations():
    points = blobs([[0, 0], [20, 0]], 5000) * [1, 1e-3]
    contrasts = StreamingKMeans(2, init=[[0, 0], [20, 0]]).fit(points).inner.profile(5000).contrasts
    np.testing.assert_allclose(contrasts, [[-1, 0], [1, 0]], atol=0.05)


def test_without_the_extra_the_message_names_it(run, monkeypatch):
    StreamingKMeans(1).fit([[3.0]]).save("state")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delattr("evermeans.streams.html_report.charts", raising=False)
    for name in "html_report.charts", "html_report.page", "cli.report":
        monkeypatch.delitem(sys.modules, f"evermeans.streams.{name}", raising=False)
    assert "pip install '.[report]'" in run("report state -o page.html").messages


def on_a_terminal(arguments):
    pty = pytest.importorskip("pty")
    screen, terminal = pty.openpty()
    command, shown = [sys.executable, "-m", "evermeans", *arguments.split()], b""
    with subprocess.Popen(
        command, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    ):
        os.close(terminal)
        with suppress(OSError), open(screen, "rb", buffering=0) as file:
            while block := file.read(4096):
                shown += block
    return re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())


def test_a_terminal_gets_progress_and_a_table_and_a_pipe_gets_csv(run):
    frame = pd.DataFrame(mixture(50_000, 30, 3, 9)).add_prefix("[red]x")
    outcome = run("fit -k 3 a.csv --quiet", {"a.csv": frame.round(2).to_csv(index=False)})
    assert (outcome.messages, outcome.lines[0][:20]) == ("", "cluster,size,[red]x0")

    shown = on_a_terminal("fit -k 3 a.csv")
    assert re.search(r"50,000 rows, [\d,]+ rows/s, SSE [\d.e+]+ .* left", shown)
    assert re.search(r"cluster +size +share +radius +\[red\]x0", shown)
    assert re.search(r"3 of 3 clusters and \d of 30 columns", shown)
    assert "rows/s" not in on_a_terminal("fit -k 3 a.csv --quiet")


@pytest.mark.parametrize("command", ["fit", "label", "show", "merge", "report"])
def test_each_commands_help_has_an_example(run, command):
    assert re.search(rf"(?m)^ {{4}}.*evermeans {command} ", run(f"{command} --help").output.decode())
