"""Reads files, pipes and databases into a model, and holds the command line."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evermeans.streams.pipeline.ingest import ingest

__all__ = ["ingest"]


def __getattr__(name: str) -> object:
    """Import on first use, so that `evermeans --help` does not wait for Numba."""
    if name != "ingest":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from evermeans.streams.pipeline.ingest import ingest

    return ingest
