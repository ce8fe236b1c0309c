"""Labels in a CSV, however a spreadsheet saved it."""

import csv
import io
import math
import os
from pathlib import Path

from ..core.console import first_few
from ..core.errors import MafError
from ..core.limits import MAX_TABLE_BYTES
from ..core.tables import from_text_cell
from ..imagery.sources import FileSource
from .examples import SPLIT_NAMES, Example, label_text, position_of

_COLUMNS = {
    "path": ("path", "file", "filename", "filepath", "image"),
    "label": ("label", "class", "classname", "category"),
    "split": ("split",),
    "group": ("group",),
    "x": ("longitude", "lon", "lng", "x"),
    "y": ("latitude", "lat", "y"),
}


def read_table(table: Path) -> list[Example]:
    if table.stat().st_size > MAX_TABLE_BYTES:
        raise MafError(f"{table} is larger than the limit for a table of labels, 1 GiB.")
    try:
        text = FileSource(table).read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise MafError(f'{table} is not UTF-8 text. In the spreadsheet, save it as "CSV UTF-8".') from error
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            filled = ((rows.line_num, row) for row in rows if "".join(row).strip() and not row[0].startswith("sep="))
            header = next(filled, (0, []))[1]
            if (columns := _columns(table, header)).keys() >= {"path", "label"}:
                return _examples(table, header, columns, list(filled))
        except csv.Error as error:
            raise MafError(f"{table}, row {rows.line_num}: {error}. Look for an unclosed quotation mark.") from error
    raise MafError(
        f"The first row of {table} must name the columns path and label. It is {text[:200].splitlines()[:1]}."
    )


def _columns(table: Path, header: list[str]) -> dict[str, int]:
    names = ["".join(filter(str.isalnum, name.lower())) for name in header]
    columns = {}
    for column, spellings in _COLUMNS.items():
        if name := next((name for name in spellings if name in names), None):
            if names.count(name) > 1:
                raise MafError(f"{table} has two columns named {name}. Remove or rename one.")
            columns[column] = names.index(name)
    return columns


def _examples(
    table: Path, header: list[str], columns: dict[str, int], rows: list[tuple[int, list[str]]]
) -> list[Example]:
    degrees = "x" in columns and header[columns["x"]].strip().lower() != "x"
    examples, faults, spellings = [], [], {}
    for number, row in rows:
        cells = {name: row[index].strip() if index < len(row) else "" for name, index in columns.items()}
        try:
            if "".join(row[len(header) :]).strip():
                raise ValueError("it has more cells than the first row; quote a cell that holds the separator")
            example = _example(table.parent, cells, degrees)
            if (usual := spellings.setdefault(example.label.casefold(), example.label)) != example.label:
                raise ValueError(f"the label {example.label} is spelt {usual} in an earlier row")
            examples.append(example)
        except (ValueError, MafError) as error:
            faults.append(f"row {number}: {error}")
    if len({example.split is None for example in examples}) > 1:
        faults += [f"row {number}: it has no split" for number, row in rows if not "".join(row[columns["split"] :][:1])]
    if faults:
        raise MafError(f"{table}, {first_few(faults, 5, '; ')}. Correct or remove those rows.")
    return examples


def _example(folder: Path, cells: dict[str, str], degrees: bool) -> Example:
    for name in ("path", "label"):
        if not cells[name]:
            raise ValueError(f"it has no {name}")
        if len(cells[name].splitlines()) > 1:
            raise ValueError(f"its {name} runs over several lines; look for an unclosed quotation mark")
    spellings = (cells["path"], cells["path"].replace("\\", "/"))
    path = next(filter(os.path.isfile, (os.path.join(folder, spelling) for spelling in spellings)), None)
    if path is None:
        raise ValueError(f"there is no file {os.path.join(folder, cells['path'])}")
    split = cells.get("split", "").lower()
    if split and split not in SPLIT_NAMES:
        raise ValueError(f"the split {split} is not train, val or test")
    position = None
    if all(cells.get(name, "").lower() not in ("", "na", "n/a", "nan") for name in "xy"):
        try:
            x, y = (float(cells[name].replace(",", ".").replace("−", "-")) for name in "xy")
        except ValueError:
            x = y = math.nan
        if not math.isfinite(x + y) or (degrees and (abs(y) > 90 or abs(x) > 360)):
            raise ValueError(f"{cells['x']}, {cells['y']} is not a position")
        position = position_of(x, y) if degrees else (x, y)
    label = label_text(from_text_cell(cells["label"]), "the label column")
    return Example(path, label, SPLIT_NAMES.get(split), cells.get("group") or None, position)
