"""The command line with a state: every row counts once, whatever stops a run."""

import gzip
import io
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from evermeans import StreamingKMeans, load

from support.formats import ENCODERS
from support.processes import COMMAND, has_checkpoint, piped, wait_for
from support.samples import mixture

FIT = "fit -k 2 --state state "
KILLS = int(os.environ.get("EVERMEANS_KILLS", 3))


def lines(*values):
    return "x,y\n" + "".join(f"{value},0\n" for value in values)


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_file_gives_just_the_rows_not_yet_learnt(run, kind):
    frame, encode = pd.DataFrame({"x": np.arange(30.0), "note": ["a", None, "c"] * 10}), ENCODERS[kind]
    bad = frame.assign(x=frame["x"].where(frame.index != 26))

    def tally(data, options=""):
        return run(FIT + "a --batch-rows 4 " + options, {"a": encode(data)}).messages

    assert "learnt 10 rows, skipped 0, replaced 0" in tally(frame[:10])
    assert "learnt 0 rows, skipped 10 (10 learnt before)" in tally(frame[:10])
    assert "missing" in (failed := tally(bad))
    assert f"learnt {load('state').n_rows_ - 10} rows" in failed
    assert "30 rows in 2 clusters" in tally(frame)
    assert "so it is new input" in tally(frame.assign(note="b"))
    assert "learnt 30 rows" in tally(frame.assign(note="b"), "--again")
    assert load("state").n_rows_ == 90


def test_a_file_is_known_by_any_path_and_after_a_rotation_but_a_copy_is_new(run, tmp_path):
    run(FIT + "log", {"log": lines(1, 2)})
    with (tmp_path / "log").open("a") as file:
        file.write("3,0\n")
    (tmp_path / "log").rename("log.1")
    assert "learnt 2 rows, skipped 2" in run(FIT + f"log {tmp_path}/log.1", {"log": lines(4)}).messages
    assert "learnt 1 row, skipped 4" in run(FIT + "./log.1 log copy", {"copy": lines(4)}).messages

    (tmp_path / "log.1.gz").write_bytes(gzip.compress((tmp_path / "log.1").read_bytes()))
    assert "learnt 2 rows, skipped 3" in run(FIT + "log.1 log.1.gz", {"log.1": lines(6, 7)}).messages


def test_a_half_written_line_that_was_rejected_is_learnt_once_it_is_whole(run):
    run(FIT + "a.csv --rejects bad.csv", {"a.csv": lines(1, 2, 3) + "4"})
    assert "learnt 2 rows, skipped 3" in run(FIT + "a.csv", {"a.csv": lines(1, 2, 3, 44, 5)}).messages


def test_a_whole_last_line_may_change_and_rows_rejected_before_stop_nothing(run):
    run(FIT + "a.csv --rejects bad.csv", {"a.csv": lines(1, "oops", 2, 3)})
    assert "learnt 1 row, skipped 4" in run(FIT + "a.csv", {"a.csv": lines(1, "oops", 2, 3, 4)}).messages
    run(FIT + "b.csv", {"b.csv": lines(7, 8)})
    assert "learnt 2 rows" in run(FIT + "b.csv", {"b.csv": lines(7, 8)[:-1] + "5\n"}).messages


def test_a_snapshot_brings_back_what_other_runs_have_changed(run):
    run(FIT + "a.csv --key id --snapshot --remove gone", {"a.csv": "id,x\n1,0\n2,10\n", "gone": "2\n"})
    assert "2 rows in" in run(FIT + "a.csv --snapshot").messages
    run(FIT + "b.csv", {"b.csv": "id,x\n1,5\n"})
    assert "replaced 1" in run(FIT + "a.csv --snapshot").messages


def test_label_writes_every_row_and_learns_only_with_learn(run):
    run(FIT + "a.csv", {"a.csv": lines(0, 10)})
    assert len(run("label a.csv --state state --learn", {"a.csv": lines(0, 10, 2)}).lines) == 4
    labelled = run("label b.csv --state state --score", {"b.csv": "note,Y,X\nn,0,4\n"}).lines
    assert labelled == ["note,Y,X,cluster,distance,score", f"n,0,4,{load('state').predict([[0, 0]])[0]},3,3"]
    assert load("state").n_rows_ == 3
    assert "no saved state" in run("label b.csv -k 2 --state other").messages


def test_a_replayed_pipe_counts_once_and_other_bytes_are_never_skipped(run):
    for data, rows in (lines(1, 2), 2), (lines(1, 2, 3), 3), (lines(1, 5, 3, 4), 7):
        assert piped(FIT + "--source-id feed", data).returncode == 0
        assert load("state").n_rows_ == rows
    assert b"but ends after 2" in piped(FIT + "--source-id feed", lines(1, 5)).stderr


