"""Says how to read input, and how to cut it into increments. It imports nothing heavy, so that `--help` is quick."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from evermeans.errors import ParameterError

OUTPUT_FORMATS = ("csv", "arrow", "parquet", "jsonl")
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
PIECE_BYTES = 4 * 2**20  # that a reader parses at a time
MOST_RECORD_BYTES = 16 * 2**20


@dataclass(frozen=True)
class ReadOptions:
    """These are the user's options for reading. Where one is None, each input decides for itself."""

    batch_rows: int | None = None
    flush_after: float = 60.0
    query: str | None = None
    weight: str | None = None
    na: Sequence[str] = ()
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    needs_end_marker: bool = False  # whether an Arrow stream without one is refused

    def __post_init__(self) -> None:
        if self.batch_rows is not None and not self.batch_rows >= 1:
            raise ParameterError(f"batch_rows must be 1 or more, not {self.batch_rows!r}.")
        if not (self.flush_after >= 0 and (self.skip_rows or 0) >= 0):
            raise ParameterError("flush_after and skip_rows cannot be negative.")
        if isinstance(self.na, str):
            raise ParameterError(f"na must be a list of spellings, such as [{self.na!r}].")
        object.__setattr__(self, "na", [str(spelling) for spelling in self.na])
        if self.decimal not in (None, ".", ","):
            raise ParameterError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.delimiter is not None:
            delimiter = DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if len(delimiter.encode(errors="replace")) != 1 or delimiter in '"\r\n\0':
                raise ParameterError(f'delimiter must be one ASCII character, "tab" or "space", not {delimiter!r}.')
            object.__setattr__(self, "delimiter", delimiter)
        try:
            codecs.getincrementaldecoder(self.encoding or "utf-8")
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ParameterError(f"there is no text encoding named {self.encoding!r}.") from None
