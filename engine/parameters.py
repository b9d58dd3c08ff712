"""Declares the parameters, with their defaults and limits. It imports nothing heavy, so that `--help` is quick."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any

NAMED_INITS = ("k-means++", "random")
MISSING_RULES = ("error", "skip", "mean")
METRICS = ("euclidean", "cosine")
TIME_UNITS = ("s", "ms", "us", "ns")
DEFAULT_MAX_CLUSTERS = 128

# Within these, no weighted sum of squares can overflow float64.
LARGEST_VALUE = 1e120
LARGEST_WEIGHT = 1e40
SMALLEST_WEIGHT = 1e-200  # but for 0; below it, products with ordinary values would underflow
MOST_ROWS = 2**31 - 1  # held at once
MOST_COLUMNS = 100_000
MOST_PCA_COLUMNS = 5_000
MOST_NEAREST = 256  # centres that `nearest` ranks for a row, in time that grows as their square
MOST_SHARDS = 1024
MOST_CLUSTERS = 2**18
MOST_CENTER_VALUES = 2**28  # n_clusters times the number of columns


@dataclass(eq=False, repr=False)
class CommonParameters:
    """These are the parameters of both estimators, just as they were given. `Settings` is their checked form."""

    n_clusters: int | str = 8
    _: KW_ONLY
    columns: Sequence[str] | None = None
    scale: bool = False
    pca: float | None = None
    init: Any = "k-means++"
    missing: str = "error"
    random_state: Any = 0
    n_threads: int | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Parameters(CommonParameters):
    """This adds the parameters that `StreamingKMeans` has and `NGAC` lacks."""

    max_clusters: int | None = None
    key: str | None = None
    time_column: str | None = None
    time_unit: str | None = None
    time_format: str | None = None
    metric: str = "euclidean"
    n_init: int | str = 1
    relocate: bool | str = "auto"
    memory: int | str | None = "auto"
    disk: int | str = "auto"
    half_life: int | str | timedelta | None = None
    window: int | str | timedelta | None = None
    outliers: float | None = None
    max_iter: int | None = None
    tol: float = 0.0
    shards: int | None = None
