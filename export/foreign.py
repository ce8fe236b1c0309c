"""A model that was trained elsewhere, and so has no card. What its file cannot tell is asked for, never guessed."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from ..core.card import Architecture, Band, Card, Inputs, TrainingFiles
from ..core.console import first_few, log
from ..core.errors import MafError, UsageError
from ..core.limits import MAX_CLASSES, MAX_METADATA_BYTES
from ..core.tasks import UNFAMILIAR
from ..imagery.meanings import with_wavelengths
from ..imagery.raster import RGB, BandInfo
from ..imagery.sensors import sensor_like
from .foreign_graphs import ForeignGraph, count_macs
from .options import ForeignOptions

_NEEDS = {
    "model": "--model (its name in timm or torchvision)",
    "image_size": "--image-size (the side that it was trained at)",
    "classes": "--classes (a file with one name a line, in the order of its outputs)",
    "mean": "--mean (ImageNet's is 0.485,0.456,0.406)",
    "std": "--std (ImageNet's is 0.229,0.224,0.225)",
}
_SPREADS = (-3, -2, 0, 2, 3)


class Foreign(NamedTuple):
    """`graph` takes pixels, and `original` gives the probabilities that it is held to."""

    card: Card
    graph: onnx.ModelProto
    original: Callable[[np.ndarray], np.ndarray]


def bring(path: Path, options: ForeignOptions, pixel_size: float | None, threads: int) -> Foreign:
    if not path.is_file():
        raise MafError(f"There is no file at {path}. Give a checkpoint or an ONNX file on this machine.")
    brought = (_from_onnx if path.suffix.lower() == ".onnx" else _from_checkpoint)(path, options, threads)
    log.info("Its training data is not known, so it cannot tell unfamiliar input, and gives every image a class.")
    return brought._replace(card=replace(brought.card, inputs=replace(brought.card.inputs, pixel_size=pixel_size)))


def _from_checkpoint(path: Path, options: ForeignOptions, threads: int) -> Foreign:
    _require(path, options, *_NEEDS)
    import torch

    from ..models import network
    from ..models.host import torch_threads
    from .foreign_checkpoints import load_classifier
    from .tracing import to_onnx

    assert options.model and options.image_size
    card, (mean, std) = _card(options, options.model, options.image_size), options.normalisation
    with torch.random.fork_rng(devices=[]):
        body = load_classifier(path, options.model, options.prefix, len(mean), len(card.classes))
    whole = network.Network(body, card).eval()
    whole.mean.copy_(torch.tensor(mean).view(-1, 1, 1))
    whole.scale.copy_(1 / torch.tensor(std).view(-1, 1, 1))
    card = replace(card, macs=network.count_macs(whole, card))

    @torch.no_grad()
    def original(pixels: np.ndarray) -> np.ndarray:
        x = (torch.tensor(pixels).float() - torch.tensor(mean)) / torch.tensor(std)
        with torch_threads(threads):
            return body(x.permute(0, 3, 1, 2)).softmax(1).numpy()

    log.info("Lowering to ONNX.")
    with torch_threads(threads):
        return Foreign(card, to_onnx(whole, card), original)


def _from_onnx(path: Path, options: ForeignOptions, threads: int) -> Foreign:
    options.refuse(["model", "prefix"], "is for a checkpoint. An ONNX file holds its own network.")
    graph = ForeignGraph(path, len(options.mean) or None, threads)
    if graph.takes_stored_values:
        options.refuse(["mean", "std"], f"cannot apply: {path} takes whole numbers, and normalises them itself.")
        options = replace(options, mean=(0,) * graph.bands, std=(1 / options.full_scale,) * graph.bands)
    _require(path, options, "classes", "mean", "std", *([] if graph.size else ["image_size"]))
    size = graph.size or options.image_size
    if not size or options.image_size not in (None, size):
        raise UsageError(f"{path} takes {size} pixels a side, and --image-size is {options.image_size}. Leave it out.")
    card = _card(options, path.name, size)
    wrapped = graph.wrapped(card, *(np.array(each, np.float32) for each in options.normalisation))
    return Foreign(replace(card, macs=count_macs(wrapped)), wrapped, graph.probabilities)


def _require(path: Path, options: ForeignOptions, *names: str) -> None:
    if lacking := [_NEEDS[name] for name in names if not getattr(options, name)]:
        raise UsageError(
            f"{path} was not made by maf-tiles, and does not say what it needs. Give {', '.join(lacking)}."
        )


def _card(options: ForeignOptions, name: str, size: int) -> Card:
    assert options.classes
    dtype, count = options.stored_type(), len(options.mean)
    names = options.model_bands or {1: ("grey",), 3: RGB}.get(count if dtype == "uint8" else 0, (None,) * count)
    plain = [
        BandInfo(None, each.lower()) if each and each.lower() in (*RGB, "grey") else BandInfo(each) for each in names
    ]
    described = with_wavelengths(plain, sensor_like([band.name for band in plain if band.name]))
    bands = tuple(
        Band(band.name, band.colour, *_likely_values(mean, std, dtype), band.wavelength)
        for band, mean, std in zip(described, *options.normalisation, strict=True)
    )
    tile, taken = options.tile_size or size, "uint8" if dtype == "uint8" else "float32"
    inputs = Inputs(bands, size, taken, tile, max(tile, size), TrainingFiles(dtype, count))
    return Card(read_classes(options.classes), inputs, Architecture(name))


def _likely_values(mean: float, std: float, dtype: str) -> tuple[float, float, tuple[float, ...]]:
    """A band's mean, spread and quantiles, which fill nodata and check ranges. A mean of 0 tells only the scale."""
    if dtype == "uint8":
        middle = mean if 25 < mean < 230 else 127.5
        return middle, 64, (0, 0, middle, 255, 255)
    if mean == 0 and dtype != "float32":
        mean = std = (std if std > 1 else 10_000) / 5  # Products hold reflectance times 10,000.
    return mean, std, tuple(mean + spread * std for spread in _SPREADS)


def read_classes(path: Path) -> tuple[str, ...]:
    if path.stat().st_size > MAX_METADATA_BYTES:
        raise MafError(f"{path} is too large for a list of classes. Check --classes.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise MafError(f"{path} is not UTF-8 text. Save it as that, with one class a line.") from error
    names = [line.strip() for line in text.strip().splitlines()]
    if "\0" in text or text.lstrip().startswith(("{", "[")) or not 2 <= len(names) <= MAX_CLASSES:
        raise MafError(f"{path} must be UTF-8 text with one class a line, and from 2 to {MAX_CLASSES:,} lines.")
    if "" in names:
        raise MafError(f"{path} has an empty line after {names[names.index('') - 1]}. Remove it, or name that class.")
    if twice := [name for name, count in Counter([*names, UNFAMILIAR]).items() if count > 1]:
        raise MafError(f"{path} has {first_few(twice)}, which another class or label has too. Rename one of them.")
    return tuple(names)
