"""Reads bytes as the command line would, and gives back the matrix that the model would see."""

import io
import itertools

import numpy as np

from evermeans import StreamingKMeans
from evermeans.streams.options import ReadOptions
from evermeans.streams.pipeline.batches import Reader
from evermeans.streams.readers.selection import Selection
from evermeans.streams.sources.inputs import list_inputs


class Trickle(io.RawIOBase):
    """A pipe that gives its bytes in pieces of these sizes."""

    def __init__(self, data, sizes):
        self._data, self._sizes = io.BytesIO(data), itertools.cycle(sizes)

    def read(self, size):
        return self._data.read(min(size, next(self._sizes)))


def read(*sources, **options):
    """The features' names and their rows, with None for a missing value."""
    sources = [source.encode() if isinstance(source, str) else source for source in sources]
    inputs = list_inputs([io.BytesIO(source) if isinstance(source, bytes) else source for source in sources])
    reader = Reader.of(StreamingKMeans(missing="skip"), Selection(guess=True), ReadOptions(**options))
    parts = [part for given in inputs for batch in reader.batches(given) for part in batch.checked.parts]
    points = np.vstack([part.points for part in parts])
    return parts[0].columns.feature_names, np.where(np.isnan(points), None, points).tolist()
