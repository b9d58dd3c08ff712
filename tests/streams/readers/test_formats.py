"""Every format, compression and way in, and how `ingest` cuts them into increments."""

import bz2
import codecs
import gzip
import io
import os
import struct
import sys
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from evermeans import InputError, ParameterError, StreamingKMeans
from evermeans.streams import ingest

from support.formats import as_bytes
from support.samples import fingerprint, mixture
from support.tables import Trickle, read

TABLE = pa.table({"x": [1, 3, 5], "name": ["a", "b", "c"], "y": [2.5, None, 6]})
ROWS = [[1, 2.5], [3, None], [5, 6]]


@pytest.mark.parametrize("kind", ["csv", "stream", "file", "parquet", "jsonl", "npy-C", "npy-F"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lambda data: pa.compress(data, "zstd", True)])
def test_each_format_and_compression_from_a_path_and_from_a_pipe(tmp_path, kind, compress):
    data = compress(as_bytes(TABLE, kind))
    (tmp_path / "no-suffix").write_bytes(data)

    assert read(tmp_path / "no-suffix")[1] == read(Trickle(data, [1, 7]))[1] == ROWS


@pytest.mark.parametrize("kind", ["stream", "parquet", "jsonl"])
def test_a_list_column_is_a_vector(kind):
    table = pa.table({"id": [7, 8, 9], "v": [None, [1.0, 2.0], [3.0, 4.0]]})
    assert read(as_bytes(table, kind)) == (["v[0]", "v[1]"], [[None, None], [1, 2], [3, 4]])


def test_a_folder_is_read_in_order_and_matched_by_name(tmp_path):
    (tmp_path / "part-10.csv").write_text(" Y ;X\n6;5\n")
    (tmp_path / "part-2.parquet").write_bytes(as_bytes(TABLE[:2], "parquet"))
    (tmp_path / "_SUCCESS").write_text("done")
    (tmp_path / "part-3.csv").write_text("x,y\n")
    assert read(tmp_path) == (["x", "y"], ROWS)


def test_streams_and_gzip_members_may_follow_one_another():
    assert read(as_bytes(TABLE, "stream") * 2)[1] == read(gzip.compress(as_bytes(TABLE, "csv")) * 2)[1] == ROWS * 2


def test_a_dataframes_index_is_no_feature():
    frame = pd.DataFrame({"x": [1, 2, 3]}, index=pd.Index([50, 70, 71], name="serial"))
    assert read(frame.to_parquet())[0] == read(frame)[0] == ["x"]


@pytest.mark.parametrize("kind", ["stream", "file", "parquet", "npy-C", "gzip"])
def test_data_cut_off_at_any_byte_is_refused(kind):
    data = gzip.compress(as_bytes(TABLE, "csv")) if kind == "gzip" else as_bytes(TABLE, kind, batch_rows=2)
    for size in [*range(8, len(data), 8), len(data) - 1]:
        with pytest.raises(InputError, match="cut off" if kind == "stream" else "."):
            read(data[:size], needs_end_marker=True)


def test_an_arrow_stream_without_its_end_marker_is_taken_only_if_it_ends_between_messages(run):
    data = as_bytes(TABLE, "stream", batch_rows=2)
    first_end = len(as_bytes(TABLE[:2], "stream")) - 8
    for size in range(first_end - 9, len(data)):
        if size in (first_end, len(data) - 8):
            assert read(data[:size])[1] == (ROWS[:2] if size == first_end else ROWS)
        else:
            with pytest.raises(InputError, match="cut off"):
                read(data[:size])

    done = run("label -k 1 --missing skip open", {"open": data[:-8], "closed": data})
    assert (done.status, done.messages.count("open has no end marker after batch 2")) == (0, 1)
    assert "marker" not in run("fit -k 1 --missing skip closed").messages
    refused = run("fit -k 1 --missing skip open --key name --state s --snapshot")
    assert (refused.status, "open, batch 3: the Arrow stream has no end marker" in refused.messages) == (2, True)


