"""Checks an estimator's parameters, and freezes them in the form that the engine reads."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from operator import is_
from typing import Any

from evermeans.errors import ParameterError, quote
from evermeans.kernels.runtime.threads import available_threads
from evermeans.parameters import (
    DEFAULT_MAX_CLUSTERS,
    METRICS,
    MISSING_RULES,
    MOST_CENTER_VALUES,
    MOST_CLUSTERS,
    MOST_SHARDS,
    NAMED_INITS,
    TIME_UNITS,
    CommonParameters,
    Parameters,
)
from evermeans.units import Span, parse_size, parse_span

AUTO = -1  # as a size, which is left to the machine
# The parameters of each kind of estimator, under the name that a saved state has for it.
KINDS: dict[str, type[CommonParameters]] = {"StreamingKMeans": Parameters, "NGAC": CommonParameters}
# The parameters that cannot change between increments.
LASTING = (
    "n_clusters",
    "columns",
    "scale",
    "pca",
    "max_clusters",
    "key",
    "time_column",
    "metric",
    "half_life",
    "window",
    "outliers",
)


@dataclass(frozen=True, eq=False)
class Settings:
    """Settings are parameters that have been checked and parsed. Those that NGAC lacks have their defaults."""

    kind: str  # a key of KINDS
    owner: str  # the estimator's class, for messages
    given: Mapping[str, Any]  # the parameters as they were given, for saving
    lasting: dict[str, object]  # each in its `lasting_form`

    most_clusters: int
    is_auto: bool
    columns: tuple[str, ...] | None
    key: str | None
    time_column: str | None
    time_unit: str | None
    time_format: str | None
    missing: str
    scale: bool
    pca: float | None
    is_spherical: bool  # the metric is the cosine
    init: Any
    n_init: int | str
    relocate: bool | str
    max_iter: int | None
    tol: float
    random_state: Any
    memory: float  # bytes, or AUTO; infinite for no limit
    disk: float  # bytes, or AUTO
    window: Span | None
    half_life: Span | None
    outliers: float | None
    n_threads: int | None
    shards: int | None

    @classmethod
    def of(cls, parameters: CommonParameters) -> "Settings":
        """Return the settings of an estimator, or raise a ParameterError for the first parameter that is wrong."""
        kind = "StreamingKMeans" if isinstance(parameters, Parameters) else "NGAC"
        given = {field.name: getattr(parameters, field.name) for field in fields(KINDS[kind])}
        values = Parameters(**given)
        is_auto = kind != "NGAC" and isinstance(values.n_clusters, str) and values.n_clusters == "auto"
        _check_count(values, is_auto)
        _check_features_and_start(values)
        _check_solver(values)
        lasting = {name: lasting_form(name, getattr(values, name)) for name in LASTING}
        _check_key_and_time(values, [span for span in (lasting["window"], lasting["half_life"]) if span])
        parsed: dict[str, Any] = vars(values) | lasting | _sizes(values)
        return cls(
            kind=kind,
            owner=type(parameters).__name__,
            given=given,
            lasting=lasting,
            most_clusters=int(lasting["max_clusters"] if is_auto else values.n_clusters),
            is_auto=is_auto,
            is_spherical=values.metric == "cosine",
            **{field.name: parsed[field.name] for field in fields(cls) if field.name in parsed},
        )

    @property
    def threads(self) -> int:
        """Return how many threads to use now."""
        return int(self.n_threads or available_threads())

    @property
    def is_projected(self) -> bool:
        """Return whether the feature space is made from the rows' statistics."""
        return bool(self.scale or self.pca)

    @property
    def forgets(self) -> bool:
        """Return whether old rows leave or fade."""
        return self.window is not None or self.half_life is not None

    @property
    def is_timed(self) -> bool:
        """Return whether the rows' times count."""
        return self.forgets and self.time_column is not None

    @property
    def key_and_time_columns(self) -> list[str]:
        """Return the names of the columns that are never features."""
        return [name for name in (self.key, self.time_column) if name is not None]

    def check_unchanged(self, lasting: dict[str, object]) -> None:
        """Refuse to go on with a model that was made under other lasting parameters."""
        if self.lasting != lasting:
            name = next(name for name in LASTING if self.lasting[name] != lasting[name])
            raise ParameterError(f"{name} has changed since the first increment. Call fit to start afresh.")

    def check_size(self, width: int) -> None:
        """Refuse centres of that many columns if they would be too large together."""
        if self.most_clusters * width > MOST_CENTER_VALUES:
            raise ParameterError(
                f"{self.most_clusters:,} clusters of {width:,} columns are more than the limit of "
                f"{MOST_CENTER_VALUES:,} values. Ask for fewer clusters, or give fewer columns."
            )


class SettingsCache:
    """This keeps an estimator's settings, so that its parameters are checked again only when one has changed."""

    def __init__(self) -> None:
        self._latest: Settings | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return SettingsCache, ()

    def of(self, parameters: CommonParameters) -> Settings:
        """Return the settings of these parameters as they are now."""
        if (
            (latest := self._latest)
            and all(map(is_, map(vars(parameters).get, latest.given), latest.given.values()))
            and (parameters.columns is None or tuple(parameters.columns) == latest.columns)  # a list can be edited
        ):
            return latest
        self._latest = latest = Settings.of(parameters)
        return latest


