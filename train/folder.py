"""The run folder: what is in it, and when it may be written."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor

from ..core.card import Card
from ..core.errors import MafError
from ..core.files import write
from ..core.reading import Reading
from ..core.stored import METRICS, REPORT, SAMPLES, SPLIT, WEIGHTS
from ..core.tables import csv_bytes, text_cell
from ..imagery.labels import Example, across_classes
from ..models import weights
from ..models.network import Network
from .settings import Settings, flag

SETTINGS, CARD, HISTORY, STATE, TILES = "settings.json", "card.json", "history.csv", "resume.safetensors", "tiles"
DICTIONARY = "dictionary.png"
_OWN = (HISTORY, STATE, WEIGHTS, CARD, SPLIT, SAMPLES, TILES, REPORT, METRICS, DICTIONARY, SETTINGS)
_FREE_TO_CHANGE = ("device", "threads")
_MOST_SAMPLES, _MOST_SAMPLE_BYTES = 16, 32 << 20


def stored_settings(out: Path) -> dict[str, Any] | None:
    """What `begin` wrote; None if no run began here."""
    if not (out / SETTINGS).exists():
        return None
    try:
        stored = json.loads((out / SETTINGS).read_bytes())
        return {name: kind(stored[name]) for name, kind in {"options": dict, "classes": tuple, "data": str}.items()}
    except (ValueError, KeyError, TypeError) as error:
        raise MafError(f"{out / SETTINGS} is damaged, or is not maf-train's. Choose another --out.") from error


def check_free(out: Path, data: Path, resume: bool, overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise MafError(f"{out} is a file. Give --out the name of a folder.")
    present = [out / name for name in _OWN if (out / name).exists()]
    if present and stored_settings(out) is None:
        raise MafError(f"{present[0]} exists, and {out} is not a run folder. Choose another --out.")
    if present and not (resume or overwrite):
        raise MafError(f"{out} holds a run. Go on with --resume, replace it with --overwrite, or choose another --out.")
    if any(data.resolve().is_relative_to(path.resolve()) for path in present):
        raise MafError(f"The data is part of the run in {out}. Choose another --out.")
    if out.resolve().is_relative_to(data.resolve()):
        raise MafError(f"{out} lies inside the data, where it would be taken for a class. Choose another --out.")


def options_of(settings: Settings, reading: Reading) -> dict[str, Any]:
    return json.loads(json.dumps(asdict(settings) | asdict(reading)))


def check_unchanged(stored: dict[str, Any], options: dict[str, Any], card: Card, data: str) -> None:
    remedy = "Resume with what it had, or start again with --overwrite."
    if stored["classes"] != card.classes:
        raise MafError(f"The classes have changed since the run began, with {', '.join(stored['classes'])}. {remedy}")
    for name, value in options.items():
        if name not in _FREE_TO_CHANGE and stored["options"].get(name, value) != value:
            raise MafError(f"{flag(name)} is {value}, and the run began with {stored['options'][name]}. {remedy}")
    if stored["data"] != data:
        raise MafError(f"The images or their labels have changed since the run began. {remedy}")


def begin(
    out: Path, options: dict[str, Any], card: Card, data: str, examples: Sequence[Example], tiles: Path | None
) -> None:
    """Clear an earlier run, and record this one. `tiles` is the folder of any tiles that were cut from a scene."""
    for path in (out / name for name in _OWN if name != SETTINGS):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    write(out / SETTINGS, json.dumps({"options": options, "classes": card.classes, "data": data}, indent=2))
    if tiles:
        shutil.copytree(tiles, out / TILES)
        examples = [replace(each, path=str(out / TILES / Path(each.path).name)) for each in examples]
    rows = [(os.path.abspath(example.path), text_cell(example.label), example.split) for example in examples]
    write(out / SPLIT, csv_bytes([("path", "label", "split"), *rows]))
    size = 0
    for number, example in enumerate(across_classes([each for each in examples if each.split == "val"], _MOST_SAMPLES)):
        source = Path(example.path)
        if size < _MOST_SAMPLE_BYTES and source.suffix.lower() != ".vrt":
            size += source.stat().st_size
            for tail in filter(lambda tail: os.path.exists(f"{source}{tail}"), ("", ".aux.xml")):
                write(out / SAMPLES / f"{number:02}{source.suffix}{tail}", Path(f"{source}{tail}").read_bytes())


def save_best(out: Path, network: Network, card: Card) -> None:
    weights.save(out / WEIGHTS, network, card)
    write(out / CARD, card.to_json(indent=2))


def save_progress(out: Path, state: dict[str, Tensor], history: list[dict[str, float]]) -> None:
    weights.save_tensors(out / STATE, state, {"history": json.dumps(history)})
    _save_history(out, history)


def finish(out: Path, history: list[dict[str, float]]) -> None:
    """Put right what a kill may have left. A history with no state beside it then marks the run as finished."""
    _save_history(out, history)
    for scratch in (*out.glob(".*.partial"), *out.glob(f"{SAMPLES}/.*.partial")):
        shutil.rmtree(scratch)
    (out / STATE).unlink()


def _save_history(out: Path, history: list[dict[str, float]]) -> None:
    write(out / HISTORY, csv_bytes([history[0], *(row.values() for row in history)]))


def load_progress(out: Path) -> tuple[dict[str, Tensor], list[dict[str, float]]]:
    state = weights.read_tensors(out / STATE)
    with safetensors.safe_open(out / STATE, "pt") as file:
        return state, json.loads(file.metadata()["history"])
