"""Windows and half-lives, beside a NumPy twin that keeps every row."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evermeans import InputError, ParameterError, StreamingKMeans

from support import naive
from support.samples import SEEDS, blobs, column, feed, mixture, streams


def timed(times, values=None):
    return pa.table({"at": times, "x": np.arange(len(times), dtype=float) if values is None else values})


def hourly(**options):
    return StreamingKMeans(1, **{"time_column": "at", "window": "1h"} | options)


@settings(max_examples=120)
@given(streams(300, 3), st.sampled_from([None, 1, 7, 100]), st.sampled_from([None, 1, 3, 50]), st.booleans(), SEEDS)
def test_the_model_is_the_fixed_point_over_the_rows_in_scope(stream, window, half_life, is_timed, seed):
    (batches, clusters), rng, window = stream, np.random.default_rng(seed), window or (None if half_life else 30)
    spans = {
        name: span and (f"{span}s" if is_timed else span)
        for name, span in [("window", window), ("half_life", half_life)]
    }
    model = StreamingKMeans(clusters, **spans, **({"time_column": "at", "time_unit": "s"} if is_timed else {}))
    points, weights, stamps, before = np.empty((0, batches[0][0].shape[1])), np.empty(0), np.empty(0, int), {}
    for batch, given_weights in batches:
        new = np.arange(len(points), len(points) + len(batch))
        new = (new - rng.integers(20, size=len(new))) // 2 if is_timed else new
        if is_timed:  # never a lone row far ahead
            batch, new = np.repeat(batch, 2, axis=0), np.repeat(new, 2)
        added = np.ones(len(batch)) if given_weights is None else np.repeat(given_weights, 1 + is_timed) + 1e-3
        data = (
            pa.table({"at": new} | {str(place): values for place, values in enumerate(batch.T)}) if is_timed else batch
        )
        model.partial_fit(data, sample_weight=added)
        points, weights, stamps = np.vstack([points, batch]), np.append(weights, added), np.append(stamps, new)

        in_scope, decay = naive.weights_now(stamps, window, half_life)
        listed, centers = model.assignments().to_pydict(), model.cluster_centers_
        kept, now, labels = points[in_scope], (weights * decay)[in_scope], np.array(listed["cluster"])
        assert model.exact_
        assert listed["row"] == np.flatnonzero(in_scope).tolist()
        np.testing.assert_array_equal(labels, naive.nearest(kept, centers))
        tolerance = 1e-14 * np.abs(kept).max() if half_life else 0
        np.testing.assert_allclose(centers, naive.means(kept, now, labels, len(centers)), rtol=0, atol=tolerance)
        np.testing.assert_allclose(model.cluster_sizes_, np.bincount(labels, now, len(centers)), rtol=1e-12)
        for row, previous, cluster in zip(*model.changes().to_pydict().values(), strict=True):
            assert before.pop(row, None) == previous
            before |= {} if cluster in (None, -1) else {row: cluster}
        assert before == dict(zip(listed["row"], listed["cluster"], strict=True))


def test_a_half_life_neither_overflows_nor_keeps_history():
    model = feed(StreamingKMeans(2, half_life=1), np.tile(column(0, 10), (50_000, 1)), 500)
    assert sorted(model.cluster_centers_[:, 0]) == [0, 10]
    assert (model.n_rows_, model.cluster_sizes_.sum()) == (65, pytest.approx(2))


def test_a_small_increment_in_a_large_window_examines_few_rows():
    points = mixture(130_000, 4, 8, 10)
    model = feed(StreamingKMeans(8, window=100_000), points[:120_000], 12)
    assert np.median([model.partial_fit(batch).report_.examined for batch in np.split(points[120_000:], 100)]) < 2000


def test_a_window_that_outgrows_memory_expires_in_slices():
    model, window = StreamingKMeans(2, window=32_000, memory="60kB"), 32_000
    for start in range(0, 200_000, 1700):
        model.partial_fit(np.c_[np.arange(start, end := start + 1700), np.arange(1700) % 2 * 1e9])
        rows = int(model.cluster_sizes_.sum())
        assert min(end, window) <= rows <= window + window // 32
        assert model.cluster_sizes_ @ model.cluster_centers_[:, 0] / rows == pytest.approx(
            end - (rows + 1) / 2, rel=1e-3
        )
    assert not model.exact_


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("option", "span", "rows"), [("window", 10_000, 10_000), ("half_life", 2000, 16_000)])
def test_redrawn_clusters_are_followed_and_the_others_keep_their_ids(seed, option, span, rows):
    rng = np.random.default_rng(seed)
    old = rng.normal(0, 3, (16, 16))
    new = np.vstack([rng.normal(0, 3, (4, 16)), old[4:]])
    first, second = (rng.permutation(blobs(centers, rows // 16, seed)) for centers in (old, new))
    model = feed(StreamingKMeans(16, **{option: span}), first, 20)
    ids = model.predict(old[4:])

    assert feed(model, second, 20).score(second) > 1.05 * StreamingKMeans(16).fit(second).score(second)
    np.testing.assert_array_equal(model.predict(old[4:]), ids)


NOON = 1_700_049_600  # 2023-11-15 12:00 UTC
SPELLINGS = [
    (pa.array([NOON - 3600, NOON - 3599, NOON], pa.timestamp("s")), {}),
    (pa.array(np.array([NOON - 3600, NOON - 3599, NOON]) * 10**9, pa.timestamp("ns", "Asia/Tokyo")), {}),
    (["2023-11-15T11:00:00", "2023-11-15 11:00:01", "2023-11-15 12:00"], {}),
    (["2023-11-15T11:00:00Z", " 2023-11-15T12:00:01.123456789+01:00", "2023-11-15T12:00:00"], {}),
    ([NOON - 3600, NOON - 3599, NOON], {"time_unit": "s"}),
    ([NOON - 3600.0, NOON - 3599.5, NOON], {"time_unit": "s"}),
    ([f"{NOON - 3600}000", f"{NOON - 3599}000", f"{NOON}000"], {"time_unit": "ms"}),
    (["15/11/2023 11.00.00", "15/11/2023 11.00.01", "15/11/2023 12.00.00"], {"time_format": "%d/%m/%Y %H.%M.%S"}),
]


@pytest.mark.parametrize(("times", "options"), SPELLINGS)
def test_every_spelling_of_a_time_gives_the_same_window(times, options):
    model = hourly(**options).partial_fit(timed(times))
    assert model.assignments()["row"].to_pylist() == [1, 2]
    assert model.partial_fit(timed(pa.array([NOON + 2], pa.timestamp("s")))).n_rows_ == 2


def test_the_time_may_be_a_dataframes_index():
    frame = pd.DataFrame({"x": [1.0, 2, 4]}, pd.date_range("2024-01-01", periods=3, freq="40min", name="at"))
    assert hourly(window=timedelta(hours=1)).fit(frame).cluster_centers_.tolist() == [[3]]


@pytest.mark.parametrize(
    ("times", "options", "cause"),
    [
        (["2024-01-01", "yesterday"], {}, 'row 1 .*"at": expected an ISO 8601 time, found "yesterday"'),
        ([NOON, NOON], {}, "row 0 .*Give a time_unit"),
        (["2024-01-01", None], {}, "row 1 .*the time is missing"),
        ([NOON, NOON * 1000], {"time_unit": "s"}, "row 1 .*before the year 9999"),
        (["28/02/2024", "30/02/2024"], {"time_format": "%d/%m/%Y"}, 'row 1 .*found "30/02/2024"'),
        ([True, False], {}, "expected times, found bool"),
    ],
)
def test_a_bad_time_is_named(times, options, cause):
    with pytest.raises(InputError, match=cause):
        hourly(**options).partial_fit(timed(times))


@pytest.mark.parametrize("span", [{"window": "1h"}, {"window": None, "half_life": "10min"}])
def test_one_wrong_year_cannot_empty_the_window_but_a_real_gap_does(span):
    times = [datetime(2024, 1, 1, 0, minute) for minute in range(40)]
    wrong = [*times[20:25], datetime(2042, 1, 1), *times[25:]]
    with pytest.raises(InputError, match=r"row 5 .*far ahead"):
        hourly(**span).partial_fit(timed(wrong))
    model = hourly(**span).partial_fit(timed(times[:20]))
    for bad in wrong, wrong[5:6], [wrong[5], *wrong[:6], *wrong[5:]]:
        with pytest.raises(InputError, match="far ahead of the rest, which reach 2024-01-01T00"):
            model.partial_fit(timed(bad))

    assert model.n_rows_ == 20
    assert model.partial_fit(timed([datetime(2042, 1, 1)] * 17)).n_rows_ == 17


MINUTES = [datetime(2026, 1, 1) + timedelta(minutes=minute) for minute in range(1000)]


@pytest.mark.parametrize("count", [1, 2, 5, 8])
@pytest.mark.parametrize("wrong", [datetime(2062, 1, 1), datetime(2026, 1, 20)], ids=["year", "day"])
@pytest.mark.parametrize("place", [0, 400, 1000])
def test_a_handful_of_rows_never_sets_the_time(count, wrong, place):
    strays = [wrong + timedelta(days=9 * row * (count == 5)) for row in range(count)]
    times = [*MINUTES[:place], *strays, *MINUTES[place:]]
    model = hourly(window="7d")
    for _ in "as the first increment", "and as a later one":
        with pytest.raises(InputError, match=f"row {place} .*far ahead"):
            model.partial_fit(timed(times))
        model.partial_fit(timed(MINUTES))
    with pytest.raises(InputError, match=r"row 0 .*far ahead"):
        model.partial_fit(timed(strays))
    assert model.n_rows_ == 2000


def test_first_rows_of_a_wrong_year_do_not_make_the_next_ones_vanish():
    model = hourly(window="7d").partial_fit(timed([datetime(2062, 1, 1)] * 2))
    with pytest.raises(
        InputError, match="all 1,000 rows would be forgotten at once, since the model has 2 dated up to 2062"
    ):
        model.partial_fit(timed(MINUTES))


def test_many_rows_of_a_wrong_year_are_refused_if_the_rest_go_on_without_them():
    times = [time.replace(year=2062) if row % 10 == 3 else time for row, time in enumerate(MINUTES)]
    with pytest.raises(InputError, match=r"row 3 .*far ahead"):
        hourly(window="7d").partial_fit(timed(times))


def test_one_row_two_windows_ahead_of_hourly_rows_is_refused():
    hours = [datetime(2026, 1, 1) + timedelta(hours=hour) for hour in range(240)]
    with pytest.raises(InputError, match=r"row 240 .*far ahead"):
        hourly(window="1d").partial_fit(timed([*hours, hours[-1] + timedelta(days=2)]))


def test_a_wrong_year_on_the_last_hundredth_of_the_rows_is_refused():
    with pytest.raises(InputError, match=r"row 5000 .*give 51 rows"):
        hourly(window="7d").partial_fit(timed([*MINUTES * 5, *[datetime(2062, 1, 1)] * 50]))


def test_nine_rows_bear_out_a_pause_of_days():
    model = hourly(window="1d").partial_fit(timed(MINUTES))
    assert model.partial_fit(timed([time.replace(day=4) for time in MINUTES[:9]])).n_rows_ == 9


def test_rows_in_falling_order_may_span_a_weekend():
    monday = [datetime(2026, 1, 5) + timedelta(minutes=minute) for minute in range(30)]
    assert hourly().partial_fit(timed([*MINUTES, *monday][::-1])).n_rows_ == 30


def log_of(times):
    return "at,x\n" + "".join(f"{time},{row}\n" for row, time in enumerate(times))


@pytest.mark.parametrize("batch_rows", ["", "--batch-rows 7", "--batch-rows 1001"])
def test_wrong_years_at_the_end_of_a_file_cost_no_other_row(run, batch_rows):
    files = {
        "first.csv": log_of([*MINUTES, datetime(2062, 1, 1), datetime(2062, 1, 2)]),
        "second.csv": log_of(time + timedelta(days=1) for time in MINUTES),
    }
    fit = f"fit -k 1 --time-column at --window 7d {batch_rows} first.csv second.csv"
    refused = run(fit, files)
    assert refused.status == 2
    assert 'first.csv, line 1002, column "at": this time is far ahead' in refused.messages
    assert run(f"{fit} --rejects bad.csv").lines[1] == "0,2000,499.5"


@pytest.mark.parametrize("batch_rows", [1, 7, 1003])
def test_the_reader_waits_for_the_rows_that_bear_out_a_real_gap(run, batch_rows):
    files = {"log.csv": log_of([*MINUTES[:100], *(time.replace(month=6) for time in MINUTES[:20])])}
    done = run(f"fit -k 1 --time-column at --window 1d --batch-rows {batch_rows} log.csv", files)
    assert done.lines[1] == "0,20,109.5"


def test_rows_that_come_further_apart_than_the_window_are_no_fault():
    model = hourly()
    assert [model.partial_fit(timed([datetime(2024, 1, day)])).n_rows_ for day in range(1, 9)] == [1] * 8


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"window": "1h"}, "needs a time_column"),
        ({"window": 3600, "time_column": "at"}, "give window or half_life a unit"),
        ({"half_life": "soon"}, "half_life must be"),
        ({"window": 0}, "window must be"),
        ({"time_unit": "s"}, "without a time_column"),
        ({"time_column": "x", "columns": ["x"]}, "cannot be one of the columns"),
        ({"n_clusters": "auto", "relocate": False}, "relocate=False"),
        ({"max_clusters": 4}, "max_clusters means nothing"),
        ({"outliers": 2}, "share of the rows"),
        ({"memory": "lots"}, "memory must be"),
    ],
)
def test_a_combination_without_meaning_is_refused_by_name(options, cause):
    with pytest.raises(ParameterError, match=cause):
        StreamingKMeans(**options).fit(timed([1, 2]))
