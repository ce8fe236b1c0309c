"""Labelled images as people keep them: class folders, split folders, or a table."""

import csv
import io
import itertools
import math
import os
import random
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.card import MAX_CLASSES
from ..core.console import log, some
from ..core.errors import MafError
from ..core.run_record import SPLIT
from ..core.stored import StoredModel
from ..core.tables import from_text_cell
from .find import SUFFIXES, find_images, is_clutter

MAX_TABLE_BYTES = 1 << 30
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)
_COLUMNS = {
    "path": ("path", "file", "filename", "filepath", "image"),
    "label": ("label", "class", "classname", "category"),
    "split": ("split",),
    "group": ("group",),
    "x": ("longitude", "lon", "lng", "x"),
    "y": ("latitude", "lat", "y"),
}


@dataclass(frozen=True, slots=True)
class Example:
    """`split` is train, val, test or None. `position` is (east, north) in metres on some flat map."""

    path: str
    label: str
    split: str | None = None
    group: str | None = None
    position: tuple[float, float] | None = None


def read_labels(data: Path) -> list[Example]:
    if not data.exists():
        raise MafError(f"There is no file or folder at {data}. Check the path.")
    if data.is_file() and data.name.lower().endswith(SUFFIXES):
        raise MafError(f"{data} is one image. Give class folders or a CSV, or label a scene with --labels.")
    examples = _from_folders(data) if data.is_dir() else _from_table(data)
    if not examples:
        raise MafError(f"{data} has no labelled images. It needs one folder of images a class, or a CSV of them.")
    if (count := len({example.label for example in examples})) > MAX_CLASSES:
        raise MafError(f"{data} has {count:,} classes, and the limit is {MAX_CLASSES:,}. Check the labels.")
    return examples


def run_examples(model: StoredModel) -> list[Example]:
    """The images that a run was given, with absolute paths; none for an exported model."""
    split = model.path.with_name(SPLIT)
    if model.kind != "run" or not split.exists():
        return []
    with open(split, newline="", encoding="utf-8-sig", errors="surrogateescape") as file:
        rows = [row for row in csv.reader(file) if len(row) == 3][1:]
    return [Example(path, from_text_cell(label), name) for path, label, name in rows]


def held_out(examples: list[Example], *splits: str) -> list[Example]:
    """The examples of the first of `splits` that the data has; all of them where it has no splits."""
    for split in (*splits, None):
        if chosen := [example for example in examples if example.split == split]:
            return chosen
    return []


def across_classes(examples: Sequence[Example], most: int) -> list[Example]:
    """Up to `most` examples, taken from each class in turn, and at random within it. Always the same ones."""
    by_class: dict[str, list[Example]] = {}
    for example in random.Random(0).sample(examples, len(examples)):
        by_class.setdefault(example.label, []).append(example)
    turns = itertools.chain.from_iterable(itertools.zip_longest(*by_class.values()))
    return list(itertools.islice(filter(None, turns), most))


def label_text(text: str) -> str:
    """macOS spells é as two characters, and others as one."""
    return unicodedata.normalize("NFC", text.strip())


def position_of(longitude: float, latitude: float) -> tuple[float, float]:
    """Metres on the sinusoidal projection, whose squares have equal areas."""
    return longitude * 111_195 * math.cos(math.radians(latitude)), latitude * 111_195


def _folders(parent: Path) -> list[Path]:
    return sorted(child for child in parent.iterdir() if not is_clutter(child.name) and os.path.isdir(child))


def _from_folders(data: Path) -> list[Example]:
    folders = _folders(data)
    splits = [(folder, _SPLITS[folder.name.lower()]) for folder in folders if folder.name.lower() in _SPLITS]
    if not any(_folders(folder) for folder, _ in splits):  # "train" can be a class, beside "car" and "ship".
        splits = [(data, None)]
    elif others := [folder.name for folder in folders if folder.name.lower() not in _SPLITS]:
        log.warning(f"Left out {some(others)} in {data}: only train, val and test are read.")
    examples = []
    for parent, split in splits:
        if loose := [name for name in os.listdir(parent) if name.lower().endswith(SUFFIXES) and not is_clutter(name)]:
            log.warning(f"Left out {len(loose):,} images that lie in {parent} itself, in no class folder.")
        for folder in _folders(parent):
            if not parent.resolve().is_relative_to(folder.resolve()):
                examples += [Example(path, label_text(folder.name), split) for path in find_images([folder])]
    return examples


def _from_table(table: Path) -> list[Example]:
    if table.stat().st_size > MAX_TABLE_BYTES:
        raise MafError(f"{table} is larger than the limit for a table of labels, 1 GiB.")
    try:
        text = table.read_bytes().decode("utf-8-sig")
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
        except ValueError as error:
            faults.append(f"row {number}: {error}")
    if len({example.split is None for example in examples}) > 1:
        faults += [f"row {number}: it has no split" for number, row in rows if not "".join(row[columns["split"] :][:1])]
    if faults:
        raise MafError(f"{table}, {some(faults, 5, '; ')}. Correct or remove those rows.")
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
    if split and split not in _SPLITS:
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
    label = label_text(from_text_cell(cells["label"]))
    return Example(path, label, _SPLITS.get(split), cells.get("group") or None, position)
