"""A child that is forked while other threads learn, save or compile."""

import copy
import multiprocessing
import os
import pickle
import re
import sys
import threading
import time
from contextlib import contextmanager

import numba
import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

from evermeans import NGAC, ShardError, StateError, StreamingKMeans, load
from evermeans.estimators import forking
from evermeans.state.folder import StateFolder

from support.midway import as_table, halfway_through
from support.pretend_ray import pretend_ray
from support.samples import assert_fixed_point, fingerprint, mixture

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
POINTS = mixture(6000, 3, 4, 2)


def in_child(action):
    child = multiprocessing.get_context("fork").Process(target=action)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def outcome_of(model, folder):
    """Return what a model gives when it is listed, pickled, taught and saved."""
    seen = fingerprint(model), fingerprint(pickle.loads(pickle.dumps(model)))
    model.partial_fit(POINTS[:50]).save(folder)
    return seen, fingerprint(load(folder))


@contextmanager
def in_thread(action):
    thread = threading.Thread(target=action)
    thread.start()
    yield
    thread.join()


@pytest.mark.parametrize("kind", [StreamingKMeans, NGAC])
def test_an_increment_that_waits_for_the_forking_thread_is_not_in_the_child(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(forking, "PATIENCE_SECONDS", 0.01)
    model = copy.deepcopy(kind(4).partial_fit(POINTS[:3000]))
    expected = outcome_of(copy.deepcopy(model), tmp_path / "twin")

    def check():
        assert outcome_of(model, tmp_path / "child") == expected

    with halfway_through(model, as_table(POINTS[3000:])):
        in_child(check)
    assert model.n_samples_seen_ == 6000


@pytest.mark.parametrize("step", ["move", "scatters", "changed", "commit"])
def test_the_child_sees_a_whole_increment_wherever_the_learning_thread_was(tmp_path, monkeypatch, step):
    monkeypatch.setattr(forking, "PATIENCE_SECONDS", 0.01)
    model = StreamingKMeans(4).partial_fit(POINTS[:3000])
    whole = copy.deepcopy(model)
    if step == "commit":  # which comes after the snapshot is published
        whole.partial_fit(POINTS[3000:])
    expected = outcome_of(whole, tmp_path / "twin")
    has_stopped, may_go_on = threading.Event(), threading.Event()

    def stop_at_step(frame, event, _argument):
        if event == "call" and frame.f_code.co_name == step:
            has_stopped.set()
            may_go_on.wait(120)

    def learn():
        sys.setprofile(stop_at_step)
        model.partial_fit(POINTS[3000:])

    def check():
        assert outcome_of(model, tmp_path / "child") == expected

    with in_thread(learn):
        assert has_stopped.wait(60)
        in_child(check)
        may_go_on.set()
    assert_fixed_point(model, POINTS)


def test_a_fork_waits_for_an_increment_that_ends_soon_and_the_parent_goes_on(monkeypatch):
    monkeypatch.setattr(forking, "PATIENCE_SECONDS", 60)
    model = StreamingKMeans(4).partial_fit(POINTS[:3000])
    with halfway_through(model, as_table(POINTS[3000:5000])) as (go_on, _):
        threading.Timer(0.05, go_on).start()
        in_child(lambda: assert_fixed_point(model, POINTS[:5000]))
    with halfway_through(model, as_table(POINTS[5000:])):
        assert model.n_samples_seen_ == 5000
    assert_fixed_point(model, POINTS)


def test_a_model_on_ray_only_predicts_in_the_child_and_says_so(monkeypatch):
    pretend_ray(monkeypatch)
    model = StreamingKMeans(4, shards=2).fit(POINTS)

    def check():
        np.testing.assert_array_equal(model.predict(POINTS), model.labels_)
        for call in model.assignments, lambda: model.partial_fit(POINTS), lambda: pickle.dumps(model):
            with pytest.raises(ShardError) as raised:
                call()
            # On the message alone, since `match` would also read the notes that pickle adds.
            assert re.search(r"forked from.*without shards\.$", str(raised.value))

    in_child(check)


def test_a_child_can_compile_though_another_thread_was_compiling():
    has_begun = threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            has_begun.set()
            time.sleep(0.1)

    with in_thread(compile_slowly):
        has_begun.wait()
        in_child(lambda: np.testing.assert_equal(numba.njit(lambda x: x + 1)(1), 2))


def test_a_child_does_not_keep_a_state_locked_after_its_parent_has_died(tmp_path):
    model = StreamingKMeans(4).fit(POINTS)
    started, ended = os.pipe(), os.pipe()

    def die_and_leave_a_child():
        with StateFolder(tmp_path).locked():
            if os.fork():
                os.read(started[0], 1)
            else:
                os.write(started[1], b".")
                os.read(ended[0], 1)
            os._exit(0)

    try:
        if not (parent := os.fork()):
            die_and_leave_a_child()
        os.waitpid(parent, 0)
        model.save(tmp_path)
    finally:
        os.write(ended[1], b".")
        for descriptor in *started, *ended:
            os.close(descriptor)
    assert load(tmp_path).n_rows_ == 6000


def test_a_child_leaves_its_parents_lock_in_place(tmp_path):
    model = StreamingKMeans(4).fit(POINTS)

    def be_refused():
        with pytest.raises(StateError, match="another process is writing"):
            model.save(tmp_path)

    with StateFolder(tmp_path).locked():
        in_child(be_refused)
        be_refused()
