"""Remembers which batches a model has taken, so that one that is sent again counts once."""

from numbers import Integral
from typing import Any, NamedTuple

import xxhash

from evermeans.errors import ParameterError

MOST_NAMES = 100_000
DIGEST_BYTES = 16
CHUNK_BYTES = 2000 * DIGEST_BYTES  # a new name copies, and a checkpoint writes, only the last chunk


class BatchIds(NamedTuple):
    """These are the ids of the batches that a model has taken."""

    number: int | None = None  # the highest integer id
    chunks: tuple[bytes, ...] = ()  # digests of the latest string ids

    def has(self, batch_id: Any) -> bool:
        """Return whether this id has been taken. Any number up to the highest counts as taken."""
        if isinstance(batch_id, str):
            digest = _digest(batch_id)
            return any(digest in chunk for chunk in reversed(self.chunks))
        if not isinstance(batch_id, Integral) or isinstance(batch_id, bool):
            raise ParameterError(f"batch_id must be a whole number or a string, not {batch_id!r}.")
        return self.number is not None and int(batch_id) <= self.number

    def including(self, batch_id: Any) -> "BatchIds":
        """Return these ids with one more, unless that is None. The oldest strings are forgotten to make room."""
        if not isinstance(batch_id, str):
            return self if batch_id is None else BatchIds(int(batch_id), self.chunks)
        chunks = self.chunks
        if not chunks or len(chunks[-1]) >= CHUNK_BYTES:
            chunks = (*chunks[-(MOST_NAMES * DIGEST_BYTES // CHUNK_BYTES) :], b"")
        return BatchIds(self.number, (*chunks[:-1], chunks[-1] + _digest(batch_id)))


def _digest(name: str) -> bytes:
    return xxhash.xxh3_128_digest(name.encode(errors="surrogatepass"))