def test_a_query_is_saved_whole_and_not_taken_twice(run):
    with closing(sqlite3.connect("shop.db")) as connection, connection:
        connection.executescript("CREATE TABLE t (x REAL)")
        connection.executemany("INSERT INTO t VALUES (?)", [(x,) for x in [*range(70_000), None]])
    query = [*FIT.split(), "sqlite:///shop.db", "--query", "SELECT x FROM t"]

    assert "learnt 0 rows" in run(query).messages
    assert not has_checkpoint()
    assert run([*query, "--missing", "skip"]).status == 0
    assert "would count twice" in run([*query[:-1], "SELECT x\nFROM t;"]).messages
    assert run([*query, "--source-id", "tuesday"]).status == run([*query, "--again"]).status == 0
    assert load("state").n_rows_ == 210_000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", ""),
        ("-k 2 --window 1e3 --columns y,x --no-relocate --memory 1GiB --missing mean --threads 1 --seed 3", ""),
        ("-k 3", "-k 3 contradicts the saved model, which was made with 2"),
        ("--scale", "--scale contradicts the saved model, which was made without it"),
        ("--seed 0", "--seed 0 contradicts"),
        ("--window 5", "--window 5 contradicts"),
        ("--columns x", '--columns "x" contradicts'),
        ("--ignore y", '"y", which is a feature'),
        ("--weight y", "--weight contradicts"),
        ("--method ngac", "--method ngac contradicts"),
        ("-o state/manifest.json", "CSV"),
        ("--log state/manifest.json", "part of the state"),
    ],
)
def test_options_come_from_the_saved_model_and_may_not_contradict_it(run, options, cause):
    run(FIT + "a.csv --window 1000 --seed 3 --weight w --na=-1", {"a.csv": "x,y,w\n1,2,5\n"})
    outcome = run(f"fit b.csv --state state {options}", {"b.csv": "w,y,x,z\n2,4,3,9\n"})
    assert cause in outcome.messages
    assert (outcome.status, load("state").cluster_sizes_.sum()) == ((2, 5) if cause else (0, 7))


def test_keys_follow_a_table_through_snapshots_removals_and_formats(run):
    def changes():
        return pd.read_csv("moved.csv", dtype=str).fillna("").to_numpy().tolist()

    keyed = "fit --state state --changes moved.csv "
    run(keyed + "-k 2 --key name a.csv", {"a.csv": "name,x\n007,0\n7,1\nann,10\nbob,11\n"})
    low, high = map(str, load("state").predict([[0], [10]]))
    assert changes() == [["007", "", low], ["7", "", low], ["ann", "", high], ["bob", "", high]]

    pyarrow.parquet.write_table(pa.table({"name": [7, 8], "x": [12, 1]}), "b.parquet")
    assert "learnt 2 rows, skipped 0, replaced 1" in run(keyed + "b.parquet").messages
    assert changes() == [["7", low, high], ["8", "", low]]

    assert "replaced 1, removed 1" in run(keyed + "a.csv --snapshot").messages
    assert changes() == [["8", low, ""], ["7", high, low]]
    assert "learnt 0 rows" in run(keyed + "a.csv --snapshot").messages
    assert changes() == []
    assert run(keyed + "c.csv --snapshot", {"c.csv": "name,x\n"}).status == 2
    assert run(keyed + "c.csv --snapshot", {"c.csv": "name,x\nann,10\nbob,oops\ncid,3\n"}).status == 2
    assert [line.split(",")[0] for line in run("show state --assignments").lines] == ["name", "007", "ann", "bob", "7"]


@pytest.mark.parametrize(
    "listed",
    [
        "ann\n",
        "ann",
        "Name\r\nann\r\nzed\r\n",
        "why;name\nleft;ann\n",
        'Export\n\n"name","why"\n"ann","a\nb"\n',
        '{"name": "ann"}\n',
        "\ufeffname\n ann \n\n",
    ],
)
def test_a_list_of_keys_to_remove_may_come_in_any_form(run, listed):
    run(FIT + "--key name a.csv", {"a.csv": "name,x\nann,0\nbob,1\n"})
    assert "removed 1" in run(FIT + "a.csv --remove gone", {"gone": listed}).messages
    assert load("state").assignments()["name"].to_pylist() == ["bob"]


@pytest.mark.parametrize(
    ("listed", "said"),
    [
        ("a;b\n", "could be a table"),
        ("name,y\nann,1\nbob\n", "line 3: expected 2 fields"),
        ("zed\n", "1 of the 1 keys"),
    ],
)
def test_a_list_that_removes_nothing_says_so(run, listed, said):
    run(FIT + "--key name a.csv", {"a.csv": "name,x\nann,0\nbob,1\n"})
    assert said in run(FIT + "a.csv --remove gone", {"gone": listed}).messages


def test_keys_that_a_spreadsheet_has_rounded_or_would_run_are_caught(run):
    outcome = run(FIT + "--key id a.csv", {"a.csv": "id,x\n1,0\n1.23457E+15,1\n"})
    assert 'line 3, column "id": "1.23457E+15" is a key that has lost digits' in outcome.messages
    run(FIT + "--key id a.csv", {"a.csv": "id,x\n=1+2,0\n-5,1\n"})
    assert [line.split(",")[0] for line in run("show state --assignments").lines[1:]] == ["'=1+2", "-5"]
    run("show state --assignments -o all.jsonl")
    assert pd.read_json("all.jsonl", lines=True)["id"][0] == "=1+2"


