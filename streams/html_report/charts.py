"""Draws the report's charts as SVG. It needs the `report` extra."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from evermeans.errors import MissingExtraError, printable
from evermeans.estimators.profile import Profile
from evermeans.increment.history import History

try:
    import matplotlib
    from matplotlib.collections import EllipseCollection
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator
except ImportError:
    raise MissingExtraError("report") from None

MOST_NAMED = 40  # clusters that a chart has room to name
MOST_COLUMNS = 24  # that a chart has room to name
STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a name with $ in it is not a formula
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def cluster_map(profile: Profile) -> str:
    """Draw the centres, their radii and a sample of the rows on one plane."""
    with _drawing(9, 6) as (figure, svg):
        axes = figure.subplots()
        colors = _colors(profile.ids)
        dots = profile.dots
        places = profile.places
        axes.scatter(dots[:, 0], dots[:, 1], s=4, c=_colors(profile.dot_ids), alpha=0.45, linewidths=0, rasterized=True)
        if len(profile.ids) <= MOST_NAMED or not len(profile.dots):
            widths = 2 * profile.map_radii
            circles = EllipseCollection(widths, widths, 0 * widths, units="xy", offset_transform=axes.transData)
            circles.set(offsets=places, facecolor="none", edgecolor=colors, rasterized=len(widths) > MOST_NAMED)
            axes.add_collection(circles)
            axes.update_datalim(np.vstack([places - widths[:, None] / 2, places + widths[:, None] / 2]))
        axes.scatter(places[:, 0], places[:, 1], s=5, c="black", linewidths=0, rasterized=len(profile.ids) > MOST_NAMED)
        for place in _with_room_for_a_label(profile):
            backing = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
            axes.annotate(
                str(profile.ids[place]), places[place], (3, 3), textcoords="offset points", weight="bold", bbox=backing
            )
        axes.set(xlabel=_short(profile.axis_names[0]), ylabel=_short(profile.axis_names[1]))
        axes.set_aspect("equal", adjustable="datalim")
    return svg[0]


def sizes_and_radii(profile: Profile) -> str:
    """Draw the clusters' sizes and radii, side by side."""
    with _drawing(9, 2.8) as (figure, svg):
        for axes, values, name in zip(
            figure.subplots(1, 2), (profile.sizes, profile.radii), ("size", "radius"), strict=True
        ):
            if len(values) <= MOST_NAMED:
                axes.bar(profile.ids, values, color=_colors(profile.ids))
                axes.set(xlabel="cluster", ylabel=name)
            else:
                axes.stairs(np.sort(values)[::-1], fill=True)
                axes.set(xlabel=f"clusters, by falling {name}", ylabel=name)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return svg[0]


def contrasts(profile: Profile) -> str:
    """Draw a heat map of how far each centre lies from the mean, column by column."""
    rows = profile.largest(MOST_NAMED)
    columns = np.sort(np.argsort(-(profile.contrasts[rows] ** 2).sum(axis=0), kind="stable")[:MOST_COLUMNS])
    with _drawing(9, 1.8 + 0.2 * len(rows)) as (figure, svg):
        axes = figure.subplots()
        values = profile.contrasts[np.ix_(rows, columns)]
        limit = min(max(float(np.abs(values).max()), 1), 4)
        image = axes.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="none")
        axes.set_xticks(
            range(len(columns)), [_short(profile.names[column]) for column in columns], rotation=40, ha="right"
        )
        axes.set_yticks(range(len(rows)), map(str, profile.ids[rows]))
        axes.set(ylabel="cluster")
        figure.colorbar(image, label="standard deviations", aspect=30)
    return svg[0]


def over_time(history: History) -> str:
    """Draw the SSE, the drift, the rows moved and the work saved, over the increments."""
    increments = np.cumsum(history.column("increments"))
    passes = np.maximum(history.column("passes"), 1)
    series = {
        "SSE": history.column("inertia"),
        "drift": np.minimum(history.column("drift"), 1e6),
        "earlier rows moved, for each increment": history.column("moved") / history.column("increments"),
        "work saved against full passes, %": np.clip(100 * (1 - history.column("examined") / passes), 0, 100),
    }
    with _drawing(9, 4.6) as (figure, svg):
        for axes, (title, values) in zip(figure.subplots(2, 2, sharex=True).flat, series.items(), strict=True):
            axes.plot(increments, values, marker="." if len(values) <= 50 else None, linewidth=1)
            axes.set_title(title, loc="left", fontsize=10)
            axes.set_ylim(bottom=0)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.supxlabel("increments", fontsize=9)
    return svg[0]


def _with_room_for_a_label(profile: Profile) -> list[int]:
    """Return the places of every cluster if they are few, or else of large ones that lie apart."""
    if len(profile.ids) <= MOST_NAMED:
        return list(range(len(profile.ids)))
    chosen: list[int] = []
    gap = np.ptp(np.vstack([profile.places, profile.dots]), axis=0).max() / 14
    for place in np.argsort(-profile.sizes, kind="stable").tolist():
        if (
            len(chosen) < MOST_NAMED
            and (np.abs(profile.places[chosen] - profile.places[place]).max(axis=1) > gap).all()
        ):
            chosen.append(place)
    return chosen


@contextmanager
def _drawing(width: float, height: float) -> Iterator[tuple[Figure, list[str]]]:
    """Give a figure to draw on, and a list that holds its SVG once the block has ended."""
    svg: list[str] = []
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        yield (figure := Figure((width, height), layout="constrained")), svg
        figure.savefig(
            text := io.StringIO(), format="svg", dpi=130, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    svg.append(text.getvalue()[text.getvalue().index("<svg") :])


def _colors(ids: Any) -> Any:
    """Return a colour for each id: ten strong ones, and then their pale twins."""
    return matplotlib.colormaps["tab20"](2 * (ids % 10) + ids // 10 % 2)


def _short(name: str) -> str:
    return printable(name[:32]) + "…" * (len(name) > 32)
