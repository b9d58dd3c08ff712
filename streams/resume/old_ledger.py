"""Honours the notes that version 0.1 kept: one hash of the learnt rows for each name.

Such an entry becomes a stretch when an input that starts with its rows turns up.
"""

import re
from typing import Any

from evermeans.streams.readers import byte_strings
from evermeans.streams.resume.fingerprints import Fingerprint
from evermeans.streams.resume.old_digest import Digest
from evermeans.streams.resume.preview import Preview
from evermeans.streams.resume.row_hashes import hash_lines, last_line
from evermeans.streams.resume.stretches import OpenLine, Stretch

Entry = dict[str, Any]


class OldLedger:
    """This holds the entries that version 0.1 kept, and changes `entries` in place.

    `rows_given` is how many rows the model has had, if it numbers them.
    """

    def __init__(self, entries: dict[str, Entry], rows_given: int | None) -> None:
        self.entries = entries
        # Rows' numbers were not noted, but they are plain where a single input has given them all.
        self._rows_given = rows_given if len(entries) == 1 else None
        self._by_first_hash: dict[str, list[str]] = {}
        for name, entry in entries.items():
            self._by_first_hash.setdefault(entry["first_hash"], []).append(name)

    def convert(self, preview: Preview, name: str, by_name_only: bool) -> list[Stretch]:
        """Take out the entries that the input starts with, and return them as stretches."""
        if not ((name in self.entries if by_name_only else self.entries) and preview.has(1)):
            return []
        alike = self._by_first_hash.get(preview.first_hash, [])
        if name in self.entries and self.entries[name]["rows"] == 1:  # its first row may have been half written
            alike = list(dict.fromkeys([*alike, name]))
        by_length: dict[int, list[str]] = {}
        for other in alike:
            if other in self.entries and (other == name or not by_name_only):
                by_length.setdefault(self.entries[other]["rows"], []).append(other)
        digest = Digest()
        stretches = []
        for rows, names in sorted(by_length.items()):
            while digest.rows < rows - 1 and preview.has(digest.rows + 1):
                digest.add(preview.rows_from(digest.rows)[: rows - 1 - digest.rows])
            if not preview.has(rows):
                break
            stretches += self._convert_at_next_row(names, digest, preview)
        return stretches

    def refuse_if_cut_short(self, preview: Preview, name: str) -> None:
        """Refuse an input that may be just a part of an entry's rows, since an entry cannot vouch for a part."""
        if not (name in self.entries and preview.has(1)):
            return
        entry = self.entries[name]
        if entry["first_hash"] == preview.first_hash and not preview.has(entry["rows"]):
            raise preview.ends_too_soon(entry["rows"])

    def _convert_at_next_row(self, names: list[str], digest: Digest, preview: Preview) -> list[Stretch]:
        """Convert those of the entries that end with the row after the digest's, whole or half written."""
        last = preview.rows_from(digest.rows)[:1]
        line = last_line(last)[0]
        digest.note_names(last)
        sizes = {self.entries[name]["open_bytes"] for name in names} - {None}
        halves = {digest.value_with(line[:size]): line[:size] for size in sizes}
        digest.add(last)
        whole = digest.value
        return [
            self._as_stretch(name, preview, halves.get(self.entries[name]["hash"]))
            for name in names
            if self.entries[name]["hash"] in (whole, digest.garbled_value, *halves)
        ]

    def _as_stretch(self, name: str, preview: Preview, open_text: bytes | None) -> Stretch:
        entry = self.entries.pop(name)
        if entry["open_bytes"] is None:
            open_text = None
        fingerprint = Fingerprint()
        for hashes in preview.blocks(0, entry["rows"] - (open_text is not None)):
            fingerprint = fingerprint.plus(hashes)
        stretch = Stretch(fingerprint, [re.sub("^former ", "file ", name)], entry["first_hash"])
        if open_text is not None:
            hashes = hash_lines(byte_strings.from_bytes([open_text]))
            row = entry["rows"] - 1 if entry["rows"] == self._rows_given else None
            stretch.fingerprint = fingerprint.plus(hashes)
            stretch.open_line = OpenLine(len(open_text), int(hashes[0]), entry["last_is_learnt"], row)
        return stretch
