"""Any order of learning, replacing, removing, merging, failing, saving and loading, beside a model that never stops."""

import copy
import pickle
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from evermeans import NGAC, InputError, StreamingKMeans, load

from support import naive
from support.samples import SEEDS, assert_ids_hold, clusters_of, fingerprint
from support.small_limits import ON_DISK

FEATURES = {
    "plain": {},
    "key": {"key": "id"},
    "key, scale and outliers": {"key": "id", "scale": True, "outliers": 0.1},
    "key and window": {"key": "id", "time_column": "at", "window": "300s", "time_unit": "s"},
    "pca": {"pca": 2, "scale": True, "missing": "mean"},
    "folding": {"memory": 9000},
    "folding, pca and outliers": {"memory": 12_000, "pca": 2, "outliers": 0.05},
    "folding and scale": {"memory": 12_000, "scale": True, "missing": "skip"},
    "window": {"window": 150, "missing": "skip"},
    "folded window": {"n_clusters": 2, "time_column": "at", "window": "20min", "time_unit": "s", "memory": 30_000},
    "half-life": {"half_life": 3, "scale": True},
    "folded half-life": {"time_column": "at", "half_life": "5s", "time_unit": "s", "memory": 9000},
    "folded half-life and pca": {"half_life": 100, "pca": 2, "scale": True, "memory": 16_000},
    "both clocks": {"time_column": "at", "half_life": "1min", "time_unit": "s", "window": 200},
    "auto": {"n_clusters": "auto", "max_clusters": 9, "window": 400},
    "cosine": {"metric": "cosine", "key": "id"},
    "cosine and pca": {"metric": "cosine", "pca": 2, "memory": 20_000},
    "ngac": {"scale": True},
}
COLUMNS = ["x", "y", "z"]


