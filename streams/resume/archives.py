"""Finds the learnt stretches further on in a file that was made by joining others end to end, as an archive may be."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from evermeans.streams.resume.fingerprints import TOKEN
from evermeans.streams.resume.preview import Preview
from evermeans.streams.resume.recognition import Fit, Match, Recognition
from evermeans.streams.resume.stretches import OPENING_ROWS, Catalogue

SEARCHED_ROWS = 2**20  # at a time


class JoinedInput:
    """This follows a file that starts with the `first` match. Any stretch is found in it at most once.

    `may_match` judges each later match, given the row where it starts.
    """

    def __init__(
        self, preview: Preview, name: str, catalogue: Catalogue, first: Match, may_match: Callable[[Match, int], bool]
    ) -> None:
        self._preview = preview
        self._name = name
        self._catalogue = catalogue
        self._may_match = may_match
        self._used = {first.stretch}
        self._rows = first.stretch.rows  # that the matches cover
        self.matches = [first]  # one straight after another
        while self.matches[-1].fit is Fit.WHOLE and preview.has(self._rows + 1):
            recognition = Recognition(preview, self._rows, name, catalogue)
            if not (match := recognition.match(partial(self._is_free, row=self._rows), refuses_edits=True)):
                break
            self.matches.append(match)
            self._used.add(match.stretch)
            self._rows += match.stretch.rows

    def refuse_learnt_rows_after_new_ones(self) -> None:
        """Read the rest of the file, and raise if it has learnt rows. Only a file's first rows can be passed by."""
        if not self._preview.has(self._rows + OPENING_ROWS):
            return
        for row in self._rows_that_open_a_stretch():
            repeated = Recognition(self._preview, row, self._name, self._catalogue).repeated
            if any(self._is_free(match, row) for match in repeated):
                cause = (
                    "the rows from here on have been learnt from another file, but some before them are new. Give the "
                    "parts of this file one by one or, if it is all new input, give it alone with --again."
                )
                raise self._preview.error(cause, row)

    def _rows_that_open_a_stretch(self) -> Iterator[int]:
        openings = np.fromiter(self._catalogue.openings, np.uint64)
        start = self._rows
        while len(openings) and self._preview.has(start + OPENING_ROWS):
            self._preview.has(stop := start + SEARCHED_ROWS + OPENING_ROWS - 1)
            tokens = self._preview.hashes(start, stop).astype(TOKEN)
            runs = np.lib.stride_tricks.sliding_window_view(tokens, OPENING_ROWS).copy().view("<u8")
            yield from (start + np.flatnonzero(np.isin(runs, openings))).tolist()
            start += SEARCHED_ROWS

    def _is_free(self, match: Match, row: int) -> bool:
        return match.stretch not in self._used and self._may_match(match, row)
