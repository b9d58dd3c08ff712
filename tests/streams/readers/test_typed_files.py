"""Parquet and Arrow files as Spark, Polars and others write them, read and written back."""

import io
import json
from datetime import datetime
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evermeans import InputError
from evermeans.streams.options import ReadOptions
from evermeans.streams.readers.dispatch import unjudged_pieces
from evermeans.streams.resume.old_digest import Digest
from evermeans.streams.sources.inputs import list_inputs
from evermeans.streams.sources.prefetch import Finish

from support.tables import read

SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
KEY = UUID("123e4567-e89b-12d3-a456-426614174000")


def parquet(table, **settings):
    pq.write_table(table, file := io.BytesIO(), **settings)
    return file.getvalue()


def rows_of(data):
    [given] = list_inputs(io.BytesIO(data))
    return (piece.rows for piece in unjudged_pieces(given, [], ReadOptions(), Finish()))


def test_a_page_that_fails_its_checksum_is_refused():
    values = np.arange(1000) / 7
    data = bytearray(parquet(pa.table({"x": values}), write_page_checksum=True, compression="none"))
    data[data.index(values[500].tobytes()) + 7] ^= 1
    with pytest.raises(InputError, match="checksum"):
        read(bytes(data))


def test_a_file_of_text_columns_and_no_rows_is_passed_by():
    table = pa.table({"name": ["a"], "x": [1]})
    assert read(parquet(table[:0]), parquet(table))[1] == [[1]]


def test_sparks_schema_gains_the_added_columns_and_its_times_stay_right(run):
    times = [datetime(9999, 12, 31), datetime(2024, 1, 2, 3, 4, 5, 678901)]
    fields = [{"name": "x", "type": "long"}, {"name": "until", "type": "timestamp"}]
    notes = {SPARK_SCHEMA: json.dumps({"fields": fields}), "org.apache.spark.version": "4", "parquet.avro.schema": "{}"}
    table = pa.table({"x": [1, 2], "until": times}, metadata=notes)

    run("label -k 1 a --score -o b.parquet", {"a": parquet(table, use_deprecated_int96_timestamps=True)})

    written = pq.read_table("b.parquet")
    added = [(field["name"], field["type"]) for field in json.loads(written.schema.metadata[SPARK_SCHEMA])["fields"]]
    assert added[2:] == [("cluster", "integer"), ("distance", "double"), ("score", "double")]
    assert (written["until"].type, written["until"].to_pylist()) == (pa.timestamp("us"), times)
    assert b"parquet.avro.schema" not in written.schema.metadata


@pytest.mark.parametrize("note", ["not JSON", "[]", '{"fields": [{"name": "dropped"}]}'])
def test_a_spark_schema_that_does_not_fit_the_columns_is_left_out(run, note):
    run("label -k 1 a -o b.parquet", {"a": parquet(pa.table({"x": [1]}, metadata={SPARK_SCHEMA: note}))})
    assert SPARK_SCHEMA not in pq.read_metadata("b.parquet").metadata


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(("ticks", "unit"), [(10**15, "us"), (253_402_214_400 * 10**6, "us"), (10**18 + 1, "ns")])
def test_int96_times_lose_neither_their_year_nor_their_nanoseconds_and_hash_as_nanoseconds(ticks, unit, is_nested):
    kind = pa.timestamp(unit)
    times = pa.array([[{"at": ticks}], None], pa.list_(pa.struct({"at": kind}))) if is_nested else [ticks, None]
    table = pa.table({"times": pa.array(times, None if is_nested else kind)})
    data = parquet(table, use_deprecated_int96_timestamps=True)

    [rows] = rows_of(data)

    assert rows.table().equals(table)
    assert rows.content()[1].equals(pq.ParquetFile(io.BytesIO(data)).read().to_batches()[0])


