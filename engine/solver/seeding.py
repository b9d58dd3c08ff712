"""The centres that a model's first increment starts from."""

import math
import secrets
from numbers import Integral
from typing import Any

import numpy as np

from evermeans.data.projection import Projection
from evermeans.errors import ParameterError
from evermeans.kernels.draws import derive_seed, uniforms
from evermeans.kernels.runtime.arrays import Doubles, read_only
from evermeans.kernels.seeding import GreedySeeder
from evermeans.parameters import LARGEST_VALUE
from evermeans.solver.lloyd import Solver
from evermeans.solver.sample import Sample, sample_size

NO_WEIGHT = "every row's weight is zero, so there is nothing to put a centre on."


def seed_of(random_state: Any) -> int:
    """A number is its own seed. None and NumPy's generators give a new one each time."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return secrets.randbits(63) if random_state is None else int.from_bytes(random_state.bytes(7))


def given_centers(init: Any, clusters: int, width: int, projection: Projection | None) -> Doubles:
    """In feature space. `width` is the input's."""
    try:
        centers = np.array(init, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ParameterError(f"init must be an array of numbers: {error}") from None
    if centers.shape != (clusters, width):
        raise ParameterError(f"init must have shape {(clusters, width)}, a row for each cluster, not {centers.shape}.")
    if not (np.abs(centers) <= LARGEST_VALUE).all():
        raise ParameterError(f"init must hold finite numbers within ±{LARGEST_VALUE:g}.")
    return projection.apply(read_only(centers), threads=1).astype(np.float64) if projection else centers


def drawn_centers(init: str, clusters: int, width: int, solver: Solver, seed: int) -> Doubles:
    """Rows drawn from a sample of the solver's points, and NaN for the ids left over if it has too few."""
    centers = np.full((clusters, width), np.nan)
    masses, mean, _ = solver.sweep(np.zeros((1, width)))
    if not masses[0]:
        centers[0] = 0
        return centers
    size = sample_size(64, clusters, width, solver.shard.counts.points)
    sample = Sample.draw(solver, solver.as_labelled(mean), size, derive_seed(seed, "start"))
    if init == "random":
        # The rows with the largest draws, each raised to the power 1 / weight, are a draw by weight.
        with np.errstate(over="ignore"):
            waits = -np.log1p(-uniforms(seed, len(sample.weights))) / sample.weights
        rows = np.argsort(waits, kind="stable")[:clusters].astype(np.int32)
    else:
        seeder = GreedySeeder(sample.points, sample.weights, sample.threads)
        rows = seeder.choose(clusters, trials=2 + int(math.log(clusters)), seed=seed)
    centers[: len(rows)] = sample.points[rows]
    return centers
