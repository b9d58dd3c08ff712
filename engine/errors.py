"""Defines the errors that evermeans raises, and how their messages quote the user's text."""

import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

LONGEST_QUOTE = 60
MOST_NAMES = 12


class EvermeansError(ValueError):
    """This is the base of every error that the input or the parameters can cause. The model is left as it was."""


class ParameterError(EvermeansError):
    """A parameter has a value that means nothing, or that the rows learnt so far rule out."""


class InputError(EvermeansError):
    """The input cannot be learnt or labelled.

    Args:
        cause: What is wrong, and what can be done about it.
        row: The row at fault, counting from 0 within the batch.
        column: The name of the column at fault.
        source: The file or the batch that holds it.
        line: The line of that file, counting from 1.
    """

    def __init__(
        self, cause: str, row: int | None = None, column: str | None = None, source: str = "", line: int | None = None
    ) -> None:
        super().__init__(cause, row, column, source, line)
        self.cause = cause
        self.row = row
        self.column = column
        self.source = source
        self.line = line

    def within(self, source: str) -> "InputError":
        """Place this error inside a file or a batch.

        Args:
            source: The name of the file or the batch, which goes before any source that the error has.

        Returns:
            A new error of the same type.
        """
        return type(self)(self.cause, self.row, self.column, ", ".join(filter(None, [source, self.source])), self.line)

    def after(self, rows: int) -> "InputError":
        """Count this error's row from an earlier start.

        Args:
            rows: How many rows came before those that it was counted among.

        Returns:
            A new error of the same type.
        """
        row = None if self.row is None else rows + self.row
        return type(self)(self.cause, row, self.column, self.source, self.line)

    def __str__(self) -> str:
        place = [self.source] if self.source else []
        if self.line is not None:
            place.append(f"line {self.line}")
        if self.row is not None:
            place.append(f"row {self.row} (counting from 0)")
        if self.column is not None:
            place.append(f"column {quote(self.column)}")
        return f"{', '.join(place)}: {self.cause}" if place else self.cause


class NotANumberError(InputError, TypeError):
    """A cell is neither a number nor text."""


class StateError(EvermeansError):
    """A saved state cannot be opened or written to, and is left as it was."""


class DiskError(EvermeansError, OSError):
    """The rows that are past `memory` cannot go to disk.

    Args:
        errno: The system's number for the cause, given by position.
        message: The place and the cause, given by position.
    """

    def __str__(self) -> str:
        return str(self.strerror)


class ShardError(EvermeansError):
    """Ray cannot be reached, or an actor has been lost with its rows."""


class MissingExtraError(EvermeansError, ImportError):
    """An optional dependency is not installed.

    Args:
        extra: The name of evermeans' extra that installs it, given by position.
    """

    def __str__(self) -> str:
        return f"this needs evermeans' \"{self.args[0]}\" extra. In its clone, run: pip install '.[{self.args[0]}]'"


class NotFittedError(EvermeansError, AttributeError):
    """The model has learnt no rows, or lacks the rows or clusters that this call needs.

    Args:
        message: What it lacks, given by position. Without one, the error says that nothing has been learnt.
    """

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else "the model has learnt no rows yet. Call fit or partial_fit first."


def not_fitted() -> NotFittedError:
    """Return a NotFittedError. Where scikit-learn is in use, it is that library's NotFittedError too."""
    theirs = sys.modules.get("sklearn.exceptions")
    return _also(theirs.NotFittedError)() if theirs else NotFittedError()


@cache
def _also(theirs: type) -> type[NotFittedError]:
    def reduce(_error: object) -> Any:
        return not_fitted, ()

    return type("NotFittedError", (NotFittedError, theirs), {"__reduce__": reduce})


def printable(text: str) -> str:
    """Return the text with its control characters spelt out, so that none can act on a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def quote(text: str) -> str:
    """Return the text in quotation marks, printable, and cut short if it is long."""
    return f'"{printable(text[:LONGEST_QUOTE])}{"..." * (len(text) > LONGEST_QUOTE)}"'


def quote_all(names: Iterable[str]) -> str:
    """Return the first few names in quotation marks, and a count of the rest."""
    names = list(names)
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(map(quote, names[:MOST_NAMES])) + more
