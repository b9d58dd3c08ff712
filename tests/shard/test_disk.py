"""Rows past `memory` go to disk, and change no bit. The twin of each model here has no limit."""

import copy
import errno
import multiprocessing
import os
import pickle
import re
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evermeans import DiskError, ParameterError, StreamingKMeans
from evermeans.increment import budget
from evermeans.kernels.sorted_places import find_places
from evermeans.shard import folding, pages, scratch
from evermeans.shard.allowance import Allowance, Quota
from evermeans.shard.growable import GrowingArray
from evermeans.shard.table import PointTable

from support.interrupts import interrupt_at
from support.pretend_ray import pretend_ray
from support.samples import assert_fixed_point, feed, fingerprint, keyed_table, mixture
from support.small_limits import ON_DISK, fill_disk, mapped_files, share_on_disk

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has it"),
    pytest.mark.usefixtures("small_limits"),
]
POINTS = mixture(12_000, 4, 5, 1.5)


@pytest.mark.parametrize(
    ("options", "points"),
    [
        ({}, POINTS),
        ({}, POINTS[POINTS[:, 0].argsort()]),
        ({"scale": True, "pca": 3, "outliers": 0.02}, POINTS),
        ({"window": 4000}, POINTS),
        ({"half_life": 50}, POINTS),
        ({"metric": "cosine"}, POINTS.astype(np.float16)),
        ({"n_clusters": 130, "memory": "1200kB"}, mixture(8000, 128, 130, 1)),
        ({}, np.vstack([POINTS[:9000], POINTS[9000:] * np.float64(1.1)])),
    ],
    ids=["plain", "sorted", "projected", "window", "half-life", "narrow", "wide", "widened"],
)
def test_rows_on_disk_give_the_bits_of_rows_in_memory(options, points):
    model, twin = (
        StreamingKMeans(**{"n_clusters": 5} | some) for some in (ON_DISK | options, options | {"memory": None})
    )
    for number, batch in enumerate(np.array_split(points, 12)):
        weights = np.full(len(batch), 0.3) if number == 10 else None
        for some in model, twin:
            some.partial_fit(batch, sample_weight=weights)
        assert model.exact_
        assert model.cluster_centers_.tobytes() == twin.cluster_centers_.tobytes()
    assert share_on_disk(model) > 0.8
    assert fingerprint(model) == fingerprint(twin) == fingerprint(pickle.loads(pickle.dumps(model)))


@pytest.mark.parametrize("shards", [None, 2])
def test_keys_removals_and_merges_give_the_same_bits_on_disk(monkeypatch, shards):
    pretend_ray(monkeypatch)
    table = keyed_table(POINTS)
    again = keyed_table(POINTS[::-1])[3000:5000]

    def results(**sizes):
        model, other = (StreamingKMeans(5, key="id", shards=shards, **sizes) for _ in range(2))
        yield fingerprint(model.fit(pa.concat_tables([table[:8000], again[:500]])))
        yield fingerprint(model.partial_fit(again))
        yield fingerprint(model.remove(range(0, 8000, 2)))
        yield fingerprint(model.merge(other.fit(table[6000:])))
        assert any(name.endswith("(deleted)") for name in mapped_files()) or not sizes["memory"]

    assert list(results(memory=16_000)) == list(results(memory=None))


def test_a_small_increment_is_swept_from_memory(monkeypatch):
    model = feed(StreamingKMeans(5, relocate=False, **ON_DISK), POINTS[:11_900], 10)
    first, second = np.split(POINTS[11_900:], [90])
    model.partial_fit(first)
    read = []
    monkeypatch.setattr(
        PointTable,
        "weighted_points",
        lambda table, slots=None, view=PointTable.weighted_points: read.append(slots) or view(table, slots),
    )

    model.partial_fit(second[:2])

    assert model.report_.examined > 2
    assert all(slots is not None and (np.r_[slots] >= 11_990).all() for slots in read)
    monkeypatch.undo()
    assert_fixed_point(model, POINTS[:11_992])


@pytest.mark.parametrize(
    ("sizes", "is_exact"),
    [
        ({}, True),
        ({"memory": 16_000}, False),
        (ON_DISK, True),
        ({"disk": 0}, False),
        (ON_DISK | {"disk": "100kB"}, False),
    ],
    ids=str,
)
def test_a_model_folds_only_past_its_disk_which_a_chosen_memory_turns_off(monkeypatch, sizes, is_exact):
    monkeypatch.setattr(budget, "AUTO_MEMORY", 16_000)
    model = feed(StreamingKMeans(5, **sizes), POINTS, 6)
    assert (model.exact_, model.cluster_sizes_.sum()) == (is_exact, len(POINTS))


