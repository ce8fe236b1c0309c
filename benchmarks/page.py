"""The tables of the docs, which the benchmarks write and the charts read."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
_TABLE = re.compile(r"(^\|.*\n)+", re.MULTILINE)


def _table_under(text: str, heading: str) -> re.Match[str]:
    found = _TABLE.search(text, text.index(f"# {heading}\n"))
    assert found, heading
    return found


def read_table(page: str, heading: str) -> list[list[str]]:
    """The rows of the first table under a heading, as plain text."""
    lines = _table_under((DOCS / page).read_text(), heading)[0].splitlines()[2:]
    return [[cell.strip(" *`") for cell in line.split("|")[1:-1]] for line in lines]


def write_table(heading: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print it, and put it in the place of the first table under this heading of the performance page."""
    lines = [f"| {' | '.join(map(str, row))} |\n" for row in (header, *rows)]
    table = lines[0] + "|---" * len(header) + "|\n" + "".join(lines[1:])
    print(f"{heading}\n{table}", flush=True)
    text = (DOCS / "performance.md").read_text()
    start, stop = _table_under(text, heading).span()
    (DOCS / "performance.md").write_text(text[:start] + table + text[stop:])
