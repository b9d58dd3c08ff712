"""A large state: loading reads what it needs and checks what it reads, and a checkpoint writes about what changed."""

import copy
import shutil
import sys
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest

from evermeans import StateError, StreamingKMeans, load
from evermeans.kernels.checksums import BLOCK, block_sums
from evermeans.kernels.runtime.arrays import read_only
from evermeans.shard import near_rows
from evermeans.state import column_files, lanes

from support.pretend_ray import pretend_ray
from support.samples import feed, fingerprint, keyed_table, mixture
from support.small_limits import ON_DISK, mapped_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux maps a state's rows")
POINTS = mixture(20_000, 8, 5, 2)
TABLE = keyed_table(POINTS)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def bytes_written(folder, action):
    before = {path.name for path in folder.iterdir()} - {"manifest.json"}
    action()
    return sum(path.stat().st_size for path in folder.iterdir() if path.name not in before)


def checked_share(model):
    columns = model._model.backend.shard.table.columns.values()
    return max(1 if column._unread is None else column._unread._is_checked.mean() for column in columns)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize(
    "options", [{"columns": ["x0", "x1"]}, {"key": "id"}, {"key": "id", "scale": True, "window": 19_500}], ids=str
)
def test_a_loaded_model_reads_few_of_its_rows_for_a_small_increment(tmp_path, monkeypatch, options):
    monkeypatch.setattr(near_rows, "PATIENCE", 2)
    table = keyed_table(mixture(19_003, 8, 5, 30))
    (twin := StreamingKMeans(5, **options).fit(table[:19_000])).save(tmp_path)
    model = load(tmp_path)
    assert checked_share(model) == 0

    for some in model, twin:
        some.partial_fit(table[18_999:])

    assert model.report_.examined < 200
    assert checked_share(model) < 0.9
    assert fingerprint(model) == fingerprint(twin)


@pytest.mark.usefixtures("small_limits")
def test_damage_to_any_file_is_refused_by_its_name_or_does_no_harm(tmp_path):
    model, rng = StreamingKMeans(5, key="id", scale=True), np.random.default_rng(0)
    for table in TABLE[:1200], TABLE[1100:1500]:
        model.partial_fit(table).save(tmp_path)
    expected = fingerprint(model.partial_fit(TABLE[1400:1600]))
    refused = set()
    for path in sorted(tmp_path.glob("*-*-*.*")):
        data = bytearray(whole := path.read_bytes())
        data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        path.write_bytes(data)
        try:
            found = fingerprint(load(tmp_path).partial_fit(TABLE[1400:1600]))
        except StateError as error:
            found = expected if f"{path.name}: the saved state is damaged" in str(error) else error
            refused.add(path.name.split("-")[1])
        assert found == expected
        path.write_bytes(whole)
    assert refused >= {"inputs", "points", "keys", "offsets", "rows", "labels", "level", "caches", "index"}


@pytest.mark.usefixtures("small_limits")
def test_an_increment_that_meets_damage_is_not_taken(tmp_path):
    StreamingKMeans(5).fit(POINTS).save(tmp_path)
    one, other = sorted(tmp_path.glob("*-points-*"), key=lambda path: -path.stat().st_size)[:2]
    one.write_bytes(other.read_bytes())  # with checksums that suit its bytes
    model = load(tmp_path)
    with pytest.raises(StateError, match=one.name):
        model.partial_fit(POINTS + 50)
    assert model.n_rows_ == len(POINTS)


@pytest.mark.usefixtures("small_limits")
def test_a_loaded_model_outlives_other_checkpoints_and_its_folder(tmp_path):
    (twin := StreamingKMeans(5, key="id").fit(TABLE[:15_000])).save(folder := tmp_path / "state")
    model, before = load(folder), contents(folder)
    load(folder).partial_fit(TABLE[14_000:]).remove(range(100))
    assert contents(folder) == before

    load(folder).remove(range(0, 15_000, 50)).save(folder)
    shutil.rmtree(folder)

    assert fingerprint(model.partial_fit(TABLE[14_000:])) == fingerprint(twin.partial_fit(TABLE[14_000:]))
    model.save(folder)
    assert fingerprint(load(folder)) == fingerprint(twin)


def test_a_checkpoint_writes_a_small_share_of_a_large_state_for_a_few_changes(tmp_path):
    table = keyed_table(mixture(301_000, 16, 4, 3))
    whole = bytes_written(tmp_path, lambda: StreamingKMeans(4, key="id").fit(table[:300_000]).save(tmp_path))
    replacing = table[300_000:].set_column(0, "id", pa.array(range(0, 300_000, 300)))
    for batch in table[300_000:], replacing:
        assert (
            bytes_written(tmp_path, lambda batch=batch: load(tmp_path).partial_fit(batch).save(tmp_path)) < whole / 100
        )
    assert bytes_written(tmp_path, lambda: load(tmp_path).remove([5, 150_001]).save(tmp_path)) < whole / 80


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("sizes", [{}, {"memory": 16_000}], ids=str)
def test_no_later_checkpoint_has_a_byte_of_a_removed_row(tmp_path, is_loaded, sizes):
    def rows(numbers, shift=0.0):
        x = np.array(numbers) * 1.2345678 + shift + 1e6 * (np.array(numbers) == 7)  # which has a cluster to itself
        return pa.table({"id": [f"key-{number}-" for number in numbers], "x": x, "w": x / 7})

    model = StreamingKMeans(3, key="id", **sizes)
    versions = rows(range(3000)), rows([7, 2999], 0.5), rows(range(2990, 3010), 0.25)
    for table in versions:
        model.partial_fit(table, sample_weight="w").save(tmp_path / "state")
        model = load(tmp_path / "state") if is_loaded else model
    gone = [table.filter(pa.compute.is_in(table["id"], pa.array(["key-7-", "key-2999-"]))) for table in versions]
    traces = [
        b"key-7-",
        b"key-2999-",
        *(value.tobytes() for table in gone for name in "xw" for value in table[name].to_numpy()),
    ]

    model.remove(["key-7-", "key-2999-"])
    for step, folder in enumerate(["state"] * 8 + ["copy"]):
        model.save(tmp_path / folder)
        data = b"".join(contents(tmp_path / folder).values())
        assert [trace for trace in traces if trace in data] == []
        assert b"key-8-" in data
        model.partial_fit(rows([4000 + step]), sample_weight="w")
    assert model.partial_fit(rows([7]), sample_weight="w").report_.replaced == 0


