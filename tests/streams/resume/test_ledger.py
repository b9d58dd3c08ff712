"""Learnt input is known by its rows: each counts once, wherever its file goes, or the run is refused by name."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evermeans import load
from evermeans.state import folder as state_folder
from evermeans.streams.readers import byte_strings
from evermeans.streams.readers.tables import TableRows
from evermeans.streams.resume import ledger, preview
from evermeans.streams.resume.fingerprints import Fingerprint
from evermeans.streams.resume.row_hashes import hash_lines, hash_rows

from support.formats import ENCODERS
from support.processes import piped

FIT = "fit -k 1 --state state "
HEADER = "x,y\n"


def rows(start, stop):
    return "".join(f"{number},{number * 7 % 10}\n" for number in range(start, stop))


def table(start, stop):
    return HEADER + rows(start, stop)


@pytest.fixture
def learn(run):
    """Runs `fit`, which must succeed, and gives the number of rows in the saved state."""

    def learn_files(arguments, files=None):
        done = run(FIT + arguments, files)
        assert done.status == 0, done.messages
        return load("state", rows=False).n_rows_

    return learn_files


@pytest.mark.parametrize(("same", "size"), [(1, 100), (2, 100), (30, 100), (1500, 20_000)])
@pytest.mark.parametrize("inputs", ["log log.1", "log.1 log", "log"])
def test_a_rotated_log_may_start_as_the_old_one_did(learn, same, size, inputs):
    learn("log", {"log": table(0, size)})
    Path("log").rename("log.1")
    assert learn(inputs, {"log": table(0, same) + rows(size + same, 2 * size)}) == 2 * size
    assert learn("log log.1") == 2 * size


@pytest.mark.parametrize("archive", ["moved", "copied", "compressed", "joined"])
def test_an_archive_of_learnt_logs_has_nothing_new(learn, archive):
    Path("archive").mkdir()
    for night in range(4):
        learn("log", {"log": table(100 * night, 100 * night + 100)})
        data = Path("log").read_bytes()
        with Path("archive", "all" if archive == "joined" else str(night)).open("ab") as file:
            file.write(gzip.compress(data) if archive == "compressed" else data)
        if archive != "copied":
            Path("log").unlink()
    assert learn("archive") == 400
    with Path("archive", "all" if archive == "joined" else "2").open("ab") as file:
        file.write(gzip.compress(b"400,0\n") if archive == "compressed" else b"400,0\n")
    assert learn("archive") == learn("archive") == 401


def test_joined_logs_with_new_rows_between_them_are_refused_by_line(learn, run):
    learn("log", {"log": table(0, 100)}), learn("log", {"log": table(200, 300)})
    Path("log").unlink()
    done = run(FIT + "archive", {"archive": table(0, 100) + rows(1000, 3000) + table(200, 300)})
    assert (done.status, load("state").n_rows_) == (2, 200)
    assert "archive, line 2103: the rows from here on have been learnt" in done.messages


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_data_and_state_may_go_elsewhere_grow_and_come_back(run, move):
    run("fit -k 1 here/log --state here/state", {"here/log": table(0, 100)})
    move("here", "there")
    run("fit there/log --state there/state", {"there/log": table(0, 200)})
    shutil.rmtree("here", ignore_errors=True)
    shutil.move("there", "here")
    assert "200 rows in" in run("fit here/log --state here/state").messages


def test_a_copy_beside_its_original_is_a_second_file(learn, run):
    learn("a", {"a": table(0, 100)})
    assert "which is still there, so both count" in run(FIT + "b", {"b": table(0, 100)}).messages
    Path("old").mkdir()
    Path("a").rename("old/a"), Path("b").rename("old/b")
    assert learn("old") == 200


IDLE = "0,0\n"


@pytest.mark.parametrize(
    "days", [(IDLE * 300, IDLE * 360 + rows(1, 601)), (IDLE, IDLE + "5,1\n7,3\n"), (IDLE * 9, IDLE * 9)], ids="abc"
)
@pytest.mark.parametrize("order", [1, -1])
def test_idle_rows_do_not_make_a_file_the_copy_of_one_that_is_still_there(learn, run, days, order):
    first, second = days[::order]
    learn("day=1/p", {"day=1/p": HEADER + first})
    assert "which is still there, so both count" in run(FIT + "day=2/p", {"day=2/p": HEADER + second}).messages
    assert "both count" not in run(FIT + "day=2/p").messages
    assert learn("day=1/p") == learn("day=2/p") == (first + second).count("\n")


def test_a_copy_elsewhere_is_known_by_varied_rows_however_late_they_come(learn):
    text = HEADER + IDLE * 1100 + rows(1, 9) + IDLE * 1100
    assert learn("a", {"a": text}) == learn("old/a", {"old/a": text}) == 2208


@pytest.mark.parametrize("removed", ["", "a", "b", "ab"])
@pytest.mark.parametrize("more", [0, 5])
def test_the_parts_of_a_joined_file_are_known_while_their_originals_are_still_there(learn, removed, more):
    learn("a b", {"a": table(0, 100), "b": table(100, 200)})
    for name in removed:
        Path(name).unlink()
    assert learn("all", {"all": table(0, 100) + table(100, 200 + more)}) == learn("all") == 200 + more


@pytest.mark.parametrize("joined", ["all", "old/all"])
def test_the_first_part_of_a_joined_file_may_go_on_growing(learn, joined):
    learn("a b", {"a": table(0, 100), "b": table(100, 200)})
    assert learn(joined, {joined: table(0, 205)}) == learn("a") == 205
    assert learn("a", {"a": table(0, 100) + rows(500, 510)}) == learn(f"{joined} a b") == 215


def test_an_archive_beside_the_last_log_has_nothing_new(learn):
    for night in range(4):
        learn("log", {"log": table(100 * night, 100 * night + 100)})
    assert learn("archive", {"archive": table(0, 400)}) == learn("archive log") == 400


@pytest.mark.parametrize("removed", ["a", "ab"])
def test_an_idle_part_of_a_joined_file_counts_again_with_a_warning(learn, run, removed):
    learn("a b", {"a": table(1, 101), "b": HEADER + IDLE * 50})
    for name in removed:
        Path(name).unlink()
    assert "so both count" in run(FIT + "all", {"all": table(1, 101) + IDLE * 50}).messages
    assert learn("all") == 200


@pytest.mark.parametrize("options", ["--rejects bad", "--rejects bad --key x"])
@pytest.mark.parametrize("end", ["\n", ""])
def test_a_file_may_be_cut_short_at_any_byte_and_then_be_whole_again(learn, run, options, end):
    whole = HEADER + "".join(f"{number},{number}0{number}\n" for number in range(1, 5)).rstrip() + end
    learn(f"a {options}", {"a": whole})
    centers = load("state").cluster_centers_.tolist()
    for size in range(len(HEADER), len(whole)):
        assert run(f"{FIT} a {options}", {"a": whole[:size]}).status == 0 or "," not in whole[len(HEADER) : size]
        assert learn(f"a {options}", {"a": whole}) == 4
        assert load("state").cluster_centers_.tolist() == centers


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_file_that_is_cut_short_has_nothing_new(learn, kind):
    frame = pd.DataFrame({"x": np.arange(1001.0)})
    counts = [learn("a", {"a": ENCODERS[kind](frame[:size])}) for size in (1000, 500, 999, 1000, 1001)]
    assert counts == [1000, 1000, 1000, 1000, 1001]


def test_a_long_file_that_is_cut_where_it_cannot_be_checked_is_refused_until_it_is_whole(learn, run):
    learn("a", {"a": table(0, 3000)}), learn("a", {"a": table(0, 5000)})
    assert learn("a", {"a": table(0, 3000)}) == 5000
    done = run(FIT + "a", {"a": table(0, 3500)})
    assert done.status == 2
    assert "a: it starts like 5,000 rows that have been learnt, but ends after 3,500" in done.messages
    assert learn("a", {"a": table(0, 5001)}) == 5001


@pytest.mark.parametrize(("size", "row"), [(5, 2), (1000, 0), (1000, 500), (1000, 999), (50_000, 31_234)])
@pytest.mark.parametrize("cell", ["77", "oops"])
@pytest.mark.parametrize(("name", "more"), [("a", 0), ("renamed", 10)])
def test_a_corrected_cell_is_refused_by_its_line(learn, run, size, row, cell, name, more):
    before = learn("a --rejects bad", {"a": table(0, row) + f"{row},{cell}\n" + rows(row + 1, size)})
    Path("a").unlink()
    done = run(FIT + name, {name: table(0, size + more)})
    assert (done.status, load("state").n_rows_) == (2, before)
    assert f"{name}, line {row + 2}: this row differs" in done.messages


EDITS = {
    "a row deleted": (table(0, 300) + rows(301, 9000), "line 302: this row"),
    "a row put in": (table(0, 1) + "-1,0\n" + rows(1, 9000), "line 3: this row"),
    "the first rows deleted": (table(100, 9000), "line 2: this row"),
    "many first rows deleted": (table(400, 9000), "line 2: this row"),
    "many rows put first": (table(-400, 9000), "line 2: this row"),
    "every tenth row changed": (table(0, 9000).replace(",7\n", ",8\n"), "line 3: this row"),
    "cut and then grown": (table(0, 500) + rows(-10, 0), "line 502: this row"),
    "a later row deleted": (table(0, 1500) + rows(1501, 9000), "line 1026: some of the 1,024 rows from here"),
    "two later rows changed": (table(0, 9000).replace("3000,", "30,").replace("3100,", "31,"), "line 2050:"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_other_edits_are_refused_too_and_again_overrides_that(learn, run, edit):
    text, place = EDITS[edit]
    learn("a", {"a": table(0, 9000)})
    assert f"a, {place}" in run(FIT + "a", {"a": text}).messages
    assert learn("a --again") == learn("a") == 9000 + text.count("\n") - 1


@pytest.mark.parametrize("chances", [[0.5, 0.5], [0.95, 0.05], [0.1] * 10, [0.001] * 1000])
@pytest.mark.parametrize("size", [300, 3000])
def test_an_edit_is_told_from_a_new_export_where_rows_repeat(learn, run, chances, size):
    rng = np.random.default_rng(0)
    for export in range(1, 5):
        values = rng.choice(len(chances), size, p=chances)
        assert learn("a", {"a": pd.DataFrame({"x": values}).to_csv(index=False)}) == export * size
    values[[size // 2]] += 1
    assert f"line {size // 2 + 2}:" in run(FIT + "a", {"a": pd.DataFrame({"x": values}).to_csv(index=False)}).messages


def pairs(values):
    return "".join(f"{x},{y}\n" for x, y in values)


EXPORTS = {
    "stores": lambda rng: pairs(enumerate(rng.integers(1, 10_000, 100) * (rng.random(100) < 0.2))),
    "idle nights": lambda rng: IDLE * 1100 + pairs(rng.integers(1000, size=(2400, 2))) + IDLE * 1100,
    "sorted": lambda rng: pairs(sorted(rng.integers(5, size=(350, 2)).tolist())),
    "sparse": lambda rng: pairs(rng.integers(1, 50, (2000, 2)) * (rng.random((2000, 1)) < 0.002)),
}


@pytest.mark.parametrize("kind", EXPORTS)
@pytest.mark.parametrize("name", ["today", "day={}/p"])
def test_exports_that_are_merely_alike_are_new_input(learn, kind, name):
    rng = np.random.default_rng(0)
    for day in range(1, 9):
        text, path = EXPORTS[kind](rng), name.format(day)
        assert learn(path, {path: HEADER + text}) == day * text.count("\n")


@pytest.mark.parametrize(
    ("kind", "changed", "place"),
    [
        ("stores", [10, 40, 41, 90], "line 12: this row"),
        ("idle nights", [10], "line 12: this row"),
        ("idle nights", [1500], "line 1502: this row"),
        ("idle nights", [10, 1500, 3000], "line 12: this row"),
        ("idle nights", [1500, 1600, 1700], "line 1026: some of"),
        ("sorted", [100, 200], "line 102: this row"),
        ("sparse", [1500], "line 1502: this row"),
    ],
)
@pytest.mark.parametrize("more", [0, 10])
def test_corrections_to_such_exports_are_refused(learn, run, kind, changed, place, more):
    lines = EXPORTS[kind](np.random.default_rng(0)).splitlines(keepends=True)
    learn("a", {"a": HEADER + "".join(lines)})
    text = HEADER + "".join("-1,-1\n" if row in changed else line for row, line in enumerate(lines))
    assert f"a, {place}" in run(FIT + "a", {"a": text + IDLE * more}).messages


def test_an_edited_copy_of_a_file_that_is_still_there_is_a_second_file(learn, run):
    learn("a", {"a": table(0, 100)})
    assert "so both count" in run(FIT + "new/a", {"new/a": table(0, 100).replace("\n50,", "\n5,")}).messages
    assert learn("a new") == 200


def test_a_corrected_cell_is_found_in_typed_files_and_pipes(learn, run):
    frame = pd.DataFrame({"x": range(5000), "y": 1})
    learn("a --missing skip", {"a": frame.assign(y=frame["y"].where(frame.index != 4321)).to_parquet()})
    assert "a, row 4321 (counting from 0): this row" in run(FIT + "a", {"a": frame.to_parquet()}).messages
    piped(FIT + "--source-id feed", table(0, 3000))
    edited = table(0, 3000).replace("\n2000,", "\n2,")
    assert b"standard input, line 2002: this row" in piped(FIT + "--source-id feed", edited).stderr


@pytest.mark.parametrize("options", ["", "--key x", "--window 10", "--missing skip", "--missing mean", "--scale"])
@pytest.mark.parametrize("start", ["", "1,1\n2,2\n"])
def test_a_whole_row_takes_the_place_of_a_half_written_one(learn, run, options, start):
    halves = ["3,"] * ("missing" in options and bool(start)) + ["3,10", "3,100"]
    for half in halves:
        learn(f"a {options}", {"a": HEADER + start + half})
    name = Path("a").rename("a.1" if start and "key" not in options else "a").name
    files = {name: HEADER + start + "3,1002\n4,4\n"}
    assert run(f"{FIT} {name} {options}", files).output == run(f"fit -k 1 {name} {options}").output


def test_a_half_written_row_is_taken_back_after_other_rows_have_come(learn):
    learn("a b", {"a": "x\n1\n2\n10", "b": "x\n3\n"})
    assert learn("b a", {"a": "x\n1\n2\n1002\n"}) == 4
    assert load("state").cluster_centers_.tolist() == [[252]]


def test_half_a_key_does_not_cost_the_row_that_it_named(learn):
    learn("a --key id", {"a": "x,id\n1,10\n2,11\n9,10"})
    learn("a", {"a": "x,id\n1,10\n2,11\n9,1002\n"})
    assert sorted(load("state").assignments()["id"].to_pylist()) == [10, 11, 1002]
    assert load("state").cluster_centers_.tolist() == [[4]]


@pytest.mark.parametrize("options", ["--method ngac -k 2", "--memory 64KiB"])
def test_a_half_written_row_that_cannot_be_taken_back_counts_once(learn, run, options):
    learn(f"a {options}", {"a": table(0, 10_000) + "3,10"})
    longer = run(f"{FIT} a {options}", {"a": table(0, 10_000) + "3,100"})
    assert "row 10,001 was learnt when it was half written" in longer.messages
    assert learn(f"a {options}", {"a": table(0, 10_000) + "3,1002\n4,4\n"}) == learn(f"a {options}") == 10_002


def test_a_merge_does_not_take_back_the_wrong_row(run):
    run("fit -k 1 a --state north", {"a": "x\n100\n200\n300\n"}), run("fit -k 1 b --state south", {"b": "x\n1\n2"})
    run("merge north south --state both")
    assert run("fit b --state both", {"b": "x\n1\n25\n3\n"}).lines[1] == "0,6,101.0"


@pytest.mark.parametrize("same", [1, 40])
def test_files_that_start_alike_are_each_read_a_fixed_number_of_times(learn, monkeypatch, same):
    readings = []
    read = preview.unjudged_pieces
    monkeypatch.setattr(preview, "unjudged_pieces", lambda given, *rest: readings.append(given) or read(given, *rest))
    files = {f"logs/{number}": table(0, same) + rows(100 * number, 100 * number + 20) for number in range(1, 61)}
    assert learn("logs", files) == 60 * (same + 20)
    Path("logs").rename("archive")
    assert learn("archive") == 60 * (same + 20)
    assert len(readings) <= 2 * 60


def test_the_notes_stay_small_and_earlier_files_are_still_known(learn, run, monkeypatch):
    monkeypatch.setattr(ledger, "FULL_HEADS_BYTES", 4096)
    for size in range(1, 6):
        learn("logs", {f"logs/{number}": table(number * 10**5, number * 10**5 + 2000 * size) for number in range(10)})
    assert len(json.dumps(load("state").inner.notes["stretches"])) < 10 * 1200 + 6000
    assert learn("logs --again") == learn("logs") == 200_000
    assert len(load("state").inner.notes["stretches"]) == 10
    assert "line 79: this row" in run(FIT + "logs/0", {"logs/0": table(0, 10_000).replace("\n77,", "\n7,")}).messages


@pytest.mark.parametrize("start", [40, 500, -40, -500])
def test_an_earlier_file_that_has_lost_or_gained_first_rows_is_refused(learn, run, monkeypatch, start):
    monkeypatch.setattr(ledger, "FULL_HEADS_BYTES", 0)
    learn("a", {"a": table(0, 1100)})
    assert "a, line 2: this row" in run(FIT + "a", {"a": table(start, 1100)}).messages
    assert learn("a", {"a": table(2000, 3000) + rows(1000, 1100)}) == 2200


def released_state(name):
    """A state that version 0.1 saved, as if it had been made in this folder."""
    shutil.copytree(Path(__file__).parent / "released_states" / name, "state")
    manifest = Path("state", "manifest.json")
    outer = json.loads(manifest.read_text().replace("FOLDER", json.dumps(str(Path.cwd()))[1:-1]))
    manifest.write_text(json.dumps(outer | {"checksum": state_folder._checksum(outer["state"])}))


def test_the_inputs_that_version_0_1_has_learnt_stay_learnt(run):
    released_state("many")
    parquet = pd.DataFrame({"x": range(300, 320), "y": 1.5, "note": "a"}).to_parquet()
    assert "ends after 20" in run("fit log --state state", {"log": table(100, 120)}).messages
    files = {"log": table(100, 151), "old/log.1": table(0, 50), "table.parquet": parquet}
    for learnt in 1, 0:
        assert f"learnt {learnt} row" in run("fit log old table.parquet --state state", files).messages
    assert b"learnt 2 rows, skipped 10" in piped("fit --state state --source-id feed", table(200, 212)).stderr
    assert (load("state").n_rows_, load("state").inner.notes["inputs"]) == (133, {})


def test_a_state_of_version_0_1_is_not_merged_with_a_later_one_of_the_same_input(run):
    released_state("many")
    run("fit -k 2 log --state later", {"log": table(100, 150)})
    assert "count twice" in run("merge state later --state both").messages


def test_a_line_that_version_0_1_learnt_half_written_is_replaced(run):
    released_state("half")
    files = {"half.csv": table(0, 3) + "3,1002\n"}
    assert run("fit half.csv --state state", files).output == run("fit -k 1 half.csv").output


@given(st.lists(st.text("ab\n", min_size=1, max_size=30).map(lambda text: f'"{text}"'), min_size=1, unique=True))
def test_lines_hash_alike_if_they_differ_only_in_their_ends(lines):
    hashes = [
        hash_lines(byte_strings.from_bytes([f"{line}\n".replace("\n", end).encode() for line in lines])).tolist()
        for end in ("\n", "\r\n", "\r")
    ]
    assert hashes[0] == hashes[1] == hashes[2]
    assert len(set(hashes[0])) == len(lines)


TYPED = pa.record_batch(
    {
        "number": pa.array([1, None, 1, 1, 1, 1, 1], pa.int8()),
        "text": pa.array(["a", "a", None, "a", "a", "a", "a"]).dictionary_encode(),
        "vector": pa.array([[1.0], [1], [1], [1, None], None, [], [1]], pa.list_(pa.float32())),
        "words": [["a", "b"]] * 6 + [["ab"]],
        "day": pa.array([1] * 7, pa.date32()),
    }
)


@pytest.mark.parametrize("cut", range(1, len(TYPED)))
def test_typed_rows_have_their_own_hashes_however_they_are_cut(cut):
    typed = TableRows(TYPED, "arrow", None, 0)
    assert len(set(hash_rows(typed).tolist())) == len(TYPED)
    assert Fingerprint().plus(hash_rows(typed[:cut])).plus(hash_rows(typed[cut:])) == Fingerprint().plus(
        hash_rows(typed)
    )


def test_the_hashes_in_saved_states_never_change():
    text = hash_lines(byte_strings.from_bytes([b"1,2\n", b"a line of over sixteen bytes\n"]))
    typed = hash_rows(TableRows(TYPED, "arrow", None, 0))
    assert Fingerprint().plus(text).plus(typed).sums == (9, 16053128772660829114, 10539975383306156152)
