"""Every format, compression and way in, and how `ingest` cuts them into increments."""

import bz2
import gzip
import io
import json
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import fingerprint, mixture
from tables import Trickle, read

from evermeans import InputError, ParameterError, StreamingKMeans
from evermeans.streams import ingest

TABLE = pa.table({"x": [1, 3, 5], "name": ["a", "b", "c"], "y": [2.5, None, 6]})
ROWS = [[1, 2.5], [3, None], [5, 6]]


def as_bytes(table, kind, batch_rows=None):
    file = io.BytesIO()
    if kind == "parquet":
        pq.write_table(table, file)
    elif kind in ("stream", "file"):
        with getattr(pa.ipc, f"new_{kind}")(file, table.schema) as writer:
            writer.write_table(table, batch_rows)
    elif kind == "jsonl":
        file.write("".join(json.dumps(row) + "\n" for row in table.to_pylist()).encode())
    elif kind == "csv":
        table.to_pandas().to_csv(file, index=False)
    else:
        np.save(file, np.array(table.to_pandas().select_dtypes("number"), ">f8", order=kind[-1]))
    return file.getvalue()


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
            read(data[:size])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (['{"x": 1}', "", '{"x": "1O"}', '{"x": 2}'], 'line 3, column "x": expected a finite number, found "1O"'),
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
