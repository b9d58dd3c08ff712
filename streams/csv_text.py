"""Quoting for the CSV that evermeans writes."""

import pyarrow as pa
import pyarrow.compute as pc

from evermeans.streams import binary


def inert(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return "'" + text if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else text


def quoted(cells: pa.Array, delimiter: str) -> pa.Array:
    """Quotes only round the cells that need them."""
    needs = pc.match_substring_regex(cells, r'["\s]|^$' if delimiter == " " else rf'["\r\n\x{ord(delimiter):02x}]')
    if not pc.any(needs).as_py():
        return cells
    mark = binary.scalar(b'"')
    wrapped = pc.binary_join_element_wise(mark, pc.replace_substring(cells, '"', '""'), mark, binary.scalar(b""))
    return pc.if_else(needs, wrapped, cells)
