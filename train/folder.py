"""Writing a run folder. An earlier run in it stays whole until the new one has finished, and so does all else."""

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor

from ..core.card import Card
from ..core.errors import MafError
from ..core.files import write
from ..core.reading import Reading
from ..core.run_record import (
    CARD,
    DICTIONARY,
    HISTORY,
    METRICS,
    REPORT,
    SAMPLES,
    SETTINGS,
    SPLIT,
    STATE,
    TILES,
    WEIGHTS,
    RunRecord,
    read_record,
)
from ..core.tables import csv_bytes, text_cell
from ..imagery.labels import Example, across_classes
from ..models import weights
from ..models.network import Network
from .settings import Settings, flag

REPLACEMENT = ".next-run"
_ALWAYS_WRITTEN = (HISTORY, STATE, WEIGHTS, CARD, SPLIT, SETTINGS)
_FREE_TO_CHANGE = ("device", "threads")
_MOST_SAMPLES, _MOST_SAMPLE_BYTES = 16, 32 << 20


def working_folder(out: Path, resume: bool) -> Path:
    """Where the run is written: `out` itself, or a hidden folder in it while an earlier run stands there."""
    if resume and not (out / REPLACEMENT / SETTINGS).exists():
        return out
    return out / REPLACEMENT if (out / SETTINGS).exists() else out


def check_free(out: Path, data: Path, resume: bool, overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise MafError(f"{out} is a file. Give --out the name of a folder.")
    if read_record(out) is None:
        for name in (*_ALWAYS_WRITTEN, SAMPLES, TILES, REPORT, METRICS, DICTIONARY):
            if (out / name).exists():
                raise MafError(f"{out / name} exists, and {out} is not a run folder. Choose another --out.")
    elif not (resume or overwrite):
        raise MafError(f"{out} holds a run. Go on with --resume, replace it with --overwrite, or choose another --out.")
    if out.resolve().is_relative_to(data.resolve()):
        raise MafError(f"{out} lies inside the data, where it would be taken for a class. Choose another --out.")


def options_of(settings: Settings, reading: Reading) -> dict[str, Any]:
    return json.loads(json.dumps(asdict(settings) | asdict(reading)))


def check_unchanged(stored: RunRecord, options: dict[str, Any], card: Card, data: str) -> None:
    remedy = "Resume with what it had, or start again with --overwrite."
    if stored.classes != card.classes:
        raise MafError(f"The classes have changed since the run began, with {', '.join(stored.classes)}. {remedy}")
    for name, value in options.items():
        if name not in _FREE_TO_CHANGE and stored.options.get(name, value) != value:
            raise MafError(f"{flag(name)} is {value}, and the run began with {stored.options[name]}. {remedy}")
    if stored.data != data:
        raise MafError(f"The images or their labels have changed since the run began. {remedy}")


def begin(
    out: Path,
    work: Path,
    record: RunRecord,
    examples: Sequence[Example],
    tiles: Path | None,
    report: bool,
    inputs: Iterable[str],
) -> None:
    """Record a new run in `work`. `tiles` is the folder of any tiles that were cut from a scene."""
    copies = _samples(examples)
    if tiles:
        copies |= {f"{TILES}/{Path(example.path).name}": Path(example.path) for example in examples}
        examples = [replace(each, path=str(out / TILES / Path(each.path).name)) for each in examples]
    files = [*_ALWAYS_WRITTEN, *copies, *([REPORT, METRICS] if report else [])]
    files += [DICTIONARY] if record.options["model"] == "sparse-coding" else []
    _refuse_to_replace(out, files, inputs)
    shutil.rmtree(out / REPLACEMENT, ignore_errors=True)
    write(work / SETTINGS, json.dumps(asdict(replace(record, files=tuple(files))), indent=2))
    rows = [(os.path.abspath(example.path), text_cell(example.label), example.split) for example in examples]
    write(work / SPLIT, csv_bytes([("path", "label", "split"), *rows]))
    for name, source in copies.items():
        (work / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, work / name)


def _samples(examples: Sequence[Example]) -> dict[str, Path]:
    size, samples = 0, {}
    for number, example in enumerate(across_classes([each for each in examples if each.split == "val"], _MOST_SAMPLES)):
        source = Path(example.path)
        if size < _MOST_SAMPLE_BYTES and source.suffix.lower() != ".vrt":
            size += source.stat().st_size
            for tail in filter(lambda tail: os.path.exists(f"{source}{tail}"), ("", ".aux.xml")):
                samples[f"{SAMPLES}/{number:02}{source.suffix}{tail}"] = Path(f"{source}{tail}")
    return samples


def _refuse_to_replace(out: Path, files: Iterable[str], inputs: Iterable[str]) -> None:
    """A new run may take the place of an earlier run's files alone, and of none that it reads."""
    earlier = {name for record in map(read_record, (out, out / REPLACEMENT)) if record for name in record.files}
    in_the_way = [name for name in files if os.path.lexists(out / name)]
    read = set(map(os.path.realpath, inputs)) if in_the_way else set()
    for name in in_the_way:
        if name not in earlier:
            raise MafError(f"{out / name} is not part of the run in {out}. Move it, or choose another --out.")
        if os.path.realpath(out / name) in read:
            raise MafError(f"{out / name} is an input of this run, which would replace it. Choose another --out.")


def replace_earlier(out: Path, work: Path, inputs: Iterable[str]) -> None:
    """Put the finished run in `work` in the place of the one in `out`. After a kill it can be done again."""
    earlier, new = read_record(out), read_record(work)
    if work == out or earlier is None or new is None:
        return
    read = set(map(os.path.realpath, inputs))
    for name in set(earlier.files) - set(new.files) | {STATE}:
        if os.path.realpath(out / name) not in read:
            (out / name).unlink(missing_ok=True)
    last = (HISTORY, SETTINGS)  # While these stay in `work`, --resume finds a finished run there.
    for name in (*(name for name in new.files if name not in last), *last):
        if (work / name).exists():
            (out / name).parent.mkdir(exist_ok=True)
            shutil.move(work / name, out / name)
    shutil.rmtree(work)
    if any(name.startswith(f"{TILES}/") for name in earlier.files):
        with suppress(OSError):
            (out / TILES).rmdir()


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
