"""Follows how well the clusters match a column of known classes, increment by increment."""

import numpy as np
import pyarrow as pa

from evermeans.data.arrow import to_matrix
from evermeans.data.columns import find_columns
from evermeans.errors import InputError
from evermeans.estimators.base import Estimator
from evermeans.estimators.kmeans import StreamingKMeans
from evermeans.kernels.runtime.arrays import Indices, Longs
from evermeans.metrics import MOST_CLASSES, Agreement, agreement_of_counts
from evermeans.shard.growable import GrowingArray
from evermeans.streams.pipeline.bad_rows import Screened
from evermeans.streams.pipeline.batches import InputBatch
from evermeans.streams.readers.numbers import USUAL_MISSING
from evermeans.streams.writers.cells import as_text

UNKNOWN = -1


class Truth:
    """This counts rows by cluster and by known class. Rows that are skipped, or have no class, are not counted."""

    def __init__(self, column: str, model: Estimator) -> None:
        self._column = column
        self._model = model
        self._has_folded = False
        self._numbers: dict[bytes, int] = {}
        self._classes = GrowingArray(np.int32)  # of every row, if rows can change cluster
        self._counts: Longs = np.zeros((model.inner.settings().most_clusters, 0), np.int64)

    def update(self, batch: InputBatch) -> Agreement | None:
        """Return the agreement after the model has had the batch, or None once folding has hidden the rows."""
        self._has_folded |= bool(self._model.columns_ and self._model.report_.folded)
        if self._has_folded:
            return None
        classes = np.concatenate([self._read(part) for part in batch.parts])[batch.usable]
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