@pytest.mark.parametrize(
    "options", [{}, {"scale": True, "outliers": 0.01}, {"window": 11_000, "memory": 80_000}], ids=str
)
def test_rows_past_the_disk_fold_in_stages_and_all_count(monkeypatch, options):
    monkeypatch.setattr(folding, "MOST_AT_ONCE", 0)
    monkeypatch.setattr(folding, "STAGE", 2)
    twin = StreamingKMeans(5, **options | {"memory": None}).partial_fit(POINTS)
    model = StreamingKMeans(5, **{"memory": 16_000, "disk": "50kB"} | options).partial_fit(POINTS)
    assert (model.exact_, model.report_.folded, model.n_rows_) == (False, twin.n_rows_, twin.n_rows_)
    np.testing.assert_allclose(model.cluster_centers_, twin.cluster_centers_, atol=1e-6)
    assert model.inertia_ == pytest.approx(twin.inertia_)


def test_the_default_disk_is_a_quarter_of_what_is_free_when_it_is_first_needed(monkeypatch):
    monkeypatch.setattr(scratch, "free_bytes", lambda: 4 * 400_000)
    table = keyed_table(POINTS)
    model = StreamingKMeans(5, key="id", memory=16_000).partial_fit(table[:3000])
    monkeypatch.setattr(scratch, "free_bytes", lambda: 2**40)
    with pytest.raises(ParameterError, match=r"never folds.*disk of") as refusal:
        model.partial_fit(table)

    assert model.n_rows_ == 3000
    model.disk = re.search(r"disk of (\w+)", str(refusal.value))[1]
    assert model.partial_fit(table).n_rows_ == len(table)


def test_the_default_disk_counts_what_the_first_batch_has_taken_as_free(monkeypatch):
    monkeypatch.setattr(budget, "AUTO_MEMORY", 16_000)
    monkeypatch.setattr(scratch, "free_bytes", lambda: int(3.5 * 29 * len(POINTS)))  # a row takes 29 bytes
    assert StreamingKMeans(5).partial_fit(POINTS).exact_


@pytest.mark.parametrize("options", [ON_DISK, {"memory": 16_000, "key": "id"}], ids=str)
def test_a_full_disk_fails_the_increment_whole_at_any_write(monkeypatch, options):
    table = keyed_table(POINTS[:3000])
    start = StreamingKMeans(3, columns=["x0", "x1"], **options).partial_fit(table[:1000])
    before, after = fingerprint(start), fingerprint(copy.deepcopy(start).partial_fit(table[1000:]))
    failures = 0
    for calls in range(100):
        model = copy.deepcopy(start)
        with monkeypatch.context() as patch:
            left = fill_disk(patch, calls)
            try:
                model.partial_fit(table[1000:])
            except DiskError as error:
                failure = error
        if model.n_rows_ == 1000:
            failures += 1
            assert fingerprint(model) == before
            model.partial_fit(table[1000:])
        assert fingerprint(model) == after
        if left[0] >= 0:
            break
    assert 3 < failures <= calls < 99
    assert (failure.errno, "TMPDIR" in str(failure)) == (errno.ENOSPC, True)


@pytest.mark.parametrize("lack", ["full", "missing", "in memory"])
def test_under_the_defaults_a_model_without_a_key_folds_if_the_disk_fails(monkeypatch, tmp_path, caplog, lack):
    monkeypatch.setattr(budget, "AUTO_MEMORY", 16_000)
    if lack == "full":
        fill_disk(monkeypatch, calls=3)
    elif lack == "missing":
        monkeypatch.setenv("TMPDIR", str(tmp_path / "none"))
    else:
        monkeypatch.setattr(scratch, "_is_in_memory", lambda _folder: True)
    model = feed(StreamingKMeans(5), POINTS, 6)
    assert (model.exact_, model.cluster_sizes_.sum()) == (False, len(POINTS))
    assert "what the disk can take" in caplog.text


def test_a_model_that_fits_its_memory_needs_no_disk(monkeypatch):
    fill_disk(monkeypatch)
    model, twin = (StreamingKMeans(5, key="id", memory=memory) for memory in ("2MB", None))
    assert fingerprint(model.partial_fit(keyed_table(POINTS))) == fingerprint(twin.partial_fit(keyed_table(POINTS)))


def test_the_command_names_the_folder_of_a_full_disk_and_keeps_what_it_has_learnt(monkeypatch, tmp_path, run):
    text = keyed_table(POINTS).to_pandas().to_csv(index=False)
    command = "fit -k 5 a.csv --key id --memory 16kB --batch-rows 1000 --state "
    expected = run(command + "clean", {"a.csv": text}).output
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with monkeypatch.context() as patch:
        fill_disk(patch, calls=100)
        outcome = run(command + "state")
    assert (outcome.status, f"cannot go to disk in {tmp_path}: No space" in outcome.messages) == (2, True)
    outcome = run(command + "state")
    assert (outcome.output, "learnt before" in outcome.messages) == (expected, True)


