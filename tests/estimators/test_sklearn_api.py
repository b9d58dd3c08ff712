"""scikit-learn, the dataframe libraries, and notebooks."""

import pickle
import subprocess
import sys

import duckdb
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import sklearn
from sklearn.base import clone, is_clusterer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from evermeans import NGAC, NotFittedError, StreamingKMeans

from support.samples import fingerprint, mixture

POINTS = mixture(600, 3, 4, 8).astype(np.float64)
FRAME = pd.DataFrame(POINTS, columns=["x", "y", "z"], index=np.arange(600) * 2)
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "a weight of 2 draws otherwise than two rows, as in KMeans"
}


@pytest.mark.filterwarnings("ignore:.*does not inherit from", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore:.*too few distinct rows")  # as KMeans warns of on the same data
@pytest.mark.parametrize("kind", [StreamingKMeans, NGAC])
def test_check_estimator_passes(kind):
    results = estimator_checks.check_estimator(kind(), expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    assert [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"] == []
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("kind", [StreamingKMeans, NGAC])
@pytest.mark.parametrize(
    "check",
    [
        "check_clustering",
        "check_estimators_partial_fit_n_features",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_so_do_the_checks_that_it_keeps_for_its_own_classes(kind, check):
    assert getattr(estimator_checks, check)(kind.__name__, kind()) is None


@pytest.mark.parametrize("kind", [StreamingKMeans, NGAC])
def test_pipelines_clones_searches_and_joblib(kind, tmp_path):
    classes = StreamingKMeans(4).fit_predict(POINTS)
    pipeline = make_pipeline(StandardScaler(), kind(), LogisticRegression()).set_output(transform="pandas")
    name = kind.__name__.lower()
    search = GridSearchCV(pipeline, {f"{name}__n_clusters": [1, 4]}, cv=2).fit(FRAME, classes)
    assert search.best_params_ == {f"{name}__n_clusters": 4}
    assert search.best_estimator_[:2].get_feature_names_out().tolist() == [f"{name}{number}" for number in range(4)]
    assert GridSearchCV(kind(), {"n_clusters": [1, 4]}, cv=2).fit(POINTS).best_params_ == {"n_clusters": 4}

    model = kind(4).fit(POINTS)
    joblib.dump(model, tmp_path / "model")
    assert fingerprint(joblib.load(tmp_path / "model", mmap_mode="r").partial_fit(POINTS)) == fingerprint(
        model.partial_fit(POINTS)
    )
    assert (is_clusterer(model), repr(clone(model)), hasattr(clone(model), "labels_")) == (
        True,
        f"{kind.__name__}(n_clusters=4)",
        False,
    )


def test_not_fitted_is_both_libraries_error():
    with pytest.raises(sklearn.exceptions.NotFittedError) as caught:
        StreamingKMeans().predict(POINTS)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), NotFittedError)


def test_no_optional_library_is_imported():
    code = "import sys, evermeans; evermeans.StreamingKMeans(2).fit([[0], [1]]).transform([[2]]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numba" in modules
    assert not {"sklearn", "pandas", "polars", "matplotlib", "ray", "rich"} & set(modules)


@pytest.mark.parametrize(
    "make", [lambda: None, lambda: np.random.RandomState(1), lambda: np.random.default_rng(1), lambda: np.int8(1)]
)
def test_every_form_of_random_state_works(make):
    def centers(state):
        return StreamingKMeans(30, relocate=False, random_state=state).fit(POINTS).cluster_centers_.tolist()

    state = make()
    first = centers(state)
    assert (centers(make()) == first) == (state is not None)
    assert (centers(state) == first) == isinstance(state, np.integer)


def test_more_starts_keep_the_best():
    def inertia(n_init):
        return [
            StreamingKMeans(12, init="random", relocate=False, n_init=n_init, random_state=s).fit(POINTS).inertia_
            for s in range(5)
        ]

    assert inertia("auto") == inertia(10) != inertia(1)
    assert np.less_equal(inertia(10), inertia(1)).all()


TABLES = {
    "pandas": lambda _folder: FRAME,
    "polars": lambda _folder: pl.from_pandas(FRAME),
    "lazy polars": lambda _folder: pl.from_pandas(FRAME).lazy(),
    "duckdb": lambda _folder: duckdb.connect().from_df(FRAME),
    "dataset": lambda folder: (FRAME.to_parquet(folder / "a.parquet", index=False), pyarrow.dataset.dataset(folder))[1],
    "scanner": lambda _folder: pyarrow.dataset.dataset(pa.table(FRAME)).scanner(["x", "y", "z"]),
}


@pytest.mark.parametrize("library", TABLES)
def test_every_librarys_table_goes_in(library, tmp_path):
    model, expected = StreamingKMeans(4).fit(TABLES[library](tmp_path)), StreamingKMeans(4).fit(POINTS)
    assert (fingerprint(model), model.feature_names_in_.tolist()) == (fingerprint(expected), ["x", "y", "z"])
    np.testing.assert_array_equal(model.predict(TABLES[library](tmp_path)), expected.labels_)


def test_a_notebook_gets_a_short_summary_in_which_names_stay_text():
    model = StreamingKMeans(40, columns=["<b>x"])
    assert "No rows yet" in model._repr_html_()
    html = model.fit(pa.table({"<b>x": POINTS[:, 0]}))._repr_html_()
    assert ("<b>" in html, html.count("<tr>"), "600 rows, 40 clusters" in html) == (False, 11, True)


def test_polars_categories_serve_as_keys_and_pass_through_and_unused_columns_may_have_any_type(run):
    frame = pl.DataFrame({"id": pl.Series(["a", "b"], dtype=pl.Categorical), "note": ["n", None], "x": [0.0, 9]})
    wide = frame.with_columns(big=pl.Series([1, 2], dtype=pl.Int128))
    assert StreamingKMeans(2, key="id", columns=["x"]).fit(wide).remove(frame["id"][:1]).n_rows_ == 1
    frame.write_ipc("a.arrow")
    assert run("label -k 1 a.arrow --key id --state s --learn --to csv").lines[1:] == ["a,n,0,0,4.5", "b,,9,0,4.5"]
    run("label a.arrow --state s -o b.parquet")
    assert pl.read_parquet("b.parquet")["id"].to_list() == ["a", "b"]


def test_a_model_without_rows_keeps_its_output_setting():
    model = StreamingKMeans(2).set_output(transform="pandas").fit(FRAME)
    assert model.without_rows().transform(FRAME).index.equals(FRAME.index)


def test_shards_without_the_extra_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match=r"\.\[ray\]"):
        StreamingKMeans(2, shards=2).fit(POINTS)


def test_the_weights_may_be_a_column_of_the_table():
    frame = pd.DataFrame({"x": [0.0, 4.0, 9.0], "w": [3, 1, 0]})
    assert StreamingKMeans(1).fit(frame, sample_weight="w").cluster_centers_.tolist() == [[1.0]]
    with pytest.raises(ValueError, match=r'row 1 .*column "w": expected a weight'):
        StreamingKMeans(1).fit(frame.assign(w=[1, -1, 1]), sample_weight="w")


@pytest.mark.parametrize("kind", [StreamingKMeans, NGAC])
def test_metadata_routing_passes_the_weights_on_where_they_are_asked_for(kind):
    weights = np.arange(len(POINTS)) % 3 + 1
    with sklearn.config_context(enable_metadata_routing=True):
        assert make_pipeline(kind(2)).fit(POINTS).score(POINTS) == kind(2).fit(POINTS).score(POINTS)
        with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError, match="set_fit_request"):
            make_pipeline(kind(2)).fit(POINTS, sample_weight=weights)
        asking = kind(2).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = clone(make_pipeline(asking))
        score = pipeline.fit(POINTS, sample_weight=weights).score(POINTS, sample_weight=weights)

    assert score == kind(2).fit(POINTS, sample_weight=weights).score(POINTS, sample_weight=weights)
    assert asking.set_partial_fit_request(batch_id=True).get_metadata_routing().partial_fit.requests["batch_id"]
    with pytest.raises(ValueError, match='score takes no "weights"'):
        asking.set_score_request(weights=True)
