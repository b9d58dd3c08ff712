"""`evermeans fit` and `evermeans label`, in this process and through real pipes."""

import csv
import errno
import gzip
import io
import json
import os
import signal
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evermeans import StreamingKMeans

from support.formats import as_bytes

COMMAND = [sys.executable, "-m", "evermeans"]
TRIPS = 'id,zip,when,fare\n1,"007",2024-01-05,0\n2,n/a b,"a,\nb",2.0\n'
LINE = "x\n0\n2\n10\n12\n"


def test_fit_prints_centres_and_says_what_it_took(run):
    done = run("fit -k 1 --ignore zip a.csv --log log", {"a.csv": TRIPS})

    assert (done.status, done.lines) == (0, ["cluster,size,fare", "0,2,1.0"])
    assert 'took "fare"; left out "id" (named as an id); "zip" (ignored); "when" (not numeric)' in done.messages
    assert "2 rows in 1 cluster after 1 increment, SSE 2" in done.messages
    assert json.loads(Path("log").read_text()).items() >= {"rows": 2, "inertia": 2, "exact": True}.items()


def test_the_summary_names_relocated_ids_missing_cells_and_placeholders(run):
    sorted_rows = "x\n" + "".join(f"{start + step}\n" for start in (0, 100, 200) for step in range(4))
    assert "ids given a new meaning" in run("fit -k 3 --batch-rows 4 a.csv", {"a.csv": sorted_rows}).messages

    rows = "x,y\n" + "".join(f"{row},{-999 if row % 9 == 0 else row}\n" for row in range(50)) + "NA,1\n"
    messages = run("fit -k 1 --missing skip a.csv", {"a.csv": rows}).messages
    assert 'skipped 1 row\nevermeans: missing values: 1 in "x"' in messages
    assert '-999 is common in "y", and far from the rest. If it means missing, add --na=-999' in messages
    assert "--na" not in run("fit -k 1 --missing skip --na=-999 a.csv").messages


def test_weights_and_named_columns(run):
    files = {"a.csv": 'w,"a,b",c,d\n3,0,1,9\n1,4,1,9\n'}
    assert run(["fit", "-k1", "--weight", "w", "--columns", 'C, "a,b"', "a.csv"], files).lines == [
        'cluster,size,C,"a,b"',
        "0,4.0,1.0,1.0",
    ]


def test_names_that_evermeans_writes_are_not_formulas_or_duplicates(run):
    assert run("fit -k 1 a.csv", {"a.csv": "=1+1,size\n1,2\n"}).lines[0] == "cluster,size_2,'=1+1,size"
    arrow = as_bytes(pa.table({"@x": [1], "Cluster": ["=a"]}), "stream")
    assert run("label -k 1 --to csv a", {"a": arrow}).lines == ["'@x,Cluster,cluster_2,distance", "1,=a,0,0"]


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        ("fit -k 0 a.csv", LINE, "0 is not in the range"),
        ("fit -k 1 nope.csv", LINE, "nope.csv: there is no such file"),
        ("fit -k 1 a.csv", "", "a.csv: there are no rows"),
        ("fit -k 1 a.csv", "x,y\n", "a.csv: there are no rows"),
        (
            "fit -k 1 a.csv",
            "x,y\n1,2\n3,NaN\n",
            'a.csv, line 3, column "y": the value is missing. Fill it in, or say what to do with --missing',
        ),
        ("fit -k 1 --missing skip a.csv", "x,y\n1,\n,2\n1,\n,2\n", "all 4 rows were skipped"),
        ("fit -k 1 --columns z a.csv", LINE, 'a.csv: there is no column "z". The columns are "x"'),
        ("fit -k 1 --ignore z a.csv", LINE, 'there is no column "z"'),
        ("fit -k 1 --weight w a.csv", "x,w\n1,-1\n", 'line 2, column "w": expected a weight'),
        ("fit -k 1 a.csv -o nowhere/b.csv", LINE, "nowhere/b.csv cannot be written"),
        ("label -k 1 a.csv -o b.xlsx", LINE, "does not write .xlsx"),
        ("fit -k 1 a.csv -o b.parquet", LINE, "written as CSV"),
        ("label -k 1 a.csv -o ./a.csv", LINE, "also an input"),
        ("label -k 1 --learn a.csv --rejects b --log b", LINE, "another output"),
        ("label -k 1 a.csv -o b.csv", LINE + "1O\n", 'line 6, column "x"'),
    ],
)
def test_bad_input_or_usage_gets_one_message_and_status_2_and_touches_no_file(run, arguments, content, message):
    done = run(arguments, {"a.csv": content, "b.csv": "old"})

    assert (done.status, done.output) == (2, b"")
    assert message in done.messages
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"a.csv": content, "b.csv": "old"}


