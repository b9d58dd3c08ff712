"""The parameters, their defaults and their limits. Free of Numba and NumPy, so that `--help` is quick."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from evermeans.errors import ParameterError

NAMED_INITS = ("k-means++", "random")
MISSING_RULES = ("error", "skip", "mean")

# Within these, no weighted sum of squares can overflow float64.
LARGEST_VALUE = 1e120
LARGEST_WEIGHT = 1e40
SMALLEST_WEIGHT = 1e-200  # but for 0; below it, products would lose bits to underflow
MOST_ROWS = 2**31 - 1
MOST_COLUMNS = 100_000
MOST_CLUSTERS = 100_000
MOST_CENTER_VALUES = 50_000_000  # n_clusters times the number of columns


@dataclass(eq=False)
class Parameters:
    n_clusters: int = 8
    columns: Sequence[str] | None = None
    init: Any = "k-means++"
    relocate: bool = True
    missing: str = "error"
    max_iter: int | None = None
    tol: float = 0.0
    random_state: int = 0
    n_threads: int | None = None

    def check_parameters(self) -> None:
        _check_whole("n_clusters", self.n_clusters, 1, MOST_CLUSTERS)
        _check_whole("random_state", self.random_state, 0)
        for name in "max_iter", "n_threads":
            if getattr(self, name) is not None:
                _check_whole(name, getattr(self, name), 1)
        if not (isinstance(self.tol, float | Real) and 0 <= self.tol < math.inf):
            raise ParameterError(f"tol must be a number from 0 up, not {self.tol!r}.")
        if self.relocate not in (True, False):
            raise ParameterError(f"relocate must be True or False, not {self.relocate!r}.")
        if isinstance(self.init, str) and self.init not in NAMED_INITS:
            raise ParameterError(f'init must be "k-means++", "random" or an array of centres, not {self.init!r}.')
        if self.missing not in MISSING_RULES:
            raise ParameterError(f'missing must be "error", "skip" or "mean", not {self.missing!r}.')
        if self.columns is not None and not _are_distinct_names(self.columns):
            raise ParameterError(f"columns must be a list of distinct names, not {self.columns!r}.")


def _check_whole(name: str, value: Any, least: int, most: float = math.inf) -> None:
    is_whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not (is_whole and least <= int(value) <= most):
        upper = "up" if most == math.inf else f"to {most:,}"
        raise ParameterError(f"{name} must be a whole number from {least} {upper}, not {value!r}.")


def _are_distinct_names(names: Any) -> bool:
    is_list = hasattr(names, "__len__") and not isinstance(names, str | set | frozenset)
    return is_list and all(isinstance(name, str) for name in names) and 0 < len(set(names)) == len(names)
