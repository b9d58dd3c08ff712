"""Saved states: what a checkpoint writes, who may write, and what damage and failing disks do."""

import copy
import errno
import json
import os
import pickle
import shutil
import stat
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from evermeans import NotFittedError, ParameterError, StateError, StreamingKMeans, load
from evermeans.state import column_files
from evermeans.state import folder as state_folder
from evermeans.state.folder import StateFolder

from support.pretend_ray import pretend_ray
from support.samples import column, feed, fingerprint, mixture
from support.small_limits import lower_limits

POINTS = mixture(40_000, 8, 4, 5)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs modes, flock and syncing of folders")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def size(files):
    return sum(map(len, files.values()))


def files_of(folder):
    return [entry["name"] for entry in state_folder.entries_of(StateFolder(folder).manifest())]


def customers(numbers, version=0):
    return pa.table({"id": [f"customer-{n}-" for n in numbers], "x": np.array(numbers) * 1.2345678 + version})


def test_a_model_resumes_bit_for_bit(tmp_path):
    StreamingKMeans(2).partial_fit(column(0, 2, 10), batch_id=4).save(tmp_path / "new" / "state")
    model = load(tmp_path / "new" / "state").partial_fit(column(0), batch_id=4).partial_fit(column(40, 44))
    assert (sorted(model.cluster_centers_[:, 0]), model.inertia_) == ([4, 42], 64)


def test_a_checkpoint_writes_about_what_was_added(tmp_path):
    model, written = StreamingKMeans(4).fit(POINTS[:30_000]), []
    model.save(tmp_path)
    for batch in np.split(POINTS[30_000:], 50):
        before = contents(tmp_path)
        model.partial_fit(batch).save(tmp_path)
        written.append(size({name: data for name, data in contents(tmp_path).items() if before.get(name) != data}))

    assert np.mean(written) < 2.5 * batch.nbytes + 15_000
    assert len(contents(tmp_path)) < 30
    assert fingerprint(load(tmp_path)) == fingerprint(model)


@pytest.mark.parametrize("options", [{"key": "id"}, {"window": 3000, "columns": ["x"]}], ids=str)
def test_the_folder_stays_within_twice_the_models_size(tmp_path, options, monkeypatch):
    monkeypatch.setattr(column_files, "MOST_BYTES", 2**16)
    model, rng = StreamingKMeans(4, **options).fit(customers(range(6000))), np.random.default_rng(0)
    model.partial_fit(customers([0])).save(tmp_path / "fresh")
    for version in range(1, 60):
        model.partial_fit(customers(rng.integers(6000, size=300), version)).save(tmp_path / "long")
        assert size(contents(tmp_path / "long")) < 2 * size(contents(tmp_path / "fresh"))
    assert fingerprint(load(tmp_path / "long")) == fingerprint(model)


def test_a_removed_key_leaves_no_trace_in_the_folder_in_any_of_its_versions(tmp_path):
    model = StreamingKMeans(3, key="id", scale=True)
    for table in customers(range(7, 500)), customers([7, 9], version=1):
        model.partial_fit(table).save(tmp_path)
    traces = [b"customer-7-", *(customers([7], version)["x"].to_numpy().tobytes() for version in (0, 1))]
    assert all(trace in b"".join(contents(tmp_path).values()) for trace in traces)

    model.remove("customer-7-").save(tmp_path)

    assert not any(trace in b"".join(contents(tmp_path).values()) for trace in traces)
    assert load(tmp_path).n_rows_ == 492


def test_a_model_without_rows_predicts_and_holds_nothing_of_one(tmp_path):
    table = customers(range(1, 3000))
    model = StreamingKMeans(3, key="id", scale=True, missing="mean", window=5000).fit(table)
    model.without_rows().save(tmp_path)
    traces = [b"customer", table["x"].to_numpy()[:1].tobytes()]

    for small, data in (load(tmp_path), b"".join(contents(tmp_path).values())), (model.without_rows(), None):
        data = data or pickle.dumps(small)
        assert len(data) < 8000
        assert not any(trace in data for trace in traces)
        np.testing.assert_array_equal(small.score_samples(table), model.score_samples(table))
        with pytest.raises(ParameterError, match="only predicts"):
            small.partial_fit(table)
        with pytest.raises(NotFittedError, match="only predicts"):
            small.assignments()


