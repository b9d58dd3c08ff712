"""Tells how a long call is getting on: in the log, and on a line of the terminal. No result depends on it."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

QUIET_SECONDS = 2.0  # a shorter call says nothing
DRAW_SECONDS = 0.25
LOG_SECONDS = 5.0

_logger = logging.getLogger("evermeans")
_displays: list[Callable[[str], object]] = []  # the last one gets the news, in place of the log and the terminal


class _Line:
    """This is a line on standard error that each text overwrites. It is drawn only on a terminal."""

    def __init__(self) -> None:
        self._width = 0  # of the text that shows

    def draw(self, text: str) -> None:
        with suppress(AttributeError, OSError, ValueError):  # standard error may be None, broken or closed
            if sys.stderr.isatty() and _logger.isEnabledFor(logging.WARNING):
                columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                self._write(text[: columns - 1])  # a line that wraps could not be erased
                _logger.addFilter(self._make_way)

    def erase(self) -> None:
        if self._width:
            with suppress(AttributeError, OSError, ValueError):
                self._write("")

    def close(self) -> None:
        _logger.removeFilter(self._make_way)
        self.erase()

    def _make_way(self, _record: logging.LogRecord) -> bool:
        """Erase the line before a message is logged, which may go to the same terminal."""
        self.erase()
        return True

    def _write(self, text: str) -> None:
        padded = text.ljust(self._width)
        self._width = len(text)
        sys.stderr.write(f"\r{padded}\r")
        sys.stderr.flush()


class _Call:
    """This is how far one call has got."""

    def __init__(self) -> None:
        self.step = "reading the rows"
        self.passes = 0
        self.line: _Line | None = None
        self._began = monotonic()
        self._draw_at = self._began + QUIET_SECONDS
        self._log_at = self._began + LOG_SECONDS

    def tell_if_due(self) -> None:
        if (now := monotonic()) < self._draw_at:
            return
        self._draw_at = now + DRAW_SECONDS
        passes = f"{self.passes:,} {'pass' if self.passes == 1 else 'passes'}"
        news = f"{self.step}: {passes} and {now - self._began:,.0f} s so far"
        for display in _displays[-1:]:
            display(news)
            return
        if now >= self._log_at:
            self._log_at = now + LOG_SECONDS
            _logger.info(news)
        self.line = self.line or _Line()
        self.line.draw(f"evermeans: {news}")


class _Thread(threading.local):
    """This holds the call that a thread is in, if any."""

    call: _Call | None = None


_thread = _Thread()


def start() -> None:
    """Begin to follow a call in this thread."""
    _thread.call = _Call()


def stop() -> None:
    """Stop following this thread's call, and erase its line."""
    call = _thread.call
    _thread.call = None
    if call and call.line:
        call.line.close()


def begin_step(step: str) -> None:
    """Note what this thread's call does from now on, in words for the user."""
    if call := _thread.call:
        call.step = step


def beat(passes: int = 0) -> None:
    """Note that this thread's call has made that many more passes, and tell its progress if that is due."""
    if call := _thread.call:
        call.passes += passes
        call.tell_if_due()


@contextmanager
def shown_by(display: Callable[[str], object]) -> Iterator[None]:
    """Hand all calls' progress to that function during the block, and neither log it nor draw it."""
    _displays.append(display)
    try:
        yield
    finally:
        _displays.remove(display)
