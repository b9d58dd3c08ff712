"""Whatever happens to a folder of logs, each row is learnt once, or the run is refused by name."""

import gzip
import itertools
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from evermeans import StateError, load
from evermeans.state.folder import StateFolder
from evermeans.streams.resume.autosave import Checkpoints

EXAMPLES = int(os.environ.get("EVERMEANS_LEDGER_EXAMPLES", 40))
FIRST_ROW = 500_000  # which every log may start with
ANY = st.integers(0, 1000)


@dataclass
class Log:
    """`numbers` has one for each row, and `unwritten` is how many bytes of the last line have yet to come."""

    path: Path
    numbers: list[int]
    unwritten: int = 0
    damage: bytes | None = None  # what the file holds until it is restored

    @property
    def text(self):
        whole = "x\n" + "".join(f"{number}\n" for number in self.numbers)
        return whole[: len(whole) - self.unwritten].encode()

    def write(self):
        data = self.text if self.damage is None else self.damage
        self.path.write_bytes(gzip.compress(data) if self.path.suffix == ".gz" else data)


class Logs(RuleBasedStateMachine):
    def __init__(self, run, monkeypatch):
        super().__init__()
        self.run, self.monkeypatch = run, monkeypatch
        self.home = Path(tempfile.mkdtemp(dir="."))
        self.counter = itertools.count(100_000)
        self.logs = []  # the live one last
        self.is_settled = False  # whether all that has been written has been learnt

    @initialize(rows=st.integers(4, 40))
    def start(self, rows):
        (self.home / "logs").mkdir(), (self.home / "archive").mkdir()
        self.begin_log(rows, starts_alike=True)

    def begin_log(self, rows, starts_alike):
        numbers = [FIRST_ROW] * starts_alike + list(itertools.islice(self.counter, rows))
        self.logs.append(Log(self.home / "logs" / "log", numbers))
        self.logs[-1].write()
        self.is_settled = False

    @precondition(lambda self: self.logs[-1].damage is None)
    @rule(rows=st.sampled_from([1, 2, 30, 1100]), unwritten=st.sampled_from([0, 0, 1, 2, 5]))
    def append(self, rows, unwritten):
        live = self.logs[-1]
        live.numbers += itertools.islice(self.counter, rows)
        live.unwritten = unwritten
        live.write()
        self.is_settled = False

    @rule(rows=st.integers(4, 40), starts_alike=st.booleans())
    def rotate(self, rows, starts_alike):
        self.logs[-1].unwritten, self.is_settled = 0, False
        self.logs[-1].write()
        for age, log in zip(range(len(self.logs), 0, -1), self.logs, strict=True):
            if log.path.parent.name == "logs":
                log.path = log.path.rename(log.path.with_name(f"log.{age}"))
        self.begin_log(rows, starts_alike)

    @precondition(lambda self: len(self.logs) > 1)
    @rule(which=ANY, suffix=st.sampled_from(["", ".gz"]))
    def archive(self, which, suffix):
        log = self.logs[which % (len(self.logs) - 1)]
        log.path.unlink()
        log.path = self.home / "archive" / f"{next(self.counter)}{suffix}"
        log.write()

    @rule()
    def move(self):
        self.home = self.home.rename(f"moved-{next(self.counter)}")
        for log in self.logs:
            log.path = self.home / log.path.parent.name / log.path.name

    @precondition(lambda self: self.is_settled)
    @rule(which=ANY, thousandths=ANY)
    def cut(self, which, thousandths):
        log = self.logs[which % len(self.logs)]
        least = len("x\n") + 3 * len(f"{FIRST_ROW}\n")  # fewer rows could be any log's
        log.damage = log.text[: max(len(log.text) * thousandths // 1000, least)]
        log.write()

    @precondition(lambda self: self.is_settled)
    @rule(which=ANY, where=ANY, replacement=st.sampled_from([[], [b"7\n"], [b"7\n", b"8\n"]]))
    def edit(self, which, where, replacement):
        log = self.logs[which % len(self.logs)]
        lines = log.text.splitlines(keepends=True)
        if len(lines) > 12:  # with fewer, the rows on either side of the edit could be the same by chance
            line = 1 + (len(lines) - 3) * where // 1000
            log.damage = b"".join([*lines[:line], *replacement, *lines[line + 1 :]])
            log.write()

    @precondition(lambda self: any(log.damage for log in self.logs))
    @rule()
    def restore(self):
        for log in self.logs:
            log.damage = None
            log.write()

    @rule(checkpoints=st.integers(0, 4), is_reversed=st.booleans())
    def kill(self, checkpoints, is_reversed):
        """Nothing reaches the disk after that many checkpoints."""
        left, publish = itertools.count(checkpoints, -1), StateFolder.publish

        def publish_until_killed(*arguments):
            if next(left) <= 0:
                raise StateError("killed")
            publish(*arguments)

        with self.monkeypatch.context() as patch:
            patch.setattr(StateFolder, "publish", publish_until_killed)
            patch.setattr(Checkpoints, "save_if_due", Checkpoints.save)
            self.fit(is_reversed, "--batch-rows 16")

    @rule(is_reversed=st.booleans())
    def learn(self, is_reversed):
        done = self.fit(is_reversed)
        if done.status:
            damaged = [re.escape(str(log.path)) for log in self.logs if log.damage]
            assert damaged
            assert re.search(rf"({'|'.join(damaged)})(, line \d+: .* from what was|: it starts like)", done.messages)
        else:
            self.is_settled = True
            assert self.learnt() == sorted(int(line) for log in self.logs for line in log.text.split()[1:])

    def teardown(self):
        if self.logs:
            self.restore()
            self.learn(is_reversed=False)
        shutil.rmtree(self.home)

    def fit(self, is_reversed, options=""):
        paths = " ".join(str(log.path) for log in self.logs[:: -1 if is_reversed else 1])
        return self.run(f"fit -k 1 {paths} --state {self.home}/state {options}")

    def learnt(self):
        with load(self.home / "state")._model.in_step() as (_, shard):
            return sorted(np.concatenate([block.points[:, 0] for block in shard.export().blocks]).tolist())


@pytest.mark.slow
def test_each_row_is_learnt_once_or_the_run_is_refused_by_name(run, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    run_state_machine_as_test(
        lambda: Logs(run, monkeypatch), settings=settings(max_examples=EXAMPLES, stateful_step_count=20)
    )