@pytest.mark.parametrize("kind", ["parquet", "file"])
@pytest.mark.parametrize("sizes", [(3, 3), (3, 5000), (5000, 3), (0, 3), (3, 0), (3, 3, 3)])
def test_files_joined_end_to_end_are_refused(kind, sizes):
    with pytest.raises(InputError, match="joined end to end"):
        read(b"".join(as_bytes(pa.table({"x": np.arange(size)}), kind) for size in sizes))


@pytest.mark.parametrize("kind", ["parquet", "file"])
def test_joined_files_in_a_cell_are_only_a_cell(kind):
    assert read(as_bytes(pa.table({"blob": [as_bytes(TABLE, kind) * 2], "x": [1]}), kind))[1] == [[1]]


def test_every_array_saved_to_one_file_is_read():
    first = as_bytes(TABLE, "npy-C")
    assert read(first + as_bytes(TABLE[:0], "npy-C") + as_bytes(TABLE[:1], "npy-F"))[1] == [*ROWS, ROWS[0]]
    for rest, cause in (
        (b"1,2\n", "damaged"),
        (first[:-1], "cut off"),
        (as_bytes(TABLE.select([0]), "npy-C"), "found 1"),
    ):
        with pytest.raises(InputError, match=f"array 2: .*{cause}"):
            read(first + rest)


def test_zstd_may_start_with_a_skippable_frame_as_pzstd_writes_it():
    frame = pa.compress(as_bytes(TABLE, "csv"), "zstd", True)
    assert read((b"\x50\x2a\x4d\x18" + struct.pack("<II", 4, len(frame)) + frame) * 2)[1] == ROWS * 2


@pytest.mark.parametrize("named", ["lake", "lake/sales", "lake/sales/data", "lake/sales/data/year=2024"])
@pytest.mark.parametrize(
    ("kind", "log"),
    [("Delta", "_delta_log/0.json"), ("Hudi", ".hoodie/hoodie.properties"), ("Iceberg", "metadata/v1.metadata.json")],
)
def test_a_table_that_is_read_by_its_log_is_refused_by_name(tmp_path, named, kind, log):
    table = tmp_path / "lake/sales"
    for path, content in (log, b"{}"), ("data/year=2024/a.parquet", as_bytes(TABLE, "parquet")):
        (table / path).parent.mkdir(parents=True)
        (table / path).write_bytes(content)

    with pytest.raises(InputError, match=f"sales: this is an? {kind} table"):
        read(tmp_path / named)
    assert read(table / "data/year=2024/a.parquet")[1] == ROWS


def test_a_reader_from_the_codecs_module_loses_nothing_that_it_has_read_ahead():
    file = codecs.getreader("cp1252")(io.BytesIO("title\nmé\n1\n2\n".encode("cp1252")))
    file.readline()
    assert read(file) == (["mé"], [[1], [2]])


@pytest.mark.parametrize("take_title", [next, lambda file: file.readline(), lambda file: file.read(6)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("way", ["file", "pipe", "standard input"])
def test_a_text_file_that_has_been_read_from_gives_all_the_rest(tmp_path, monkeypatch, take_title, encoding, way):
    data = ("title\nmé\n" + "".join(f"{row}\n" for row in range(5000))).encode(encoding)
    if way == "file":
        (source := tmp_path / "a.csv").write_bytes(data)
    else:
        source, writer = os.pipe()
        os.write(writer, data)
        os.close(writer)

    with open(source, encoding=encoding) as file:
        monkeypatch.setattr(sys, "stdin", file)
        take_title(file)
        model = StreamingKMeans(1)
        list(ingest("-" if way == "standard input" else file, model))

    assert (model.n_rows_, model.feature_names_in_.tolist()) == (5000, ["mé"])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (['{"x": 1}', "", '{"x": "1O"}', '{"x": 2}'], 'line 3, column "x": expected a finite number, found "1O"'),
        (["# exported", '{"v": [1, 2, 3]}', '{"v": [4, 5, 6]}'], "line 1: expected a JSON object"),
        (['{"x": 1}', '{"x": 2'], "line 2: expected a JSON object"),
        (['{"x": 1}', '{"x": 1e999}'], 'line 2, column "x"'),
        (['{"v": [1, 2]}', '{"v": [1]}'], 'line 2, column "v": expected a list of 2'),
        (['{"x": 1}'] * 1500 + ['{"x": 1, "y": 2}'], 'line 1501, column "y": this column began empty'),
    ],
)
def test_bad_json_lines_are_named(lines, message):
    with pytest.raises(InputError, match=message):
        read("\n".join(lines))


