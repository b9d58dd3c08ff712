"""Keeps models usable in a child process that is forked while another thread holds their lock."""

import os
import threading
import time
import weakref
from typing import Protocol

PATIENCE_SECONDS = 1.0  # for all models together


class Lockable(Protocol):
    """This is a model, as far as forking is concerned: anything that has a lock."""

    lock: threading.RLock


class _Forker(threading.local):
    """This is the state of one thread, since several may fork at once."""

    def __init__(self) -> None:
        self.held: list[threading.RLock] = []


_models: set[weakref.ref[Lockable]] = set()  # not a WeakSet, which cannot be listed while another thread adds to it
_forker = _Forker()


def renew_lock_after_fork(model: Lockable) -> None:
    """Give this model a free lock in every child process that is forked while it lives."""
    _models.add(weakref.ref(model, _models.discard))


def _live_models() -> list[Lockable]:
    return [model for reference in _models.copy() if (model := reference()) is not None]


def _wait_for_increments() -> None:
    """Fork between increments if possible, when no learning thread is inside an import or holds a library's lock.

    The wait is limited, since an increment may be reading a stream that the forking thread feeds. The child then
    finds the model as Ctrl-C would leave it, and rolls that increment back.
    """
    deadline = time.monotonic() + PATIENCE_SECONDS
    for model in _live_models():
        if model.lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            _forker.held.append(model.lock)


def _release_locks() -> None:
    while _forker.held:
        _forker.held.pop().release()


def _renew_locks() -> None:
    _forker.held.clear()
    for model in _live_models():
        model.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_increments, after_in_parent=_release_locks, after_in_child=_renew_locks)
