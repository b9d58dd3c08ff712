"""Recognises a lack of memory in the many errors that it comes as, and reports it in one way."""

import errno
import os
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

# What the loader, Python and Arrow say when they get no memory for a library, a thread or a mapped file.
NO_MEMORY_WORDS = ("failed to map segment", "can't start new thread", "launch worker thread", os.strerror(errno.ENOMEM))


class OutOfMemoryError(MemoryError):
    """A call ran out of memory, and left the model as it was."""


class SafeToLeave[Value]:
    """This wraps a generator's context around a commit. Ending a generator allocates, which may not fail the call."""

    def __init__(self, context: AbstractContextManager[Value]) -> None:
        self._context = context

    def __enter__(self) -> Value:
        return self._context.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        try:
            self._context.__exit__(kind, error, trace)
        except MemoryError:
            if error:
                raise


def raise_if_out_of_memory(error: BaseException) -> None:
    """Raise an OutOfMemoryError in place of an error that a lack of memory caused."""
    if not isinstance(error, OutOfMemoryError) and (cause := lack_of_memory(error)):
        traceback.clear_frames(error.__traceback__)  # they hold the arrays that filled the memory
        traceback.clear_frames(cause.__traceback__)
        detail = f" ({cause})" if str(cause) else ""
        raise OutOfMemoryError(
            f"out of memory{detail}. The model is as it was before this call. Send fewer rows at a time, give it "
            "a smaller `memory`, or free some."
        ) from cause


def lack_of_memory(error: BaseException) -> BaseException | None:
    """Return the lack of memory behind this error, if any, even where a reader has put the blame on its file."""
    for cause in _causes(error):
        if isinstance(cause, MemoryError) or (isinstance(cause, OSError) and cause.errno == errno.ENOMEM):
            return cause
        # A ValueError may quote the user's own text.
        if not isinstance(cause, ValueError) and any(words in str(cause) for words in NO_MEMORY_WORDS):
            return cause
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield this error and those that a `raise ... from` put it in place of, even if that was `from None`."""
    while error is not None:
        yield error
        error = (error.__cause__ or error.__context__) if error.__suppress_context__ else None
