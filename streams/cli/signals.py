"""Handles Ctrl-C and SIGTERM: the command stops in good order, then dies by the signal so that its caller stops too."""

import atexit
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_caught: list[int] = []


def stop_on_signals() -> None:
    """Make each signal an exception, so that outputs are closed or cleared away."""

    def stop(number: int, _frame: object) -> None:
        _caught.append(number)
        raise_if_caught()

    _caught.clear()
    _install(stop)
    atexit.register(_die_if_caught)  # before Ray and others register theirs, so that it runs after them


def is_caught() -> bool:
    """Tell whether a signal has come."""
    return bool(_caught)


def raise_if_caught() -> None:
    """Stop the command if a signal has come."""
    if _caught:
        raise SystemExit(128 + _caught[0])


def is_repeated() -> bool:
    """Tell whether a second signal has come."""
    return len(_caught) > 1


@contextmanager
def signals_deferred(on_first: Callable[[], None]) -> Iterator[None]:
    """Note a first signal and call `on_first`, but leave it to the block to stop. A second signal stops at once."""

    def defer(number: int, _frame: object) -> None:
        _caught.append(number)
        if is_repeated():
            raise_if_caught()
        on_first()

    with _handled_by(defer):
        yield


@contextmanager
def signals_held() -> Iterator[None]:
    """Pass a first signal on only when the block ends, so that no row is half written. A second stops at once."""
    held: list[int] = []

    def hold(number: int, _frame: object) -> None:
        held.append(number)
        if len(held) + len(_caught) > 1:
            raise SystemExit(128 + number)

    try:
        with _handled_by(hold):
            yield
    finally:
        for number in held:
            signal.raise_signal(number)


def _install(handler: Callable[[int, object], None]) -> dict[signal.Signals, Any]:
    """Give the stopping signals this handler, and return the ones that they had."""
    return {number: signal.signal(number, handler) for number in STOPPING_SIGNALS}


@contextmanager
def _handled_by(handler: Callable[[int, object], None]) -> Iterator[None]:
    earlier = _install(handler)
    try:
        yield
    finally:
        for number, earlier_handler in earlier.items():
            signal.signal(number, earlier_handler)


def _die_if_caught() -> None:
    """Die by the signal, as a shell takes status 130 to mean that Ctrl-C was dealt with, and goes on with its loop."""
    if _caught and os.name == "posix":
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        signal.signal(_caught[0], signal.SIG_DFL)
        signal.raise_signal(_caught[0])
