"""Stands in for Ray, with actors that are plain objects in this process, so that their failures can be arranged."""

import sys
from types import SimpleNamespace


class Actor:
    def __init__(self, instance):
        self._instance = instance

    def __getattr__(self, method):
        return SimpleNamespace(remote=getattr(self._instance, method))


def pretend_ray(monkeypatch):
    def remote(kind):
        maker = SimpleNamespace(remote=lambda *arguments: Actor(kind(*arguments)))
        return SimpleNamespace(options=lambda **_options: maker)

    ray = SimpleNamespace(
        is_initialized=lambda: True,
        get_runtime_context=lambda: SimpleNamespace(get_node_id=lambda: "node", get_job_id=lambda: "job"),
        nodes=lambda: [{"NodeID": "node", "Resources": {"CPU": 2}, "Alive": True}],
        remote=lambda **_options: remote,
        get=list,
    )
    strategies = SimpleNamespace(NodeAffinitySchedulingStrategy=lambda _node, soft: None)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setitem(sys.modules, "ray.util.scheduling_strategies", strategies)
