"""Finds the Ray cluster in use, or starts a private one."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from evermeans.errors import MissingExtraError, ShardError, printable

CONNECT_SECONDS = 10


def connect(address: str | None = None) -> Any:
    """Return the `ray` module, connected to a cluster.

    A cluster that is already in use comes first, then `address`, then RAY_ADDRESS. With none, it starts a private one.
    """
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
    """Make a Ray that is started within this context listen on loopback only, and contact nothing.

    That takes two private names of Ray. If either is gone, this raises ShardError before anything can be started.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"  # for good, since Ray Data reads it at every run
    # Without its cluster mode, Ray does not listen on every interface, or find its address by a route to 8.8.8.8.
    # Even with the dashboard and the statistics off, its API server would ask the clouds' metadata addresses.
    with patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"), ExitStack() as patches:
        try:
            patches.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            patches.enter_context(patch("ray._private.node.Node.start_api_server"))
        except (AttributeError, ImportError) as error:
            raise ShardError(
                f"this version of Ray cannot be kept off the network, so it was not started: {error}. "
                "For a version that can, run in evermeans' clone: pip install '.[ray]'"
            ) from error
        yield
