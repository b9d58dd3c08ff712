"""Runs the command in a process of its own, and waits for what it does."""

import subprocess
import sys
import time

from evermeans.state.folder import StateFolder

COMMAND = [sys.executable, "-m", "evermeans"]


def piped(arguments, data):
    return subprocess.run([*COMMAND, *arguments.split()], input=data.encode(), capture_output=True, timeout=120)


def wait_for(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def has_checkpoint(folder="state"):
    return "model" in (StateFolder(folder).manifest() or {})
