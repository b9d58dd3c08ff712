"""Changes the types of a table's columns, at any depth, to ones that pyarrow or a file format can handle."""

from collections.abc import Callable

import pyarrow as pa


def retyped(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Return the type after `change` has been applied to each type within it, and then to itself."""
    old_parts = [kind.field(position) for position in range(kind.num_fields)]
    parts = [part.with_type(retyped(part.type, change)) for part in old_parts]
    if pa.types.is_dictionary(kind):
        kind = pa.dictionary(kind.index_type, retyped(kind.value_type, change), kind.ordered)
    elif parts == old_parts:
        return change(kind)
    elif pa.types.is_struct(kind):
        kind = pa.struct(parts)
    elif pa.types.is_map(kind):
        kind = pa.map_(*parts[0].type, kind.keys_sorted)
    elif pa.types.is_fixed_size_list(kind):
        kind = pa.list_(parts[0], kind.list_size)
    elif pa.types.is_list(kind):
        kind = pa.list_(parts[0])
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(parts[0])
    return change(kind)


def unviewed(kind: pa.DataType) -> pa.DataType:
    """Return the plain type for one of the views that Polars writes, from which pyarrow cannot pick rows."""
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def hashable_schema(schema: pa.Schema) -> pa.Schema:
    """Return the schema without the views that a digest cannot take: those of bytes, and those in nested columns."""
    for position, kind in enumerate(schema.types):
        if (kind.num_fields or pa.types.is_binary_view(kind)) and (plain := retyped(kind, unviewed)) != kind:
            schema = schema.set(position, schema.field(position).with_type(plain))
    return schema


def recast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Return the batch with those types. A time that its new unit cannot hold wraps round."""
    if batch.schema == schema:
        return batch
    columns = [column.cast(kind, safe=False) for column, kind in zip(batch.columns, schema.types, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
