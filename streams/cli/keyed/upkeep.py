"""Keeps a model in step with a table that changes: it removes keys, and lists those that have moved."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext

import pyarrow as pa

from evermeans.estimators.kmeans import StreamingKMeans
from evermeans.report import Report
from evermeans.streams.cli.job import Job
from evermeans.streams.cli.keyed.change_list import ChangeList
from evermeans.streams.cli.keyed.key_files import read_key_list
from evermeans.streams.cli.keyed.whole_table import WholeTable
from evermeans.streams.cli.options import DEFAULT_MAX_REMOVED
from evermeans.streams.cli.saving import Saver
from evermeans.streams.pipeline.batches import InputBatch
from evermeans.streams.resume.ledger import Ledger
from evermeans.streams.sources.inputs import Input, list_inputs

_logger = logging.getLogger("evermeans")


class KeyedUpkeep:
    """This carries out a run's --remove, --snapshot and --changes. Without those options it does nothing."""

    def __init__(self, job: Job, ledger: Ledger, saver: Saver) -> None:
        self._job = job
        self._ledger = ledger
        self._saver = saver
        self._removals: list[pa.Array] = []  # the keys of each --remove
        self._whole_table: WholeTable | None = None
        self._changes: ChangeList | None = None

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Read the keys to remove, and note how the model stands. Enter it before anything is learnt."""
        job = self._job
        self._removals = [self._read_removals(given) for given in list_inputs(list(job.remove))]
        with ExitStack() as stack:
            if job.changes:
                changes = ChangeList(job.changes, self._keyed_model, self._saver.was_last_run_cut_short)
                self._changes = stack.enter_context(closing(changes))
            if job.is_snapshot:
                self._begin_snapshot()
            yield

    def see(self, batch: InputBatch) -> InputBatch:
        """Note the batch's keys for a snapshot, and return what the model should be given of it."""
        return self._whole_table.see(batch) if self._whole_table else batch

    def note_learnt(self, report: Report) -> None:
        """Hold saving back once a snapshot has added keys, which would be wrong if the snapshot were then refused."""
        if self._whole_table and self._whole_table.is_added_to(report):
            self._saver.has_unchecked_keys = True

    def finish(self, on_increment: Callable[[Report], None]) -> None:
        """Remove keys, and list the changes. No removal is saved until it can be listed."""
        removals = self._removals
        if self._whole_table:
            removals = [*removals, self._keys_gone_from(self._whole_table)]
        with self._saver.all_or_nothing() if any(map(len, removals)) else nullcontext():
            for keys in filter(len, removals):
                report = self._keyed_model.remove(keys).report_
                on_increment(report)
                if report.removed < len(keys) and not (self._whole_table and keys is removals[-1]):
                    _logger.warning(f"{len(keys) - report.removed:,} of the {len(keys):,} keys to remove have no row")
            if self._changes:
                self._changes.write(self._saver.save_now if self._job.state else None)

    def _read_removals(self, given: Input) -> pa.Array:
        key_type = self._job.model.inner.key_type
        return read_key_list(given, str(self._keyed_model.key), key_type, self._job.reader.options)

    def _begin_snapshot(self) -> None:
        job = self._job
        model = job.model
        names = self._ledger.names
        # A snapshot passes over rows only to finish what the run before it began.
        if not self._saver.continues_last_snapshot() or len(names) > 1 or job.remove:
            for name in filter(None, names):
                self._ledger.forget(name)
        keys_before = model.n_rows_ + model.report_.held if model.columns_ else 0
        most_removed = DEFAULT_MAX_REMOVED if job.max_removed is None else job.max_removed
        self._whole_table = WholeTable(job.reader.screen, keys_before, most_removed, model.inner.listing_quota)

    def _keys_gone_from(self, whole_table: WholeTable) -> pa.Array:
        inputs = self._job.inputs
        source = inputs[0].name if len(inputs) == 1 else ""
        with self._saver.all_or_nothing():  # what has yet to be saved of a broken export never is
            keys = whole_table.keys_to_remove(self._keyed_model.assignments(stream=True), self._removals, source)
            self._saver.has_unchecked_keys = False
        return keys

    @property
    def _keyed_model(self) -> StreamingKMeans:
        assert isinstance(self._job.model, StreamingKMeans)
        return self._job.model