@pytest.mark.usefixtures("small_limits")
def test_a_states_own_files_take_the_place_of_scratch_files(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    model = StreamingKMeans(5, **ON_DISK)
    for batch in np.split(POINTS, 10):
        model.partial_fit(batch).save(tmp_path / "state")
    model.save(tmp_path / "state")

    files = [path for path in (tmp_path / "state").glob("*-points-*") if path.stat().st_size > 2 * BLOCK]
    assert len(mapped_files() & set(map(str, files))) == len(files) > 10
    assert fingerprint(model) == fingerprint(feed(StreamingKMeans(5), POINTS, 10))


@pytest.mark.usefixtures("small_limits")
def test_a_file_that_is_damaged_since_it_was_written_does_not_replace_the_models_rows(tmp_path):
    (model := StreamingKMeans(5, **ON_DISK).fit(POINTS)).save(tmp_path)
    expected, path = fingerprint(model), max(tmp_path.glob("*-points-*"), key=lambda path: path.stat().st_size)
    path.write_bytes(bytes(100) + path.read_bytes()[100:])
    for _ in range(2):
        model.save(tmp_path)
        assert fingerprint(model) == fingerprint(load(tmp_path)) == expected


@pytest.mark.usefixtures("small_limits")
def test_saving_to_an_older_folder_brings_no_removed_key_back(tmp_path):
    model = StreamingKMeans(5, key="id", memory=16_000).fit(TABLE[:3000])
    model.save(tmp_path / "older")
    for _ in range(2):
        model.remove([1234]).save(tmp_path / "newer")
    model.partial_fit(TABLE[1234:1235]).save(tmp_path / "older")
    assert model.remove([1234]).report_.removed == 1


def test_a_model_that_replaces_a_state_at_the_second_try_keeps_none_of_its_rows(tmp_path, monkeypatch):
    StreamingKMeans(5).fit(POINTS[:1000]).save(tmp_path)
    ours, theirs = load(tmp_path).partial_fit(POINTS[1000:2000]), load(tmp_path).partial_fit(POINTS[2000:3000])
    theirs.save(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("os.replace", Mock(side_effect=OSError))
        with pytest.raises(OSError, match=r"^$"):
            ours.save(tmp_path, replace=True)
    ours.save(tmp_path, replace=True)
    assert fingerprint(load(tmp_path)) == fingerprint(ours)


@pytest.mark.usefixtures("small_limits")
def test_many_checkpoints_leave_few_files(tmp_path, monkeypatch):
    monkeypatch.setattr(column_files, "ERASABLE_SHARE", 1 / 2)
    monkeypatch.setattr(column_files, "MOST_BYTES", 2**20)
    monkeypatch.setattr(column_files, "MOST_SMALL", 100)
    model = StreamingKMeans(5, key="id")
    for start in range(0, 8000, 200):
        model.partial_fit(TABLE[start : start + 200]).save(tmp_path)
    assert len(list(tmp_path.glob("*-points-*"))) <= column_files.MOST_FILES + 1
    assert fingerprint(load(tmp_path)) == fingerprint(model)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize(("saved_on", "loaded_on"), [(2, 2), (2, None), (None, 3)])
def test_a_large_state_moves_between_numbers_of_shards(tmp_path, monkeypatch, saved_on, loaded_on):
    pretend_ray(monkeypatch)
    model = StreamingKMeans(5, key="id", outliers=0.01, shards=saved_on, memory=16_000).fit(TABLE[:5000])
    model.partial_fit(TABLE[4000:6000]).remove(range(100)).save(tmp_path)
    twin = copy.deepcopy(model).set_params(shards=loaded_on)
    assert fingerprint(load(tmp_path, shards=loaded_on).partial_fit(TABLE[5900:6100])) == fingerprint(
        twin.partial_fit(TABLE[5900:6100])
    )


def test_where_files_cannot_be_mapped_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(column_files, "CAN_MAP", False)
    monkeypatch.setattr(column_files, "MOST_BYTES", 3 * BLOCK)
    monkeypatch.setattr(lanes, "MOST_READ", 0)
    (model := StreamingKMeans(5).fit(POINTS[:, :7])).save(tmp_path)  # so that rows cross from file to file
    assert fingerprint(loaded := load(tmp_path)) == fingerprint(model)
    assert not loaded._model.backend.shard.table.columns["points"].pages


def test_a_blocks_checksum_is_as_the_manual_says():
    def scrambled(word):
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        return word ^ word >> 31

    words = np.random.default_rng(0).integers(2**64, size=(3, 512), dtype=np.uint64)
    expected = [
        sum(
            scrambled((word + (512 * block + place) * 0x9E3779B97F4A7C15) % 2**64) for place, word in enumerate(some, 1)
        )
        % 2**64
        >> 32
        for block, some in enumerate(words.tolist(), 7)
    ]
    assert block_sums(read_only(words.ravel()), 7).tolist() == expected
