"""Compares and joins two states' ledgers, when the states are merged."""

from collections.abc import Hashable
from typing import Any

from evermeans.streams.resume.resemblance import TELLING_ROWS, distinct_rows, tokens_in
from evermeans.streams.resume.stretches import Stretch

Notes = dict[str, Any]


def share_inputs(ours: Notes, theirs: Notes) -> bool:
    """Tell whether the two states have learnt any input in common."""
    return bool(_clues(ours) & _clues(theirs))


def merge_ledgers(ours: Notes, theirs: Notes) -> None:
    """Add their ledger to ours."""
    stretches = [Stretch.decode(saved) for saved in theirs.get("stretches", ())]
    for stretch in stretches:
        if stretch.open_line:
            stretch.open_line.row = None  # the merge has given their rows other numbers
    ours["stretches"] = [*ours.get("stretches", ()), *(stretch.encode() for stretch in stretches)]
    ours["queries"] = sorted({*ours.get("queries", ()), *theirs.get("queries", ())})
    ours["inputs"] = theirs.get("inputs", {}) | ours.get("inputs", {})


def _clues(notes: Notes) -> set[Hashable]:
    """Return what two states have in common if they have learnt one input: its name and first row, or all its rows."""
    clues: set[Hashable] = {(name, None) for name in notes.get("queries", ())}
    clues |= {(name, entry.get("first_hash")) for name, entry in notes.get("inputs", {}).items()}
    for stretch in map(Stretch.decode, notes.get("stretches", ())):
        clues |= {(name, stretch.first_hash) for name in stretch.names}
        if distinct_rows(tokens_in(stretch.fingerprint.head)) >= TELLING_ROWS:
            clues.add(stretch.fingerprint.sums)
    return clues
