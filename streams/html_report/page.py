"""Writes the HTML report: one file, with no script and nothing to fetch."""

from html import escape

import numpy as np

from evermeans.errors import printable
from evermeans.estimators.base import Estimator
from evermeans.estimators.notebook import number_text, table_html
from evermeans.estimators.profile import Profile
from evermeans.streams.html_report import charts
from evermeans.streams.html_report.headline import headline

DOTS = 5000  # rows on the map
MOST_LISTED = 1000
MOST_TRAITS = 3
LEAST_CONTRAST = 0.25
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: white }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0; overflow-wrap: anywhere } h2 { margin: 2.2rem 0 0 } p { margin: .3rem 0 .8rem; color: #555 }
code { overflow-wrap: anywhere } svg { width: 100%; height: auto }
.scroll { max-height: 32rem; overflow: auto } table { border-collapse: collapse; width: 100% }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #e3e3e3; text-align: right; vertical-align: top }
th { position: sticky; top: 0; background: white }
th:last-child, td:last-child { text-align: left; overflow-wrap: anywhere }
"""


def page(model: Estimator, title: str) -> str:
    """Return the whole report on the model, as HTML."""
    sections = _sections(model) if model.n_clusters_ else []
    if len((history := model.inner.history).entries):
        runs = f"Each point sums up {history.stride:,} increments. " * (history.stride > 1)
        note = "Drift is the new rows' mean squared distance on arrival, over the model's own."
        sections.append(("Over the increments", runs + note, charts.over_time(history)))
    body = "".join(f"<h2>{heading}</h2><p>{note}</p>{content}" for heading, note, content in sections)
    return (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8"><title>{escape(printable(title))}</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><style>{STYLE}</style></head><body>'
        f"<h1>{escape(printable(title))}</h1><p>{escape(headline(model))}.<br><code>{escape(repr(model)[:600])}</code></p>"
        f"{body}</body></html>\n"
    )


def _sections(model: Estimator) -> list[tuple[str, str, str]]:
    """Return the heading, the note and the content of each section on the clusters."""
    profile = model.inner.profile(DOTS)
    dots = f"Dots are a sample of {len(profile.dots):,} rows. " * bool(len(profile.dots))
    has_more = len(profile.ids) > charts.MOST_NAMED
    some = f" Only the {charts.MOST_NAMED} largest clusters are shown." * has_more
    some += f" Only the {charts.MOST_COLUMNS} columns that differ most are shown." * (
        len(profile.names) > charts.MOST_COLUMNS
    )
    marks = (
        "Black dots are the centres, and some large clusters are numbered." if has_more else "Circles show the radii."
    )
    listed = f"The {MOST_LISTED:,} largest. " * (len(profile.ids) > MOST_LISTED)
    return [
        ("Map", dots + marks, charts.cluster_map(profile)),
        (
            "Sizes and radii",
            "A radius is the root of the mean squared distance to the centre.",
            charts.sizes_and_radii(profile),
        ),
        (
            "What sets each apart",
            f"How far each centre lies from the mean of all rows.{some}",
            charts.contrasts(profile),
        ),
        ("Clusters", f"{listed}Each centre's most unusual values, with standard deviations.", _table(profile)),
    ]


def _table(profile: Profile) -> str:
    rows = [["cluster", "size", "share", "radius", "stands out by"]]
    for place in profile.largest(MOST_LISTED):
        center = profile.centers[place]
        contrasts = profile.contrasts[place]
        size = profile.sizes[place]
        traits = [
            f"{printable(profile.names[column][:60])} = {number_text(center[column])} ({contrasts[column]:+.1f})"
            for column in np.argsort(-np.abs(contrasts), kind="stable")[:MOST_TRAITS]
            if abs(contrasts[column]) >= LEAST_CONTRAST
        ]
        numbers = [number_text(size), f"{size / profile.sizes.sum():.1%}", number_text(profile.radii[place])]
        rows.append([str(profile.ids[place]), *numbers, "; ".join(traits) or "nothing: it is near the mean"])
    return f'<div class="scroll">{table_html(rows)}</div>'
