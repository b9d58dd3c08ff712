"""Carries out `evermeans report`."""

from pathlib import Path

from evermeans.estimators.load import load
from evermeans.streams.html_report.page import page
from evermeans.streams.writers.files import open_output, refuse_overlap


def run_report(folder: Path, output: Path | None) -> None:
    """Write the HTML page for the model that is saved in the folder."""
    refuse_overlap([], [output], folder)
    with open_output(output, is_live=False) as file:
        file.write(page(load(folder), folder.resolve().name).encode())
