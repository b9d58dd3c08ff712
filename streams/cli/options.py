"""Declares the options that `fit` and `label` share. Nothing here imports Numba, so that `--help` is quick."""

import csv
from pathlib import Path
from typing import Any

import click
from click import Option

from evermeans.parameters import (
    DEFAULT_MAX_CLUSTERS,
    METRICS,
    MISSING_RULES,
    MOST_CLUSTERS,
    MOST_SHARDS,
    NAMED_INITS,
    TIME_UNITS,
)

FILE = click.Path(dir_okay=False, path_type=Path, allow_dash=True)
FOLDER = click.Path(file_okay=False, path_type=Path)
DEFAULT_MAX_REMOVED = 0.25
_POSITIVE = click.IntRange(min=1)


def _names(_context: object, _option: object, values: tuple[str, ...]) -> list[str]:
    """Split the names, which may be repeated options, or joined by commas and quoted as in CSV."""
    return [name for row in csv.reader(values, skipinitialspace=True) for name in row]


def _count_or_auto(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    return text if text in (None, "auto") else click.IntRange(1, MOST_CLUSTERS)(text, option, context)


def _count_or_share(text: str) -> float:
    return int(text) if text.isdigit() else float(text)


OUTPUT = click.option("-o", "--output", type=FILE, help="Write here instead of to standard output.")
QUIET = click.option("-q", "--quiet", "is_quiet", is_flag=True, help="Say nothing but errors.")

# A model's options are None unless they are given, so that a saved model can fill in the rest.
# fmt: off
SECTIONS = {
    "Model": [
        Option(["-k", "--n-clusters"], callback=_count_or_auto, metavar="K|auto", help="How many clusters."),
        Option(["--max-clusters"], type=_POSITIVE, metavar="N", help=f"For -k auto. [default: {DEFAULT_MAX_CLUSTERS}]"),
        Option(["--metric"], type=click.Choice(METRICS), help="[default: euclidean]"),
        Option(["--scale"], is_flag=True, default=None, help="Divide each column by its standard deviation."),
        Option(["--pca"], type=_count_or_share, metavar="N|SHARE", help="Cluster on the principal components."),
        Option(["--outliers"], type=float, metavar="SHARE", help="Hold up to this share of far rows aside."),
        Option(["--memory"], metavar="SIZE", help="Past it, rows go to --disk or fold. [default: up to 2GiB]"),
        Option(["--disk"], metavar="SIZE",
               help="Past this too, they fold. [default: up to 64GiB, or 0 with --memory and no --key]"),
        Option(["--window"], metavar="ROWS|SPAN", help="Cluster only the latest rows, as in 100000 or 1h."),
        Option(["--half-life"], metavar="ROWS|SPAN", help="Let the rows' weights fall by half in this."),
        Option(["--method"], type=click.Choice(["kmeans", "ngac"]), help="ngac keeps fixed centroids."),
        Option(["--init"], type=click.Choice(NAMED_INITS), help="How to seed. [default: k-means++]"),
        Option(["--n-init"], callback=_count_or_auto, metavar="N|auto", help="Starts to try. [default: 1]"),
        Option(["--relocate/--no-relocate"], default=None, help="Move little-used centres. [default: relocate]"),
        Option(["--max-iter"], type=_POSITIVE, metavar="N", help="Stop each run after this many updates."),
        Option(["--tol"], type=click.FloatRange(min=0), metavar="SHARE", help="Stop when moves are this small."),
        Option(["--seed", "random_state"], type=click.IntRange(min=0), metavar="N", help="[default: 0]"),
        Option(["--threads", "n_threads"], type=_POSITIVE, metavar="N", help="[default: one for each core]"),
        Option(["--shards"], type=click.IntRange(1, MOST_SHARDS), metavar="N", help="Keep the rows on N Ray actors."),
        Option(["--ray", "ray_address"], metavar="ADDRESS", help="A running cluster. [default: a private one]"),
    ],
    "Columns": [
        Option(["--columns"], multiple=True, callback=_names, metavar="A,B",
               help="The features. [default: the numeric columns that are not ids]"),
        Option(["--ignore"], multiple=True, callback=_names, metavar="A,B", help="Columns that are not features."),
        Option(["--key"], metavar="COLUMN", help="A row replaces the one that has its key."),
        Option(["--time-column"], metavar="COLUMN", help="The rows' times, for a window or half-life."),
        Option(["--time-unit"], type=click.Choice(TIME_UNITS), help="For times that are numbers from 1970."),
        Option(["--time-format"], metavar="PATTERN", help="For times that are not ISO 8601, as in strptime."),
        Option(["--weight"], metavar="COLUMN", help="The rows' weights."),
        Option(["--truth"], metavar="COLUMN", help="Known classes, to compare with the clusters."),
    ],
    "State": [
        Option(["--state", "folder"], type=FOLDER, metavar="DIR", help="Go on from the model saved here, and save it."),
        Option(["--source-id"], metavar="NAME", help="Names a pipe or a query, so that a replay counts once."),
        Option(["--again"], is_flag=True, help="Learn rows even if an earlier run has."),
        Option(["--remove"], multiple=True, metavar="FILE", help="Take out the keys that this lists."),
        Option(["--snapshot", "is_snapshot"], is_flag=True, help="The input is the whole table: remove other keys."),
        Option(["--max-removed"], type=click.FloatRange(0, 1), metavar="SHARE",
               help=f"Refuse a --snapshot that would remove more of the keys. [default: {DEFAULT_MAX_REMOVED}]"),
        Option(["--changes"], type=FILE, help="Write the keys whose cluster has changed since the last such list."),
    ],
    "Input": [
        Option(["--query"], metavar="SQL", help="What to read from a database."),
        Option(["--missing"], type=click.Choice(MISSING_RULES), help="For a missing value. [default: error]"),
        Option(["--na"], multiple=True, metavar="TEXT", help="One more spelling of a missing value."),
        Option(["--rejects"], type=FILE, help="Write bad rows here and go on, instead of stopping."),
        Option(["--delimiter"], metavar="CHAR", help='A character, "tab", or "space" for runs of spaces.'),
        Option(["--decimal"], type=click.Choice([".", ","]), help="The decimal mark."),
        Option(["--encoding"], metavar="NAME", help="Of text input, such as cp1251."),
        Option(["--header/--no-header"], default=None, help="Whether the first row names the columns."),
        Option(["--skip-rows"], type=click.IntRange(min=0), metavar="N", help="Lines to pass by before the table."),
        Option(["--batch-rows"], type=_POSITIVE, metavar="N", help="Rows in an increment. [default: growing]"),
        Option(["--flush-after"], type=click.FloatRange(min=0), metavar="SECONDS",
               help="Learn what a pipe has brought after this long a wait. [default: 60, or 1 with --learn]"),
        Option(["--log"], type=FILE, help="Write one JSON report a line here, for each increment."),
    ],
}
# fmt: on


class LearningCommand(click.Command):
    """This kind of command takes the shared options."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params += [option for options in SECTIONS.values() for option in options]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the options in the help by section, the command's own first."""
        shared = {option for options in SECTIONS.values() for option in options}
        own = [option for option in self.get_params(ctx) if isinstance(option, Option) and option not in shared]
        for title, options in ({"Options": own} | SECTIONS).items():
            with formatter.section(title):
                formatter.write_dl([record for option in options if (record := option.get_help_record(ctx))])
