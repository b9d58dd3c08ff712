"""Sums a model up in one line, for the report and for the command line."""

from evermeans.estimators.base import Estimator
from evermeans.report import NgacReport


def headline(model: Estimator, increments: int | None = None) -> str:
    """Return the line that gives the model's rows, clusters and SSE, and the increments if they are given."""
    report = model.report_
    text = f"{counted(model.n_rows_, 'row')} in {counted(model.n_clusters_, 'cluster')}"
    text += "" if increments is None else f" after {counted(increments, 'increment')}"
    if model.exact_ or isinstance(report, NgacReport):
        text += f", SSE {model.inertia_:.10g}"
    elif model.inner.is_converged:
        text += f", SSE at most {model.inertia_:.10g} (rows are folded into summaries)"
    else:
        text += f", SSE {model.inertia_:.10g} (stopped before converging)"
    return text + f"; {report.held:,} more held aside" * bool(report.held)


def counted(number: int, noun: str) -> str:
    """Return the number with its noun, as in "1 row" and "2,000 rows"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
