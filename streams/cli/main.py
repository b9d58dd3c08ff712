"""Parses the command line, calls the commands, and turns what goes wrong into a message and a status.

Each command imports its own file only when it runs, so that `--help` is quick.
"""

import atexit
import gc
import logging
import os
import sys
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from evermeans.data.columns import loosely
from evermeans.errors import EvermeansError, printable
from evermeans.out_of_memory import lack_of_memory
from evermeans.parameters import Parameters
from evermeans.streams.cli.options import FILE, FOLDER, OUTPUT, QUIET, LearningCommand
from evermeans.streams.cli.signals import stop_on_signals
from evermeans.streams.options import OUTPUT_FORMATS, ReadOptions

if TYPE_CHECKING:
    from evermeans.streams.cli.job import Job

INPUTS = click.argument("sources", nargs=-1, metavar="[INPUT]...")
LEARNING_ONLY = ("log", "truth", "source_id", "again", "remove", "is_snapshot", "changes", "batch_rows", "shards")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="evermeans")
def evermeans() -> None:
    """Streaming k-means: converged over all the rows after every batch.

    An INPUT is CSV, Arrow, Parquet, JSON Lines or .npy, compressed or not, as a file or a folder; or a
    database, as postgresql://user@host/name, sqlite:///file or duckdb:///file. No INPUT, or -,
    is standard input.

    \b
      evermeans fit -k 5 customers.csv --state segments
      evermeans label newcomers.csv --state segments
    """


@evermeans.command(cls=LearningCommand)
@INPUTS
@OUTPUT
@QUIET
def fit(**arguments: Any) -> None:
    """Learn the input, and print the clusters' sizes and centres.

    \b
      evermeans fit -k 7 --ignore class shuttle.csv
      gzip -dc trips.csv.gz | evermeans fit -k auto --columns fare,km
      evermeans fit -k 8 today.csv --key customer_id --state segments --changes moved.csv
    """
    job = _job(arguments, flush_after=ReadOptions.flush_after)
    from evermeans.streams.cli.fit import run_fit

    run_fit(job)


@evermeans.command(cls=LearningCommand)
@INPUTS
@OUTPUT
@click.option("--to", type=click.Choice(OUTPUT_FORMATS), help="[default: by the output's name, or like the input]")
@click.option("--learn", is_flag=True, help="Write each increment as soon as it is learnt.")
@click.option(
    "--score",
    is_flag=True,
    help="Add each row's distance in radii, from before it is learnt. The first increments are then small.",
)
@QUIET
def label(learn: bool, score: bool, to: str | None, **arguments: Any) -> None:
    """Write every input row back, with its cluster and distance.

    With --state and without --learn, it learns nothing.

    \b
      evermeans label -k 5 customers.csv -o segments.csv
      evermeans label newcomers.parquet --state segments -o labelled.parquet
      tail -n +1 -F sensors.csv | evermeans label -k 4 --learn --score --half-life 10000
    """
    if arguments["folder"] and not learn:
        for option in click.get_current_context().command.params:
            if option.name in LEARNING_ONLY and arguments[option.name]:
                raise click.UsageError(f"{option.opts[0]} means nothing to label --state without --learn.")
    job = _job(arguments, flush_after=1 if learn or arguments["folder"] else ReadOptions.flush_after)
    from evermeans.streams.cli.label import run_label

    run_label(job, to, is_live=learn, has_scores=score)


@evermeans.command()
@click.argument("folder", type=FOLDER, metavar="DIR")
@OUTPUT
@click.option("--json", "is_json", is_flag=True, help="The parameters, the clusters and the last report, as JSON.")
@click.option("--assignments", is_flag=True, help="Every row's key or number, cluster and distance.")
@click.option("--export", type=FOLDER, metavar="DIR", help="Save a small model here, without the rows.")
@QUIET
def show(
    folder: Path, output: Path | None, is_json: bool, assignments: bool, export: Path | None, is_quiet: bool
) -> None:
    """Print what a saved model holds.

    \b
      evermeans show segments
      evermeans show segments --assignments -o labels.parquet
      evermeans show segments --export serving
    """
    if is_json + assignments + bool(export) > 1 or (export and output):
        raise click.UsageError("Give one of --json, --assignments and --export; the last takes no -o.")
    _hush(is_quiet)
    from evermeans.streams.cli.show import run_export, run_show

    if export:
        run_export(folder, export)
    else:
        run_show(folder, _file(output), "json" if is_json else "assignments" if assignments else "clusters")


