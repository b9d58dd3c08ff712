"""When memory runs out, a call either takes its increment and returns, or raises MemoryError and does not."""

import copy
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from evermeans import NGAC, InputError, StreamingKMeans
from evermeans.kernels.runtime import threads
from evermeans.kernels.runtime.arrays import WeightedPoints
from evermeans.kernels.sums.moments import Moments
from evermeans.shard import growable
from evermeans.shard.labelling import Labelling
from evermeans.shard.local import LocalShard

from support import naive
from support.pretend_ray import pretend_ray
from support.samples import fingerprint, mixture

FIRST = mixture(300, 2, 3, 2)
SECOND = mixture(200, 2, 2, 9, 1) * np.float64(1.1)
# After the commit these modules only return, which allocates nothing, but for these functions of theirs.
RETURNING = {
    "evermeans.out_of_memory",
    *(f"evermeans.estimators.{name}" for name in ("base", "kmeans", "kmeans_model", "model")),
}
FALLIBLE = {"_catch_up", "_recovering"}
TOOL = 4  # an id that `sys.monitoring` reserves for nobody


def keyed(points, first_key=0):
    return pa.table({"id": np.arange(len(points)) + first_key, "x": points[:, 0], "y": points[:, 1]})


def teach(model):
    return model.partial_fit(keyed(SECOND, 250) if getattr(model, "key", None) else SECOND)


CALLS = {
    "partial_fit": (lambda: StreamingKMeans(3).fit(FIRST), teach),
    "fold": (lambda: StreamingKMeans(3, memory=12_000, scale=True).partial_fit(FIRST), teach),
    "expire": (lambda: StreamingKMeans(3, half_life=4, window=90, outliers=0.05).fit(FIRST), teach),
    "replace": (lambda: StreamingKMeans(3, key="id").fit(keyed(FIRST)), teach),
    "remove": (lambda: StreamingKMeans(3, key="id").fit(keyed(FIRST)), lambda model: model.remove(range(200))),
    "merge": (lambda: StreamingKMeans(3).fit(FIRST), lambda model: model.merge(StreamingKMeans(1).fit(SECOND))),
    "fit": (lambda: StreamingKMeans(3).fit(FIRST), lambda model: model.fit(SECOND)),
    "NGAC": (lambda: NGAC(3).fit(FIRST), teach),
}


def fallible_line(frame, model, before):
    """The frame's line, with whether that is after the commit, or None if it allocates nothing."""
    is_committed = model._model.snapshot is not before
    module = frame.f_globals.get("__name__", "")
    only_returns = is_committed and module in RETURNING and frame.f_code.co_name not in FALLIBLE
    return (frame.f_code, frame.f_lineno, is_committed) if module.startswith("evermeans") and not only_returns else None


def lines_of(call, model):
    lines, before = {}, model._snapshot

    def trace(frame, event, _argument):
        if event == "line" and (line := fallible_line(frame, model, before)):
            lines[line] = None
        return trace

    sys.settrace(trace)
    try:
        call(model)
    finally:
        sys.settrace(None)
    return list(lines)


def run_short(call, model, failing_line, stays_short):
    """Make the first allocation of one line fail and, if memory stays short, those of every function called later."""
    before, monitoring = model._snapshot, sys.monitoring

    def on_line(code, _number):  # only the failing function is watched until then, since tracing all is slow
        if fallible_line(frame := sys._getframe(1), model, before) == failing_line:
            monitoring.set_local_events(TOOL, code, 0)
            if stays_short:
                while frame := frame.f_back:
                    if frame.f_globals["__name__"].startswith("evermeans"):
                        frame.f_trace = fail
                sys.setprofile(trace_again)
            raise MemoryError

    def fail(frame, event, _argument):
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR  # closing one allocates nothing
        if event == "line" and not is_generator and fallible_line(frame, model, before):
            raise MemoryError
        return fail if frame.f_globals.get("__name__", "").startswith("evermeans") else None

    def trace_again(frame, event, _argument):  # Python stops tracing when the tracer raises
        if event == "call":
            sys.settrace(fail)

    monitoring.use_tool_id(TOOL, "a lack of memory")
    monitoring.register_callback(TOOL, monitoring.events.LINE, on_line)
    monitoring.set_local_events(TOOL, failing_line[0], monitoring.events.LINE)
    try:
        # In a generator, which has its own error in hand: failing a handler's last line would leave ours set for good.
        next(call(model) for _ in range(1))
    finally:
        sys.setprofile(None)
        sys.settrace(None)
        monitoring.set_local_events(TOOL, failing_line[0], 0)
        monitoring.free_tool_id(TOOL)


