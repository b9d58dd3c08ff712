"""Carries out `evermeans fit`."""

from evermeans.streams.cli.job import Job
from evermeans.streams.cli.run import Run
from evermeans.streams.cli.terminal import write_clusters
from evermeans.streams.writers.files import format_suffix, open_output, require_csv, require_writable


def run_fit(job: Job) -> None:
    """Learn the job's inputs, and write the clusters."""
    require_csv(job.output)
    require_writable(format_suffix(job.changes))
    with job.opened(learns=True), open_output(job.output, is_live=False) as file:
        for _ in Run(job).batches():
            pass
        write_clusters(job.model, file, job.output)
