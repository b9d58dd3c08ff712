"""Describes which columns are the features, and finds them again in a later batch."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from evermeans.errors import InputError, quote, quote_all


class Columns(NamedTuple):
    """This is the layout of the features. A model that began on plain arrays has no names, and goes by position."""

    width: int
    names: tuple[str, ...] = ()
    lengths: tuple[int | None, ...] = ()  # of each vector column; None for a plain number

    @property
    def feature_names(self) -> list[str]:
        """Return a name for each feature: its column's, `name[0]` and so on in a vector, or else its position."""
        if not self.names:
            return [str(position) for position in range(self.width)]
        names = []
        for name, length in zip(self.names, self.lengths, strict=True):
            names += [name] if length is None else [f"{name}[{position}]" for position in range(length)]
        return names


def column_name(label: object) -> str:
    """Return the name of a dataframe's column that has this label, as pyarrow and so a Parquet file spell it."""
    if isinstance(label, tuple):  # of a MultiIndex, in which a level may be missing
        return str(
            tuple(
                part if part is None or (isinstance(part, float) and math.isnan(part)) else column_name(part)
                for part in label
            )
        )
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def loosely(name: str) -> str:
    """Return what is left of a name to match by, when case and outer spaces do not count."""
    return name.strip().casefold()


def find_columns(wanted: Sequence[str], available: Sequence[str]) -> list[int]:
    """Return the position of each wanted name: spelt exactly, or else but for case and outer spaces."""
    exact, loose = defaultdict(list), defaultdict(list)
    taken = set(wanted)
    for position, name in enumerate(available):
        exact[name].append(position)
        if name not in taken:
            loose[loosely(name)].append(position)
    positions = []
    for name in wanted:
        found = exact.get(name) or loose.pop(loosely(name), [])
        if not found:
            raise InputError(f"there is no column {quote(name)}. The columns are {quote_all(available)}.")
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are named {quote(name)}. Rename all but one.")
        positions.append(found[0])
    return positions
