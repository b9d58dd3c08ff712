"""The parameters, their defaults and their limits. Free of Numba and NumPy, so that `--help` is quick."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

from evermeans.errors import ParameterError, quote
from evermeans.units import Span, parse_size, parse_span

NAMED_INITS = ("k-means++", "random")
MISSING_RULES = ("error", "skip", "mean")
METRICS = ("euclidean", "cosine")
TIME_UNITS = ("s", "ms", "us", "ns")
DEFAULT_MEMORY = "2GiB"
DEFAULT_MAX_CLUSTERS = 128

# Within these, no weighted sum of squares can overflow float64.
LARGEST_VALUE = 1e120
LARGEST_WEIGHT = 1e40
SMALLEST_WEIGHT = 1e-200  # but for 0; below it, products with ordinary values would underflow
MOST_ROWS = 2**31 - 1  # held at once
MOST_COLUMNS = 100_000
MOST_PCA_COLUMNS = 5_000
MOST_SHARDS = 1024
MOST_CLUSTERS = 100_000
MOST_CENTER_VALUES = 50_000_000  # n_clusters times the number of columns


@dataclass(eq=False, repr=False)
class CommonParameters:
    """Those of both estimators."""

    n_clusters: int | str = 8
    _: KW_ONLY
    columns: Sequence[str] | None = None
    scale: bool = False
    pca: float | None = None
    init: Any = "k-means++"
    missing: str = "error"
    random_state: Any = 0
    n_threads: int | None = None

    @property
    def most_clusters(self) -> int:
        return int(self.n_clusters)

    @property
    def is_spherical(self) -> bool:
        return False

    @property
    def lasting_parameters(self) -> dict[str, object]:
        """Those that cannot change between increments, each in a form that equal values share."""
        columns = None if self.columns is None else tuple(self.columns)
        return {"n_clusters": self.n_clusters, "columns": columns, "scale": self.scale, "pca": self.pca}

    def check_unchanged(self, lasting: dict[str, object]) -> None:
        if (current := self.lasting_parameters) != lasting:
            name = next(name for name in current if current[name] != lasting[name])
            raise ParameterError(f"{name} has changed since the first increment. Call fit to start afresh.")

    def check_size(self, width: int) -> None:
        if self.most_clusters * width > MOST_CENTER_VALUES:
            raise ParameterError(
                f"{self.most_clusters:,} clusters of {width:,} columns are more than the limit of "
                f"{MOST_CENTER_VALUES:,} values. Ask for fewer clusters, or give fewer columns."
            )

    def check_parameters(self) -> None:
        self._check_count()
        is_source = hasattr(self.random_state, "bytes") and hasattr(self.random_state, "uniform")  # NumPy's two kinds
        if not (self.random_state is None or is_source):
            _check_whole("random_state", self.random_state, 0)
        if self.scale not in (True, False):
            raise ParameterError(f"scale must be True or False, not {self.scale!r}.")
        self.check_predicting()
        if self.pca is not None and not _is_count_or_share(self.pca):
            raise ParameterError(f"pca must be a number of components, or a share between 0 and 1, not {self.pca!r}.")
        if isinstance(self.init, str) and self.init not in NAMED_INITS:
            raise ParameterError(f'init must be "k-means++", "random" or an array of centres, not {self.init!r}.')
        if self.columns is not None and not _are_distinct_names(self.columns):
            raise ParameterError(f"columns must be a list of distinct names, not {self.columns!r}.")

    def check_predicting(self) -> None:
        """Just those that predicting reads."""
        _check_choice("missing", self.missing, MISSING_RULES)
        if self.n_threads is not None:
            _check_whole("n_threads", self.n_threads, 1)

    def _check_count(self) -> None:
        _check_whole("n_clusters", self.n_clusters, 1, MOST_CLUSTERS)


@dataclass(eq=False, repr=False, kw_only=True)
class Parameters(CommonParameters):
    """With those of the solver, which NGAC does not have."""

    max_clusters: int | None = None
    key: str | None = None
    time_column: str | None = None
    time_unit: str | None = None
    time_format: str | None = None
    metric: str = "euclidean"
    n_init: int | str = 1
    relocate: bool | str = "auto"
    memory: int | str | None = DEFAULT_MEMORY
    half_life: int | str | timedelta | None = None
    window: int | str | timedelta | None = None
    outliers: float | None = None
    max_iter: int | None = None
    tol: float = 0.0
    shards: int | None = None

    @property
    def is_auto(self) -> bool:
        return isinstance(self.n_clusters, str)

    @property
    def most_clusters(self) -> int:
        return int((self.max_clusters or DEFAULT_MAX_CLUSTERS) if self.is_auto else self.n_clusters)

    @property
    def is_spherical(self) -> bool:
        return self.metric == "cosine"

    @property
    def window_span(self) -> Span | None:
        return None if self.window is None else parse_span("window", self.window)

    @property
    def half_life_span(self) -> Span | None:
        return None if self.half_life is None else parse_span("half_life", self.half_life)

    @property
    def forgets(self) -> bool:
        return self.window is not None or self.half_life is not None

    @property
    def tag_columns(self) -> list[str]:
        """Those that are never features."""
        return [name for name in (self.key, self.time_column) if name is not None]

    @property
    def is_timed(self) -> bool:
        """Whether the rows' times count."""
        return self.forgets and any(span and span.is_time for span in (self.window_span, self.half_life_span))

    @property
    def lasting_parameters(self) -> dict[str, object]:
        return super().lasting_parameters | {
            "max_clusters": self.most_clusters,
            "key": self.key,
            "time_column": self.time_column,
            "metric": self.metric,
            "half_life": self.half_life_span,
            "window": self.window_span,
            "outliers": self.outliers or None,
        }

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.relocate not in ("auto", True, False):
            raise ParameterError(f'relocate must be "auto", True or False, not {self.relocate!r}.')
        _check_choice("metric", self.metric, METRICS)
        if self.n_init != "auto":
            _check_whole("n_init", self.n_init, 1)
        if self.max_iter is not None:
            _check_whole("max_iter", self.max_iter, 1)
        if not (isinstance(self.tol, float | Real) and 0 <= self.tol < math.inf):
            raise ParameterError(f"tol must be a number from 0 up, not {self.tol!r}.")
        if self.outliers is not None and not (isinstance(self.outliers, Real) and 0 <= self.outliers <= 0.5):
            raise ParameterError(f"outliers must be a share of the rows, from 0 to 0.5, not {self.outliers!r}.")
        if self.shards is not None:
            _check_whole("shards", self.shards, 1, MOST_SHARDS)
            if self.outliers:
                raise ParameterError("outliers does not go with shards: the held rows are ranked in one place.")
        if self.memory is not None:
            parse_size("memory", self.memory)
        if self.forgets or (self.key, self.time_column, self.time_unit, self.time_format) != (None,) * 4:
            self._check_key_and_time()

    def _check_count(self) -> None:
        if not (self.is_auto and self.n_clusters == "auto"):
            super()._check_count()
            if self.max_clusters is not None:
                raise ParameterError('max_clusters means nothing unless n_clusters is "auto".')
        elif not (self.relocate and isinstance(self.init, str)):
            name = "an array as init" if self.relocate else "relocate=False"
            raise ParameterError(f'n_clusters="auto" adds and moves centres, so it does not go with {name}.')
        elif self.max_clusters is not None:
            _check_whole("max_clusters", self.max_clusters, 1, MOST_CLUSTERS)

    def _check_key_and_time(self) -> None:
        for name in "key", "time_column", "time_format":
            if not isinstance(value := getattr(self, name), str | None):
                raise ParameterError(f"{name} must be text, not {value!r}.")
        for name in "key", "time_column":
            if (column := getattr(self, name)) in tuple(() if self.columns is None else self.columns):
                raise ParameterError(f"{quote(column)} is the {name}, so it cannot be one of the columns too.")
        if self.time_unit is not None:
            _check_choice("time_unit", self.time_unit, TIME_UNITS)
        if self.is_timed and self.time_column is None:
            raise ParameterError("a window or half_life in time needs a time_column. For rows, give a bare number.")
        if self.time_column is not None and self.forgets and not self.is_timed:
            raise ParameterError('with a time_column, give window or half_life a unit, as in "90s", "1h" or "7d".')
        if self.time_unit is not None and self.time_format is not None:
            raise ParameterError("give time_unit or time_format, not both.")
        if self.time_column is None and (self.time_unit, self.time_format) != (None, None):
            raise ParameterError("time_unit and time_format mean nothing without a time_column.")


def _check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ParameterError(
            f"{name} must be {', '.join(map(quote, choices[:-1]))} or {quote(choices[-1])}, not {value!r}."
        )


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
