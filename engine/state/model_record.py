"""Defines the one record that a state is written from, and read back as."""

from typing import Any, NamedTuple

from evermeans.increment.snapshot import Snapshot
from evermeans.settings import Settings
from evermeans.state.lanes import SavedRows


class ModelRecord(NamedTuple):
    """This is all that a state holds of a model. The points themselves are in its shard, or in the lanes' files."""

    settings: Settings
    snapshot: Snapshot
    batches: int  # calls that it has taken, empty ones too
    notes: dict[str, Any]  # the command line's
    lineage: str | None  # shared by the states of one model; None where only part of a state was read
    checkpoints: dict[str, list[str]]  # the tokens of the last that it read or wrote, for each folder
    saved_rows: SavedRows | None  # where its points lie, if it was read from a state
