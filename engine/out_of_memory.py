"""Recognises a lack of memory in the many errors that it comes as, and reports it in one way."""

import errno
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class OutOfMemoryError(MemoryError):
    """A call ran out of memory, and left the model as it was."""


class SafeToLeave(Generic[Value]):
    """Wraps a generator's context around a commit. Ending a generator allocates, and that may not fail the call."""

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
    if isinstance(error, OutOfMemoryError):
        return
    for cause in _causes(error):
        if isinstance(cause, MemoryError) or (isinstance(cause, OSError) and cause.errno == errno.ENOMEM):
            traceback.clear_frames(error.__traceback__)  # they hold the arrays that filled the memory
            traceback.clear_frames(cause.__traceback__)
            detail = f" ({cause})" if str(cause) else ""
            raise OutOfMemoryError(
                f"out of memory{detail}. The model is as it was before this call. Send fewer rows at a time, give it "
                "a smaller `memory`, or free some."
            ) from cause


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield this error and those that a `raise ... from` put it in place of, even if that was `from None`."""
    while error is not None:
        yield error
        error = (error.__cause__ or error.__context__) if error.__suppress_context__ else None
