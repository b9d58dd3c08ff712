"""Finds what --snapshot removes: the keys that the input lacks or skips, unless that looks like a broken export."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from evermeans.data import keys
from evermeans.errors import InputError
from evermeans.report import Report
from evermeans.shard.allowance import Allowance, Quota
from evermeans.shard.growable import GrowingArray
from evermeans.shard.key_index import KeyColumn
from evermeans.streams.pipeline.bad_rows import Screen
from evermeans.streams.pipeline.batches import InputBatch

FEW_KEYS = 10  # may always go, whatever their share


class WholeTable:
    """This gathers the keys of an input that is the whole table. The model had `keys_before` keys before it.

    Past the `quota`, they go to disk.
    """

    def __init__(self, screen: Screen, keys_before: int, most_removed: float, quota: Quota) -> None:
        self._screen = screen
        self._keys_before = keys_before
        self._most_removed = most_removed
        self._seen = KeyColumn(allowance := Allowance(quota))
        self._are_skipped = GrowingArray(bool, allowance=allowance)  # for each row that has been seen

    def see(self, batch: InputBatch) -> InputBatch:
        """Note the batch's keys, and return it without the rows that the model would skip.

        Given to the model, those rows would remove their keys.
        """
        self._seen.extend(batch.keys)
        are_skipped = [part.checked.are_skipped() & part.usable for part in batch.parts]
        for skipped in are_skipped:
            self._are_skipped.extend(len(skipped), skipped)
        if not any(skipped.any() for skipped in are_skipped):
            return batch
        pairs = zip(batch.parts, are_skipped, strict=True)
        return replace(batch, parts=[replace(part, usable=part.usable & ~skipped) for part, skipped in pairs])

    def is_added_to(self, report: Report) -> bool:
        """Tell whether that increment has put new keys among those of an earlier table."""
        return self._keys_before > 0 and report.rows > report.replaced

    def keys_to_remove(self, assignments: pa.RecordBatchReader, named: list[pa.Array], source: str) -> pa.Array:
        """Return the keys that go, once the input has been read to its end. `named` go as well, by --remove."""
        if not len(self._seen):
            raise InputError("the input has no rows, and --snapshot would remove every key.", source=source)
        listed = KeyColumn()
        for some in named:
            listed.extend(some)
        parts, reasons, leaving, total = [pa.nulls(0, pa.large_string())], Counter[str](), 0, 0
        for batch in assignments:
            present = batch[0].cast(pa.large_string())
            last_rows = self._seen.find(present)
            is_lacking = last_rows < 0
            is_skipped = self._are_skipped.view()[last_rows] & ~is_lacking
            is_named = (listed.find(present) >= 0) if named else np.zeros(len(present), bool)
            flags = {
                "not in the input": is_lacking,
                "skipped for missing values": is_skipped,
                "given to --remove": is_named,
            }
            reasons.update({reason: int(some.sum()) for reason, some in flags.items()})
            leaving += int((is_lacking | is_skipped | is_named).sum())
            total += len(present)
            parts.append(keys.pick(present, is_lacking | is_skipped))
        self._check(leaving, self._keys_before or total, reasons, source)
        going = pa.concat_arrays(parts)
        if len(going) and self._screen.keyless_row:
            logging.getLogger("evermeans").warning(
                f"{self._screen.keyless_row}, so --snapshot removes nothing. {len(going):,} keys would have gone"
            )
            return going[:0]
        return going

    def _check(self, count: int, total: int, reasons: Counter[str], source: str) -> None:
        """Refuse to remove more than the allowed share of the keys."""
        if min(count, total) > max(FEW_KEYS, self._most_removed * total):
            why = ", ".join(f"{some:,} {reason}" for reason, some in reasons.items() if some)
            cause = (
                f"--snapshot would remove {count:,} of the {total:,} keys ({why}), so nothing is removed. "
                f"Check the export or, if they are meant to go, give a --max-removed above {self._most_removed:g}."
            )
            raise InputError(cause, source=source)