def test_predicting_needs_none_of_the_rows_files(tmp_path):
    (model := StreamingKMeans(4).fit(POINTS)).save(tmp_path)
    for path in tmp_path.glob("*-*-*.*"):
        if "-model-" not in path.name:
            path.unlink()
    np.testing.assert_array_equal(load(tmp_path, rows=False).predict(POINTS), model.labels_)


def test_only_a_model_that_continues_a_state_may_write_over_it(tmp_path):
    (tmp_path / "notes.txt").write_text("mine"), (tmp_path / "000000000000-rows-000000000000.arrow.bak").touch()
    StreamingKMeans(2).fit(column(0, 9)).save(tmp_path)
    ahead, stale = load(tmp_path), load(tmp_path)
    ahead.partial_fit(column(1)).save(tmp_path)
    before = contents(tmp_path)
    for model in stale, StreamingKMeans(2).fit(column(5, 6)), ahead.without_rows(), load(tmp_path, rows=False):
        with pytest.raises(StateError, match="does not continue"):
            model.save(tmp_path)
    assert contents(tmp_path) == before

    ahead.fit(column(3, 4, 5, 6)).save(tmp_path)
    assert load(tmp_path).n_rows_ == 4
    stale.save(tmp_path, replace=True)
    assert (load(tmp_path).n_rows_, len(contents(tmp_path))) == (2, 8)


def test_a_second_writer_is_told_and_a_reader_is_not_held_up(tmp_path):
    (model := StreamingKMeans(2).fit(column(0, 9))).save(tmp_path)
    with StateFolder(tmp_path).locked():
        with pytest.raises(StateError, match="another process is writing"):
            model.save(tmp_path)
        assert load(tmp_path).n_rows_ == 2


def test_a_reader_always_sees_a_whole_checkpoint(tmp_path):
    (model := StreamingKMeans(2, window=300).fit(POINTS[:100])).save(tmp_path)
    writer = threading.Thread(target=lambda: [model.partial_fit(b).save(tmp_path) for b in np.split(POINTS[:6000], 60)])
    writer.start()
    is_writing = True
    while is_writing:
        is_writing = writer.is_alive()
        found = load(tmp_path)
        assert len(found.assignments()) == min(found.n_samples_seen_, 300)
    assert found.n_samples_seen_ == 6100


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


DAMAGE = {
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
    "missing": Path.unlink,
    "flipped": lambda path: path.write_bytes(flipped(path.read_bytes())),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "kind", ["manifest", "model", "learning", "last", "rows", "labels", "ids", "offsets", "keys", "points"]
)
def test_a_damaged_state_is_refused_by_file_and_left_alone(tmp_path, run, kind, damage):
    model, folder = StreamingKMeans(2, key="id"), tmp_path / "state"
    for table in customers(range(50)), customers([3], 1):
        model.partial_fit(table, batch_id=str(len(table))).save(folder)
    DAMAGE[damage](path := next(path for path in folder.glob(f"*{kind}*")))
    before = contents(folder)

    with pytest.raises(StateError, match=f"{path.name}: .*(damaged|not the manifest)"):
        load(folder)
    outcome = run("fit -k 2 a.csv --state state", {"a.csv": "id,x\nz,1\n"})
    assert (outcome.status, path.name in outcome.messages, contents(folder)) == (2, True, before)


