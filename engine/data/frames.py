"""Reads dataframes, Arrow streams and Ray Datasets. It knows each by its methods, so no library is imported to ask."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from evermeans.data.columns import column_name, find_columns, loosely
from evermeans.errors import InputError, quote

LABEL = "cluster"


class _HasBundles(Protocol):
    def iter_internal_ref_bundles(self) -> Any: ...


Dataset = TypeVar("Dataset", bound=_HasBundles)  # a Ray Dataset


def is_arrow(data: Any) -> bool:
    """Return whether the data can be read as Arrow record batches."""
    return hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__") or _is_lazy(data)


def _is_lazy(data: Any) -> bool:
    """Return whether the data is a Polars LazyFrame, a Ray Dataset, or a pyarrow dataset or scanner."""
    return (
        is_dataset(data)
        or hasattr(data, "collect_batches")
        or (hasattr(data, "count_rows") and hasattr(data, "to_batches"))
    )


def read_batches(
    data: Any, wanted: Sequence[str] = (), extras: Sequence[str] = (), given_key: str | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the record batches of anything with the Arrow C interface.

    They may hold just the wanted columns and the extras. A dataframe's index is left out, unless it is an extra.
    Data that has the column `given_key`, whose values come beside it, is refused.
    """
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # pandas converts it all, index too, and can fail on any
        if not all(isinstance(label, str) for label in data.columns):
            data = data.set_axis([column_name(label) for label in data.columns], axis="columns")
        _refuse_key_column(given_key, [*data.columns, *data.index.names])
        if levels := [name for name in extras if name in data.index.names and name not in data.columns]:
            data = data.reset_index(levels)
        names = list(data.columns)
        data = data.iloc[:, find_columns(list(dict.fromkeys([*wanted, *extras])) if wanted else names, names)]
        data = data.reset_index(drop=True)
    elif wanted and hasattr(data, "get_column"):  # Polars has types that Arrow lacks
        _refuse_key_column(given_key, data.columns)
        data = data[:, find_columns(list(dict.fromkeys([*wanted, *extras])), data.columns)]
    for batch in _checked_batches(data):
        _refuse_key_column(given_key, batch.schema.names)
        index = (batch.schema.pandas_metadata or {}).get("index_columns", [])
        stored = [name for name in index if name in batch.schema.names and name not in extras]
        yield batch.drop_columns(stored) if stored else batch


def _refuse_key_column(given_key: str | None, names: Sequence[object]) -> None:
    if given_key is not None and loosely(given_key) in [loosely(name) for name in names if isinstance(name, str)]:
        raise InputError(f"the keys are given twice: as keys=, and as the column {quote(given_key)}. Leave one out.")


def rereadable(data: Any) -> Any:
    """Return the data, or a table of its rows if it is a stream, which may give them only once."""
    is_frame = hasattr(data, "iloc") or hasattr(data, "get_column") or hasattr(data, "collect_batches")
    if not is_arrow(data) or is_frame or is_dataset(data) or hasattr(data, "scanner"):
        return data
    batches = list(_checked_batches(data))
    return pa.Table.from_batches(batches) if batches else pa.table({})


def _checked_batches(data: Any) -> Iterator[pa.RecordBatch]:
    try:
        batches = _batches(data)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"the data cannot be read as Arrow: {error}") from error
    try:
        yield from batches
    except pa.ArrowException as error:
        raise InputError(f"the Arrow stream failed: {error}") from error


def _batches(data: Any) -> Any:
    if isinstance(data, pa.RecordBatch):
        return [data]
    if hasattr(data, "collect_batches"):
        return (batch for frame in data.collect_batches() for batch in _batches(frame))
    if is_dataset(data):
        tables = in_order(data).iter_batches(batch_size=None, batch_format="pyarrow")
        return (batch for table in tables for batch in table.to_batches())
    if _is_lazy(data):
        return data.to_batches()
    if type(data).__name__ == "DataFrame" and type(data).__module__.partition(".")[0] == "pandas":
        # pandas would start a thread for each core, and Python waits for good for one that finds no memory.
        return pa.Table.from_pandas(data, nthreads=1).to_batches()
    if not hasattr(data, "__arrow_c_stream__"):
        return _column_as_table(pa.chunked_array([pa.array(data)])).to_batches()
    if hasattr(data, "__arrow_c_schema__") and not pa.types.is_struct(pa.field(data).type):
        return _column_as_table(pa.chunked_array(data)).to_batches()  # without a first try, which might use it up
    try:
        return pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid:  # a stream of one column, which is no table
        return _column_as_table(pa.chunked_array(data)).to_batches()


def _column_as_table(column: pa.ChunkedArray) -> pa.Table:
    return pa.Table.from_struct_array(column) if pa.types.is_struct(column.type) else pa.table([column], ["0"])


def is_dataset(data: Any) -> bool:
    """Return whether the data is a Ray Dataset."""
    return hasattr(data, "iter_internal_ref_bundles")


def in_order(dataset: Any) -> Any:
    """Return a copy of the Dataset that keeps its blocks in order.

    By default Ray hands blocks on as they are ready, and the rows' numbers would differ from run to run.
    """
    ordered = type(dataset).copy(dataset, _deep_copy=True)
    ordered.context.execution_options.preserve_order = True
    return ordered


def labelled(dataset: Any, model: Any) -> Any:
    """Return a Dataset of the same rows with a column of labels. Nothing is read until that Dataset is."""
    return dataset.map_batches(
        partial(_with_labels, model), batch_format="pyarrow", batch_size=None, zero_copy_batch=True
    )


def _with_labels(model: Any, table: pa.Table) -> pa.Table:
    name = LABEL
    while name in table.column_names:
        name += "_2"
    return table.append_column(name, pa.array(model.predict(table)))
