"""Defines the Ray actors that hold a model's points, and the messages between them and the driver."""

import os
import pickle
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evermeans.data.block import Block
from evermeans.distributed.session import connect
from evermeans.errors import ShardError
from evermeans.kernels.runtime.threads import available_threads
from evermeans.shard.store import PointStore


class Request(NamedTuple):
    """A request has an actor run `step(actor, *arguments)`.

    References travel beside it, and what they name becomes the actor's `objects`.
    """

    step: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    objects: Sequence[Any] = ()


class ShardActor:
    """An actor holds one store, and runs the driver's requests on it."""

    store: PointStore

    def __init__(self, place: int, places: int) -> None:
        self.place, self.places = place, places
        self.threads = 1
        self.objects: Sequence[Any] = ()  # that came with this request
        self.shared: Sequence[Any] = ()  # that go back with its reply
        self.parked: list[Block] = []  # checked, and not yet stored
        self._orders: deque[bytes] = deque()  # messages that it was told, and has not yet had the memory to obey

    def run(self, message: bytes, objects: list[Any], threads: int) -> tuple[bytes, Sequence[Any]]:
        """Run a request, and return its reply. Errors go back as values, since Ray would wrap them in its own."""
        import ray

        self.threads = min(threads, available_threads())
        try:
            self._follow_orders()
            self.objects = ray.get(objects)
            return _packed((self._step(message), None)), self.shared
        except Exception as error:
            return _packed((None, error)), ()
        finally:
            self.objects = self.shared = ()

    def obey(self, message: bytes) -> tuple[bytes, Sequence[Any]]:
        """Run a request that nobody waits for. Without the memory for it, it is run before the next one."""
        try:
            self._orders.append(message)
            with suppress(MemoryError):
                self._follow_orders()
        except Exception as error:
            return _packed((None, error)), ()
        return _packed((None, None)), ()

    def _follow_orders(self) -> None:
        while self._orders:
            self._step(self._orders[0])
            self._orders.popleft()

    def _step(self, message: bytes) -> Any:
        step, arguments = pickle.loads(message)
        return step(self, *arguments)


@dataclass
class Traffic:
    """This counts what passes between the driver and all the actors, but for a Dataset's own blocks."""

    round_trips: int = 0
    bytes: int = 0


@dataclass
class ActorPool:
    """A pool is one model's actors, which end when it is let go.

    One that dies is never restarted, so no row can go missing unnoticed.
    """

    size: int
    threads: int | None  # for each actor; None shares out each node's cores
    traffic: Traffic = field(default_factory=Traffic)
    loss: str = ""  # what happened, once an actor's points can no longer be relied on
    shared: list[Sequence[Any]] = field(default_factory=list)  # by each actor in its last reply

    def __post_init__(self) -> None:
        self.ray = connect()
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        # They reserve no core, since Ray Data needs those while they wait. Ray would place such actors at random.
        actor_class = self.ray.remote(num_cpus=0, enable_task_events=False)(ShardActor)
        cores = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in self.ray.nodes() if node["Alive"]}
        nodes = sorted(filter(cores.get, cores) if any(cores.values()) else cores, key=lambda node: -cores[node])
        hosts = [nodes[place % len(nodes)] for place in range(self.size)]
        pinned = [
            actor_class.options(scheduling_strategy=NodeAffinitySchedulingStrategy(host, soft=False)) for host in hosts
        ]
        self.actors = [actor.remote(place, self.size) for place, actor in enumerate(pinned)]
        self._fair_threads = [max(cores[host] // hosts.count(host), 1) for host in hosts]
        self._unheard: list[Any] = []
        self._session = self._current_session()
        self._process = os.getpid()

    def check_process(self) -> None:
        """Refuse a forked child, which has no line to Ray of its own and would change its parent's rows."""
        if os.getpid() != self._process:
            raise ShardError(
                "the shards belong to the process that this one was forked from, so here the model only predicts. "
                "Save it there, and load it here without shards."
            )

    def ask(self, requests: Sequence[Request]) -> list[Any]:
        """Send each actor its own request, and return their results."""
        calls = self._send(requests)
        self.traffic.round_trips += 1
        self._hear_back()
        replies = self._replies(calls)
        for _, error in replies:
            if error:
                raise error
        return [result for result, _ in replies]

    def tell(self, request: Request) -> None:
        """Send all the actors a request that is safe to run again, with no wait. If it fails, the next `ask` does."""
        with suppress(ShardError):
            self._check_reachable()
            message = _packed((request.step, request.arguments))
            self._unheard += [actor.obey.remote(message) for actor in self.actors]
            self.traffic.bytes += self.size * len(message)

    def _send(self, requests: Sequence[Request]) -> list[Any]:
        self._check_reachable()
        calls = []
        for actor, fair, (step, arguments, objects) in zip(self.actors, self._fair_threads, requests, strict=True):
            calls.append(actor.run.remote(message := _packed((step, arguments)), list(objects), self.threads or fair))
            self.traffic.bytes += len(message)
        return calls

    def _check_reachable(self) -> None:
        self.check_process()
        if self._current_session() != self._session:  # where a call would start Ray again, with its own defaults
            self.loss = "Ray was shut down, and the shards' actors with it"
        if self.loss:
            raise ShardError(self.loss)

    def _current_session(self) -> tuple[str, str] | None:
        context = self.ray.is_initialized() and self.ray.get_runtime_context()
        return (context.get_node_id(), context.get_job_id()) if context else None

    def _hear_back(self) -> None:
        for _, error in self._replies(self._unheard):
            self.loss = self.loss or (f"a shard failed between increments ({error!r})" if error else "")
        self._unheard = []
        if self.loss:
            raise ShardError(self.loss)

    def _replies(self, calls: list[Any]) -> list[tuple[Any, Exception | None]]:
        try:
            replies = self.ray.get(calls)
        except self.ray.exceptions.RayError as error:
            self.loss = f"a shard's actor was lost ({' '.join(str(error).strip().splitlines()[-1].split())[:300]})"
            raise ShardError(self.loss) from error
        self.shared = [objects for _, objects in replies]
        self.traffic.bytes += sum(len(message) for message, _ in replies)
        return [pickle.loads(message) for message, _ in replies]


def _packed(value: object) -> bytes:
    """Pickle a value. Ray's own format would make every array read-only, and Numba would compile again for those."""
    return pickle.dumps(value, protocol=5)
