"""Models on Ray actors, beside the same models in one process."""

import os
import pickle
import signal
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import ray

from evermeans import InputError, ParameterError, ShardError, StreamingKMeans, load
from evermeans.distributed.shard import RayShard
from evermeans.state.folder import StateFolder

from support.samples import assert_fixed_point, column, feed, fingerprint, labels_of, mixture

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.filterwarnings("ignore:::ray")]
TESTS = Path(__file__).parent.parent
POINTS = mixture(60_000, 4, 12, 2)


def table_of(points, **others):
    return pa.table({f"x{place}": values for place, values in enumerate(points.T.copy())} | others)


def dataset_of(table, blocks=3):
    step = -(-len(table) // blocks)
    return ray.data.from_arrow([table[start : start + step] for start in range(0, len(table), step)])


def assert_same(model, twin):
    assert model.assignments(partial=True).equals(twin.assignments(partial=True))
    np.testing.assert_array_equal(model.cluster_centers_, twin.cluster_centers_)
    assert replace(model.report_, seconds=0, examined=0) == replace(twin.report_, seconds=0, examined=0)


def pool_of(model):
    return model._model.backend.pool


def on_actors(model, function):
    return ray.get([actor.__ray_call__.remote(lambda _: function()) for actor in pool_of(model).actors])


@pytest.mark.parametrize("order", ["random", "sorted"])
@pytest.mark.parametrize("options", [{"init": POINTS[:12], "relocate": False}, {}], ids=["given start", "defaults"])
def test_two_nodes_give_the_bits_of_one_process_after_every_increment(options, order):
    points = POINTS[np.argsort(POINTS[:, 0])] if order == "sorted" else POINTS
    model, twin = StreamingKMeans(12, shards=3, **options), StreamingKMeans(12, **options)
    for batch in np.split(points, [5, 300, 20_000, 20_001, 40_000, 59_000]):
        assert fingerprint(model.partial_fit(batch)) == fingerprint(twin.partial_fit(batch))
    assert len(set(on_actors(model, lambda: ray.get_runtime_context().get_node_id()))) == 2
    assert_fixed_point(model, points)


def test_a_datasets_points_never_reach_the_driver():
    points = mixture(400_000, 32, 4, 3)
    model, twin = StreamingKMeans(4, shards=2), StreamingKMeans(4)
    for table in table_of(points[:200_000]), table_of(points[200_000:]):
        assert_same(model.partial_fit(dataset_of(table, 5)), twin.partial_fit(table))
    before = pool_of(model).traffic.bytes
    model.partial_fit(dataset_of(table))

    assert pool_of(model).traffic.bytes - before < table.nbytes / 10
    assert len(model.labels_) == 0
    with pytest.raises(ParameterError, match="not listed"):
        model.changes()


@pytest.mark.parametrize("rows", [40_000, 800_000])
def test_an_iteration_moves_bytes_for_its_clusters_alone_and_many_move_none(rows):
    model = StreamingKMeans(8, shards=2, relocate=False).fit(mixture(rows, 2, 1, 0))
    traffic = pool_of(model).traffic
    before = replace(traffic)

    model._model.backend.shard.sweep(model.cluster_centers_ + 1)

    assert 0 < traffic.bytes - before.bytes < 2 * 8 * (256 * 28 + 2000)  # for each shard and cluster: border and sums
    assert before.round_trips < model.n_iter_


def awkward_table(rows=9000):
    rng, points = np.random.default_rng(1), POINTS[:rows].astype(np.float64)
    points[rng.random(points.shape) < 0.01] = np.nan
    times = pa.array(np.arange(rows) + rng.integers(9, size=rows), pa.timestamp("s"))
    return table_of(points, id=rng.integers(rows // 2, size=rows), at=times, w=rng.integers(4, size=rows) / 2)


@pytest.mark.parametrize("wrap", [dataset_of, lambda table: table], ids=["dataset", "table"])
@pytest.mark.parametrize(
    "options",
    [
        {"missing": "mean", "metric": "cosine"},
        {"missing": "skip", "key": "id", "window": 2500},
        {"missing": "skip", "time_column": "at", "half_life": "40s"},
        {"missing": "mean", "key": "id", "time_column": "at", "window": "1h"},
    ],
    ids=["cosine", "key and window", "half-life", "key and time"],
)
def test_weights_gaps_keys_and_forgetting_work_across_shards(options, wrap):
    table, options = (
        awkward_table(),
        options | {"columns": ["x0", "x1", "x2", "x3"], "init": POINTS[:6], "relocate": False},
    )
    model, twin = StreamingKMeans(6, shards=2, **options), StreamingKMeans(6, **options)
    for start in range(0, len(table), 1500):
        part = table[start : start + 1500]
        assert_same(model.partial_fit(wrap(part), sample_weight="w"), twin.partial_fit(part, sample_weight=part["w"]))
    if "key" in options:
        assert fingerprint(model.remove(range(900))) == fingerprint(twin.remove(range(900)))


@pytest.mark.parametrize(
    "options",
    [{"scale": True, "pca": 3}, {"n_clusters": "auto"}, {"window": 20_000}, {"memory": "300kB", "scale": True}],
    ids=["pca", "auto", "window", "folded"],
)
def test_the_rest_come_within_one_percent_of_one_process(options):
    points, options = POINTS[np.argsort(POINTS[:, 0])] + 100, {"n_clusters": 12} | options
    model, twin = StreamingKMeans(shards=3, **options), StreamingKMeans(**options)
    for batch in np.split(points, range(200, 60_000, 6000)):
        model.partial_fit(dataset_of(table_of(batch)))
        twin.partial_fit(batch)

    assert model.exact_ == twin.exact_ == ("memory" not in options)
    assert model.cluster_sizes_.sum() == twin.cluster_sizes_.sum()
    assert -model.score(points[-model.n_rows_ :]) < -1.01 * twin.score(points[-model.n_rows_ :])
    sums = model.cluster_sizes_ @ model.cluster_centers_, points[-model.n_rows_ :].sum(axis=0, dtype=float)
    np.testing.assert_allclose(*sums, rtol=1e-3 if "pca" in options else 1e-12)


def test_far_rows_of_a_dataset_are_held_as_in_one_process(tmp_path):
    points = POINTS[:9000].copy()
    points[::100] *= 40
    options = {"outliers": 0.008, "init": POINTS[1:13], "relocate": False}
    model, twin = StreamingKMeans(12, shards=2, **options), StreamingKMeans(12, **options)
    for table in map(table_of, np.split(points, 3)):
        assert_same(model.partial_fit(dataset_of(table)), twin.partial_fit(table))
    model.save(tmp_path)
    assert_same(load(tmp_path), twin)
    assert model.report_.held == 72


@pytest.mark.parametrize("key", [None, "id"])
def test_a_dataset_of_narrow_rows_stays_narrow(key):
    points = (10 * POINTS[:3000]).astype(np.int8)
    keys = {key: np.arange(3000)} if key else {}
    options = {"metric": "cosine", "key": key, "init": points[:12], "relocate": False}
    model = StreamingKMeans(12, shards=2, **options).fit(dataset_of(table_of(points, **keys)))
    assert_same(model, StreamingKMeans(12, **options).fit(table_of(points.astype(np.float32), **keys)))
    assert model._model.backend.shard.export().layout["points"] == "int8"


def test_a_shard_without_rows_folds_and_saves_with_the_others(tmp_path):
    model = StreamingKMeans(2, shards=2, scale=True, memory="8kB").partial_fit(POINTS[:256])
    assert not model.exact_
    model.save(tmp_path)
    assert model.partial_fit(POINTS[256:600]).cluster_sizes_.sum() == 600
    assert load(tmp_path).partial_fit(POINTS[256:600]).cluster_sizes_.sum() == 600


def test_a_bad_row_is_named_by_its_place_in_the_dataset_and_changes_nothing():
    model, bad = StreamingKMeans(3, shards=2).partial_fit(table_of(POINTS[:2000])), POINTS[:5000].copy()
    before, bad[4321, 2] = fingerprint(model), np.inf
    for wrap in dataset_of, lambda table: pa.RecordBatchReader.from_batches(table.schema, table.to_batches(1000)):
        with pytest.raises(InputError, match=r'row 4321 \(counting from 0\), column "x2"'):
            model.partial_fit(wrap(table_of(bad)))
        assert fingerprint(model) == before
    assert model.partial_fit(dataset_of(table_of(POINTS[:5000]))).cluster_sizes_.sum() == 7000


@pytest.mark.parametrize("shards", [None, 2])
def test_datasets_of_vectors_and_of_frames_are_learnt_and_labelled(shards):
    points = POINTS[:3000]
    twin, frame = StreamingKMeans(5).fit(points), pd.DataFrame(points, columns=["a", "b", "c", "cluster"])
    for dataset, name in (
        (ray.data.from_numpy(np.split(points, 3)), "cluster"),
        (ray.data.from_pandas(frame), "cluster_2"),
    ):
        labelled = StreamingKMeans(5, shards=shards).fit_predict(dataset).materialize()
        found = [row[name] for row in labelled.take_all()]
        assert np.bincount(found).tolist() == twin.cluster_sizes_.tolist()


@pytest.mark.parametrize("options", [{}, {"key": "id", "window": 5000}], ids=["plain", "keyed"])
def test_a_state_opens_on_one_machine_and_on_any_number_of_shards(options, tmp_path):
    table, options = awkward_table(), options | {"columns": ["x0", "x1"], "missing": "mean", "relocate": False}
    model, twin = (
        StreamingKMeans(6, shards=2, init=POINTS[:6, :2], **options),
        StreamingKMeans(6, init=POINTS[:6, :2], **options),
    )
    for start, shards in zip(range(0, 9000, 1500), [2, 3, None, 2, 2, None], strict=True):
        for part in table[start : start + 700], table[start + 700 : start + 1500]:
            files = set(os.listdir(tmp_path))
            model.partial_fit(dataset_of(part)).save(tmp_path)
            twin.partial_fit(part)
        assert any("-points-" in name for name in files & set(os.listdir(tmp_path)))  # the last one only added
        assert_same(model := load(tmp_path, shards=shards), twin)


def test_rows_that_come_to_fewer_shards_do_not_fold_for_that(tmp_path):
    (saved := feed(StreamingKMeans(4, shards=3, memory="1MB"), POINTS, 2)).save(tmp_path)
    for model in load(tmp_path), saved.set_params(shards=None):
        assert (model.partial_fit(POINTS[:10]).exact_, model.memory) == (True, 3_000_000)


def test_a_model_moves_between_shards_by_pickling_merging_or_a_new_count():
    model, twin = (StreamingKMeans(6, shards=shards).fit(POINTS[:9000]) for shards in (2, None))
    copy = pickle.loads(pickle.dumps(model))
    assert_same(StreamingKMeans(6).merge(model), StreamingKMeans(6).merge(twin))
    model.shards, other = 3, StreamingKMeans(6).fit(POINTS[9000:12_000])
    for each in model, copy, twin:
        each.merge(other)
    assert fingerprint(model) == fingerprint(copy) == fingerprint(twin)
    assert (pool_of(model).size, pool_of(copy).size) == (3, 2)


def kill_in_mid_increment(model, monkeypatch):
    """After the new rows are stored, and the centres have moved twice."""
    process = on_actors(model, os.getpid)[1]
    sweep, calls = RayShard.sweep, iter(range(10**9))

    def sweep_or_kill(shard, centers):
        if next(calls) == 3:
            os.kill(process, signal.SIGKILL)
        return sweep(shard, centers)

    monkeypatch.setattr(RayShard, "sweep", sweep_or_kill)


@pytest.mark.parametrize("options", [{"init": POINTS[:12], "relocate": False}, {}], ids=["given start", "defaults"])
def test_an_actor_killed_in_mid_increment_is_rebuilt_from_the_checkpoint(options, tmp_path, monkeypatch, caplog):
    model, twin = (StreamingKMeans(12, shards=shards, **options).fit(POINTS[:20_000]) for shards in (2, None))
    model.save(tmp_path)
    kill_in_mid_increment(model, monkeypatch)

    model.partial_fit(dataset_of(table_of(POINTS[20_000:])))

    assert "The shards are rebuilt" in caplog.text
    assert_same(model, twin.partial_fit(POINTS[20_000:]))
    assert_fixed_point(model, POINTS)
    model.save(tmp_path)
    np.testing.assert_array_equal(labels_of(load(tmp_path)), labels_of(twin))


def test_rows_that_no_checkpoint_has_are_never_lost_in_silence(tmp_path, monkeypatch):
    model = StreamingKMeans(12, shards=2).fit(POINTS[:10_000])
    model.save(tmp_path)
    centers = model.partial_fit(POINTS[10_000:20_000]).cluster_centers_
    kill_in_mid_increment(model, monkeypatch)

    for call in lambda: model.partial_fit(POINTS[20_000:]), lambda: model.save(tmp_path), model.assignments:
        with pytest.raises(ShardError, match=f"rows that no checkpoint has.*Load {tmp_path}"):
            call()
    np.testing.assert_array_equal(model.cluster_centers_, centers)
    assert len(model.predict(POINTS[:5])) == 5
    assert_fixed_point(load(tmp_path), POINTS[:10_000])


def test_an_empty_id_takes_the_farthest_row_of_any_shard():
    points, start = column(*[0] * 256, *[1] * 255, 50, *[2] * 255, -48), column(1, 1, 1)
    model, twin = (StreamingKMeans(3, shards=shards, init=start, relocate=False).fit(points) for shards in (3, None))
    assert fingerprint(model) == fingerprint(twin)


def test_the_manuals_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec((TESTS.parent / "docs" / "ray.md").read_text().split("```python")[1].split("```")[0], {})
    assert "'cluster'" in capsys.readouterr().out


def test_keys_still_go_to_the_lanes_that_format_2_put_them_in():
    model = load(TESTS / "state" / "states" / "2-keyed" / "state", shards=2)
    assert model.remove(model.assignments()["id"]).n_rows_ == 0


def test_keys_that_a_float_has_mangled_are_refused_across_a_datasets_blocks():
    blocks = [pa.table({"id": keys, "x": [1.0, 2.0]}) for keys in ([1, 2], ["1.0", "2.0"])]
    with pytest.raises(InputError, match=r"row 2 .* whole numbers"):
        StreamingKMeans(1, key="id", shards=2).partial_fit(ray.data.from_arrow(blocks))


def test_after_a_loss_other_calls_can_be_made_again_unless_the_last_save_failed(tmp_path, monkeypatch):
    model = StreamingKMeans(2, key="id", shards=2).fit(table_of(POINTS[:100], id=np.arange(100)))
    model.save(tmp_path)
    os.kill(on_actors(model, os.getpid)[0], signal.SIGKILL)
    with pytest.raises(ShardError, match="make it again"):
        model.remove([1])
    assert model.remove([1]).n_rows_ == 99

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):  # noqa: PT012
        patch.setattr(StateFolder, "publish", Mock(side_effect=OSError("full")))
        model.save(tmp_path)
    os.kill(on_actors(model, os.getpid)[0], signal.SIGKILL)
    with pytest.raises(ShardError, match="rows that no checkpoint has"):
        model.remove([2])
    assert load(tmp_path).n_rows_ == 100


def test_keys_go_beside_an_array_but_not_beside_a_dataset():
    model, twin = StreamingKMeans(3, key="id", shards=2), StreamingKMeans(3, key="id")
    for points, keys in (POINTS[:300], range(300)), (POINTS[300:600], range(200, 500)):
        assert_same(model.partial_fit(points, keys=keys), twin.partial_fit(table_of(points, id=keys)))
    with pytest.raises(InputError, match="cannot go with a Ray Dataset"):
        model.partial_fit(dataset_of(table_of(POINTS[:9])), keys=range(9))