class Machine(RuleBasedStateMachine):
    name = "plain"
    is_on_disk = False  # whether the model that stops has next to no memory

    @initialize(seed=SEEDS)
    def begin(self, seed):
        self.folder, self.now, self.seed = Path(tempfile.mkdtemp()), 0, seed
        self.steady, self.stopping, self.table, self.latest = self.new(), self.new(), {}, -1
        self.weights = []  # of the rows given, by number
        if self.is_on_disk:
            self.stopping.set_params(**ON_DISK)
        self.learn(seed, 2000 if self.is_on_disk else 2, False)

    def teardown(self):
        shutil.rmtree(self.folder)

    def new(self):
        kind = NGAC if self.name == "ngac" else StreamingKMeans
        return kind(**{"n_clusters": 4, "columns": COLUMNS, "random_state": self.seed} | FEATURES[self.name])

    @property
    def is_keyed(self):
        return "key" in FEATURES[self.name]

    @property
    def keys(self):
        return 2000 if self.is_on_disk else 200

    def batch(self, seed, rows):
        rng = np.random.default_rng(seed)
        points = rng.normal(size=(rows, 3)) + rng.normal(0, 6, (2, 3))[rng.integers(2, size=rows)]
        points[rng.random(rows) < 0.03] *= 20
        points = points.astype(np.float32 if seed % 3 else np.float64)
        if "missing" in FEATURES[self.name] and rows > 2:
            points[1, 1] = np.nan
        self.now += rows
        tags = {"id": rng.integers(self.keys, size=rows), "at": self.now - rng.integers(rows + 1, size=rows)}
        return pa.table(dict(zip(COLUMNS, points.T, strict=True)) | tags)

    def note(self, batch, weights):
        self.latest = max(self.latest, *batch["at"].to_pylist())
        self.table |= {row["id"]: (row, weight) for row, weight in zip(batch.to_pylist(), weights, strict=True)}
        self.weights += list(weights)

    @contextmanager
    def ids_checked(self):
        """Round one increment. The weights of summaries, and of rows that fade, are not known here."""
        model, features = self.steady, FEATURES[self.name]
        if not model.columns_ or self.name == "ngac":
            yield
            return
        before, generations, was_exact = clusters_of(model), model.generations_, model.exact_
        weights = {key: weight for key, (_, weight) in self.table.items()} if self.is_keyed else self.weights
        yield
        named = model.report_.relocated
        risen = [
            cluster
            for cluster, (old, new) in enumerate(zip(generations, model.generations_, strict=False))
            if old != new
        ]
        assert risen == [cluster for cluster in named if cluster < len(generations)]
        if was_exact and model.exact_ and "half_life" not in features:
            assert_ids_hold(before, clusters_of(model), named, weights)

    def expected_drift(self, batch, weights):
        """None where the figure rests on more than this batch and the model's attributes."""
        model = self.steady
        if not model.columns_ or self.name == "ngac" or {"window", "half_life", "missing"} & FEATURES[self.name].keys():
            return None
        ids = batch["id"].to_pylist() if self.is_keyed else range(len(batch))
        rows = sorted({key: row for row, key in enumerate(ids)}.values())
        spare_rows = model.n_rows_ - model.n_clusters_
        if len(rows) < 32 or spare_rows < 16:
            return None
        found = -model.score(batch.take(rows), sample_weight=weights[rows]) / weights[rows].sum()
        return found / (model.inertia_ / model.cluster_sizes_.sum()) * spare_rows / (model.n_rows_ + model.n_clusters_)

    @rule(seed=SEEDS, rows=st.sampled_from([1, 3, 40, 150, 400]), is_weighted=st.booleans())
    def learn(self, seed, rows, is_weighted):
        batch, weights = self.batch(seed, rows), np.random.default_rng(seed).integers(1, 4, rows) / 3
        given, weights = (weights, weights) if is_weighted else (None, np.ones(rows))
        drift = self.expected_drift(batch, weights)
        with self.ids_checked():
            for model in self.steady, self.stopping:
                model.partial_fit(batch, sample_weight=given, batch_id=str(self.now))
        self.note(batch, weights)
        assert 0 <= self.steady.report_.drift <= 1e6
        assert drift is None or self.steady.report_.drift == pytest.approx(drift)

    @rule(seed=SEEDS)
    def fail(self, seed):
        good, bad = self.batch(seed, 50), self.batch(seed + 1, 2)
        self.now -= 52
        bad = bad.set_column(0, "x", pa.array([0, np.inf], good["x"].type)).cast(good.schema, safe=False)
        with pytest.raises(InputError):
            self.stopping.partial_fit(pa.concat_tables([good, bad]), sample_weight=np.full(52, 0.1))

    @precondition(lambda self: self.is_keyed)
    @rule(seed=SEEDS, count=st.sampled_from([1, 20, 200]))
    def remove(self, seed, count):
        keys = np.random.default_rng(seed).permutation(self.keys)[:count]
        with self.ids_checked():
            self.steady.remove(keys), self.stopping.remove(keys.tolist())
        assert self.steady.report_.drift == 1
        self.table = {key: row for key, row in self.table.items() if key not in keys}

    @precondition(lambda self: self.name != "ngac")
    @rule(seed=SEEDS)
    def merge(self, seed):
        other = self.new().partial_fit(batch := self.batch(seed, 30))
        with self.ids_checked():
            self.steady.merge(other), self.stopping.merge(other)
        self.note(batch, np.ones(30))
        del self.weights[len(self.weights) - other.report_.skipped :]

    @rule()
    def save(self):
        self.stopping.save(self.folder)

    @rule()
    def save_and_load(self):
        self.stopping.save(self.folder)
        self.stopping = load(self.folder)
        if self.steady.report_.removed:  # a saved state has no word of removed keys
            empty = self.batch(0, 0)
            self.steady.partial_fit(empty), self.stopping.partial_fit(empty)

    @rule(is_pickled=st.booleans())
    def copy(self, is_pickled):
        self.stopping = pickle.loads(pickle.dumps(self.stopping)) if is_pickled else copy.deepcopy(self.stopping)

    @invariant()
    def stopping_changes_no_bit(self):
        assert fingerprint(self.stopping) == fingerprint(self.steady)

    @precondition(lambda self: self.name in ("key", "key and window"))
    @invariant()
    def a_keyed_model_is_a_fixed_point_over_its_table(self):
        cutoff = self.latest - 300 if "window" in self.name else -1
        table = {key: found for key, found in self.table.items() if found[0]["at"] > cutoff}
        listed = self.stopping.assignments().to_pydict()
        assert sorted(listed["id"]) == sorted(table)
        if table:
            points = np.array([[table[key][0][name] for name in COLUMNS] for key in listed["id"]])
            weights, centers = np.array([table[key][1] for key in listed["id"]]), self.stopping.cluster_centers_
            assert listed["cluster"] == naive.nearest(points, centers).tolist()
            np.testing.assert_array_equal(
                centers, naive.means(points, weights, np.array(listed["cluster"]), len(centers))
            )


@pytest.mark.parametrize("name", FEATURES)
def test_stopping_changes_no_bit(name):
    machine = type("Machine", (Machine,), {"name": name})
    run_state_machine_as_test(machine, settings=settings(max_examples=6, stateful_step_count=20))


@pytest.mark.parametrize(
    "name", [name for name, features in FEATURES.items() if "memory" not in features and name != "ngac"]
)
@pytest.mark.skipif(sys.platform != "linux", reason="only there do rows go to disk")
@pytest.mark.usefixtures("small_limits")
@pytest.mark.slow
def test_nor_does_keeping_the_rows_on_disk(name):
    machine = type("Machine", (Machine,), {"name": name, "is_on_disk": True})
    run_state_machine_as_test(machine, settings=settings(max_examples=8, stateful_step_count=25))
