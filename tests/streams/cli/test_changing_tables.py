"""--snapshot removes nothing for a broken export, and --changes misses nothing after a failed run."""

import csv
import json
import os
import signal
from pathlib import Path

import pytest

from evermeans import StateError, load
from evermeans.state.folder import StateFolder
from evermeans.streams.cli.saving import Saver
from evermeans.streams.resume import autosave
from evermeans.streams.writers.files import OutputFile

FIT = "fit -k 2 --key id --state state --batch-rows 100 "


def export(keys, shift=0):
    return "id,x,y\n" + "".join(f"key{key}z,{(key + shift * (key % 3 == 0)) % 2 * 100},{key % 7}\n" for key in keys)


def labels():
    assignments = load("state").assignments().to_pydict()
    return dict(zip(assignments["id"], assignments["cluster"], strict=True))


def is_in_state(key):
    return any(key.encode() in path.read_bytes() for path in Path("state").iterdir())


def without_y(text, lines):
    return "".join(line[:-2] + "\n" if row in lines else line for row, line in enumerate(text.splitlines(True)))


@pytest.fixture(autouse=True)
def checkpoint_after_each_increment(monkeypatch):
    monkeypatch.setattr(autosave.Checkpoints, "save_if_due", autosave.Checkpoints.save)


WHOLE = export(range(1000))
BROKEN = {
    "cut off": (WHOLE[:50], "--rejects bad"),
    "an error page": ("id,x,y\nERROR\n", "--rejects bad"),
    "a blank column": (without_y(WHOLE, range(1, 1001)), "--missing skip"),
    "blank rows": ("id,x,y\n" + "".join(f"key{key}z,,\n" for key in range(1000)), "--missing mean"),
    "a little by each road": (without_y(export(range(900)), range(1, 101)), "--missing skip --remove gone"),
    "other keys": (export(range(400, 3000)), ""),
}


@pytest.mark.parametrize("damage", BROKEN)
def test_a_broken_export_removes_nothing(run, damage):
    text, options = BROKEN[damage]
    run(FIT + "a", {"a": WHOLE, "gone": "".join(f"key{key}z\n" for key in range(500, 600))})
    before = labels()
    for _ in range(2):
        done = run(f"{FIT} a --snapshot {options}", {"a": text})
        assert (done.status, "of the 1,000 keys" in done.messages) == (2, True)
        assert before.keys() <= labels().keys()
    assert run(f"{FIT} a --snapshot {options} --max-removed 1").status == 0


@pytest.mark.parametrize("inputs", ["a", "a bad"], ids=["refused", "cut short"])
def test_the_keys_of_a_wrong_export_do_not_hold_up_the_next_one(run, inputs):
    run(FIT + "a --snapshot", {"a": WHOLE})
    before = labels()
    files = {"a": WHOLE.replace("key", "KEY"), "bad": "id,x,y\nz,oops,1\n"}
    assert run(f"{FIT} {inputs} --snapshot", files).status == 2
    assert "remove 300 of the 1,000 keys" in run(FIT + "a --snapshot", {"a": export(range(700))}).messages
    assert run(FIT + "a --snapshot", {"a": WHOLE}).status == 0
    assert labels() == before


def test_a_snapshot_that_has_added_no_key_is_taken_up_where_it_stopped(run, monkeypatch):
    run(FIT + "a --snapshot", {"a": WHOLE})
    with monkeypatch.context() as patch:
        patch.setattr(Saver, "save_if_due", lambda _: signal.raise_signal(signal.SIGTERM))
        assert run(FIT + "a --snapshot", {"a": export(range(1000), shift=1)}).status != 0
    assert "100 learnt before" in run(FIT + "a --snapshot").messages


@pytest.mark.parametrize(
    ("keys", "kept", "options", "status"),
    [(1000, 750, "", 0), (1000, 749, "", 2), (11, 1, "", 0), (12, 1, "", 2), (1000, 980, "--max-removed 0.01", 2)],
)
def test_a_share_of_the_keys_may_go_and_ten_always_may(run, keys, kept, options, status):
    run(FIT + "a", {"a": export(range(keys))})
    assert run(f"{FIT} a --snapshot {options}", {"a": export(range(kept))}).status == status
    assert len(labels()) == (keys if status else kept)


@pytest.mark.parametrize("options", ["--max-removed 0.5", "--snapshot --max-removed nan", "--snapshot --max-removed 2"])
def test_max_removed_needs_a_share_and_a_snapshot(run, options):
    done = run(f"{FIT} a {options}", {"a": WHOLE})
    assert (done.status, "--max-removed" in done.messages) == (2, True)


def test_the_last_row_of_a_key_decides_whether_a_snapshot_keeps_it(run):
    run(FIT + "a", {"a": export(range(4))})
    text = "id,x,y\nkey0z,1,\nkey0z,1,1\nkey1z,1,1\nkey1z,1,\nkey2z,oops,1\nkey3z,,\n"
    assert "removed 2" in run(FIT + "a --snapshot --missing skip --rejects bad", {"a": text}).messages
    assert labels().keys() == {"key0z", "key2z"}


