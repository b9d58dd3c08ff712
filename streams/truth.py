"""Follows how well the clusters match a column of known classes, increment by increment."""

import numpy as np
import pyarrow as pa

from evermeans.arrow import to_matrix
from evermeans.columns import find_columns
from evermeans.errors import InputError
from evermeans.estimator import Estimator
from evermeans.growing import GrowingArray
from evermeans.kernels.arrays import Indices, Longs
from evermeans.metrics import MOST_CLASSES, Agreement, agreement_of_counts
from evermeans.streaming import StreamingKMeans
from evermeans.streams.cells import as_text
from evermeans.streams.increments import Increment
from evermeans.streams.numbers import USUAL_MISSING
from evermeans.streams.screening import Screened

UNKNOWN = -1


class Truth:
    """Rows that are skipped, or have no class, are not counted."""

    def __init__(self, column: str, model: Estimator) -> None:
        self._column, self._model = column, model
        self._has_folded = False
        self._numbers: dict[bytes, int] = {}
        self._classes = GrowingArray(np.int32)  # of every row, if rows can change cluster
        self._counts: Longs = np.zeros((model.most_clusters, 0), np.int64)

    def update(self, increment: Increment) -> Agreement | None:
        """Call it once the model has been given the increment. None once rows are folded, and cannot be followed."""
        self._has_folded |= bool(self._model.columns_ and self._model.report_.folded)
        if self._has_folded:
            return None
        classes = np.concatenate([self._read(part) for part in increment.parts])[increment.usable]
        self._counts = np.pad(self._counts, ((0, 0), (0, len(self._numbers) - self._counts.shape[1])))
        if isinstance(self._model, StreamingKMeans):
            self._classes.extend(len(classes), classes)
            if self._model.columns_:
                changes = np.nan_to_num(
                    to_matrix([column.chunk(0) for column in self._model.changes().columns]), nan=-1
                )
                rows, previous, current = changes.astype(np.int64).T
                self._count(previous, self._classes.view()[rows], -1)
                self._count(current, self._classes.view()[rows], 1)
        elif self._model.columns_:
            self._count(self._model.labels_, classes, 1)
        return agreement_of_counts(self._counts)

    def _count(self, labels: Indices | Longs, classes: Indices, change: int) -> None:
        counted = (labels >= 0) & (classes != UNKNOWN)
        np.add.at(self._counts, (labels[counted], classes[counted]), change)

    def _read(self, part: Screened) -> Indices:
        assert part.rows is not None
        try:
            table = part.rows.table()
            column = table.column(find_columns([self._column], table.column_names)[0])
        except InputError as error:
            raise error.within(part.source) from None
        coded: pa.DictionaryArray = as_text(column.combine_chunks()).dictionary_encode()
        numbers = np.array([self._number(name.strip()) for name in coded.dictionary.to_pylist()], np.int32)
        return np.asarray(numbers[np.from_dlpack(coded.indices).astype(np.intp)])

    def _number(self, name: bytes) -> int:
        if name.decode(errors="replace") in USUAL_MISSING:
            return UNKNOWN
        if name not in self._numbers and len(self._numbers) == MOST_CLASSES:
            raise InputError(f"there are more than {MOST_CLASSES:,} classes.", column=self._column)
        return self._numbers.setdefault(name, len(self._numbers))