def rewrite(folder, change):
    outer = json.loads((folder / "manifest.json").read_text())
    change(outer)
    (folder / "manifest.json").write_text(json.dumps(outer | {"checksum": state_folder._checksum(outer["state"])}))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda outer: outer.update(format=5), "format 5.*Upgrade"),
        (lambda outer: outer["state"]["parts"]["model"].update(name="../x"), "not a state's"),
        (lambda outer: outer["state"]["model"]["columns"].update(width=4), "damaged"),
        (lambda outer: outer["state"]["model"]["parameters"].update(n_clusters=1), "number of centres"),
        (lambda outer: outer["state"]["lanes"][0]["layout"].update(points="object"), "wrong columns"),
        (lambda outer: outer["state"]["lanes"][0]["counts"].update(points=99), "do not add up"),
        (lambda outer: outer["state"]["lanes"][0].update(labels=[]), "do not add up"),
        (
            lambda outer: outer["state"]["lanes"][0]["columns"]["points"]["files"][0].update(start=8),
            "follow one another",
        ),
        (lambda outer: outer["state"].update(kind="os.system"), "damaged"),
    ],
)
def test_a_manifest_is_not_trusted_for_having_the_right_checksum(tmp_path, change, cause):
    StreamingKMeans(2).fit(POINTS[:100]).save(tmp_path)
    rewrite(tmp_path, change)
    with pytest.raises(StateError, match=cause):
        load(tmp_path)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("is_on_disk", [False, True])
@pytest.mark.slow
def test_each_write_fsync_and_rename_may_fail_and_a_whole_checkpoint_is_left(
    tmp_path, monkeypatch, is_first, is_on_disk
):
    start = StreamingKMeans(2, key="id", memory=16_000).fit(customers(range(1500 if is_on_disk else 20)))
    if is_on_disk:
        lower_limits(monkeypatch.setattr)
    calls = failing = 0

    def fallible(function):
        def call(*arguments, **keywords):
            nonlocal calls
            if (calls := calls + 1) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            return function(*arguments, **keywords)

        return call

    for owner, name in (
        (os, "fsync"),
        (os, "replace"),
        (state_folder._SummedFile, "write"),
        (column_files, "_sums_of"),  # between a file's two writes
        (Path, "open"),
        (os, "open"),
    ):
        monkeypatch.setattr(owner, name, fallible(getattr(owner, name)))
    for step in range(1, 1000):
        model, folder, failing = copy.deepcopy(start), tmp_path / str(step), 0
        old = None if is_first else model.save(folder) or fingerprint(model)
        new, calls, failing = fingerprint(model.remove("customer-5-").partial_fit(customers([3, 30], 1))), 0, step
        try:
            model.save(folder)
            break
        except (OSError, StateError):
            failing = 0
        assert (fingerprint(load(folder)) if "model" in (StateFolder(folder).manifest() or {}) else None) in (old, new)
        model.save(folder)
        assert fingerprint(load(folder)) == new
        assert contents(folder).keys() == {"manifest.json", "evermeans.lock", *files_of(folder)}
    assert step > calls > 30


def modes(folder):
    """Return the folder's permissions, and the set of its files'."""
    return stat.S_IMODE(folder.stat().st_mode), {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}


@pytest.fixture(params=[0o000, 0o022, 0o077], ids=oct)
def _any_umask(request):
    earlier = os.umask(request.param)
    yield
    os.umask(earlier)


@posix_only
@pytest.mark.usefixtures("_any_umask")
def test_a_new_state_is_its_owners_alone_however_it_is_made(tmp_path, monkeypatch, run):
    pretend_ray(monkeypatch)
    StreamingKMeans(2, shards=2).fit(POINTS).save(tmp_path / "sharded")
    StreamingKMeans(2, key="id").partial_fit(customers(range(9)), batch_id="first").save(tmp_path / "new" / "saved")
    for command in (
        "fit -k 2 a.csv --key id --state fitted",
        "label -k 2 a.csv --key id --learn --state labelled",
        "show fitted --export exported",
        "merge fitted labelled --state merged",
    ):
        assert run(command, {"a.csv": "id,x\na,1\nb,9\n"}).status == 0

    for name in "sharded", "new/saved", "fitted", "labelled", "exported", "merged":
        assert modes(tmp_path / name) == (0o700, {0o600})


