"""Finds the Ray cluster in use, or starts a private one."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from evermeans.errors import MissingExtraError, ShardError, printable

CONNECT_SECONDS = 10


def connect(address: str | None = None) -> Any:
    """Ray, joined to that cluster, or else to the one in use or named by RAY_ADDRESS, or else to one of its own."""
    try:
        import ray
    except ImportError:
        raise MissingExtraError("ray") from None
    if ray.is_initialized():
        return ray
    if (address := address or os.environ.get("RAY_ADDRESS") or "local") == "local":
        with privately():  # Ray ends it with this process
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
        return ray
    try:
        if (place := urlsplit("//" + address.split("://")[-1])).port:  # Ray would go on trying for many minutes
            socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray raises many kinds for a wrong address, version or token
        raise ShardError(f"cannot join the Ray cluster at {printable(address)}: {error}") from error
    return ray


@contextmanager
def privately() -> Iterator[None]:
    """A Ray that is started meanwhile listens on loopback only, and contacts nothing."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"  # for good, since Ray Data reads it at every run
    # Without its cluster mode, Ray does not listen on every interface, or find its address by a route to 8.8.8.8.
    # Even with the dashboard and the statistics off, its API server would ask the clouds' metadata addresses.
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield
