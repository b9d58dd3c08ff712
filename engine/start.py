"""The centres that a model's first increment starts from."""

import math
from typing import Any

import numpy as np

from evermeans.errors import ParameterError
from evermeans.kernels.arrays import Doubles, read_only
from evermeans.kernels.draws import derive_key, uniforms
from evermeans.kernels.seeding import GreedySeeder
from evermeans.parameters import LARGEST_VALUE, CommonParameters
from evermeans.projection import Projection
from evermeans.sample import Sample, sample_size
from evermeans.solver import Solver

NO_WEIGHT = "every row has weight 0, so there is nothing to put a centre on."


def first_centers(
    parameters: CommonParameters, solver: Solver, width: int, projection: Projection | None, key: int, threads: int
) -> Doubles:
    """In feature space. `width` is the input's."""
    clusters = parameters.n_clusters
    if isinstance(parameters.init, str):
        return _drawn_centers(
            parameters.init, clusters, projection.width if projection else width, solver, key, threads
        )
    centers = _given_centers(parameters.init, clusters, width)
    return projection.apply(read_only(centers), threads).astype(np.float64) if projection else centers


def _given_centers(init: Any, clusters: int, width: int) -> Doubles:
    try:
        centers = np.array(init, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ParameterError(f"init must be an array of numbers: {error}") from None
    if centers.shape != (clusters, width):
        raise ParameterError(f"init must have shape {(clusters, width)}, a row for each cluster, not {centers.shape}.")
    if not (np.abs(centers) <= LARGEST_VALUE).all():
        raise ParameterError(f"init must hold finite numbers within ±{LARGEST_VALUE:g}.")
    return centers


def _drawn_centers(init: str, clusters: int, width: int, solver: Solver, key: int, threads: int) -> Doubles:
    """Rows drawn from a sample of the solver's points, and NaN for the ids left over if it has too few."""
    centers = np.full((clusters, width), np.nan)
    centers[0] = 0
    solver.measure(centers)
    as_one = solver.measure(solver.moments.means()[1])
    sample = Sample.draw(
        solver.shard, as_one, sample_size(32, centers, len(solver.shard)), derive_key(key, "start"), threads
    )
    if init == "random":
        # The rows with the largest draws, each raised to the power 1 / weight, are a draw by weight.
        with np.errstate(over="ignore"):
            waits = -np.log1p(-uniforms(key, len(sample.weights))) / sample.weights
        rows = np.argsort(waits, kind="stable")[:clusters].astype(np.int32)
    else:
        rows = GreedySeeder(*sample).choose(clusters, trials=2 + int(math.log(clusters)), key=key)
    centers[: len(rows)] = sample.points[rows]
    return centers
