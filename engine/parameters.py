"""The parameters, their defaults and their limits. Free of Numba and NumPy, so that `--help` is quick."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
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
MOST_PCA_COLUMNS = 5_000
MOST_CLUSTERS = 100_000
MOST_CENTER_VALUES = 50_000_000  # n_clusters times the number of columns


@dataclass(eq=False)
class CommonParameters:
    """Those of both estimators."""

    n_clusters: int = 8
    _: KW_ONLY
    columns: Sequence[str] | None = None
    scale: bool = False
    pca: float | None = None
    init: Any = "k-means++"
    missing: str = "error"
    random_state: int = 0
    n_threads: int | None = None

    @property
    def lasting_parameters(self) -> dict[str, object]:
        """Those that cannot change between increments, as far as they cannot."""
        columns = None if self.columns is None else tuple(self.columns)
        fixed = {"n_clusters": self.n_clusters, "columns": columns, "scale": self.scale, "pca": self.pca}
        return fixed | {"missing": self.missing == "mean"}

    def check_unchanged(self, lasting: dict[str, object]) -> None:
        for name, value in self.lasting_parameters.items():
            if value != lasting[name]:
                raise ParameterError(f"{name} has changed since the first increment. Call fit to start afresh.")

    def check_size(self, width: int) -> None:
        if self.n_clusters * width > MOST_CENTER_VALUES:
            raise ParameterError(
                f"{self.n_clusters:,} clusters of {width:,} columns are more than the limit of "
                f"{MOST_CENTER_VALUES:,} values. Ask for fewer clusters, or give fewer columns."
            )

    def check_parameters(self) -> None:
        _check_whole("n_clusters", self.n_clusters, 1, MOST_CLUSTERS)
        _check_whole("random_state", self.random_state, 0)
        _check_flag("scale", self.scale)
        if self.n_threads is not None:
            _check_whole("n_threads", self.n_threads, 1)
        if self.pca is not None and not _is_count_or_share(self.pca):
            raise ParameterError(f"pca must be a number of components, or a share between 0 and 1, not {self.pca!r}.")
        if isinstance(self.init, str) and self.init not in NAMED_INITS:
            raise ParameterError(f'init must be "k-means++", "random" or an array of centres, not {self.init!r}.')
        if self.missing not in MISSING_RULES:
            raise ParameterError(f'missing must be "error", "skip" or "mean", not {self.missing!r}.')
        if self.columns is not None and not _are_distinct_names(self.columns):
            raise ParameterError(f"columns must be a list of distinct names, not {self.columns!r}.")


@dataclass(eq=False, kw_only=True)
class Parameters(CommonParameters):
    """With those of the solver, which NGAC does not have."""

    relocate: bool = True
    max_iter: int | None = None
    tol: float = 0.0

    def check_parameters(self) -> None:
        super().check_parameters()
        _check_flag("relocate", self.relocate)
        if self.max_iter is not None:
            _check_whole("max_iter", self.max_iter, 1)
        if not (isinstance(self.tol, float | Real) and 0 <= self.tol < math.inf):
            raise ParameterError(f"tol must be a number from 0 up, not {self.tol!r}.")


def _check_flag(name: str, value: Any) -> None:
    if value not in (True, False):
        raise ParameterError(f"{name} must be True or False, not {value!r}.")


def _check_whole(name: str, value: Any, least: int, most: float = math.inf) -> None:
    is_whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not (is_whole and least <= int(value) <= most):
        upper = "up" if most == math.inf else f"to {most:,}"
        raise ParameterError(f"{name} must be a whole number from {least} {upper}, not {value!r}.")


def _is_count_or_share(value: Any) -> bool:
    if isinstance(value, Integral):
        return not isinstance(value, bool) and int(value) >= 1
    return isinstance(value, Real) and 0 < float(value) < 1


def _are_distinct_names(names: Any) -> bool:
    is_list = hasattr(names, "__len__") and not isinstance(names, str | set | frozenset)
    return is_list and all(isinstance(name, str) for name in names) and 0 < len(set(names)) == len(names)
