"""A table as the bytes of each file format."""

import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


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


ENCODERS = {
    "csv": lambda frame: frame.to_csv(index=False).encode(),
    "crlf": lambda frame: frame.to_csv(index=False, lineterminator="\r\n").encode().rstrip(),
    "gzip": lambda frame: gzip.compress(frame.to_csv(index=False).encode()),
    "jsonl": lambda frame: frame.to_json(orient="records", lines=True).encode(),
    "parquet": lambda frame: frame.to_parquet(index=False, row_group_size=3),
    "arrow": lambda frame: (frame.to_feather(file := io.BytesIO(), chunksize=4), file.getvalue())[1],
}
