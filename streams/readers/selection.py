"""Chooses which of an input's columns become features."""

import enum
import itertools
import logging
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from evermeans.data.columns import find_columns, loosely
from evermeans.errors import InputError, quote, quote_all

_UNNAMED = "unnamed_"
_ID = re.compile(rf"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|index|unnamed: 0|{_UNNAMED}1)|.*[a-z]I[dD]")


class Kind(enum.Enum):
    """A kind says what the start of a column holds. Its value says why such a column is left out."""

    NUMBERS = ""
    TEXT = "not numeric"
    EMPTY = "empty"
    INDEX = "a dataframe's index"

    @classmethod
    def of(cls, numbers: int, others: int) -> "Kind":
        """Return the kind of a column that has that many numbers, and that many other cells that are not missing."""
        return cls.NUMBERS if numbers >= max(others, 1) else cls.TEXT if others else cls.EMPTY


@dataclass(frozen=True)
class Choice:
    """A choice gives the positions of the chosen columns among one input's."""

    names: tuple[str, ...]  # of the features, as the model spells them
    features: list[int]
    weight: int | None
    watched: list[int]  # left out as empty, so numbers must not turn up in them
    key_and_time: list[int]  # those of the two that the model has

    @property
    def numeric(self) -> list[int]:
        """Return the positions of the features, and then of the weight."""
        return self.features if self.weight is None else [*self.features, self.weight]


@dataclass
class Selection:
    """A selection chooses the features from the first input, unless `columns` names them, and finds them in later ones.

    With `guess` it takes the numeric columns that are not ids; without, every column.
    """

    columns: Sequence[str] | None = None
    weight: str | None = None
    ignore: Sequence[str] = ()
    guess: bool = False
    key_and_time: Sequence[str] = ()
    _has_chosen: bool = False
    _seen: set[str] = field(default_factory=set)
    _empty: set[str] = field(default_factory=set)

    @property
    def needed(self) -> list[str]:
        """Return the names of the columns to read, or none while they are yet to be chosen."""
        return (
            []
            if self.columns is None
            else list(dict.fromkeys([*self.columns, *self.key_and_time, *filter(None, [self.weight])]))
        )

    def choose(self, names: list[str], kinds: list[Kind]) -> Choice:
        """Return where the chosen columns are in an input that has these. The first call may make the choice."""
        weight = None if self.weight is None else find_columns([self.weight], names)[0]
        key_and_time = [find_columns([name], names)[0] for name in self.key_and_time]
        if self.columns is None:
            self.columns = self._first_choice(names, kinds, weight, key_and_time)
            self._has_chosen = True
        features = find_columns(self.columns, names)
        if weight in features:
            raise InputError("this is the weight, and cannot be a feature too.", column=self.weight)
        if clash := [position for position in key_and_time if position in features or position == weight]:
            raise InputError(
                "this is the key or the time, and cannot be a feature or the weight too.", column=names[clash[0]]
            )
        self._mention_new_columns(names, kinds)
        watched = [position for position, name in enumerate(names) if loosely(name) in self._empty]
        return Choice(tuple(self.columns), features, weight, watched, key_and_time)

    def is_watching(self, name: str) -> bool:
        """Tell whether a numeric column that no earlier row had would have been taken."""
        return self._has_chosen and name not in self.ignore and not (self.guess and _ID.fullmatch(name))

    def _mention_new_columns(self, names: list[str], kinds: list[Kind]) -> None:
        keys = [loosely(name) for name in names]
        new = [
            name
            for name, key, kind in zip(names, keys, kinds, strict=True)
            if self._seen and key not in self._seen and kind is Kind.NUMBERS and self.is_watching(name)
        ]
        self._seen.update(keys)
        if new:
            logging.getLogger("evermeans").info(f"left out {quote_all(new)} (not in the first input)")

    def _first_choice(
        self, names: list[str], kinds: list[Kind], weight: int | None, key_and_time: list[int]
    ) -> list[str]:
        ignored = set(find_columns(list(dict.fromkeys(self.ignore)), names))
        taken: list[str] = []
        left_out: dict[str, list[str]] = {}
        for position, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            is_padding = kind is Kind.EMPTY and name.startswith(_UNNAMED)
            if position in key_and_time:
                continue
            if position in ignored or position == weight:
                reason = "ignored" if position in ignored else "the weight"
            elif self.guess and _ID.fullmatch(name) and kind is not Kind.TEXT:
                reason = "named as an id"
            elif self.guess or is_padding or kind is Kind.INDEX:
                reason = kind.value
            elif kind is Kind.TEXT:
                raise InputError("this column is not numeric. Name the features in `columns`.", column=name)
            else:
                reason = ""
            if reason == Kind.EMPTY.value:
                self._empty.add(loosely(name))
            if not is_padding:
                (left_out.setdefault(reason, []) if reason else taken).append(name)
        reasons = "; ".join(f"{quote_all(some)} ({reason})" for reason, some in left_out.items())
        if not taken:
            raise InputError(f"no numeric column is left to cluster: {reasons}. Check --columns and --delimiter.")
        if self.guess:
            logging.getLogger("evermeans").info(f"took {quote_all(taken)}" + (reasons and f"; left out {reasons}"))
        return taken


def late_number(name: str) -> str:
    """Return the message for a number in a column that was left out as empty."""
    return (
        "this column began empty and was left out, but here it has a number. "
        f"Take it with --columns and --missing, or leave it out with --ignore {quote(name)}."
    )


def distinct_names(titles: Sequence[str | None]) -> list[str]:
    """Return a different name for each column. A title of None stands for a table that has no header."""
    names: dict[str, None] = {}
    for position, title in enumerate(titles, 1):
        names[unused_name(f"column_{position}" if title is None else title or f"{_UNNAMED}{position}", names)] = None
    return list(names)


def unused_name(wanted: str, taken: Container[str]) -> str:
    """Return the wanted name or, if it is taken, that name with the first free one of _2, _3 and so on."""
    return next(name for copy in itertools.count(1) if (name := wanted + f"_{copy}" * (copy > 1)) not in taken)
