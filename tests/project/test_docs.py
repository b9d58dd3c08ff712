"""The manual's examples and recipes run and print what it shows, and its links lead somewhere."""

import doctest
import gzip
import os
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from evermeans import load
from evermeans.state.folder import StateFolder

from support.processes import has_checkpoint, wait_for
from support.samples import mixture

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, *pages):
    return [
        code
        for page in pages or PAGES
        for code in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)
    ]


NIGHTLY, TOPICS, INDEX, ALERTS = blocks("python", ROOT / "docs" / "recipes.md")
(ON_RAY,) = blocks("python", ROOT / "docs" / "ray.md")  # on_ray/ runs it
(WATCH,) = [code for code in blocks("sh") if "alerts.py" in code]
COMMANDS = [[line for line in code.splitlines() if "evermeans " in line] for code in blocks("sh") if code != WATCH]


def customers(ids, seed):
    return pd.DataFrame(
        mixture(len(ids), 2, 5, 4, seed).round(3) * [100, 1], pd.Index(ids, name="customer_id"), ["spend", "visits"]
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """With the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), os.pathsep)
    table = customers(range(300), 0)
    for name in "today.csv", "customers.csv", "sensors.csv":
        table.to_csv(name)
    table.to_parquet("customers.parquet")
    Path("shuttle.csv.gz").write_bytes(gzip.compress(table.assign(**{"class": 1}).to_csv().encode()))
    return table


@pytest.mark.parametrize(
    "code",
    [code for code in blocks("python") if code not in (NIGHTLY, TOPICS, INDEX, ALERTS, ON_RAY)],
    ids=lambda _: "",
)
def test_an_example_runs_and_prints(code, capsys):
    exec(code, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", [page for page in PAGES if blocks("pycon", page)], ids=lambda page: page.name)
def test_a_pages_python_session_prints_what_it_shows(page):
    session = doctest.DocTestParser().get_doctest("\n".join(blocks("pycon", page)), {}, page.name, None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    failures = []
    runner.run(session, out=failures.append)
    assert not failures, "".join(failures)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks("console", page)], ids=lambda page: page.name)
def test_a_pages_shell_session_prints_what_it_shows(page, run):
    """The commands run in this process. A `cat` of a file that no command has named yet supplies that file."""
    named = set()
    for step in re.split(r"(?m)^\$ ", "".join(blocks("console", page)))[1:]:
        command, shown = step.split("\n", 1)
        words = shlex.split(command)
        match words:
            case ["cat", name]:
                if name not in named:
                    Path(name).write_text(shown, "utf-8")
                printed = Path(name).read_text("utf-8")
            case ["echo", line, ">>", name]:
                Path(name).write_text(Path(name).read_text("utf-8") + line + "\n", "utf-8")
                printed = ""
            case ["evermeans", *arguments]:
                outcome = run(arguments)
                printed = re.sub(r"evermeans: compiling .*\n", "", outcome.messages) + outcome.output.decode()
            case _:
                pytest.fail(f"this test cannot run {command!r}")
        named.update(words)
        assert printed.split() == shown.split(), f"$ {command}\n{printed}"  # the page wraps long lines


@pytest.mark.skipif(os.name != "posix", reason="needs a shell")
@pytest.mark.slow
def test_the_commands_run(folder):
    with closing(sqlite3.connect("shop.db")) as lite, duckdb.connect("shop.duckdb") as duck:
        folder.to_sql("customers", lite)
        duck.from_df(folder).create("customers")
    lines = [line for block in COMMANDS for line in block if "postgresql://" not in line]  # test_databases has that one
    script = "\n".join(lines).replace("tail -n +1 -F", "tail -n +1")
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert (done.returncode, len(lines) > 6) == (0, True), done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        text = (page.parent / path if path else page).read_text("utf-8")
        assert not anchor or anchor in [title.lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)]


@pytest.mark.slow
def test_after_three_nights_and_two_kills_the_labels_table_equals_predict(monkeypatch):
    def killed_once_it_has_saved(command, check):
        before = StateFolder("segments").manifest()
        with subprocess.Popen([*command, "--batch-rows", "20"]) as process:
            wait_for(lambda: StateFolder("segments").manifest() != before)
            process.kill()
        raise subprocess.CalledProcessError(process.returncode, command)

    def killed_once_it_has_listed(command, check):
        raise subprocess.CalledProcessError(subprocess.call(command), command)

    exec(NIGHTLY, recipe := {})
    for table, killed in [
        (customers(range(50, 30_000), 1), killed_once_it_has_saved),
        (customers(range(5000, 31_000), 2), killed_once_it_has_listed),
    ]:
        table.to_csv("today.csv")
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "run", killed)
            with pytest.raises(subprocess.CalledProcessError):
                recipe["nightly"]()
        recipe["nightly"]()

        with closing(sqlite3.connect("shop.db")) as shop:
            labels = {int(key): segment for key, segment in shop.execute("SELECT * FROM labels")}
        assert labels == dict(zip(table.index, load("segments").predict(pd.read_csv("today.csv")), strict=True))


def test_real_sentences_get_topics_that_are_named_from_their_own_sections():
    """The file has no texts, so a sentence's place in it stands for its text."""
    with np.load(ROOT / "tests" / "promises" / "sentences.npz") as stored:
        vectors, sections = stored["vectors"], stored["sections"]
    exec(TOPICS, recipe := {"embed": lambda places: vectors[places]})
    for places in np.array_split(np.arange(len(vectors)), 6):
        recipe["learn"]({f"package-{place}": place for place in places})

    topics = [sections[places] for places in recipe["topics"](len(vectors)).values()]
    assert {topic[0] for topic in topics} == set(sections)
    assert sum((topic == topic[0]).sum() for topic in topics) > 0.8 * len(vectors)


def test_the_index_has_each_vector_in_the_list_of_its_nearest_centroid():
    """In a process of its own, since faiss's threads would not survive the forks of other tests."""
    checks = """
from faiss.contrib.inspect_tools import get_invlist

def check(ids):
    lists = {key: place for place in range(LISTS) for key in get_invlist(index.invlists, place)[0].tolist()}
    assert (index.ntotal, lists) == (len(ids), dict(zip(ids.tolist(), model.predict(vectors[ids]).tolist())))
    assert (index.reconstruct_batch(ids) == vectors[ids]).all()
    assert (index.search(vectors[ids], 1)[1][:, 0] == ids).all()

check(np.arange(200, 1500))
vectors[100:300] *= 1.01
vectors[300:400] += 9
upsert(vectors[100:400], np.arange(100, 400))
assert model.report_.moved
check(np.arange(100, 1500))
remove(np.arange(1495))
check(np.arange(1495, 1500))
remove(np.arange(1500))
upsert(vectors[:50], np.arange(50))
check(np.arange(50))
"""
    done = subprocess.run([sys.executable, "-c", INDEX + checks], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, INDEX.rpartition("# ")[2].strip()), done.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs tail")
@pytest.mark.slow
def test_alerts_come_once_and_rows_count_once_across_a_restart():
    readings = pd.DataFrame(
        mixture(3300, 2, 3, 10).round(3), pd.date_range("2026-01-01", periods=3300, freq="s", name="time")
    )
    readings.iloc[2500], readings.iloc[3200] = 300, -300
    text = readings.add_prefix("x").to_csv().splitlines(keepends=True)
    Path("alerts.py").write_text(ALERTS), Path("sensors.csv").unlink()

    def watch(rows, last_alert):
        with Path("sensors.csv").open("a") as log:
            log.writelines(rows)
        alerts = []
        with subprocess.Popen(
            ["timeout", "100", "bash", "-c", WATCH], stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as shell:
            for line in shell.stdout:
                alerts.append(line.strip())
                if last_alert in line:
                    wait_for(
                        lambda: (
                            has_checkpoint("watch") and load("watch").n_samples_seen_ == len(pd.read_csv("sensors.csv"))
                        )
                    )
                    os.killpg(shell.pid, signal.SIGTERM)
        return alerts

    first, second = (
        watch(text[:3001], "outlier at 2026-01-01 00:41:40"),
        watch(text[3001:], "outlier at 2026-01-01 00:53:20"),
    )
    assert [alert for alert in first + second if "outlier" in alert] == [
        f"outlier at {readings.index[row]}" for row in (2500, 3200)
    ]
    assert np.sum(["drift" in alert for alert in second]) == 1
