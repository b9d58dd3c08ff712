"""Text whose first accent comes late, and files that were opened as text."""

import json
from pathlib import Path

import pytest

from evermeans import StreamingKMeans, load
from evermeans.streams import ingest
from evermeans.streams.readers.text_decoder import TextDecoder

from support.tables import Trickle

ASCII_ROWS = "name,x\n" + "".join(f"customer {row},1\n" for row in range(20_000))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_late_accent_is_the_same_key_as_an_early_one_and_is_written_back_as_it_came(run, encoding):
    files = {"late.csv": (ASCII_ROWS + "José,2\n").encode(encoding), "early.csv": "name,x\nJosé,3\n"}

    assert "replaced 1" in run("fit -k 1 late.csv early.csv --key name --state s", files).messages
    assert json.loads(run("label late.csv --state s --to jsonl").lines[-1])["name"] == "José"
    assert run("label late.csv --state s").output.splitlines()[-1].startswith("José,2,".encode(encoding))


def test_a_live_pipe_of_json_may_bring_its_first_accent_in_halves():
    model = StreamingKMeans(1, key="name")
    lines = '{"name": "Ann", "x": 1}\n{"name": "José", "x": 2}\n{"name": "Jos\\u00e9", "x": 3}\n'
    list(ingest(Trickle(lines.encode(), [1]), model, flush_after=0))
    assert model.assignments()["name"].to_pylist() == ["Ann", "José"]


@pytest.mark.parametrize(
    ("ending", "encoding"),
    [(ending, "utf-8") for ending in ("é", "José,1\nZoë,2\n", "東京\r", "🙂,€", "\ufeffx,y\n")]
    + [(ending, "cp1252") for ending in ("é", "José,1\nZoë,2\n", "5 €\r", "ÿþ")],
)
def test_where_the_bytes_are_cut_does_not_change_the_text(ending, encoding):
    text = "name,x\nAnn,1\n" + ending
    data = text.encode(encoding)
    first_accent = data.index(ending.lstrip("Jos5 ")[0].encode(encoding))
    for cut in range(1, first_accent + 2):
        decoder = TextDecoder(data[:cut], None)
        blocks = [data[:cut], *(data[at : at + 1] for at in range(cut, len(data))), b""]
        assert b"".join(map(decoder.decode, blocks)).decode() == text


def test_rows_in_any_script_may_follow_an_input_that_is_all_ascii(run):
    done = run("label -k 1 a.csv b.csv", {"a.csv": "city,x\nOslo,1\n", "b.csv": "city,x\n東京,1\n"})
    assert done.lines[1:] == ["Oslo,1,0,0", "東京,1,0,0"]


def test_rows_that_version_0_1_garbled_are_still_known(run):
    text = ASCII_ROWS + "José,2\nÁgata,3\n"
    run("fit -k 1 first.csv --state s", {"first.csv": "name,x\nAnn,1\n"})
    entry = {"rows": 20_002, "open_bytes": None, "last_is_learnt": True, "beside": "../late.csv"}
    entry |= {"hash": "bdbc0f77ecaa0b357b0125d7c8cce6ad", "first_hash": "e4dd703d0f24e62fef9dc210ea192d6b"}
    model = load("s")
    model.inner.notes["inputs"] = {f"file {Path('late.csv').resolve()}": entry}
    model.save("s")

    done = run("fit late.csv --state s", {"late.csv": text + "Zoë,4\n"})

    assert "learnt 1 row, skipped 20,002" in done.messages