def lasting_form(name: str, value: Any) -> Any:
    """Return a lasting parameter in the form that all values with its meaning share, as "60min" and "1h" do."""
    if name == "max_clusters":
        return value or DEFAULT_MAX_CLUSTERS
    if name == "outliers" or value is None:
        return value or None
    if name in ("window", "half_life"):
        return parse_span(name, value)
    return tuple(map(str, value)) if name == "columns" else value


def check_predicting(parameters: CommonParameters) -> None:
    """Check just the parameters that predicting reads."""
    _check_choice("missing", parameters.missing, MISSING_RULES)
    if parameters.n_threads is not None:
        check_whole("n_threads", parameters.n_threads, 1)


def _sizes(values: Parameters) -> dict[str, float]:
    """Return the `memory` and the `disk`. Whoever sets just the first, with no key, wants a model that stays flat."""
    memory: float = math.inf if values.memory is None else _size_or_auto("memory", values.memory)
    disk = _size_or_auto("disk", values.disk, least=0)
    is_flat = disk == AUTO and memory != AUTO and values.key is None
    return {"memory": memory, "disk": 0 if is_flat or memory == math.inf else disk}


def _size_or_auto(name: str, value: Any, least: int = 1) -> int:
    return AUTO if isinstance(value, str) and value == "auto" else parse_size(name, value, least)


def _check_count(values: Parameters, is_auto: bool) -> None:
    if not is_auto:
        check_whole("n_clusters", values.n_clusters, 1, MOST_CLUSTERS)
        if values.max_clusters is not None:
            raise ParameterError('max_clusters means nothing unless n_clusters is "auto".')
    elif not (values.relocate and isinstance(values.init, str)):
        name = "an array as init" if values.relocate else "relocate=False"
        raise ParameterError(f'n_clusters="auto" adds and moves centres, so it does not go with {name}.')
    elif values.max_clusters is not None:
        check_whole("max_clusters", values.max_clusters, 1, MOST_CLUSTERS)


def _check_features_and_start(values: Parameters) -> None:
    is_generator = hasattr(values.random_state, "bytes") and hasattr(values.random_state, "uniform")  # of either kind
    if not (values.random_state is None or is_generator):
        check_whole("random_state", values.random_state, 0)
    if values.scale not in (True, False):
        raise ParameterError(f"scale must be True or False, not {values.scale!r}.")
    check_predicting(values)
    if values.pca is not None and not _is_count_or_share(values.pca):
        raise ParameterError(f"pca must be a number of components, or a share between 0 and 1, not {values.pca!r}.")
    if isinstance(values.init, str) and values.init not in NAMED_INITS:
        raise ParameterError(f'init must be "k-means++", "random" or an array of centres, not {values.init!r}.')
    if values.columns is not None and not _are_distinct_names(values.columns):
        raise ParameterError(f"columns must be a list of distinct names, not {values.columns!r}.")


def _check_solver(values: Parameters) -> None:
    if values.relocate not in ("auto", True, False):
        raise ParameterError(f'relocate must be "auto", True or False, not {values.relocate!r}.')
    _check_choice("metric", values.metric, METRICS)
    if values.n_init != "auto":
        check_whole("n_init", values.n_init, 1)
    if values.max_iter is not None:
        check_whole("max_iter", values.max_iter, 1)
    if not (isinstance(values.tol, float | Real) and 0 <= values.tol < math.inf):
        raise ParameterError(f"tol must be a number from 0 up, not {values.tol!r}.")
    if values.outliers is not None and not (isinstance(values.outliers, Real) and 0 <= values.outliers <= 0.5):
        raise ParameterError(f"outliers must be a share of the rows, from 0 to 0.5, not {values.outliers!r}.")
    if values.shards is not None:
        check_whole("shards", values.shards, 1, MOST_SHARDS)


def _check_key_and_time(values: Parameters, spans: list[Span]) -> None:
    for name in "key", "time_column", "time_format":
        if not isinstance(value := getattr(values, name), str | None):
            raise ParameterError(f"{name} must be text, not {value!r}.")
    for name in "key", "time_column":
        if (column := getattr(values, name)) in tuple(() if values.columns is None else values.columns):
            raise ParameterError(f"{quote(column)} is the {name}, so it cannot be one of the columns too.")
    if values.time_unit is not None:
        _check_choice("time_unit", values.time_unit, TIME_UNITS)
    is_timed = any(span.is_time for span in spans)
    if is_timed and values.time_column is None:
        raise ParameterError("a window or half_life in time needs a time_column. For rows, give a bare number.")
    if values.time_column is not None and spans and not is_timed:
        raise ParameterError('with a time_column, give window or half_life a unit, as in "90s", "1h" or "7d".')
    if values.time_unit is not None and values.time_format is not None:
        raise ParameterError("give time_unit or time_format, not both.")
    if values.time_column is None and (values.time_unit, values.time_format) != (None, None):
        raise ParameterError("time_unit and time_format mean nothing without a time_column.")


def _check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ParameterError(
            f"{name} must be {', '.join(map(quote, choices[:-1]))} or {quote(choices[-1])}, not {value!r}."
        )


def check_whole(name: str, value: Any, least: int, most: float = math.inf) -> None:
    """Raise a ParameterError unless the value is a whole number in that range."""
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
