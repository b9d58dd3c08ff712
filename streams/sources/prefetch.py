"""Runs an iterator ahead of its consumer, in a thread, through a bounded queue."""

import queue
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

POLL_SECONDS = 0.05


class Stopped(Exception):
    """This is raised in a stage when the consumer at the end of the pipeline has gone."""


@dataclass
class Finish:
    """This carries a request to read no more from pipes, from a signal handler to the reading threads."""

    is_possible: bool = False
    is_asked: bool = False
    has_cut: bool = False  # whether it has ended one


@dataclass
class Pipeline:
    """A pipeline holds what the stages of one reading share."""

    waited: float = 0.0  # seconds that pipes have kept the reader waiting
    arrived: float | None = None  # that clock when the first bytes since the last stamp came in
    finish: Finish = field(default_factory=Finish)
    stopped: threading.Event = field(default_factory=threading.Event)

    def stamp(self) -> float:
        """Return when, by `waited`, the rows that have just been read began to arrive."""
        arrived, self.arrived = self.arrived, None
        return self.waited if arrived is None else arrived


class Prefetch[Item]:
    """This runs an iterator in a thread of its own, at most `depth` items ahead of `poll`."""

    def __init__(self, items: Iterable[Item], depth: int, pipeline: Pipeline) -> None:
        self._queue: queue.Queue[Item | BaseException] = queue.Queue(depth)
        self._stopped = pipeline.stopped
        self.ended = False
        # A daemon, since it may be blocked for ever on a pipe that nobody writes to.
        self.thread = threading.Thread(target=self._produce, args=[items], name="evermeans-reader", daemon=True)
        self.thread.start()

    def poll(self) -> Item | None:
        """Return the next item, or None if it is slow to come. None also marks the end, which sets `ended`."""
        if self._stopped.is_set():
            raise Stopped
        try:
            item = self._queue.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return None
        if not isinstance(item, BaseException):
            return item
        self.ended = True
        if isinstance(item, StopIteration):
            return None
        raise item

    def _produce(self, items: Iterable[Item]) -> None:
        with suppress(Stopped):
            try:
                for item in items:
                    self._put(item)
                self._put(StopIteration())
            except BaseException as error:
                self._put(error)

    def _put(self, item: Item | BaseException) -> None:
        while not self._stopped.is_set():
            with suppress(queue.Full):
                return self._queue.put(item, timeout=POLL_SECONDS)
        raise Stopped