@evermeans.command()
@click.argument("folders", type=FOLDER, nargs=-1, required=True, metavar="DIR...")
@click.option("--state", type=FOLDER, required=True, metavar="OUT", help="A new folder, or the first DIR.")
@QUIET
def merge(folders: tuple[Path, ...], state: Path, is_quiet: bool) -> None:
    """Make one model of several. The first one's options and ids hold.

    \b
      evermeans merge north south --state both
    """
    _hush(is_quiet)
    from evermeans.streams.cli.merge import run_merge

    run_merge(list(folders), state)


@evermeans.command()
@click.argument("folder", type=FOLDER, metavar="DIR")
@click.option("-o", "--output", type=FILE, required=True, help="The page to write, or - for standard output.")
@QUIET
def report(folder: Path, output: Path, is_quiet: bool) -> None:
    """Draw a saved model as one HTML file.

    \b
      evermeans report segments -o segments.html
    """
    _hush(is_quiet)
    from evermeans.streams.cli.report import run_report

    run_report(folder, _file(output))


def _job(arguments: dict[str, Any], flush_after: float) -> "Job":
    """Check the arguments of `fit` or `label`, and sort them into a job."""
    if not arguments["sources"] and sys.stdin.isatty() and not arguments["remove"]:
        raise click.UsageError("Name an input file, or pipe a table in.")
    if arguments["columns"] and arguments["ignore"]:
        raise click.UsageError("Give --columns or --ignore, not both.")
    if Path("-") in (arguments["log"], arguments["rejects"], arguments["changes"]):
        raise click.UsageError("--log, --rejects and --changes need a file; standard output is for the results.")
    if arguments["max_removed"] is not None and not (arguments["is_snapshot"] and arguments["max_removed"] <= 1):
        raise click.UsageError("--max-removed takes a share from 0 to 1, and means nothing without --snapshot.")
    if loosely(arguments["truth"] or "") in map(loosely, arguments["columns"]):
        raise click.UsageError("The --truth column cannot be one of the --columns.")
    _hush(arguments["is_quiet"])
    if not (arguments["sources"] or sys.stdin.isatty() or "-" in arguments["remove"]):
        arguments["sources"] = ["-"]
    arguments |= {"columns": arguments["columns"] or None, "output": _file(arguments["output"])}
    if arguments["flush_after"] is None:
        arguments["flush_after"] = flush_after
    arguments["needs_end_marker"] = arguments["is_snapshot"]
    parameters, options = (
        {field.name: arguments.pop(field.name) for field in fields(kind)} for kind in (Parameters, ReadOptions)
    )
    from evermeans.streams.cli.job import Job

    given = {name: value for name, value in parameters.items() if value is not None}
    return Job(parameters=given, options=ReadOptions(**options), **arguments)


def _file(output: Path | None) -> Path | None:
    return None if output == Path("-") else output


def _hush(is_quiet: bool) -> None:
    logging.getLogger("evermeans").setLevel(logging.ERROR if is_quiet else logging.INFO)


class _Messages(logging.Handler):
    """This handler writes to whatever standard error is at the time, which a progress bar replaces."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print the message, unless standard error is broken."""
        with suppress(OSError):
            print(self.format(record), file=sys.stderr, flush=True)


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its status."""
    logger = logging.getLogger("evermeans")
    handler = _Messages()
    handler.setFormatter(logging.Formatter("evermeans: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    atexit.register(gc.freeze)  # a last collection over all of Numba's objects would take a fifth of a second
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own holds on to much that it has freed
    stop_on_signals()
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
    except Exception as error:
        if not (isinstance(error, EvermeansError | OSError) or lack_of_memory(error)):
            raise
        logger.error(printable(_describe(error)))
        sys.exit(2)
    sys.exit(0)


def _describe(error: Exception) -> str:
    if lack_of_memory(error):
        return "out of memory. Give a smaller --memory, fewer --threads or fewer --batch-rows."
    if isinstance(error, OSError) and error.strerror and not isinstance(error, EvermeansError):
        return f"{error.filename or 'the output'} cannot be written: {error.strerror}."
    return str(error)
