"""The command line: it parses, calls the commands, and turns what goes wrong into a message and a status."""

import atexit
import csv
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from evermeans.columns import loosely
from evermeans.errors import EvermeansError, printable
from evermeans.parameters import MISSING_RULES, MOST_CLUSTERS, NAMED_INITS, CommonParameters, Parameters
from evermeans.streams.options import OUTPUT_FORMATS, ReadOptions

if TYPE_CHECKING:
    from evermeans.streams.commands import Job


def _names(_context: object, _option: object, values: tuple[str, ...]) -> list[str]:
    """Names may be repeated options, or joined by commas and quoted as in CSV."""
    return [name for row in csv.reader(values, skipinitialspace=True) for name in row]


def _count_or_share(text: str) -> float:
    return int(text) if text.isdigit() else float(text)


_FILE = click.Path(dir_okay=False, path_type=Path, allow_dash=True)
_POSITIVE = click.IntRange(min=1)
_SHARED_OPTIONS = [
    click.argument("inputs", nargs=-1, metavar="[INPUT]..."),
    click.option(
        "-k",
        "--n-clusters",
        type=click.IntRange(1, MOST_CLUSTERS),
        required=True,
        metavar="K",
        help="How many clusters.",
    ),
    click.option("-o", "--output", type=_FILE, help="Write here instead of to standard output."),
    click.option(
        "--columns",
        multiple=True,
        callback=_names,
        metavar="A,B",
        help="The features. [default: the numeric columns that are not ids]",
    ),
    click.option("--ignore", multiple=True, callback=_names, metavar="A,B", help="Columns that are not features."),
    click.option("--query", metavar="SQL", help="What to read from a database."),
    click.option("--weight", metavar="COLUMN", help="The column of row weights."),
    click.option(
        "--missing",
        type=click.Choice(MISSING_RULES),
        default=Parameters.missing,
        help="What to do with a missing value.",
    ),
    click.option("--na", multiple=True, metavar="TEXT", help="One more spelling of a missing value."),
    click.option("--rejects", type=_FILE, help="Write bad rows here and go on, instead of stopping."),
    click.option("--delimiter", metavar="CHAR", help='A character, "tab", or "space" for runs of spaces.'),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--encoding", metavar="NAME", help="Of text input, such as cp1251."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    click.option("--skip-rows", type=click.IntRange(min=0), metavar="N", help="Lines to pass by before the table."),
    click.option("--batch-rows", type=_POSITIVE, metavar="N", help="Rows in an increment. [default: growing]"),
    click.option(
        "--flush-after",
        type=click.FloatRange(min=0),
        metavar="SECONDS",
        help="Learn what a pipe has brought once it has kept us waiting this long. [default: 60, or 1 with --learn]",
    ),
    click.option("--truth", metavar="COLUMN", help="Known classes: not a feature, but compared with the clusters."),
    click.option(
        "--method", type=click.Choice(["kmeans", "ngac"]), default="kmeans", help="ngac keeps fixed centroids."
    ),
    click.option("--scale", is_flag=True, help="Divide each column by its standard deviation."),
    click.option("--pca", type=_count_or_share, metavar="N|SHARE", help="Cluster on the principal components."),
    click.option("--init", type=click.Choice(NAMED_INITS), default=Parameters.init, help="How to seed the centres."),
    click.option("--relocate/--no-relocate", default=Parameters.relocate, help="Move little-used centres."),
    click.option("--max-iter", type=_POSITIVE, metavar="N", help="Stop each run after this many updates."),
    click.option("--tol", type=click.FloatRange(min=0), default=Parameters.tol, help="Stop when moves are this small."),
    click.option(
        "--seed",
        "random_state",
        type=click.IntRange(min=0),
        default=Parameters.random_state,
        metavar="N",
        help="The same seed gives the same result.",
    ),
    click.option("--threads", "n_threads", type=_POSITIVE, metavar="N", help="[default: one for each core]"),
    click.option("--log", type=_FILE, help="Write one JSON report a line here, for each increment."),
]