@pytest.fixture(scope="module")
def lines_tried():
    return set()


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_an_allocation_may_fail_on_any_line(monkeypatch, lines_tried, name):
    """Before the commit, a line that an earlier case has tried is not tried again, to keep this quick."""
    monkeypatch.setattr(growable, "LEAST_MAPPED", 1024)
    make, call = CALLS[name]
    start = make()
    untouched, changed = copy.deepcopy(start), call(copy.deepcopy(start))
    expected = {
        is_taken: (fingerprint(model), fingerprint(teach(model)))
        for is_taken, model in ((False, untouched), (True, changed))
    }
    lines = lines_of(call, copy.deepcopy(start))
    assert len(lines) > 100

    failures, chosen = 0, [line for line in lines if line not in lines_tried or line[2]]
    for turn, line in enumerate(chosen):
        lines_tried.add(line)
        model, is_taken = copy.deepcopy(start), True
        try:
            run_short(call, model, line, stays_short=turn % 2)
        except MemoryError:
            is_taken = False
            failures += 1
        assert (fingerprint(model), fingerprint(teach(model))) == expected[is_taken], line
        assert is_taken or not line[2], line
    assert failures >= 0.8 * sum(not is_committed for *_, is_committed in chosen)
    assert sys.exception() is None


@pytest.mark.parametrize("lack", [pa.ArrowMemoryError("malloc of size 64 failed"), MemoryError(), OSError(12, "No")])
def test_the_error_names_memory_whichever_library_ran_out(lack):
    class Starved:
        def __arrow_c_stream__(self, requested_schema=None):
            raise lack

    with pytest.raises(MemoryError, match=r"out of memory.*The model is as it was"):
        StreamingKMeans(3).partial_fit(Starved())


def test_a_bad_row_is_still_a_bad_row_to_a_caller_that_is_handling_a_lack_of_memory():
    try:
        raise MemoryError
    except MemoryError:
        with pytest.raises(InputError, match="finite"):
            StreamingKMeans(3).partial_fit([[np.inf]])


def test_work_goes_on_without_a_thread_that_dies_before_its_first_call(monkeypatch):
    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(threads, "start_new_thread", lambda _function, _arguments: 0)
    monkeypatch.setattr(threads, "MOST_START_SECONDS", 0.01)
    assert threads.run_chunks(lambda part: part.start, 192, 1e4, 3) == [0, 64, 128]


def run_out(*_arguments):
    raise MemoryError


def test_a_sweep_that_ran_out_can_be_run_again(monkeypatch):
    shard, centers = LocalShard.around(WeightedPoints(FIRST, np.ones(len(FIRST))), 1), FIRST[:3].astype(np.float64)
    with monkeypatch.context() as patch:
        patch.setattr(Moments, "move", run_out)
        with pytest.raises(MemoryError):
            shard.sweep(centers)

    shard.sweep(centers)

    np.testing.assert_array_equal(shard.moments.means()[0], np.bincount(naive.nearest(FIRST, centers)))


def test_an_actor_without_the_memory_to_commit_does_so_before_its_next_request(monkeypatch):
    pretend_ray(monkeypatch)
    first, second, third = np.split(mixture(12_000, 2, 3, 1), [10_000, 11_000])
    model, untroubled = (StreamingKMeans(3, shards=2).partial_fit(first) for _ in range(2))

    with monkeypatch.context() as patch:
        patch.setattr(Labelling, "commit", run_out)
        model.partial_fit(second)

    assert fingerprint(model.partial_fit(third)) == fingerprint(untroubled.partial_fit(second).partial_fit(third))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_under_a_real_limit_an_error_means_that_the_increment_was_not_taken():
    done = subprocess.run(
        [sys.executable, "-m", "support.starved"], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
