"""Decides whether rows that repeat a learnt stretch are that stretch, or a second file's, which count again."""

import logging

from evermeans.streams.resume.archives import JoinedInput
from evermeans.streams.resume.originals import Originals, as_shown
from evermeans.streams.resume.preview import Preview
from evermeans.streams.resume.recognition import Fit, Match
from evermeans.streams.resume.resemblance import MANY_ROWS, TELLING_ROWS
from evermeans.streams.resume.stretches import Catalogue


class Copies:
    """This judges the matches of the input of that name, and remembers those that it turns down."""

    def __init__(self, preview: Preview, name: str, catalogue: Catalogue, originals: Originals) -> None:
        self._preview = preview
        self._name = name
        self._catalogue = catalogue
        self._originals = originals
        self._turned_down: list[tuple[int, str]] = []  # the row where each one ends, and what it repeats

    def may_start(self, match: Match) -> bool:
        """Tell whether the input's first rows are the stretch's, and not a second file's that are the same."""
        if self._name in match.stretch.names:
            return True
        original = self._originals.find(self._name, match.stretch, must_be_near=match.is_proof)
        if not original or (match.is_proof and match.fit is Fit.WHOLE and len(self.joined(match).matches) > 1):
            return True
        self._turn_down(match, 0, f"{as_shown(original)}, which is still there")
        return False

    def joined(self, first: Match) -> JoinedInput:
        """Return the input as a series of learnt stretches that starts with this match."""
        return JoinedInput(self._preview, self._name, self._catalogue, first, self._may_follow)

    def warn(self, known_rows: int) -> None:
        """Warn of repeated rows that are about to count again, as they come after the known ones."""
        if repeated := next((source for end, source in self._turned_down if end > known_rows), None):
            name = self._preview.given.name
            logging.getLogger("evermeans").warning(f"{name} repeats rows of {repeated}, so both count")

    def _may_follow(self, match: Match, row: int) -> bool:
        """Tell whether the rows from that one on are the stretch's. A log's ordinary growth must not pass for that."""
        stretch = match.stretch
        if match.is_proof:
            return True
        if original := self._originals.find(self._name, stretch, must_be_near=False):
            self._turn_down(match, row, f"{as_shown(original)}, which is still there")
        elif match.variety >= TELLING_ROWS:
            return True
        elif stretch.rows >= MANY_ROWS:
            self._turn_down(match, row, f"{as_shown(stretch.names[-1])} that are too alike to be known")
        return False

    def _turn_down(self, match: Match, row: int, source: str) -> None:
        self._turned_down.append((min(row + match.stretch.rows, self._preview.rows), source))