@pytest.mark.parametrize("mode", ["", "--learn"])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (TRIPS, 'id,zip,when,fare,cluster,distance\n1,"007",2024-01-05,0,0,1\n2,n/a b,"a,\nb",2.0,0,1\n'),
        (
            "Title\r\nn;fare\r\né;0,0\r\n\r\nü;1,0\r\nx;\r\n".encode("cp1252"),
            "n;fare;cluster;distance\r\né;0,0;0;0,5\r\nü;1,0;0;0,5\r\nx;;;\r\n".encode("cp1252"),
        ),
        ("fare\n1\n".encode("utf-16"), "fare,cluster,distance\n1,0,0\n".encode("utf-16")),
        ("n  fare\na  0\nb  ?\n", 'n fare cluster distance\na 0 0 0\nb ? "" ""\n'),
        (
            '{"fare": 0, "t": "2024-01-05"} \n{}\n',
            '{"fare": 0, "t": "2024-01-05","cluster":0,"distance":0}\n{"cluster":null,"distance":null}\n',
        ),
    ],
)
def test_label_gives_every_row_back_as_it_came(run, mode, given, expected):
    done = run(f"label -k 1 --columns fare --missing skip {mode} a", {"a": given})
    assert done.output == (expected.encode() if isinstance(expected, str) else expected)


@pytest.mark.parametrize("source", ["csv", "stream", "parquet", "jsonl"])
@pytest.mark.parametrize("name", ["b.csv", "b.tsv.gz", "b.arrow", "b.arrows", "b.parquet", "b.jsonl"])
def test_label_from_each_format_to_each_format(run, source, name):
    table = pa.table({"code": ["007", 'a"b\n'], "day": ["2024-01-05"] * 2, "x": [0.5, 2.5]})
    assert run(f"label -k 1 --columns x a -o {name}", {"a": as_bytes(table, source)}).status == 0

    readers = {
        "b.csv": lambda data: list(csv.DictReader(io.StringIO(data.decode()))),
        "b.tsv.gz": lambda data: list(csv.DictReader(io.StringIO(gzip.decompress(data).decode()), delimiter="\t")),
        "b.arrow": lambda data: pa.ipc.open_file(data).read_all().to_pylist(),
        "b.arrows": lambda data: pa.ipc.open_stream(data).read_all().to_pylist(),
        "b.parquet": lambda data: pq.read_table(io.BytesIO(data)).to_pylist(),
        "b.jsonl": lambda data: [json.loads(line) for line in data.splitlines()],
    }
    rows = [
        [row["code"], row["day"], *(float(row[key]) for key in ("x", "cluster", "distance"))]
        for row in readers[name](Path(name).read_bytes())
    ]
    assert rows == [["007", "2024-01-05", 0.5, 0, 1], ['a"b\n', "2024-01-05", 2.5, 0, 1]]


def test_label_keeps_the_types_of_typed_input(run):
    table = pa.table(
        {"day": [date(2024, 1, 5)], "tag": pa.array(["a"]).dictionary_encode(), "v": [[1.5, 2]], "raw": [b"\xff"]}
    )

    labelled = pq.read_table(io.BytesIO(run("label -k 1 a", {"a": as_bytes(table, "parquet")}).output))

    assert labelled.drop_columns(["cluster", "distance"]).equals(pq.read_table("a"))
    assert run("label -k 1 a --to csv").lines[1] == '2024-01-05,a,"[1.5, 2.0]",ff,0,0'


def test_label_lines_later_inputs_up_with_the_first_and_loses_no_column(run):
    files = {"a": "x,n\n0,a\n", "b": "N;X\nb,c;2\n", "c": "x,n,extra\n1,a,b\n"}
    assert run("label -k 1 a b", files).lines == ["x,n,cluster,distance", "0,a,0,1", '2,"b,c",0,1']
    assert "c, line 2: a column would be lost" in run("label -k 1 a c").messages