def test_show_merge_and_export(run):
    run("fit -k 2 a.csv --state north", {"a.csv": lines(0, 2)})
    run("fit -k 1 b.csv --state south", {"b.csv": lines(10, 12)})
    merged = run("merge north south --state both")

    assert sorted(line.split(",")[1:3] for line in merged.lines[1:]) == [["2", "1.0"], ["2", "11.0"]]
    assert run("show both").output == merged.output
    assert json.loads(run("show both --json").output)["n_rows"] == 4
    assert "learnt 0 rows" in run("fit b.csv --state both").messages
    assert "count twice" in run("merge both south --state both").messages
    assert "holds a state already" in run("merge north south --state south").messages
    assert run("show both --export small").status == run("show both --export small").status == 0
    assert "can still learn" in run("show both --export north").messages
    assert run("label b.csv --state small").output == run("label b.csv --state both").output
    assert "only predicts" in run("fit b.csv --state small").messages


def test_a_state_saved_from_arrays_goes_on_by_position(run):
    StreamingKMeans(1).fit([[0, 0]]).save("state")
    assert run("fit a.csv --state state", {"a.csv": lines(4)}).lines == ["cluster,size,0,1", "0,2,2.0,0.0"]


def test_a_spike_and_a_burst_score_high_and_held_rows_are_labelled_minus_one(run):
    points = mixture(3000, 2, 3, 10)
    points[1500], points[2100:2400] = 500, points[2100:2400] - 300
    files = {"a.csv": pd.DataFrame(points, columns=["x", "y"]).to_csv(index=False)}
    for options in "", "--learn --batch-rows 300", "--outliers 0.02", "--outliers 0.02 --learn":
        found = pd.read_csv(io.BytesIO(run(f"label -k 4 a.csv --score {options}", files).output))
        assert found["score"][[1500, *range(2100, 2400)]].min() > 10 > 5 > found["score"][:1500].max()
        assert np.flatnonzero(found["cluster"] == -1).tolist()[:1] == [1500] * ("outliers" in options)


def test_a_wrong_year_is_a_bad_line_and_the_first_row_after_a_gap_is_not(run):
    times = [f"2024-01-0{day}T00:0{minute}" for day in (1, 9) for minute in range(6)]
    text, options = (
        "at,x\n" + "".join(f"{time},1\n" for time in times),
        "-k 1 a.csv --time-column at --window 1h --batch-rows ",
    )
    wrong = {"a.csv": text.replace("2024-01-01T00:03", "2042-01-01T00:03")}
    for size in "1", "4", "100":
        assert run("fit " + options + size, {"a.csv": text}).lines[1] == "0,6,1.0"
        assert 'a.csv, line 5, column "at": this time is far ahead' in run("fit " + options + size, wrong).messages
        labelled = run("label " + options + size + " --rejects bad.csv", wrong).lines
        assert [line.endswith(",,") for line in labelled[1:]] == [row == 3 for row in range(12)]


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_what_a_pipe_has_brought_and_a_second_writer_is_refused(run, number):
    with subprocess.Popen(
        [*COMMAND, *FIT.split(), "--batch-rows", "2", "--flush-after", "0.2"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
    ) as process:
        process.stdin.write(lines(1, 2).encode())
        wait_for(has_checkpoint)
        assert "another process is writing" in run(FIT + "a.csv", {"a.csv": lines(1)}).messages
        process.stdin.write(b"3,0\n4,")
        time.sleep(0.1)
        process.send_signal(number)
        assert b"learnt 3 rows" in process.stderr.read()
    assert (process.returncode, load("state").n_rows_) == (-number, 3)


@pytest.mark.parametrize(
    "options", ["", "--key id --snapshot", pytest.param("--key id --memory 16kB", marks=pytest.mark.slow)]
)
@pytest.mark.usefixtures("small_limits")
def test_a_run_that_is_killed_and_run_again_ends_with_the_same_centres(run, monkeypatch, options):
    frame = pd.DataFrame(mixture(40_000, 3, 5, 2).round(3)).add_prefix("x").rename_axis("id")
    arguments = f"fit -k 5 a.csv --batch-rows 1000 {options} --state "
    clean, rng = run(arguments + "clean", {"a.csv": frame.to_csv()}).output, np.random.default_rng(0)
    # It checkpoints as often as it can, and says when it has started, so that the kills fall among the writes.
    eager = "import evermeans.streams.resume.autosave as c; c.LEAST_SECONDS = c.SPACING = 0; import evermeans.__main__"
    if "--memory" in options:  # and with nearly every row on disk, and a state that has all its caches
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), os.pathsep)
        eager = f"import support.small_limits as s; s.lower_limits(); {eager}"
    for kill in range(KILLS):
        with subprocess.Popen(
            [sys.executable, "-c", eager, *(arguments + str(kill)).split()],
            stderr=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
        ) as process:
            wait_for(lambda kill=kill: os.path.exists(f"{kill}/manifest.json"))
            time.sleep(rng.uniform(0, 0.25))
            process.kill()
        assert run(arguments + str(kill)).output == clean
