"""CSV that spreadsheets open safely: a cell that starts like a formula would be run as one."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def text_cell(text: str) -> str:
    """`text`, behind an apostrophe if it would be taken for a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(text) else text


def from_text_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and text_cell(cell[1:]) == cell else cell


def path_cell(path: str) -> str:
    """`path`, spelt so that it is no formula and still opens."""
    return f"./{path}" if path.startswith(_FORMULA_STARTS) else path


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    """UTF-8. A file name in another encoding keeps its own bytes."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="surrogateescape")
