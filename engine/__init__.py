"""Provides streaming k-means whose clusters are converged over all rows after every increment."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evermeans.errors import (
        DiskError,
        EvermeansError,
        InputError,
        MissingExtraError,
        NotFittedError,
        ParameterError,
        ShardError,
        StateError,
    )
    from evermeans.estimators.kmeans import StreamingKMeans
    from evermeans.estimators.load import load
    from evermeans.estimators.ngac import NGAC
    from evermeans.report import Report

__all__ = [
    "NGAC",
    "DiskError",
    "EvermeansError",
    "InputError",
    "MissingExtraError",
    "NotFittedError",
    "ParameterError",
    "Report",
    "ShardError",
    "StateError",
    "StreamingKMeans",
    "load",
]
_MODULES = {
    "NGAC": "estimators.ngac",
    "StreamingKMeans": "estimators.kmeans",
    "Report": "report",
    "load": "estimators.load",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that `evermeans --help` does not wait for Numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return __all__
