"""What one increment did."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    rows: int  # taken in this increment
    skipped: int  # given, but not taken
    iterations: int  # assignment passes, the last unchanged one included
    examined: int  # rows that met the centres, over all those passes
    moved: int  # earlier rows that ended in another cluster
    relocated: tuple[int, ...]  # ids that now mean a new cluster
    inertia: float  # over all rows so far
    exact: bool
    seconds: float


@dataclass(frozen=True)
class NgacReport(Report):
    discarded: int  # rows found close to a centroid, which met no more of them
    distances: int  # computed, from rows to centroids