def test_rejects_takes_bad_rows_and_label_still_writes_them(run):
    done = run("label -k 1 a.csv --rejects bad.csv --log log", {"a.csv": "x,y\n0,0\n=1,2\n3\n4,inf\n0,2\n5,\n0,1\n"})

    assert done.lines == ["x,y,cluster,distance", "0,0,0,1", "=1,2,,", "3,,,", "4,inf,,", "0,2,0,1", "5,,,", "0,1,0,0"]
    rejects = [
        (row["line"], row["column"], row["text"]) for row in csv.DictReader(Path("bad.csv").read_text().splitlines())
    ]
    assert rejects == [("3", "x", "'=1,2"), ("4", "", "3"), ("5", "y", "4,inf"), ("7", "y", "5,")]
    assert json.loads(Path("log").read_text())["skipped"] == 4


def test_label_gives_the_final_clusters_and_learn_those_of_the_time(run):
    assert run("label -k 1 --batch-rows 2 a", {"a": LINE}).lines[1:] == ["0,0,6", "2,0,4", "10,0,4", "12,0,6"]
    assert run("label -k 1 --batch-rows 2 --learn a").lines[1:] == ["0,0,1", "2,0,1", "10,0,4", "12,0,6"]


def start(*arguments):
    return subprocess.Popen(
        [*COMMAND, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def send(process, data):
    process.stdin.write(data)
    process.stdin.flush()


def test_csv_and_arrow_pipes_give_the_same_clusters_and_label_spools_a_pipe():
    with start("fit", "-k", "2") as text, start("fit", "-k", "2", "-") as arrow, start("label", "-k", "1") as label:
        output = text.communicate(LINE.encode())[0]
        assert arrow.communicate(as_bytes(pa.table({"x": [0, 2, 10, 12]}), "stream"))[0] == output
        assert label.communicate(gzip.compress(b"0\n2\n"))[0] == b"0,0,1\n2,0,1\n"
    assert sorted(line[2:] for line in output.split()[1:]) == [b"2,1.0", b"2,11.0"]


def test_learn_writes_each_row_while_the_pipe_is_still_open():
    with start("label", "-k", "1", "--learn") as process:
        send(process, b"x,y\r\n")
        send(process, b"0,0\r")
        assert [process.stdout.readline().strip() for _ in range(2)] == [b"x,y,cluster,distance", b"0,0,0,0"]
        send(process, b"\n0,2.5\r\n0,")
        assert process.stdout.readline().strip() == b"0,2.5,0,1.25"
        send(process, b"x\r\n")
        assert process.wait() == 2
        assert b'standard input, line 4, column "y"' in process.stderr.read()


@pytest.mark.parametrize("to", ["csv", "arrow"])
def test_a_closed_output_pipe_ends_the_run_quietly(tmp_path, to):
    (tmp_path / "a").write_text("x\n" + "1\n" * 300_000)
    with start("label", "-k", "1", "--learn", "--columns", "x", "--to", to, tmp_path / "a") as process:
        process.stdout.read(5)
        process.stdout.close()
        assert process.wait() == 0
        assert [line for line in process.stderr if b"compiling" not in line] == []


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_closes_a_live_output_properly(number):
    with start("label", "-k", "1", "--learn", "--to", "parquet") as process:
        send(process, as_bytes(pa.table({"x": [0, 2]}), "stream")[:-8])
        written = process.stdout.read(5)
        process.send_signal(number)
        written += process.stdout.read()
        assert process.wait() == -number
        assert b"Traceback" not in process.stderr.read()
    assert pq.read_table(io.BytesIO(written))["distance"].to_pylist() == [1, 1]


def test_label_never_retypes_a_cell_to_fit_the_first_input(run):
    files = {"a": as_bytes(pa.table({"x": [1], "zip": [7]}), "parquet"), "b": "x,zip\n2,007\n"}
    assert 'b, line 2, column "zip": this was int64' in run("label -k 1 --columns x a b", files).messages


def test_json_values_of_mixed_types_become_text(run):
    files = {"a": '{"x": 1, "c": "A1"}\n{"x": 3, "c": 17}\n{"x": "?!", "c": true}\n'}
    assert run("label -k 1 --columns x a --to csv --rejects b", files).lines[1:] == ["1,A1,0,1", "3,17,0,1", ",true,,"]


def test_pandas_reads_a_labelled_frame_whose_columns_were_numbered(run):
    output = run("label -k 1 a", {"a": pd.DataFrame([[1.0, 2.0]]).to_parquet()}).output
    assert list(pd.read_parquet(io.BytesIO(output))) == ["0", "1", "cluster", "distance"]


def test_guesses_that_could_be_wrong_are_mentioned(run):
    messages = run("fit -k 1 a b", {"a": "1990,2000\n1.5,2.5\n", "b": "1990,2000,z\n1.5,2.5,3.5\n"}).messages
    assert "a has numbers in its header, line 1; if that is a row, say --no-header" in messages
    assert 'left out "z" (not in the first input)' in messages


def test_bytes_that_are_not_text_pass_through_csv_and_are_named_elsewhere(run):
    files = {"a": b"x,n\n0,a\n2,caf\xe9\n"}
    assert run("label -k 1 --encoding utf-8 a", files).output.endswith(b"2,caf\xe9,0,1\n")
    assert "a, line 3: this is not utf-8 text" in run("label -k 1 --encoding utf-8 --to jsonl a").messages


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("options", ["", "--state state"])
def test_ctrl_c_ends_a_shell_loop(tmp_path, options):
    loop = f"for turn in 1 2; do {sys.executable} -m evermeans label -k 1 --learn {options}; echo went on; done"
    with subprocess.Popen(
        ["bash", "-c", loop], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tmp_path, start_new_session=True
    ) as shell:
        send(shell, LINE.encode())
        shell.stdout.readline()
        os.killpg(shell.pid, signal.SIGINT)
        assert b"went on" not in shell.communicate()[0]
    assert shell.returncode == -signal.SIGINT


@pytest.mark.parametrize("name", ["b.csv", "b.parquet", "b.csv.gz"])
def test_a_killed_label_leaves_no_part_of_its_output(run, tmp_path, name):
    run("fit -k 1 a.csv --state state", {"a.csv": LINE, f"out/{name}": "old"})
    with start("label", "--state", "state", "-o", f"out/{name}") as process:
        send(process, b"x\n" + b"1.2345678\n" * 2_000_000)  # more than the pipe and the queues hold
        process.kill()
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {name: "old"}


@pytest.mark.parametrize("can_link", [True, False])
def test_an_output_keeps_the_mode_of_the_file_that_it_replaces(run, monkeypatch, can_link):
    def refuse(*_arguments, **_keywords):
        raise OSError(errno.EPERM, "this file system has no links")

    if not can_link:
        monkeypatch.setattr(os, "link", refuse)
    run("fit -k 1 a.csv -o b.csv", {"a.csv": LINE})
    assert Path("b.csv").stat().st_mode == Path("a.csv").stat().st_mode
    Path("b.csv").chmod(0o600)
    assert run("label -k 1 a.csv -o b.csv").status == 0
    assert (Path("b.csv").read_bytes(), Path("b.csv").stat().st_mode & 0o777) == (run("label -k 1 a.csv").output, 0o600)
    assert sorted(os.listdir()) == ["a.csv", "b.csv"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("wrap", [pa.array, lambda values: pa.FixedSizeListArray.from_arrays(pa.array(values), 3)])
@pytest.mark.parametrize("beside", ["int8", "int64", "float64"])
def test_a_number_given_with_na_is_matched_in_a_column_of_any_precision(run, dtype, wrap, beside):
    column = wrap(np.array([1, 1, 1, -999.9, 1, 1], dtype))
    table = pa.table({"x": column, "n": np.ones(len(column), beside)})
    done = run("fit -k 1 a --na=-999.9 --missing skip", {"a": as_bytes(table, "stream")})
    assert set(done.lines[1].split(",")[2:]) == {"1.0"}


def test_a_number_given_with_na_is_not_rounded_for_a_column_that_could_hold_it(run):
    table = pa.table({"x": np.ones(2, "float16"), "y": [-1000.0, -999.9]})
    assert run("fit -k 1 a --na=-999.9 --missing skip", {"a": as_bytes(table, "stream")}).lines[1] == "0,1,1.0,-1000.0"


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory"), pa.ArrowMemoryError("malloc failed")]
)
@pytest.mark.parametrize(
    "place",
    ["pyarrow.csv.read_csv", "pyarrow.ipc.open_file", "pyarrow.memory_map", "evermeans.StreamingKMeans.partial_fit"],
)
def test_running_out_of_memory_is_not_blamed_on_a_file(run, monkeypatch, error, place):
    def fail(*_arguments, **_keywords):
        raise error

    StreamingKMeans(1).fit([[0]]).save("state")
    monkeypatch.setattr(place, fail)
    done = run("fit a.csv --state state", {"a.csv": LINE})
    assert (done.status, done.messages.splitlines()[-1].split(".")[0]) == (2, "evermeans: out of memory")


@pytest.mark.parametrize("state", ["1-plain", "2-keyed"])
def test_show_gives_the_format_that_the_state_has(run, state):
    shown = run(["show", str(Path(__file__).parents[2] / "state" / "states" / state / "state"), "--json"])
    assert json.loads(shown.output)["format"] == int(state[0])
