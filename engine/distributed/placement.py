"""Decides which of several places a point goes to."""

import numpy as np

from evermeans.data.arrow import strings_of
from evermeans.data.block import Block
from evermeans.kernels.runtime.arrays import Longs
from evermeans.kernels.string_index import hash_strings

STRIPE = 256  # rows that go to one shard together


def owners(block: Block, places: int) -> Longs:
    """Return each point's place: by its key, so that a row meets the one that it replaces, or else by its number.

    Saved states rely on the rule for keys: a lane is loaded whole by the shard in its place.
    """
    return (block.row_numbers // STRIPE if block.keys is None else hash_strings(*strings_of(block.keys), 0)) % places


def own_part(block: Block, place: int, places: int) -> Block:
    """Return the points of the block that belong in this place."""
    return block.take(np.flatnonzero(owners(block, places) == place)) if places > 1 else block