AS_JSON = "".join(json.dumps({"id": f"key{key}z", "x": key % 2, "y": 0}) + "\n" for key in range(99))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (AS_JSON.replace('"key50z"', "garbled"), 51),
        (AS_JSON.replace('"id": "key50z", ', ""), 51),
        (export(range(99)).replace("key50z", ""), 52),
        (export(range(99)).replace("\nkey51z", ",key51z"), 52),
    ],
    ids=["garbled", "no key", "blank key", "two lines joined"],
)
def test_nothing_is_removed_while_the_key_of_a_rejected_row_is_unknown(run, text, line):
    run(FIT + "a", {"a": export(range(100))})
    done = run(FIT + "a --snapshot --rejects bad", {"a": text})
    assert (done.status, len(labels())) == (0, 100)
    assert f"a, line {line}: the key of this bad row is unknown" in done.messages


def test_a_rejected_row_of_totals_holds_up_no_removal(run):
    run(FIT + "a", {"a": export(range(100))})
    assert (
        "removed 1" in run(FIT + "a --snapshot --rejects bad", {"a": export(range(99)) + "Total,4900,294\n"}).messages
    )


class Follower:
    """A table of labels that is kept up by the lists alone."""

    def __init__(self):
        self.labels = {}

    def apply(self):
        if not (path := Path("moved.csv")).exists():
            return []
        rows = list(csv.DictReader(path.read_text().splitlines()))
        for row in rows:
            self.labels.pop(row["id"], None)
            self.labels |= {row["id"]: int(row["cluster"])} if row["cluster"] else {}
        path.unlink()
        return rows


LISTING = FIT + "a --changes moved.csv --missing skip "


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("failure", ["bad cell", "signal", "full disk"])
def test_a_list_has_the_changes_of_the_failed_runs_before_it(run, monkeypatch, failure, is_first):
    follower = Follower()
    if not is_first:
        run(LISTING, {"a": WHOLE}), follower.apply()
    before, text = dict(follower.labels), without_y(export(range(1000), shift=1), [6])
    with monkeypatch.context() as patch:
        if failure == "signal":
            patch.setattr(Saver, "save_if_due", lambda _: signal.raise_signal(signal.SIGTERM))
        if failure == "full disk" and not os.path.exists("/dev/full"):
            pytest.skip("needs /dev/full")
        options = {"full disk": "--changes /dev/full", "bad cell": "b"}.get(failure, "")
        assert run(LISTING + options, {"a": text, "b": "id,x,y\nz,oops,1\n"}).status != 0
    assert not Path("moved.csv").exists()
    assert labels() != before

    assert run(LISTING, {"a": text}).status == 0
    assert all(row["previous"] == str(before.get(row["id"], "")) != row["cluster"] for row in follower.apply())
    assert follower.labels == labels()
    assert not is_in_state("key5z")
    assert (run(LISTING).status, follower.apply()) == (0, [])


@pytest.mark.parametrize("step", range(1, 12))
@pytest.mark.parametrize("next_night", [export(range(300)), export(range(20, 320), shift=1)], ids=["undone", "same"])
def test_a_kill_at_any_step_of_the_saving_loses_no_change(run, monkeypatch, step, next_night):
    follower, steps = Follower(), 0
    run(LISTING, {"a": export(range(300))}), follower.apply()

    def dying(function):
        def call(*arguments, **keywords):
            nonlocal steps
            for is_before in True, False:
                if (steps := steps + 1) >= step:
                    raise StateError("killed")
                if is_before:
                    function(*arguments, **keywords)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(StateFolder, "publish", dying(StateFolder.publish))
        patch.setattr(OutputFile, "publish", dying(OutputFile.publish))
        killed = run(LISTING + "--snapshot", {"a": export(range(20, 320), shift=1)})
    assert killed.status == (2 if step <= 10 else 0)
    follower.apply()

    assert run(LISTING + "--snapshot", {"a": next_night}).status == 0
    follower.apply()
    assert follower.labels == labels()
    assert is_in_state("key5z") != is_in_state("key310z")


def test_a_list_has_the_changes_of_runs_without_one_but_a_removed_key_does_not_wait_for_it(run):
    follower = Follower()
    run(LISTING, {"a": WHOLE}), follower.apply()
    run(FIT + "b --remove gone", {"b": export(range(1100), shift=1), "gone": "key5z\n"})
    assert not is_in_state("key5z")
    load("state").remove("key7z").save("state")
    assert not is_in_state("key7z")

    assert "2 keys were removed without --changes" in run(LISTING).messages
    follower.apply()
    assert follower.labels.keys() - labels().keys() == {"key5z", "key7z"}
    assert labels().items() <= follower.labels.items()
    assert "without --changes" not in run(LISTING).messages


def test_the_listed_keys_are_checksummed_and_are_not_exported(run):
    run(LISTING, {"a": WHOLE}), run("show state --export small")
    assert not any(b"key5z" in path.read_bytes() for path in Path("small").iterdir())
    (path,) = Path("state").glob("*-listed-*")
    path.write_bytes(path.read_bytes().replace(b"key5z", b"key6z"))
    assert f"{path.name}: the saved state is damaged" in run(LISTING).messages
