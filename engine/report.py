"""Defines the report of what one increment did."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Report:
    """A report says what one increment did. It is an estimator's `report_`, and `ingest` yields one for each increment.

    Attributes:
        rows: The rows that were learnt.
        skipped: The rows that were given, but not taken for a missing value.
        iterations: The assignment passes, with the last one, which changed nothing.
        examined: The rows that the discard set could not rule out, over all those passes.
        moved: The earlier rows that ended in another cluster.
        relocated: The ids that now mean a new cluster.
        inertia: The weighted sum of squared distances from all rows in scope to their centres.
        exact: Whether the centres are a fixed point of k-means on those rows.
        seconds: How long it took.
        drift: The latest rows' mean squared distance on arrival, over what the model expected.
        replaced: The rows that gave way to a later one with their key.
        unchanged: The rows that were given, but were the same as the row that has their key.
        removed: The rows that were taken out by key.
        expired: The rows that left for their age.
        held: The rows that are held aside as outliers, in all.
        folded: The rows that became parts of summaries.
        duplicate: Whether the `batch_id` had been taken, so that nothing was learnt.
        scores: The score of each number of clusters that "auto" tried. The highest is best.

    Example:
        >>> from evermeans import StreamingKMeans
        >>> report = StreamingKMeans(2).fit([[0], [2], [10]]).partial_fit([[40], [44]]).report_
        >>> report.rows, report.moved, report.inertia, report.exact
        (2, 1, 64.0, True)
    """

    rows: int = 0
    skipped: int = 0
    iterations: int = 0
    examined: int = 0
    moved: int = 0
    relocated: tuple[int, ...] = ()
    inertia: float = 0.0
    exact: bool = False
    seconds: float = 0.0
    drift: float = 1.0
    replaced: int = 0
    unchanged: int = 0
    removed: int = 0
    expired: int = 0
    held: int = 0
    folded: int = 0
    duplicate: bool = False
    scores: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class NgacReport(Report):
    """This report adds the work that NGAC did.

    Attributes:
        discarded: The rows that were found close to a centroid, and met no more of them.
        distances: The distances that were computed, from rows to centroids.
    """

    discarded: int = 0
    distances: int = 0
