"""The images that an export is calibrated on and checked with. A test split is never among them."""

import os
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.card import Card
from ..core.chunks import chunked, in_threads
from ..core.console import log, some
from ..core.errors import MafError
from ..core.machine import usable_cores
from ..core.run_record import SAMPLES, read_record
from ..core.stored import StoredModel
from ..imagery.find import find_images
from ..imagery.labels import Example, across_classes, read_labels, run_examples
from ..imagery.pixels import Reader

_CALIBRATION_IMAGES = 256
_MOST_BYTES = 1 << 30
_GATE_MACS, _GATE_IMAGES = 8 * 10**12, (1000, 6000)


@dataclass(frozen=True)
class Sample:
    """`labels` are positions in the card's classes, or None for unlabelled images."""

    pixels: np.ndarray
    labels: np.ndarray | None


def examples_for(model: StoredModel, data: Path | None) -> list[Example]:
    """Those of `data`, or else what is left of a run's own. Loose images have an empty label."""
    if data is None:
        examples = [example for example in run_examples(model) if os.path.isfile(example.path)]
    elif data.is_dir() and not any(os.path.dirname(path) != str(data) for path in find_images([data])):
        examples = [Example(path, "") for path in find_images([data])]
    else:
        examples = read_labels(data)
    examples = [example for example in examples if example.split != "test"]
    if data and not examples:
        raise MafError(f"{data} has no image outside a test split. Give --data training or validation images.")
    labels = {example.label for example in examples}
    if labels & set(model.card.classes) and (unknown := sorted(labels - set(model.card.classes))):
        raise MafError(f"{some(unknown)} in {data} is no class of the model. Correct the name, or remove it.")
    return examples


def parity_pixels(model: StoredModel, data: Path | None, reader: Reader, count: int) -> np.ndarray | None:
    """Up to `count` real images: from `data`, or the few that a run keeps."""
    record = read_record(model.path.parent) if data is None and model.kind == "run" else None
    kept = [model.path.parent / name for name in (record.files if record else ()) if name.startswith(f"{SAMPLES}/")]
    if kept := sorted(path for path in kept if path.exists() and path.suffix != ".xml"):
        examples = [Example(str(path), "") for path in kept]
        reader = Reader(model.card.inputs, replace(reader.reading, skip_checks=True))
    else:
        examples = examples_for(model, data)
    return read(across_classes(examples, count), reader, model.card).pixels if examples else None


def calibration_and_gate(
    examples: Sequence[Example], reader: Reader, card: Card, calibrate: bool
) -> tuple[Sample | None, Sample]:
    """Calibration takes from every class in turn. The gate takes others at random: from val, if there is one."""
    if len(examples) < 2:
        raise MafError("FP16 and INT8 are checked on real images, and there are too few. Give a folder with --data.")
    most = max(2, _MOST_BYTES // (int(np.prod(card.inputs.shape)) * np.dtype(card.inputs.dtype).itemsize))
    held = [example for example in examples if example.split == "val"]
    pool = [example for example in examples if example.split != "val"]
    count = min(max(_CALIBRATION_IMAGES, 2 * len(card.classes)), most)
    if not (pool and held):  # One set serves both, and the gate needs more of it.
        count = min(count, max(len(examples) // 3, min(len(card.classes), len(examples) // 2)))
    chosen = across_classes(pool or held, count) if calibrate else []
    seen = {example.path for example in chosen}
    unseen = [example for example in held or pool if example.path not in seen]
    affordable = int(np.clip(_GATE_MACS // max(card.macs, 1), *_GATE_IMAGES))
    unseen = random.Random(0).sample(unseen, min(len(unseen), most, affordable))
    if not unseen:
        raise MafError("Calibration would see every image that could check it. Give more with --data.")
    return read(chosen, reader, card) if chosen else None, read(unseen, reader, card)


def read(examples: Sequence[Example], reader: Reader, card: Card) -> Sample:
    paths = [example.path for example in examples]
    reader.check(paths)
    pixels, kept, failures = np.empty((len(paths), *card.inputs.shape), card.inputs.dtype), [], []
    chunks = list(chunked(examples, 16))
    results = in_threads(lambda chunk: reader.read_all([each.path for each in chunk]), chunks, usable_cores())
    for chunk, (images, errors) in zip(chunks, results, strict=True):
        pixels[len(kept) : len(kept) + len(images)] = images
        kept += [example.label for place, example in enumerate(chunk) if place not in errors]
        failures += errors.values()
    if not kept:
        raise failures[0]
    if failures:
        log.warning(f"Left out {len(failures):,} images: {some(failures, 3, ' ')}")
    labelled = set(kept) <= set(card.classes)
    return Sample(pixels[: len(kept)], np.array([card.classes.index(label) for label in kept]) if labelled else None)
