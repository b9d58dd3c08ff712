"""Tells a file that has been renamed from a second file with the same rows, by whether the first is still there."""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from evermeans.errors import InputError, printable
from evermeans.streams.pipeline.batches import Reader
from evermeans.streams.resume.preview import Preview
from evermeans.streams.resume.recognition import Recognition
from evermeans.streams.resume.stretches import Catalogue, Stretch
from evermeans.streams.sources.files import FILE_PREFIX, PathSource
from evermeans.streams.sources.inputs import Input


class Originals:
    """This looks for the files that stretches were learnt from, and reads a file at most once for each stretch.

    `given_names` are those of the run's inputs.
    """

    def __init__(self, reader: Reader, given_names: Iterable[str | None]) -> None:
        self._reader = reader
        self._given_names = set(given_names)
        self.holds: dict[tuple[str, Stretch], bool] = {}  # whether that file starts with that stretch, where known

    def find(self, name: str, stretch: Stretch, must_be_near: bool) -> str | None:
        """Return the name of another file that still has the stretch. A near one is in the same folder or run."""
        for other in stretch.names:
            is_near = other in self._given_names or os.path.dirname(other) == os.path.dirname(name)
            if other != name and other.startswith(FILE_PREFIX) and (is_near or not must_be_near):
                if (other, stretch) not in self.holds:
                    self.holds[other, stretch] = self._starts_with(other, stretch)
                if self.holds[other, stretch]:
                    return other
        return None

    def _starts_with(self, name: str, stretch: Stretch) -> bool:
        original = Input(as_shown(name), PathSource(Path(name.removeprefix(FILE_PREFIX))))
        if original.source.is_repeatable:
            with suppress(InputError), closing(Preview(original, self._reader.options, self._reader.finish)) as preview:
                return bool(Recognition(preview, 0, name, Catalogue([stretch])).repeated)
        return False


def as_shown(name: str) -> str:
    """Return one of the ledger's names as a message shows it."""
    return printable(name.removeprefix(FILE_PREFIX))
