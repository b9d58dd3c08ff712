"""Tells when Parquet or Arrow files have been joined end to end, as by `cat`.

Only the last file's footer is then read, and its offsets are short by the length of what comes before that file. So
the rows seem to end that much before the footer, and the last file starts no further in than that gap is long.
"""

import os
import re
from typing import IO, NamedTuple

from evermeans.errors import InputError
from evermeans.streams.sources.feed import BLOCK_BYTES

LONGEST_SEAM = 16


class Layout(NamedTuple):
    """A layout says how a format's files end, and how the start of one looks after another, whole or cut off."""

    name: str
    end_mark: bytes  # which follows the footer and its length
    seam: re.Pattern[bytes]


PARQUET = Layout("Parquet", b"PAR1", re.compile(rb"PAR1(PAR1\x15|\x15[\x00\x04\x06]\x15)"))
ARROW = Layout("Arrow", b"ARROW1", re.compile(rb"ARROW1(ARROW1\0\0|\0\0\xff{4})"))


def refuse_joined(file: IO[bytes], layout: Layout, rows_end: int) -> None:
    """Raise if there is more than one file here. By the footer, the rows go on at least as far as `rows_end`."""
    footer_end = file.seek(-4 - len(layout.end_mark), os.SEEK_END)
    gap = footer_end - int.from_bytes(file.read(4), "little") - rows_end
    for start in range(1, gap + 1, BLOCK_BYTES):
        file.seek(start)
        if layout.seam.search(file.read(min(BLOCK_BYTES, gap + 1 - start) + LONGEST_SEAM)):
            raise InputError(
                f"this is several {layout.name} files joined end to end, and only the last could be read. "
                "Give them as separate inputs, or in a folder."
            )
