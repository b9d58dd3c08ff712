"""Makes the compact summary that a notebook shows."""

from html import escape

import numpy as np

from evermeans.increment.snapshot import Snapshot
from evermeans.kernels.runtime.arrays import Doubles, Longs
from evermeans.solver.radii import own_radii

MOST_CLUSTERS, MOST_COLUMNS = 10, 6


def summary_html(title: str, snapshot: Snapshot | None) -> str:
    """Return a model's title, its main figures and a table of its largest clusters, as HTML."""
    heading = f"<p><code>{escape(title)}</code></p>"
    if snapshot is None:
        return f"<div>{heading}<p>No rows yet.</p></div>"
    sizes, radii = snapshot.clustering.masses / snapshot.weight_unit, own_radii(snapshot.clustering)
    live = int(np.count_nonzero(sizes))
    names = snapshot.columns.feature_names
    centers = snapshot.centers
    rows = [["cluster", "size", "radius", *names[:MOST_COLUMNS]]]
    for cluster in largest(sizes, MOST_CLUSTERS):
        rows.append(
            [str(cluster), *map(number_text, [sizes[cluster], radii[cluster], *centers[cluster, :MOST_COLUMNS]])]
        )
    facts = f"{snapshot.rows:,} rows, {live:,} clusters, {len(names):,} columns; SSE {snapshot.report.inertia:.6g}"
    facts += "" if snapshot.report.exact else "; not exact"
    facts += f". The {MOST_CLUSTERS} largest:" if live > MOST_CLUSTERS else "."
    return f"<div>{heading}<p>{facts}</p>{table_html(rows)}</div>"


def largest(sizes: Doubles | Longs, count: int) -> Longs:
    """Return the places of up to that many of the largest sizes that are not 0, in order of place."""
    return np.sort(np.argsort(-sizes, kind="stable")[: min(count, int(np.count_nonzero(sizes)))])


def table_html(rows: list[list[str]]) -> str:
    """Return an HTML table whose header is the first row. Every cell stays text."""
    lines = [
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for row, tag in zip(rows, ["th", *["td"] * len(rows)], strict=False)
    ]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def number_text(value: float) -> str:
    """Return the number to four digits or, in the thousands and up, as a whole number with commas."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
