"""Carries out `evermeans merge`."""

import logging
from pathlib import Path

from evermeans.errors import ParameterError
from evermeans.estimators.load import load
from evermeans.state.folder import StateFolder
from evermeans.streams.cli.model_options import with_rows
from evermeans.streams.cli.terminal import write_clusters
from evermeans.streams.html_report.headline import headline
from evermeans.streams.resume.ledger_merging import merge_ledgers, share_inputs
from evermeans.streams.writers.files import open_output

_logger = logging.getLogger("evermeans")


def run_merge(folders: list[Path], target: Path) -> None:
    """Merge the states into a new one, or in place of the first, and write the clusters."""
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise ParameterError("a state is named twice, so its rows would count twice.")
    for folder in folders:
        load(folder, rows=False)  # before a folder is made
    state = StateFolder(target)
    if target.resolve() != folders[0].resolve() and state.has_model():
        raise state.error("this holds a state already. To merge into it, name it first; or choose a new folder.")
    with state.locked():
        model = with_rows(load(folders[0]), folders[0])
        notes = model.inner.notes
        for folder in folders[1:]:
            other = with_rows(load(folder), folder)
            theirs, ours = ({some.lineage, *some.notes.get("merged", ())} for some in (other.inner, model.inner))
            if model.key is None and (theirs & ours or share_inputs(notes, other.inner.notes)):
                raise StateFolder(folder).error("this state shares rows with those before it, which would count twice.")
            try:
                model.merge(other)
            except ParameterError as error:
                raise StateFolder(folder).error(str(error)) from None
            notes["merged"] = sorted(theirs | ours)
            merge_ledgers(notes, other.inner.notes)
        model.inner.stage(state).publish()
    _logger.info(headline(model))
    with open_output(None, is_live=False) as file:
        write_clusters(model, file, None)
