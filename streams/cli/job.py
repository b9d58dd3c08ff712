"""Checks what `fit` and `label` are asked to do, and sets up the model and the reader that it takes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from evermeans.errors import InputError, ParameterError, quote
from evermeans.estimators.base import Estimator
from evermeans.estimators.load import load
from evermeans.state.folder import StateFolder
from evermeans.streams.cli.model_options import adapt, new_model
from evermeans.streams.options import ReadOptions
from evermeans.streams.pipeline.batches import Reader
from evermeans.streams.readers.selection import Selection
from evermeans.streams.sources.inputs import Input, list_inputs
from evermeans.streams.writers.cells import as_csv, escape_formula
from evermeans.streams.writers.files import open_output, refuse_overlap


@dataclass
class Job:
    """A job is the options of one `fit` or `label`. While it is opened, it also has its inputs, model and reader."""

    sources: Sequence[str]
    parameters: dict[str, Any]  # just those that were given
    options: ReadOptions
    method: str | None
    ignore: list[str]
    truth: str | None
    output: Path | None
    log: Path | None
    rejects: Path | None
    folder: Path | None
    source_id: str | None
    again: bool
    remove: Sequence[str]
    is_snapshot: bool
    max_removed: float | None
    changes: Path | None
    ray_address: str | None
    is_quiet: bool

    inputs: list[Input] = field(init=False)
    state: StateFolder | None = field(init=False)
    model: Estimator = field(init=False)
    reader: Reader = field(init=False)

    @contextmanager
    def opened(self, learns: bool) -> Iterator[None]:
        """Set up the inputs, model and reader. A job that learns into a state is its only writer meanwhile."""
        self.inputs = list_inputs(list(self.sources))
        outputs = [self.output, self.log, self.rejects, self.changes]
        self.state = StateFolder(self.folder) if self.folder else None
        refuse_overlap(self.inputs + list_inputs(list(self.remove)), outputs, self.folder)
        if self.ray_address:
            if "shards" not in self.parameters:
                raise ParameterError("--ray means nothing without --shards.")
            from evermeans.distributed.session import connect

            connect(self.ray_address)
        with ExitStack() as stack:
            if self.state and learns:
                if not self.state.has_model():
                    new_model(self.method, self.parameters)  # so that bad options leave no folder behind
                stack.enter_context(self.state.locked())
            if self.state and (not learns or self.state.has_model()):
                self.model = adapt(self._load(self.state, learns), self.method, self.parameters, self.ignore)
            else:
                self.model = new_model(self.method, self.parameters)
            self._check(learns)
            self.reader = self._reader(learns)
            yield

    @contextmanager
    def rejecting(self) -> Iterator[None]:
        """Send bad rows to the --rejects file during the block, if there is one."""
        if not self.rejects:
            yield
            return
        with open_output(self.rejects, is_live=True) as file:

            def reject(error: InputError, text: str) -> None:
                cells = [
                    escape_formula(error.source),
                    error.line,
                    error.row,
                    escape_formula(error.column or ""),
                    error.cause,
                    escape_formula(text),
                ]
                file.write(as_csv([cells]))
                file.flush()

            file.write(as_csv([["source", "line", "row", "column", "cause", "text"]]))
            self.reader.screen.reject = reject
            yield

    def _load(self, state: StateFolder, learns: bool) -> Estimator:
        """Load the saved model, and take its --weight and --na where none are given."""
        if not state.has_model():
            raise state.error("there is no saved state here. Make one with fit, or with label --learn.")
        model: Estimator = load(state.path, rows=learns, shards=self.parameters.get("shards"))
        if learns:
            model.inner.check_can_learn()
        saved = model.inner.notes.get("options", {})
        if "weight" in saved and self.options.weight not in (None, saved["weight"]):
            had = f"with {quote(saved['weight'])}" if saved["weight"] else "without it"
            raise ParameterError(f"--weight contradicts the saved model, which was made {had}.")
        weight = (self.options.weight or saved.get("weight")) if learns else None
        self.options = replace(self.options, weight=weight, na=self.options.na or saved.get("na", ()))
        return model

    def _check(self, learns: bool) -> None:
        has_key = self.model.inner.settings().key is not None
        for flag, is_given in ("--remove", self.remove), ("--snapshot", self.is_snapshot), ("--changes", self.changes):
            if is_given and not has_key:
                raise ParameterError(f"{flag} needs a model with a --key.")
        if self.truth and (has_key or self.state):
            raise ParameterError("--truth follows the rows of one run, so it does not go with --key or --state.")
        if (self.source_id is not None or self.again) and not self.state:
            raise ParameterError("--source-id and --again mean nothing without a --state.")
        sources = [given.source for given in self.inputs]
        if self.source_id is not None and all(source.is_repeatable and source.is_resumable for source in sources):
            raise ParameterError("--source-id names a pipe or a query. A file is known by its rows.")
        if self.source_id is not None and sum(not source.is_repeatable for source in sources) > 1:
            raise ParameterError("--source-id can name only one pipe.")

    def _reader(self, learns: bool) -> Reader:
        model = self.model
        options = self.options
        if model.n_threads:
            pa.set_cpu_count(min(model.n_threads, pa.cpu_count()))
        model.inner.notes["options"] = {"weight": options.weight, "na": list(options.na)}
        ignore = [*self.ignore, self.truth] if self.truth else self.ignore
        known = model.columns_
        selection = Selection((known and known.names) or model.columns, options.weight, ignore, guess=True)
        reader = Reader.of(model, selection, options, learns)
        reader.keeps_rows |= bool(self.truth or self.state)
        return reader
