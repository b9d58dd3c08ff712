"""Chooses the centres that a model's first increment starts from."""

import math
import secrets
from numbers import Integral
from typing import Any

import numpy as np

from evermeans.data.projection import Projection
from evermeans.errors import ParameterError
from evermeans.kernels.draws import derive_seed, uniforms
from evermeans.kernels.runtime.arrays import Doubles, read_only
from evermeans.parameters import LARGEST_VALUE
from evermeans.settings import Settings
from evermeans.solver.lloyd import Clustering, Limits, Solver
from evermeans.solver.relocation import improve_start, is_search_costly
from evermeans.solver.sample import Sample, sample_size
from evermeans.solver.two_level import two_level_centers, two_level_size

RANDOM_STARTS = 10  # under n_init="auto"
FEW_UPDATES = 3  # a costly search would take most of the time of a run that is limited to these
ROUGH_UPDATES = 8
NO_WEIGHT = "every row's weight is zero, so there is nothing to put a centre on."


def first_clustering(
    settings: Settings, solver: Solver, input_width: int, projection: Projection | None, searches: bool, seed: int
) -> Clustering:
    """Return the best of `n_init` runs from fresh centres, with the points labelled to match.

    If it `searches`, drawn centres are first improved on a sample. Where that is costly, the run is left rough, since
    another search follows and settles it. The solver's `iterations` are the best run's.
    """
    init = settings.init
    clusters = 1 if settings.is_auto else settings.most_clusters
    starts = settings.n_init if isinstance(init, str) and clusters > 1 else 1
    runs = []
    for start in range((RANDOM_STARTS if init == "random" else 1) if starts == "auto" else int(starts)):
        own_seed = derive_seed(seed, start) if start else seed
        if isinstance(init, str):
            width = projection.width if projection else input_width
            centers = drawn_centers(init, clusters, width, solver, own_seed, must_be_rows=False)
        else:
            centers = given_centers(init, clusters, input_width, projection)
        centers = solver.centers_of(centers)
        is_searched = searches and isinstance(init, str) and np.count_nonzero(~np.isnan(centers[:, 0])) > 1
        is_costly = is_searched and is_search_costly(solver, centers)
        if is_searched and not (is_costly and (settings.max_iter or math.inf) <= FEW_UPDATES):
            centers = improve_start(solver, centers, own_seed)
        solver.iterations = 0
        limits = solver.limits(centers, settings)
        found = solver.settle(centers, Limits(ROUGH_UPDATES) if is_costly and limits == Limits() else limits)
        runs.append((found, solver.iterations))
    best, solver.iterations = min(runs, key=lambda run: run[0].inertia)
    if best is not runs[-1][0]:
        solver.sweep(best.centers)
    return best


def seed_of(random_state: Any) -> int:
    """Return the seed that `random_state` gives. None and NumPy's generators give a new one each time."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return secrets.randbits(63) if random_state is None else int.from_bytes(random_state.bytes(7))


def given_centers(init: Any, clusters: int, width: int, projection: Projection | None) -> Doubles:
    """Check the array `init`, whose width must be the input's, and return its centres in feature space."""
    try:
        centers = np.array(init, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ParameterError(f"init must be an array of numbers: {error}") from None
    if centers.shape != (clusters, width):
        raise ParameterError(f"init must have shape {(clusters, width)}, a row for each cluster, not {centers.shape}.")
    if not (np.abs(centers) <= LARGEST_VALUE).all():
        raise ParameterError(f"init must hold finite numbers within ±{LARGEST_VALUE:g}.")
    return projection.apply(read_only(centers), threads=1).astype(np.float64) if projection else centers


def drawn_centers(init: str, clusters: int, width: int, solver: Solver, seed: int, must_be_rows: bool) -> Doubles:
    """Return centres drawn from a sample of the solver's points, and NaN for the ids left over if it has too few."""
    centers = np.full((clusters, width), np.nan)
    masses, mean, _ = solver.sweep(np.zeros((1, width)))
    if not masses[0]:
        centers[0] = 0
        return centers
    points = solver.shard.counts.points
    size = sample_size(64, clusters, width, points)
    larger_size = None if init == "random" or must_be_rows else two_level_size(clusters, width, points, size)
    sample = Sample.draw(solver, solver.as_labelled(mean), larger_size or size, derive_seed(seed, "start"))
    if init == "random":
        # The rows with the largest draws, each raised to the power 1 / weight, are a draw by weight.
        with np.errstate(over="ignore"):
            waits = -np.log1p(-uniforms(seed, len(sample.weights))) / sample.weights
        drawn = sample.points[np.argsort(waits, kind="stable")[:clusters]]
    else:
        drawn = two_level_centers(sample, clusters, seed) if larger_size else sample.spread_out_rows(clusters, seed)
    centers[: len(drawn)] = drawn
    return centers