@posix_only
@pytest.mark.usefixtures("_any_umask")
@pytest.mark.parametrize(
    ("folder_mode", "file_mode"),
    [(0o700, 0o600), (0o711, 0o600), (0o750, 0o640), (0o755, 0o644), (0o2770, 0o660), (0o1777, 0o644)],
    ids=oct,
)
def test_new_files_follow_the_mode_of_a_folder_that_exists(tmp_path, folder_mode, file_mode):
    tmp_path.chmod(folder_mode)
    StreamingKMeans(2).fit(column(0, 9)).save(tmp_path)
    load(tmp_path).partial_fit(column(4)).save(tmp_path)
    assert modes(tmp_path) == (folder_mode, {file_mode})


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give a folder away")
def test_files_that_root_writes_belong_to_the_folders_owner_and_group(tmp_path):
    (folder := tmp_path / "theirs").mkdir()
    os.chown(folder, 4321, 8765)
    StreamingKMeans(2).fit(column(0, 9)).save(folder)
    assert {(path.stat().st_uid, path.stat().st_gid) for path in folder.iterdir()} == {(4321, 8765)}


def refusing(code):
    def refuse(*_arguments):
        raise OSError(code, os.strerror(code))

    return refuse


def refuse_to_sync_folders(monkeypatch, code, fsync=os.fsync):
    monkeypatch.setattr(os, "fsync", lambda file: refusing(code)() if os.path.isdir(file) else fsync(file))


@posix_only
@pytest.mark.parametrize("code", ["EINVAL", "ENOTSUP", "ENOSYS", "EBADF", "EACCES"])
def test_a_folder_that_cannot_be_synced_or_given_modes_is_still_saved_to(tmp_path, monkeypatch, code):
    refuse_to_sync_folders(monkeypatch, getattr(errno, code))
    for name in "fchmod", "fchown", "posix_fadvise":
        monkeypatch.setattr(os, name, refusing(getattr(errno, code)), raising=False)
    model = StreamingKMeans(2).fit(column(0, 9))

    with (folder := StateFolder(tmp_path / "state")).locked():
        model.inner.stage(folder, is_last=False).publish()

    assert fingerprint(load(folder.path)) == fingerprint(model)


@posix_only
def test_a_folder_sync_that_is_tried_and_fails_is_an_error(tmp_path, monkeypatch):
    refuse_to_sync_folders(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        StreamingKMeans(2).fit(column(0, 9)).save(tmp_path)


@posix_only
@pytest.mark.parametrize("code", ["ENOSYS", "ENOLCK", "ENOTSUP", "EINVAL"])
def test_a_folder_without_locks_is_refused_by_the_locks_name(tmp_path, monkeypatch, run, code):
    monkeypatch.setattr("fcntl.flock", refusing(getattr(errno, code)))
    cause = f"evermeans.lock: this lock cannot be taken ({os.strerror(getattr(errno, code))})"

    with pytest.raises(StateError) as refusal:
        StreamingKMeans(2).fit(column(0, 9)).save(tmp_path / "state")
    outcome = run("fit -k 2 a.csv --state state", {"a.csv": "x\n1\n9\n"})

    assert cause in str(refusal.value)
    assert (outcome.status, cause in outcome.messages) == (2, True)
    assert list(contents(tmp_path / "state")) == ["evermeans.lock"]


def test_a_state_of_every_format_opens_whole_and_goes_on(tmp_path):
    """These folders are never made again: every later version must open them."""
    for source in sorted((Path(__file__).parent / "states").iterdir()):
        folder, expected = (
            shutil.copytree(source / "state", tmp_path / source.name),
            json.loads((source / "expected.json").read_text()),
        )
        model = load(folder)

        assert model.cluster_centers_.tolist() == expected["centers"]
        assert model.cluster_sizes_.tolist() == pytest.approx(expected["sizes"], rel=1e-14)
        assert "assignments" not in expected or model.assignments(partial=True).to_pydict() == expected["assignments"]
        assert model.partial_fit(pa.table(expected["next"]), batch_id="first").report_.duplicate
        model.partial_fit(pa.table(expected["next"])).save(folder)
        assert load(folder).n_samples_seen_ == expected["seen"] + 2
    assert len(list(tmp_path.iterdir())) >= 13


def test_a_long_history_is_thinned_and_still_adds_up():
    history = feed(StreamingKMeans(1), POINTS[:2500, :1], 2500)._snapshot.history
    assert 500 <= len(history.entries) <= 1000
    assert history.column("rows").sum() == history.column("increments").sum() == 2500
