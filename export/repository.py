"""A model repository for NVIDIA's Triton: a config with dynamic batching, the labels, and the model as version 1."""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.card import Card
from ..core.console import log, one_line
from ..core.files import publish, scratch_for, write
from ..core.stored import StoredModel
from ..runtime.backends.contract import gpu_batch
from ..runtime.triton import model_config

_CONFIG, _LABELS, _CARD = "config.pbtxt", "labels.txt", "card.json"
_ENUMS = ("data_type", "kind")


def files_of(repository: Path, name: str, is_engine: bool) -> list[Path]:
    """The model, and then the rest. Other models and versions in the repository are let be."""
    folder = repository / re.sub(r"[^\w.-]|^\.", "_", name, flags=re.ASCII)
    return [
        folder / "1" / ("model.plan" if is_engine else "model.onnx"),
        *(folder / n for n in (_LABELS, _CARD, _CONFIG)),
    ]


def write_repository(model: StoredModel, files: list[Path], max_batch: int | None) -> None:
    """The config comes last, so that a server that watches the folder finds a whole model."""
    (copy, labels, card_file, config_file), card = files, model.card
    with scratch_for(copy) as scratch:
        shutil.copyfile(model.path, scratch)
        publish(scratch, copy, overwrite=True)
    write(labels, "".join(f"{one_line(name)}\n" for name in card.classes))
    write(card_file, card.to_json(indent=2))
    write(config_file, "\n".join(_as_text(_config(config_file.parent.name, card, max_batch))) + "\n")
    if card.engine and card.engine["flavour"] != "tensorrt":
        log.warning("Triton loads the plans of TensorRT, and this is one of TensorRT-RTX. Build it with the former.")
    elif card.engine:
        log.info(f"Use the release of Triton that has TensorRT {card.engine['version']}, on this kind of GPU.")


def _config(name: str, card: Card, max_batch: int | None) -> dict[str, Any]:
    config = model_config(name, card, gpu_batch(card, max_batch or (card.engine or {}).get("max_batch")))
    config["platform"] = "tensorrt_plan" if card.engine else "onnxruntime_onnx"
    if not card.is_per_pixel:
        config["output"][0]["label_filename"] = _LABELS
    if card.target == "cpu":
        config["instance_group"] = [{"kind": "KIND_CPU"}]
    return config


def _as_text(message: dict[str, Any]) -> Iterator[str]:
    """The lines of protobuf's text format."""
    for key, value in message.items():
        first = value[0] if isinstance(value, list) else value
        if not isinstance(first, dict):
            yield f"{key}: {value if key in _ENUMS else json.dumps(value)}"
            continue
        for inner in value if isinstance(value, list) else [value]:
            yield from (f"{key} {{", *(f"  {line}" for line in _as_text(inner)), "}")
