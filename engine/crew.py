"""The Ray actors that hold a model's points, and the messages between them and the driver."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evermeans.block import Block
from evermeans.errors import ShardError
from evermeans.kernels.threads import available_threads
from evermeans.local_shard import LocalShard
from evermeans.ray_session import connect


class Request(NamedTuple):
    """`step(keeper, *arguments)`. References travel beside it, and what they name becomes the keeper's `objects`."""

    step: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    objects: Sequence[Any] = ()


class Keeper:
    """What one actor holds."""

    shard: LocalShard

    def __init__(self, place: int, places: int) -> None:
        self.place, self.places, self.threads = place, places, 1
        self.objects: Sequence[Any] = ()  # that came with this request
        self.shared: Sequence[Any] = ()  # that go back with its reply
        self.parked: list[Block] = []  # checked, and not yet stored

    def run(self, message: bytes, objects: list[Any], threads: int) -> tuple[bytes, Sequence[Any]]:
        """Errors go back as values, since Ray would wrap them in its own."""
        import ray

        self.threads = min(threads, available_threads())
        try:
            self.objects = ray.get(objects)
            step, arguments = pickle.loads(message)
            return _packed((step(self, *arguments), None)), self.shared
        except Exception as error:
            return _packed((None, error)), ()
        finally:
            self.objects = self.shared = ()


@dataclass
class Traffic:
    """Between the driver and all the actors. A Dataset's own blocks are not counted."""

    round_trips: int = 0
    bytes: int = 0


@dataclass
class Crew:
    """Its actors end when it is let go. One that dies is never restarted, so no row can go missing unnoticed."""

    size: int
    threads: int | None  # for each actor; None shares out each node's cores
    traffic: Traffic = field(default_factory=Traffic)
    loss: str = ""  # what happened, once an actor's points can no longer be relied on
    shared: list[Sequence[Any]] = field(default_factory=list)  # by each actor in its last reply

    def __post_init__(self) -> None:
        self.ray = connect()
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        # They reserve no core, since Ray Data needs those while they wait. Ray would place such actors at random.
        keeper = self.ray.remote(num_cpus=0, enable_task_events=False)(Keeper)
        cores = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in self.ray.nodes() if node["Alive"]}
        nodes = sorted(filter(cores.get, cores) if any(cores.values()) else cores, key=lambda node: -cores[node])
        homes = [nodes[place % len(nodes)] for place in range(self.size)]
        pinned = [
            keeper.options(scheduling_strategy=NodeAffinitySchedulingStrategy(home, soft=False)) for home in homes
        ]
        self.actors = [actor.remote(place, self.size) for place, actor in enumerate(pinned)]
        self._fair_threads = [max(cores[home] // homes.count(home), 1) for home in homes]
        self._unheard: list[Any] = []
        self._session = self._current_session()

    def ask(self, requests: Sequence[Request]) -> list[Any]:
        """One request for each actor, and their results."""
        calls, self.traffic.round_trips = self._send(requests), self.traffic.round_trips + 1
        self._hear_back()
        replies = self._replies(calls)
        for _, error in replies:
            if error:
                raise error
        return [result for result, _ in replies]

    def tell(self, request: Request) -> None:
        """For all of them, with no wait. If it fails, the next `ask` does."""
        with suppress(ShardError):
            self._unheard += self._send([request] * self.size)

    def _send(self, requests: Sequence[Request]) -> list[Any]:
        if self._current_session() != self._session:  # where a call would start Ray again, with its own defaults
            self.loss = "Ray was shut down, and the shards' actors with it"
        if self.loss:
            raise ShardError(self.loss)
        calls = []
        for actor, fair, (step, arguments, objects) in zip(self.actors, self._fair_threads, requests, strict=True):
            calls.append(actor.run.remote(message := _packed((step, arguments)), list(objects), self.threads or fair))
            self.traffic.bytes += len(message)
        return calls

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
    """Ray's own format would make every array read-only, and Numba would compile again for those."""
    return pickle.dumps(value, protocol=5)
