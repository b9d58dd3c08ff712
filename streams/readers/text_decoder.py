"""Turns the bytes of a text input into UTF-8."""

import codecs
import re

from evermeans.streams.readers import byte_strings

WESTERN = "cp1252"
ASCII_SUPERSETS = ["utf-8", WESTERN]
ENCODINGS = [*ASCII_SUPERSETS, "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
GUESS_BYTES = 200_000
ASCII_START = re.compile(rb"[\x01-\x7f]+[\x80-\xff]*")  # which may stop in the middle of its first accent
FIRST_ACCENT = re.compile(rb"([\x80-\xff][^\r\n]*)([\r\n]?)")  # with the rest of its line


class TextDecoder:
    """This decodes one input, block by block. Bytes that mean nothing in the encoding pass through as they are.

    `encoding` is None while all the text has been ASCII, which says nothing of what follows. The first line that is
    not ASCII then settles it.
    """

    def __init__(self, head: bytes, encoding: str | None) -> None:
        self.encoding: str | None = None
        self._decoder: codecs.IncrementalDecoder | None = None
        self._unfinished = b""  # the first line that is not ASCII, from its accent on
        if encoding or not ASCII_START.fullmatch(head, 0, GUESS_BYTES):
            self._settle(encoding or _guess(head, ENCODINGS))

    def decode(self, block: bytes) -> bytes:
        """Return the next block as UTF-8. An empty one ends the input."""
        is_last = not block
        if self.encoding is None:
            block = self._unfinished + block
            if block.isascii():
                return block
            accent = FIRST_ACCENT.search(block)
            assert accent
            if not (accent[2] or is_last or len(accent[1]) > GUESS_BYTES):
                self._unfinished = accent[1]
                return block[: accent.start()]
            self._settle(_guess(accent[1] + b"\n", ASCII_SUPERSETS))
        return byte_strings.as_bytes(self._decoder.decode(block, is_last)) if self._decoder else block

    def _settle(self, encoding: str) -> None:
        self.encoding = codecs.lookup(encoding).name
        if self.encoding != "utf-8":
            self._decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")


def _guess(sample: bytes, candidates: list[str]) -> str:
    import chardet  # slow to import, and only text with accents needs it

    return chardet.detect(sample, max_bytes=GUESS_BYTES, include_encodings=candidates)["encoding"] or "utf-8"