def _shared_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SHARED_OPTIONS):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110})
@click.version_option(package_name="evermeans")
def evermeans() -> None:
    """Streaming k-means: converged over all the rows after every batch.

    An INPUT is CSV, Arrow, Parquet, JSON Lines or .npy, compressed or not, as a file or a folder; or a
    database, as postgresql://user@host/name, sqlite:///file or duckdb:///file. No INPUT, or -,
    is standard input.
    """


@evermeans.command()
@_shared_options
def fit(**arguments: Any) -> None:
    """Print the clusters' sizes and centres as CSV.

    \b
      evermeans fit -k 7 --ignore class shuttle.csv
      gzip -dc trips.csv.gz | evermeans fit -k 20 --columns fare,km
    """
    job = _job(arguments, flush_after=ReadOptions.flush_after)
    from evermeans.streams import commands

    commands.fit(job)


@evermeans.command()
@click.option("--learn", is_flag=True, help="Write each increment as soon as it is learnt.")
@click.option("--to", type=click.Choice(OUTPUT_FORMATS), help="[default: by the output's name, or like the input]")
@_shared_options
def label(learn: bool, to: str | None, **arguments: Any) -> None:
    """Write every input row back, with its cluster and its distance from the centre.

    \b
      evermeans label -k 5 customers.csv -o segments.csv
      tail -n +1 -F sensors.csv | evermeans label -k 4 --learn
    """
    job = _job(arguments, flush_after=1 if learn else ReadOptions.flush_after)
    from evermeans.streams import commands

    commands.label(job, to, is_live=learn)


def _job(arguments: dict[str, Any], flush_after: float) -> "Job":
    if not arguments["inputs"] and sys.stdin.isatty():
        raise click.UsageError("Name an input file, or pipe a table in.")
    if arguments["columns"] and arguments["ignore"]:
        raise click.UsageError("Give --columns or --ignore, not both.")
    if Path("-") in (arguments["log"], arguments["rejects"]):
        raise click.UsageError("--log and --rejects need a file; standard output is for the results.")
    arguments["columns"] = arguments["columns"] or None
    if arguments["flush_after"] is None:
        arguments["flush_after"] = flush_after
    if loosely(arguments["truth"] or "") in map(loosely, arguments["columns"] or ()):
        raise click.UsageError("The --truth column cannot be one of the --columns.")
    is_ngac = arguments["method"] == "ngac"
    kinds = CommonParameters if is_ngac else Parameters, ReadOptions
    parameters, options = ({field.name: arguments[field.name] for field in fields(kind)} for kind in kinds)
    if any(arguments[field.name] != field.default for field in fields(Parameters) if field.name not in parameters):
        raise click.UsageError("--no-relocate, --max-iter and --tol mean nothing with --method ngac.")
    from evermeans import NGAC, StreamingKMeans
    from evermeans.streams.commands import Job

    model = NGAC(**parameters) if is_ngac else StreamingKMeans(**parameters)
    model.check_parameters()
    return Job(
        sources=arguments["inputs"] or ["-"],
        model=model,
        options=ReadOptions(**options),
        ignore=arguments["ignore"],
        truth=arguments["truth"],
        output=None if arguments["output"] == Path("-") else arguments["output"],
        log=arguments["log"],
        rejects=arguments["rejects"],
    )


def main() -> NoReturn:
    logger, handler = logging.getLogger("evermeans"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("evermeans: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    atexit.register(gc.freeze)  # a last collection over all of Numba's objects would take a fifth of a second
    # As an exception, so that outputs are closed or cleared away.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda caught, _frame: sys.exit(128 + caught))
    try:
        with evermeans.make_context("evermeans", sys.argv[1:]) as context:
            evermeans.invoke(context)
    except click.exceptions.Exit as done:
        sys.exit(done.exit_code)
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would complain
    except (EvermeansError, OSError, MemoryError) as error:
        logger.error(printable(_describe(error)))
        sys.exit(2)
    sys.exit(0)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'the output'} cannot be written: {error.strerror}."
    return "out of memory: the model keeps every row." if isinstance(error, MemoryError) else str(error)
