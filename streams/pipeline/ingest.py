"""Feeds a source to a model."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from evermeans.errors import InputError
from evermeans.estimators.base import Estimator
from evermeans.report import Report
from evermeans.streams.options import ReadOptions
from evermeans.streams.pipeline.batches import InputBatch, Reader
from evermeans.streams.readers.selection import Selection
from evermeans.streams.sources.inputs import Input, list_inputs


def ingest(source: Any, model: Estimator, batch_rows: int | None = None, **options: Any) -> Iterator[Report]:
    """Learn a source increment by increment, yielding each one's report.

    Args:
        source: A path, a folder, "-" for standard input, a binary file, a database's address, any Arrow stream,
            or a list of these.
        model: Its `columns`, or the ones that it has learnt, are the features.
        batch_rows: Rows in an increment. None takes each Arrow batch as one, and otherwise a size that grows.
        options: query, flush_after, weight, na, delimiter, decimal, encoding, header and skip_rows, as on the
            command line.

    Yields:
        The `Report` of each increment, once the model has taken it. Nothing is read until the first is asked for.

    Example:
        >>> import io
        >>> from evermeans import StreamingKMeans
        >>> from evermeans.streams import ingest
        >>> file = io.BytesIO(b"x\\n0\\n2\\n10\\n")
        >>> [report.rows for report in ingest(file, StreamingKMeans(1), batch_rows=2)]
        [2, 1]
    """
    settings = ReadOptions(batch_rows, **options)
    known = model.columns_
    reader = Reader.of(model, Selection((known and known.names) or model.columns, settings.weight), settings)
    return _reports(reader, list_inputs(source))


def _reports(reader: Reader, inputs: list[Input]) -> Iterator[Report]:
    rows = 0
    for given in inputs:
        with closing(reader.batches(given)) as batches:
            for batch in batches:
                rows += len(batch.usable)
                if report := learn(reader.model, batch):
                    yield report
    require_rows(reader.model, inputs, rows)


def learn(model: Estimator, batch: InputBatch) -> Report | None:
    """Give the model a batch, and return its report, or None while the model has yet to get a row."""
    try:
        model.partial_fit(batch.checked)
    except InputError as error:
        if error.row is None or batch.parts[0].rows is None:
            raise
        part, row = batch.place(error.row)
        assert part.rows is not None
        raise part.rows.error(error.cause, row, error.column).within(part.source) from None
    if not model.columns_:
        return None
    report = model.report_
    unusable = len(batch.usable) - batch.usable_rows
    return replace(report, skipped=report.skipped + unusable) if unusable else report


def require_rows(model: Estimator, inputs: list[Input], rows: int) -> None:
    """Raise an InputError if the model has no row after all these inputs, which had that many."""
    if not model.columns_:
        cause = f"all {rows:,} rows were skipped or rejected, so there is nothing to cluster."
        raise InputError(
            cause if rows else "there are no rows to cluster.", source=inputs[0].name if len(inputs) == 1 else ""
        )
