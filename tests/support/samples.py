"""Seeded data for the tests, and the checks that many of them share."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from support import naive

SEEDS = st.integers(0, 2**32 - 1)
KINDS = ["grid", "duplicates", "blobs", "offset", "mixed scales", "far groups"]


def column(*values, dtype=np.float64):
    return np.array(values, dtype).reshape(-1, 1)


def mixture(rows, width, clusters, spread, seed=0):
    rng = np.random.default_rng(seed)
    centers = rng.normal(0, spread, (clusters, width))
    return (centers[rng.integers(clusters, size=rows)] + rng.normal(size=(rows, width))).astype(np.float32)


@st.composite
def point_sets(draw, rows, widths):
    """Points of one awkward kind, at a magnitude from 1e-30 to 1e30, in float32 or float64."""
    rng, shape = np.random.default_rng(draw(SEEDS)), (draw(rows), draw(widths))
    blobs = mixture(*shape, 5, 2, rng.integers(2**32)) + rng.normal(0, 1e-9, shape)
    points = {
        "grid": rng.integers(-3, 4, shape).astype(float),
        "duplicates": blobs[rng.integers(min(4, len(blobs)), size=len(blobs))],
        "blobs": blobs,
        "offset": blobs + 1e9,
        "mixed scales": blobs * 10.0 ** rng.integers(-6, 7, shape[1]),
        "far groups": blobs + 1e6 * rng.integers(2, size=(shape[0], 1)),
    }[draw(st.sampled_from(KINDS))]
    points = points * draw(st.sampled_from([1, 1, 1, 1e-30, 1e-12, 2.0**-60, 1e15, 1e30]))
    return points.astype(np.float32) if draw(st.booleans()) and np.abs(points).max() < 1e38 else points


@st.composite
def weights_for(draw, rows):
    rng = np.random.default_rng(draw(SEEDS))
    choices = [None, rng.integers(0, 4, rows).astype(float), rng.random(rows), 10.0 ** rng.uniform(-20, 20, rows)]
    weights = choices[draw(st.integers(0, 3))]
    if weights is not None:
        weights[0] = 1
    return weights


@st.composite
def streams(draw, most_rows, most_columns):
    """Batches of (points, weights), and how many clusters to ask for."""
    points = draw(point_sets(st.integers(1, 30) | st.integers(most_rows // 2, most_rows), st.integers(1, most_columns)))
    if draw(st.booleans()):
        points = points[np.argsort(points[:, 0], kind="stable")]
    weights = draw(weights_for(len(points)))
    cuts = sorted(draw(st.sets(st.integers(1, len(points)), max_size=4)) | {0, len(points)})
    parts = [slice(start, stop) for start, stop in pairwise(cuts)]
    return [(points[part], None if weights is None else weights[part]) for part in parts], draw(st.integers(1, 9))


def feed(model, points, increments):
    for batch in np.array_split(points, increments):
        model.partial_fit(batch)
    return model


def blobs(centers, sizes, seed=0):
    """Unit noise about each centre, one cluster after another."""
    points = np.repeat(np.asarray(centers, np.float64), sizes, axis=0)
    return points + np.random.default_rng(seed).normal(size=points.shape)


def labels_of(model):
    return model.assignments()["cluster"].to_numpy()


def keyed_table(points):
    """With each row's place as its key, in the column "id"."""
    return pa.table(
        {"id": np.arange(len(points))} | {f"x{place}": values.copy() for place, values in enumerate(points.T)}
    )


def clusters_of(model):
    """The cluster of each row that is in one and is not folded, by its key or its number."""
    names, clusters, _ = model.assignments(partial=True).to_pydict().values()
    return {name: cluster for name, cluster in zip(names, clusters, strict=True) if cluster >= 0}


def assert_ids_hold(before, after, named, weights=None):
    """Each id that still has rows is named, or keeps a quarter of the weight of those of its rows that stay."""
    for cluster in set(after.values()) - set(named):
        staying = [name for name, previous in before.items() if previous == cluster and name in after]
        own_weights = np.array([1.0 if weights is None else weights[name] for name in staying])
        assert own_weights @ [after[name] == cluster for name in staying] >= 0.2499 * own_weights.sum()


def assert_fixed_point(model, points, weights=None):
    weights = np.ones(len(points)) if weights is None else weights
    centers, labels = model.cluster_centers_, labels_of(model)
    assert model.exact_
    np.testing.assert_array_equal(labels, naive.nearest(points, centers))
    np.testing.assert_array_equal(centers, naive.means(points, weights, labels, len(centers)))


def fingerprint(model):
    """Every bit of a model that a user can see, less its timing and its count of rows examined."""
    lists = [model.assignments, model.changes] if hasattr(model, "changes") else []
    tables = [listed(partial=True).to_pydict() for listed in lists]
    arrays = model.cluster_centers_, model.cluster_sizes_, model.cluster_radii_, model.generations_, model.labels_
    report = replace(model.report_, seconds=0, examined=0)
    return tables, [array.tobytes() for array in arrays], report, model.n_samples_seen_, model.n_rows_


def some_centers(points, count, seed):
    """Rows, midpoints of rows (which make ties) and dead centres."""
    rng = np.random.default_rng(seed)
    ends = points[rng.integers(len(points), size=(2, count))].astype(np.float64)
    centers = np.where(rng.random((count, 1)) < 0.5, ends[0], ends.mean(axis=0))
    centers[1:][rng.random(count - 1) < 0.1] = np.nan
    return centers
