import io
import logging
import signal
import sys
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from evermeans import heartbeat
from evermeans.streams.cli import signals
from evermeans.streams.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")


@dataclass
class Outcome:
    status: int
    output: bytes
    messages: str

    @property
    def lines(self):
        return self.output.decode().splitlines()


@pytest.fixture(autouse=True, scope="session")
def _no_call_is_long():
    """So that what a test sees does not depend on how long a call takes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(heartbeat, "monotonic", lambda: 0.0)
        yield


@pytest.fixture
def small_limits(monkeypatch):
    from support.small_limits import lower_limits  # once its asserts are rewritten

    lower_limits(monkeypatch.setattr)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder. `files` are written there first."""
    monkeypatch.chdir(tmp_path)

    def run_command(arguments, files=None):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        logger, output, messages = (logging.getLogger("evermeans"), io.TextIOWrapper(io.BytesIO()), io.StringIO())
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:  # noqa: PT012
            patch.setattr(sys, "argv", ["evermeans", *(arguments.split() if isinstance(arguments, str) else arguments)])
            patch.setattr(sys, "stdout", output)
            patch.setattr(sys, "stderr", messages)
            patch.setattr(logger, "handlers", [])
            patch.setattr(signals, "_caught", [])  # or pytest would die by the signal when it exits
            main()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        output.flush()
        return Outcome(ended.value.code, output.buffer.getvalue(), messages.getvalue())

    return run_command
