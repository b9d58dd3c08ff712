"""Writes tables as Arrow or Parquet, in a form that the programs that wrote the input can read back."""

import json
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evermeans.streams.readers.table_types import retyped, unviewed

SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
SPARK_TYPES = {pa.int32(): "integer", pa.int64(): "long", pa.float64(): "double"}
# A reader that finds one of these believes it, rather than the file's columns.
OTHER_SCHEMAS = (b"parquet.avro.schema", b"avro.schema", b"iceberg.schema", b"parquet.proto.", b"thrift.")


def storable(column: pa.Array, output_format: str) -> pa.Array:
    """Return the column in the nearest type that the format can hold. No cell changes."""
    if output_format != "arrow":
        column = column.cast(retyped(column.type, _with_plain_dictionary))
    if output_format == "arrow-file" and column.type.num_fields:  # only whole columns are given one dictionary
        column = column.cast(retyped(column.type, _without_dictionary))
    return column


def _with_plain_dictionary(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, unviewed(kind.value_type), kind.ordered)
    return kind


def _without_dictionary(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def extended_schema(schema: pa.Schema, added: list[pa.Field]) -> pa.Schema:
    """Return the schema with more columns, and with what its metadata says of the columns brought up to date."""
    notes = {key: note for key, note in (schema.metadata or {}).items() if not key.startswith(OTHER_SCHEMAS)}
    if pandas := schema.pandas_metadata:  # which may say that all the columns' names are numbers
        notes[b"pandas"] = json.dumps(pandas | {"column_indexes": []})
    # Spark's own schema has types that Parquet lacks, such as vectors, so it is kept if it is sound.
    with suppress(KeyError, TypeError, ValueError):
        spark = json.loads(notes.pop(SPARK_SCHEMA))
        if [field["name"] for field in spark["fields"]] == schema.names:
            spark["fields"] += [
                {"name": field.name, "type": SPARK_TYPES[field.type], "nullable": True, "metadata": {}}
                for field in added
            ]
            notes[SPARK_SCHEMA] = json.dumps(spark)
    return pa.schema([*schema, *added], notes or None)


def open_writer(file: IO[bytes], output_format: str, schema: pa.Schema, first_columns: Sequence[Any]) -> Any:
    """Return a writer, which has `write_table` and `close`."""
    if output_format == "parquet":
        import pyarrow.parquet

        columns = zip(schema.names, first_columns, strict=True)
        repeating = [name for name, column in columns if _suits_a_dictionary(column)]
        return pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=repeating)
    if output_format == "arrow":
        return pa.ipc.new_stream(file, schema)
    has_dictionaries = any(map(pa.types.is_dictionary, schema.types))
    return OneDictionaryWriter(file, schema) if has_dictionaries else pa.ipc.new_file(file, schema)


class OneDictionaryWriter:
    """This writes an Arrow file, in which a column has one dictionary for all its rows.

    The rows wait in a temporary file until every value is known. Polars reads no dictionary that comes in parts.
    """

    def __init__(self, file: IO[bytes], schema: pa.Schema) -> None:
        self._file = file
        self._schema = schema
        self._waiting = tempfile.TemporaryFile()  # noqa: SIM115
        self._stream = pa.ipc.new_stream(self._waiting, schema)
        self._dictionaries = {
            position: pa.nulls(0, kind.value_type)
            for position, kind in enumerate(schema.types)
            if pa.types.is_dictionary(kind)
        }

    def write_table(self, table: pa.Table) -> None:
        """Keep the rows until `close`, and note any new values in their dictionaries."""
        self._stream.write_table(table)
        for position, known in self._dictionaries.items():
            others = [chunk.dictionary for chunk in table[position].chunks if not chunk.dictionary.equals(known)]
            if others:
                self._dictionaries[position] = pa.concat_arrays([known, *others]).unique()

    def close(self) -> None:
        """Write the file, with wider indices where a dictionary has outgrown them."""
        schema = self._schema
        for position, dictionary in self._dictionaries.items():
            field = schema.field(position)
            if len(dictionary) - 1 > np.iinfo(field.type.index_type.to_pandas_dtype()).max:
                wider = pa.dictionary(pa.int32(), dictionary.type, field.type.ordered)
                schema = schema.set(position, field.with_type(wider))
        with self._waiting, pa.ipc.new_file(self._file, schema) as writer:
            self._stream.close()
            self._waiting.seek(0)
            for batch in pa.ipc.open_stream(self._waiting):
                columns = batch.columns
                for position, dictionary in self._dictionaries.items():
                    columns[position] = _recoded(columns[position], dictionary, schema.field(position).type)
                writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))


def _recoded(column: pa.DictionaryArray, dictionary: pa.Array, kind: pa.DataType) -> pa.DictionaryArray:
    indices = column.indices
    if not column.dictionary.equals(dictionary):
        indices = pc.index_in(column.dictionary, value_set=dictionary).take(indices)
    return pa.DictionaryArray.from_arrays(indices.cast(kind.index_type), dictionary, ordered=kind.ordered)


def _suits_a_dictionary(column: pa.Array) -> bool:
    """Tell whether Parquet should give the column a dictionary.

    Building one for measurements that never repeat takes most of the time to write Parquet, and saves nothing.
    """
    if column.type in (pa.float32(), pa.float64()):
        return bool(2 * len(column[:10_000].unique()) <= len(column[:10_000]))
    return not pa.types.is_nested(column.type)