@pytest.mark.parametrize("empty_rows", [0, 5000])
@pytest.mark.parametrize("settings", [{"store_schema": False}, {}], ids=["text", "category"])
def test_a_long_text_that_repeats_is_never_in_memory_for_all_its_rows(settings, empty_rows):
    count = 30_000
    codes = pa.array(np.zeros(count, np.int32), mask=np.arange(count) < empty_rows)
    table = pa.table({"x": np.arange(count), "terms": pa.DictionaryArray.from_arrays(codes, ["terms " * 1700])})
    before = pa.total_allocated_bytes()

    kept = list(rows_of(parquet(table, **settings)))

    assert pa.total_allocated_bytes() - before < 5e6
    assert (sum(map(len, kept)), max(map(len, kept)) <= 8192) == (count, True)
    assert kept[-1][:1].table().equals(pq.read_table(io.BytesIO(parquet(table[-len(kept[-1]) :][:1], **settings))))


POLARS_COLUMNS = {
    "words": pl.Series([["a", None], None, ["b" * 20], []]),
    "bytes": pl.Series([b"a", None, b"", b"b"]),
    "pair": pl.Series([{"word": "a", "more": ["b", None]}, None, {"word": None, "more": None}, None]),
    "fixed": pl.Series([["a", None], None, ["b", "c"], None], dtype=pl.Array(pl.String, 2)),
    "category": pl.Series(["a", None, "b", "c"], dtype=pl.Categorical),
    "enum": pl.Series(["c", None, "b", "a"], dtype=pl.Enum(["c", "b", "a"])),
    "categories": pl.Series([["a"], None, ["b", None], ["c"]], dtype=pl.List(pl.Categorical)),
}


@pytest.mark.parametrize("output", ["b.feather", "b.arrows", "b.parquet"])
@pytest.mark.parametrize("source", ["ipc", "parquet"])
def test_polars_reads_back_what_it_wrote(run, source, output):
    frame = pl.DataFrame({"x": [0.0, 1, 8, 9], **POLARS_COLUMNS})
    frame.write_ipc("a") if source == "ipc" else frame.write_parquet("a", row_group_size=2)

    done = run(f"label -k 2 a --state s --learn --batch-rows 2 -o {output}")

    assert done.status == 0, done.messages
    read_back = {"b.feather": pl.read_ipc, "b.arrows": pl.read_ipc_stream, "b.parquet": pl.read_parquet}[output]
    written = read_back(output).drop("cluster", "distance")
    assert written.to_dicts() == frame.to_dicts()
    assert written.drop("categories").schema == frame.drop("categories").schema
    assert "4 learnt before" in run("fit a --state s").messages


def test_categories_of_several_inputs_share_one_dictionary_in_an_arrow_file(run):
    frames = [pd.DataFrame({"x": 1, "kind": pd.Categorical([f"{name}{n}" for n in range(100)])}) for name in "ab"]
    run("label -k 1 a b -o c.feather", {"a": frames[0].to_parquet(), "b": frames[1].to_parquet()})
    written = pd.read_feather("c.feather")["kind"]
    assert (written.dtype, written.tolist()) == ("category", [*frames[0]["kind"], *frames[1]["kind"]])


def test_uuids_serve_as_keys_and_are_written_with_their_dashes(run):
    other = UUID(int=1)
    data = parquet(pa.table({"id": pa.array([KEY.bytes, other.bytes], pa.uuid()), "x": [1, 3]}))
    run("fit -k 1 a --key id --state s", {"a": data})

    assert run("label a --state s --to csv").lines[1] == f"{KEY},1,0,1"
    assert json.loads(run("label a --state s --to jsonl").lines[0])["id"] == str(KEY)
    assert pq.read_table(io.BytesIO(run("label a --state s").output))["id"].to_pylist() == [KEY, other]
    run("fit a --state s --remove gone", {"gone": f"{other}\n"})
    assert run("show s --assignments").lines[1:] == [f"{KEY},0,0"]


def test_typed_rows_hash_as_they_do_in_saved_states():
    table = pa.table(
        {
            "id": pa.array([KEY.bytes] * 300, pa.uuid()),
            "at": [datetime(2024, 1, 2, 3, 4, 5, 6)] * 300,
            "terms": ["terms " * 1700] * 300,
            "words": pa.array([["a", "b"]] * 300, pa.list_(pa.string_view())),
        }
    )
    digest = Digest()
    for rows in rows_of(parquet(table, use_deprecated_int96_timestamps=True)):
        digest.add(rows)
    assert digest.value == "48f5136e61430b5d39a9c09f7633bdc5"
