"""The three stored forms of a model (run folder, ONNX file, engine), and how to get each one's card.

Cards are read from the files' headers: importing `onnx` or `torch` to do it would take longer than a small job.
"""

import json
import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .addresses import shown, without_query
from .card import CARD_KEY, Card
from .errors import MafError
from .files import PathLike
from .run_record import WEIGHTS

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".tar", ".pkl", ".pyth")
_METADATA_FIELD = 14  # ModelProto.metadata_props


class NoCardError(MafError):
    """A model that was made elsewhere. `maf-export` can give it a card."""


@dataclass(frozen=True)
class StoredModel:
    """For a run, `path` is its checkpoint. For one that was downloaded, `url` is where from."""

    kind: Literal["run", "onnx", "engine"]
    path: Path
    card: Card
    url: str | None = field(default=None, repr=False)

    @property
    def files(self) -> list[Path]:
        """What is read to run it, which no output may replace."""
        return [self.path, engine_card_path(self.path)] if self.kind == "engine" else [self.path]


def engine_card_path(engine: Path) -> Path:
    return engine.with_name(engine.name + ".json")


def name_of(model: PathLike) -> str:
    """The name that a model is served under: its file's stem, or its run folder's name."""
    path = Path(without_query(os.fspath(model)))
    return path.resolve().name if path.is_dir() else path.stem


def _no_card(path: Path) -> NoCardError:
    return NoCardError(
        f"{path} has no model card, so its classes and bands are unknown. maf-export gives it one: see "
        '"A model from elsewhere" in its --help.'
    )


def open_model(path: Path) -> StoredModel:
    if path.is_dir():
        if not (path / WEIGHTS).is_file():
            raise MafError(f"{path} is not a run folder: it has no {WEIGHTS}. Give the --out folder of maf-train.")
        path = path / WEIGHTS
    if not path.is_file():
        raise MafError(f"There is no model at {shown(path)}. Give an .onnx file, an engine or a run folder.")
    if path.suffix == ".safetensors":
        return StoredModel("run", path, _checkpoint_card(path))
    if path.suffix in ENGINE_SUFFIXES:
        beside = engine_card_path(path)
        if not beside.is_file():
            raise MafError(f"{path} needs its model card beside it, as {beside.name}. Copy both files.")
        return StoredModel("engine", path, Card.from_json(beside.read_bytes(), beside))
    if path.suffix.lower() in _CHECKPOINT_SUFFIXES:
        raise _no_card(path)
    return StoredModel("onnx", path, _onnx_card(path))


def _checkpoint_card(path: Path) -> Card:
    try:
        with path.open("rb") as file:
            length = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
            text = (json.loads(file.read(length)).get("__metadata__") or {}).get(CARD_KEY)
    except (ValueError, AttributeError) as error:
        raise MafError(f"{path} is damaged, or is no checkpoint. Copy it again.") from error
    if text is None:
        raise _no_card(path)
    return Card.from_json(text, path)


def _onnx_card(path: Path) -> Card:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for number, span in _fields(data, slice(0, len(data))):
                entry = dict(_fields(data, span)) if number == _METADATA_FIELD else {}
                if entry.keys() >= {1, 2} and data[entry[1]] == CARD_KEY.encode():
                    return Card.from_json(data[entry[2]], path)
    except (ValueError, IndexError) as error:
        raise MafError(f"{path} is cut short, or is not an ONNX file. Copy or export it again.") from error
    raise _no_card(path)


def _fields(data: mmap.mmap, message: slice) -> Iterator[tuple[int, slice]]:
    """The number and extent of each length-delimited field of a protobuf message."""
    at = message.start
    while at < message.stop:
        key, at = _varint(data, at)
        value, at = _varint(data, at)
        if key & 7 == 2 and at + value <= message.stop:
            yield key >> 3, slice(at, at + value)
            at += value
        elif key & 7 != 0:
            raise ValueError("not a whole protobuf message")


def _varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (data[at + place] & 127) << 7 * place
        if data[at + place] < 128:
            return value, at + place + 1
    raise ValueError("not a protobuf number")
