"""The one check of a row, beside a twin that looks at one row at a time, and through both of its callers."""

import csv

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evermeans import InputError, StreamingKMeans
from evermeans.data.checks import RowRules, check_rows
from evermeans.data.columns import Columns

VALUES = st.sampled_from([0.0, 0.0, 1.0, 2.0, np.nan, np.inf, -1e200])
ROWS = st.tuples(
    VALUES,
    VALUES,
    st.sampled_from(["a", "", None]),
    st.sampled_from(["2020-01-01", "soon", None]),
    st.sampled_from([0, 1, -1, np.nan, 1e50]),
)


def naive_faults(x, y, key, time, weight, missing, is_spherical):
    bad = [
        name for name, value in (("x", x), ("y", y)) if abs(value) > 1e120 or (np.isnan(value) and missing == "error")
    ]
    columns = bad[:1] + [None] * (is_spherical and missing == "error" and x == y == 0)
    return columns + ["id"] * (not key) + ["at"] * (time != "2020-01-01") + ["w"] * (weight not in (0, 1))


@given(st.lists(ROWS, min_size=1, max_size=8), st.sampled_from(["error", "skip", "mean"]), st.booleans())
def test_faults_come_by_row_and_then_by_kind(rows, missing, is_spherical):
    x, y, keys, times, weights = zip(*rows, strict=True)
    rules, columns = RowRules(missing, is_spherical, "w", "id", "at"), Columns(2, ("x", "y"), (None, None))

    checked, faults = check_rows(
        rules, columns, np.c_[x, y], 1, np.array(weights, float), pa.array(keys), pa.array(times)
    )

    expected = [
        (place, column) for place, row in enumerate(rows) for column in naive_faults(*row, missing, is_spherical)
    ]
    assert [(fault.row, fault.column) for fault in faults] == expected
    lacks = any if missing != "mean" else all
    skipped = [lacks(np.isnan(row[:2])) or (is_spherical and row[:2] == (0, 0)) for row in rows]
    assert checked.are_skipped().tolist() == skipped


def test_the_library_raises_each_fault_that_the_command_rejects(run):
    lines = [
        "1,2020-01-01,1,1,2",
        "2,2020-01-01,-1,1,2",
        "3,soon,1,1,2",
        ",2020-01-01,1,1,2",
        "5,2020-01-01,1,0,0",
        "6,2020-01-01,1,1,1e200",
    ]
    options = "--key id --time-column at --window 1d --weight w --metric cosine --rejects bad.csv"
    assert run(f"fit rows.csv -k 1 {options}", {"rows.csv": "\n".join(["id,at,w,x,y", *lines])}).status == 0
    with open("bad.csv") as file:
        rejected = [(row["column"] or None, row["cause"]) for row in csv.DictReader(file)]

    raised, model = [], StreamingKMeans(1, key="id", time_column="at", window="1d", metric="cosine")
    for first in range(1, len(lines)):
        cells = [line.split(",") for line in lines[first:]]
        table = pa.Table.from_pylist(
            [{"id": id, "at": at, "w": float(w), "x": float(x), "y": float(y)} for id, at, w, x, y in cells]
        )
        with pytest.raises(InputError) as caught:
            model.partial_fit(table, sample_weight="w")
        raised.append((caught.value.column, caught.value.cause))
    assert raised == rejected