def test_json_lines_may_vary_in_keys_and_types():
    lines = ['{"x": 1, "y": 2.5, "tag": 1}', "", '{"tag": "a", "x": 3}', '{"y": 6, "x": 5, "tag": "b"}']
    assert read("\n".join(lines)) == (["x", "y"], ROWS)


def test_an_arrow_batch_is_an_increment_and_a_bad_one_leaves_the_earlier_ones_learnt():
    model, reports = StreamingKMeans(1, columns=["y"]), []
    data = as_bytes(pa.table({"y": [1, 2, 3, 4, 5, np.inf]}), "stream", batch_rows=2)

    with pytest.raises(InputError, match=r'batch 3, row 1 \(counting from 0\), column "y"'):
        reports.extend(ingest(io.BytesIO(data), model))

    assert [report.rows for report in reports] == [2, 2]
    assert model.cluster_centers_.tolist() == [[2.5]]


def test_every_way_in_gives_the_bits_of_partial_fit():
    points = mixture(60_000, 2, 5, 2).astype(np.float64)
    table, direct = pa.table({"x": points[:, 0], "y": points[:, 1]}), StreamingKMeans(5)
    for batch in np.split(points, [16384, 32768, 49152]):
        direct.partial_fit(batch)

    sources = [io.BytesIO(as_bytes(table, kind)) for kind in ("csv", "parquet", "jsonl", "npy-C")]
    for source in [*sources, Trickle(as_bytes(table, "csv"), [5000, 77]), table.to_reader(16384)]:
        model = StreamingKMeans(5)
        assert [report.rows for report in ingest(source, model)] == [16384, 16384, 16384, 10848]
        assert fingerprint(model) == fingerprint(direct)


def test_batch_rows_sets_the_size_and_each_input_ends_an_increment():
    sources = [pa.table({"x": range(7)}).to_reader(2), io.BytesIO(b"x\n1\n2\n3\n4\n")]
    assert [report.rows for report in ingest(sources, StreamingKMeans(2), batch_rows=3)] == [3, 3, 1, 3, 1]


def test_ingest_takes_every_column_unless_the_model_names_some():
    with pytest.raises(InputError, match='column "name": this column is not numeric'):
        list(ingest(io.BytesIO(b"id,name\n1,a\n"), StreamingKMeans(1)))

    model = StreamingKMeans(1).fit([[0, 0]])
    list(ingest(io.BytesIO(b"id,x\n2,4\n"), model))
    assert model.cluster_centers_.tolist() == [[1, 2]]


@pytest.mark.parametrize("options", [{"batch_rows": 0}, {"delimiter": "ab"}, {"encoding": "nope"}, {"na": "NA"}])
def test_bad_reading_options_are_refused_at_once(options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        ingest(TABLE, StreamingKMeans(1), **options)


def test_reading_runs_ahead_but_only_so_far_and_stops_with_its_consumer():
    produced, is_ahead = [], threading.Event()

    def endless():
        while True:
            produced.append(1)
            if len(produced) == 4:
                is_ahead.set()
            yield pa.record_batch({"x": [1.0]})

    reports = ingest(pa.RecordBatchReader.from_batches(pa.schema({"x": pa.float64()}), endless()), StreamingKMeans(1))
    next(reports)
    assert is_ahead.wait(60)
    reports.close()

    assert len(produced) <= 6
    assert not any(thread.name == "evermeans-reader" for thread in threading.enumerate())


def test_ingest_takes_an_iterator_of_frames_or_of_paths(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n-200\n3\n")
    with pd.read_csv(tmp_path / "a.csv", chunksize=2) as frames:
        for source in frames, tmp_path.glob("*.csv"):
            model = StreamingKMeans(1, missing="skip")
            list(ingest(source, model, na=[-200]))
            assert model.cluster_centers_.tolist() == [[2]]