def test_scratch_files_have_no_name_lie_where_tmpdir_says_and_go_with_the_model(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    model = StreamingKMeans(5, **ON_DISK).fit(POINTS)
    assert any(name.startswith(str(tmp_path)) for name in mapped_files())
    assert not list(tmp_path.iterdir())
    del model
    assert not any(name.startswith(str(tmp_path)) for name in mapped_files())


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs a tmpfs")
def test_a_temporary_folder_that_lies_in_memory_is_passed_over(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        model = StreamingKMeans(5, **ON_DISK).fit(POINTS)
        assert share_on_disk(model) > 0.8
        assert not any(name.startswith(folder) for name in mapped_files())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork_neither_side_sees_what_the_other_learns():
    table, context = keyed_table(POINTS), multiprocessing.get_context("fork")
    model = StreamingKMeans(5, key="id", memory=16_000).fit(table[:8000])
    batches = keyed_table(POINTS[::-1] + 3)[:9000], table[7000:]
    expected = [fingerprint(copy.deepcopy(model).partial_fit(batch)) for batch in batches]
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.recv() or theirs.send(fingerprint(model.partial_fit(batches[1]))))
    child.start()
    model.partial_fit(batches[0])
    ours.send(None)
    assert ours.poll(60)
    assert [ours.recv(), fingerprint(model)] == expected[::-1]
    child.join()


@pytest.mark.filterwarnings("ignore:.*finalizing file")  # as a `with` block ends, an interrupt leaves that to Python
@pytest.mark.slow
def test_ctrl_c_at_any_line_leaves_rows_on_disk_as_they_were_before_or_after():
    table = keyed_table(POINTS[:3000, :2])
    start, second, third = StreamingKMeans(3, key="id", memory=16_000).fit(table[:1500]), table[1400:2500], table[2400:]
    before, after = copy.deepcopy(start), copy.deepcopy(start).partial_fit(second)
    outcomes = {model.n_rows_: (fingerprint(model), fingerprint(model.partial_fit(third))) for model in (before, after)}
    total = interrupt_at(0, lambda model=copy.deepcopy(start): model.partial_fit(second))  # noqa: B008
    for step in range(1, total, total // 500):
        model = copy.deepcopy(start)
        interrupt_at(step, lambda model=model: model.partial_fit(second))
        expected = outcomes[model.n_rows_]
        assert (fingerprint(model), fingerprint(model.partial_fit(third))) == expected


def test_a_list_of_the_rows_can_be_streamed_until_the_model_learns():
    model = StreamingKMeans(5, window=2000, **ON_DISK).fit(POINTS)
    reader = model.assignments(stream=True)
    assert reader.read_all().equals(model.assignments())
    reader = model.assignments(stream=True)
    assert len(next(reader)) <= 700
    model.partial_fit(POINTS[:10])
    with pytest.raises(ParameterError, match="has learnt since"):
        reader.read_all()


@given(st.lists(st.integers(-3000, 3000), max_size=12), st.booleans(), st.sampled_from([2, 64]))
def test_an_array_holds_its_rows_however_it_grows_shrinks_and_spills(steps, is_mutable, spare):
    array, twin = GrowingArray(np.int32, 3, allowance=Allowance(Quota(9000)), is_mutable=is_mutable), np.empty((0, 3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "SPARE", spare)
        for number, step in enumerate(steps):
            if step < 0:
                array.truncate(len(twin := twin[:step]))
            else:
                array.extend(step, rows := np.arange(3 * step).reshape(-1, 3) + number)
                twin = np.vstack([twin, rows])
            if is_mutable:
                array.view()[::7] = twin[::7] = number
            np.testing.assert_array_equal(array.view(), twin)
            assert array.private_bytes <= 9000 * 1.5 + pages.PAGE


@given(st.sets(st.integers(0, 300)), st.sets(st.integers(0, 300), max_size=2), st.randoms())
def test_places_are_found_as_a_search_finds_them(among, strangers, rng):
    among = np.array(sorted(among), np.int32)
    wanted = np.array(sorted({*rng.sample(among.tolist(), len(among) // 3), *strangers}), np.int32)
    are_found = find_places(wanted, among, places := np.empty_like(wanted))
    assert are_found == np.isin(wanted, among).all()
    assert not are_found or places.tolist() == among.searchsorted(wanted).tolist()
