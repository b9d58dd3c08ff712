"""What one increment did."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Report:
    rows: int = 0  # taken in this increment
    skipped: int = 0  # given, but not taken for a missing value
    iterations: int = 0  # assignment passes, the last unchanged one included
    examined: int = 0  # rows that the discard set could not rule out, over all those passes
    moved: int = 0  # earlier rows that ended in another cluster
    relocated: tuple[int, ...] = ()  # ids that now mean a new cluster
    inertia: float = 0.0  # over all rows in scope
    exact: bool = False
    seconds: float = 0.0
    drift: float = 1.0  # the latest rows' mean squared distance on arrival, over what the model expected
    replaced: int = 0  # rows that gave way to a later one with their key
    unchanged: int = 0  # given, but the same as the row that has their key
    removed: int = 0
    expired: int = 0
    held: int = 0  # aside as outliers, in all
    folded: int = 0  # rows that became parts of summaries
    duplicate: bool = False  # the batch_id had been taken, so nothing was learnt
    scores: dict[int, float] = field(default_factory=dict)  # of each number of clusters tried; the highest is best


@dataclass(frozen=True)
class NgacReport(Report):
    discarded: int = 0  # rows found close to a centroid, which met no more of them
    distances: int = 0  # computed, from rows to centroids
