"""Ray Datasets, known by their methods so that Ray is not imported to ask."""

from functools import partial
from typing import Any

import pyarrow as pa

LABEL = "cluster"


def is_dataset(data: Any) -> bool:
    return hasattr(data, "iter_internal_ref_bundles")


def in_order(dataset: Any) -> Any:
    """By default Ray hands blocks on as they are ready, and the rows' numbers would differ from run to run."""
    ordered = type(dataset).copy(dataset, _deep_copy=True)
    ordered.context.execution_options.preserve_order = True
    return ordered


def labelled(dataset: Any, model: Any) -> Any:
    """Its rows with one more column. Nothing is read until that Dataset is."""
    return dataset.map_batches(
        partial(_with_labels, model), batch_format="pyarrow", batch_size=None, zero_copy_batch=True
    )


def _with_labels(model: Any, table: pa.Table) -> pa.Table:
    name = LABEL
    while name in table.column_names:
        name += "_2"
    return table.append_column(name, pa.array(model.predict(table)))
