"""What a run says of itself in `settings.json`: its options, a digest of its data, and the files that it wrote."""

import csv
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from .errors import MafError

WEIGHTS, CARD, SETTINGS, STATE = "model.safetensors", "card.json", "settings.json", "resume.safetensors"
SPLIT, HISTORY, METRICS, REPORT = "split.csv", "history.csv", "metrics.json", "report.html"
DICTIONARY, SAMPLES, TILES = "dictionary.png", "samples", "tiles"

_FORMAT_1_SAMPLE = re.compile(r"(0\d|1[0-5])\.\w+(\.aux\.xml)?")
_FORMAT_1_TILE = re.compile(r"\d{5,}-\d+-\d+\.tif")


@dataclass(frozen=True)
class RunRecord:
    """`files` are relative to the run folder. Whatever else is in it belongs to the user.

    `teaching` is a digest of the teacher and the unlabelled images, and `locations` the key of the run's `Locations`.
    """

    options: dict[str, Any]
    classes: tuple[str, ...]
    data: str
    files: tuple[str, ...] = ()
    teaching: str | None = None
    locations: str | None = None


def read_record(folder: Path) -> RunRecord | None:
    """None if no run began in `folder`."""
    path = folder / SETTINGS
    if not path.exists():
        return None
    try:
        record = msgspec.convert(json.loads(path.read_bytes()), RunRecord)
        files = record.files or _format_1_files(folder, record)
        if any(name.is_absolute() or ".." in name.parts for name in map(PurePosixPath, files)):
            raise ValueError("a file outside the run")
    except ValueError as error:
        raise MafError(f"{path} is damaged, or is not maf-train's. Choose another --out.") from error
    return replace(record, files=files)


def _format_1_files(folder: Path, record: RunRecord) -> tuple[str, ...]:
    """Format 1 kept no list, so its files are told by their names, and its cut tiles by its split."""
    files = [WEIGHTS, CARD, SETTINGS, STATE, SPLIT, HISTORY, METRICS, REPORT]
    if record.options.get("model") == "sparse-coding":
        files.append(DICTIONARY)
    files += [f"{SAMPLES}/{path.name}" for path in folder.glob(f"{SAMPLES}/*") if _FORMAT_1_SAMPLE.fullmatch(path.name)]
    if record.options.get("labels") and (folder / SPLIT).exists():
        with open(folder / SPLIT, newline="", encoding="utf-8-sig", errors="surrogateescape") as split:
            names = [Path(row[0]).name for row in csv.reader(split) if row]
        files += [f"{TILES}/{name}" for name in names if _FORMAT_1_TILE.fullmatch(name)]
    return tuple(files)
