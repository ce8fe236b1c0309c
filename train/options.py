"""What `maf-train` takes. Where an option is None, the data or the network decides: see `schedule`."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..core.addresses import is_url, shown
from ..core.console import log
from ..core.errors import UsageError
from ..core.limits import MAX_INPUT_SIZE
from ..core.options import (
    FIRST_SECTION,
    LAST_SECTION,
    Device,
    Options,
    device_option,
    flag,
    option,
    overwrite_option,
    threads_option,
)
from ..datasets.options import LabelOptions, ShapeOptions, SplitOptions
from ..imagery.options import NO_MASK, ImageryOptions, MaskOptions
from ..runtime.shipped import SHIPPED

PIXEL_MODEL = "pixel"
WITHOUT_BACKBONE = ("compact", "mlp", "sparse-coding", PIXEL_MODEL)
_WITHOUT_STAGES = ("mlp", "sparse-coding")
_FOR_TILES_ALONE = (
    *("image_size", "batch_norm", "optimizer", "loss", "smoothing", "augment", "mix", "dehaze", "ema", "patience"),
    *("precision", "recolour"),
)
NAMED_WEIGHTS = ("imagenet", "none")
BatchNorm = Literal["trained", "frozen"]
_SHARE = (0, 1)


@dataclass(frozen=True)
class NetworkOptions(Options):
    SECTION = "Network"
    model: str = option(
        "resnet18",
        "A torchvision family, any timm CNN, compact, mlp or sparse-coding. "
        "With --labels the default is pixel, and for large photos convnext_tiny.fb_in22k.",
        metavar="NAME",
        section=FIRST_SECTION,
    )
    activations: tuple[str, ...] = option(
        ("sigmoid", "relu", "mish"),
        "Any of relu, leaky_relu, sigmoid, tanh and mish; or none.",
        metavar="LIST",
        section=FIRST_SECTION,
    )
    weights: str = option("imagenet", "imagenet, none, a weights file, a run or a shipped model.", metavar="SOURCE")
    stages: int | None = option(None, "Keep only the first stages: 3 ends at 1/16 of the input's size.", within=(1, 4))
    prune: float = option(0.0, "First remove this share of the work on hidden channels.", within=(0, 0.9))
    maf_init: Literal["identity", "uniform"] = option(
        "identity", "Start each MAF as the activation that it replaces, or as an even blend."
    )
    placement: Literal["paper", "all"] = option("paper", "Patch the paper's sites, or every activation.")
    haze_proof: bool = option(False, "See only what is the same with and without atmospheric correction.")
    teacher: Path | None = option(
        None, "Learn from this model's outputs too: a run, an ONNX file or an engine.", metavar="MODEL"
    )
    unlabeled: tuple[Path, ...] = option(
        (), "More images, for a teacher or for sparse coding. Repeatable.", metavar="DIR"
    )

    def check(self) -> None:
        if self.prune and not self.is_pretrained:
            raise UsageError("--prune judges the channels of a trained network. Give one with --weights.")
        if self.unlabeled and not self.teacher and self.model != "sparse-coding":
            raise UsageError("--unlabeled needs a --teacher to label them, or --model sparse-coding.")

    @property
    def is_pretrained(self) -> bool:
        """ImageNet has no weights for our own networks."""
        return self.weights != "none" and not (self.weights == "imagenet" and self.model in WITHOUT_BACKBONE)


@dataclass(frozen=True)
class ScheduleOptions(Options):
    SECTION = "Recipe"
    epochs: int | None = option(
        None, "Passes over the data.  [default: 4 to 30, by its size]", within=(1, 100_000), section=FIRST_SECTION
    )
    image_size: int | None = option(
        None,
        "The network's input side.  [default: the images', within 64 to 224]",
        within=(8, MAX_INPUT_SIZE),
        section=FIRST_SECTION,
    )
    batch_size: int | None = option(
        None, "Images a step, over all processes.  [default: 16 to 64, by the data]", within=(2, 65_536)
    )
    lr: float | None = option(None, "The peak learning rate.  [default: by the network]", within=(1e-9, 10))
    freeze: int = option(0, "Keep so many of the first stages as they are, and fit a new head first.", within=(0, 4))
    batch_norm: BatchNorm | None = option(
        None, "frozen keeps the pretrained statistics.  [default: by the network and the data]"
    )


@dataclass(frozen=True)
class Recipe(Options):
    SECTION = "Recipe"
    optimizer: Literal["adamw", "sgd"] = option("adamw", "SGD has momentum 0.9.")
    maf_lr: float = option(0.005, "The peak rate of the blend weights; 0 fixes them.", within=(0, 10))
    weight_decay: float = option(0.05, "On matrices and filters alone.", within=(0, 10))
    warmup: float = option(0.15, "The share of the run in which the rate climbs.", within=_SHARE)
    loss: Literal["cross-entropy", "bi-tempered"] = option(
        "cross-entropy", "The bi-tempered loss bounds what a wrong label costs."
    )
    t1: float = option(0.8, "Its first temperature, which bounds the loss.", within=(0, 1))
    t2: float = option(1.2, "Its second, which makes the tails heavy.", within=(1, 4))
    smoothing: float = option(0.1, "Label smoothing.", within=(0, 0.9))
    augment: Literal["overhead", "photo", "none"] = option(
        "overhead", "overhead turns and flips images every way; photo only mirrors them."
    )
    mix: float = option(0.0, "The share of images with mixup or CutMix.", within=_SHARE)
    dehaze: float = option(
        0.0, "The share of images shown under another atmosphere, or corrected for it.", within=_SHARE
    )
    recolour: float = option(
        0.0, "The share of images with another's colour, so that other bands must tell.", within=_SHARE
    )
    ema: float = option(0.05, "The share of the run that the saved weights average over.", within=_SHARE)
    balance: float = option(0.5, "Weight classes by their size to the power of minus this.", within=(0, 1))
    patience: int = option(0, "Stop after this many epochs with no gain; 0 never stops early.", within=(0, 100_000))
    seed: int = option(0, "Equal seeds repeat a run on a CPU.", within=(0, 2**32 - 1))


@dataclass(frozen=True)
class HardwareOptions(Options):
    SECTION = LAST_SECTION
    device: Device = device_option()
    precision: Literal["auto", "fp32", "mixed"] = option("auto", "auto is mixed where the hardware gains by it.")
    threads: int | None = threads_option()


@dataclass(frozen=True)
class TrainOptions(Options):
    """All that makes a run what it is. A config file may hold these, and the run stores them."""

    network: NetworkOptions = field(default_factory=NetworkOptions)
    shapes: ShapeOptions = field(default_factory=ShapeOptions)
    splits: SplitOptions = field(default_factory=SplitOptions)
    imagery: ImageryOptions = field(default_factory=ImageryOptions)
    schedule: ScheduleOptions = field(default_factory=ScheduleOptions)
    recipe: Recipe = field(default_factory=Recipe)
    hardware: HardwareOptions = field(default_factory=HardwareOptions)
    reflectance_scale: float | None = option(
        None,
        "The reflectance that a value of 1 stands for, where the files do not say. Products are then brought to it.",
        within=(1e-9, 1),
        section=ImageryOptions.SECTION,
    )
    notes: str = option("", "Text for the model card, such as the data's credit.", section=LAST_SECTION)

    @property
    def is_per_pixel(self) -> bool:
        return self.network.model == PIXEL_MODEL

    def check(self) -> None:
        if self.is_per_pixel:
            if not self.shapes.labels:
                raise UsageError("A per-pixel model learns from a scene. Give its shapes with --labels.")
            self.refuse(["tile_size"], "is for a model of tiles. Choose one with --model, or leave it out.")
            self.refuse(
                ["teacher", "haze_proof", "prune", "freeze"],
                "is for a model of tiles. Add --tile-size, or leave it out.",
            )
        elif self.schedule.freeze and (not self.network.is_pretrained or self.network.model in _WITHOUT_STAGES):
            raise UsageError("--freeze keeps the stages of a pretrained CNN, and there is none here. Leave it out.")
        elif self.schedule.batch_norm == "frozen" and not self.network.is_pretrained:
            raise UsageError("--batch-norm frozen keeps pretrained statistics, and there are none here. Leave it out.")

    def account_for(self, given: Collection[str]) -> None:
        """Of the options that the user gave, none may be dropped in silence.

        One that lacks its companion is a slip, and is refused. Others may come from a config that serves several runs.
        """
        given, network = set(given).intersection(self.changed()), self.network
        if not self.shapes.labels:
            self.refuse(
                given & {"tile_size", *LabelOptions.declared(), *MaskOptions.declared()},
                "is for a scene. Give its shapes with --labels.",
            )
        if self.splits.split_by != "spatial":
            self.refuse(given & {"block_size"}, "is for a spatial split. Add --split-by spatial.")
        idle = {}
        if self.recipe.loss != "bi-tempered":
            idle |= dict.fromkeys(("t1", "t2"), "without --loss bi-tempered")
        if network.activations in ((), ("none",)) or network.model == "sparse-coding":
            idle |= dict.fromkeys(("maf_init", "maf_lr", "placement"), "on a network with no MAF")
        if network.model in WITHOUT_BACKBONE:
            idle["stages"] = f"on {network.model}"
        if network.model == "sparse-coding" and network.activations not in ((), ("none",)):
            idle["activations"] = f"on {network.model}"
        if self.is_per_pixel:
            idle |= dict.fromkeys(_FOR_TILES_ALONE, "on a per-pixel model; --tile-size gives a model of tiles")
            if self.hardware.device == "cuda":
                idle["device"] = "on a per-pixel model, which trains in seconds on one core"
        for name in sorted(given & idle.keys()):
            log.warning(f"{flag(name)} has no effect {idle[name]}.")


@dataclass(frozen=True)
class RunOptions(Options):
    """Where the other options come from, and what is done with the run folder."""

    out: Path | None = option(None, "The run folder to write.  [required]", metavar="RUN")
    config: Path | None = option(
        None, "A TOML file of these options, or a recipe, such as paper.", metavar="FILE", section=LAST_SECTION
    )
    resume: bool = option(False, "Go on from the last finished epoch.", section=LAST_SECTION)
    overwrite: bool = overwrite_option()


def map_paths(values: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """Options by name, as JSON or TOML holds them, with `change` applied to each that is a path."""

    def changed(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [changed(item) for item in value]
        if not isinstance(value, str | os.PathLike) or value == NO_MASK:
            return value
        return shown(value) if is_url(os.fspath(value)) else change(os.fspath(value))

    paths = {name for name, each in TrainOptions.declared().items() if each.is_path}
    paths |= set() if values.get("weights") in (*NAMED_WEIGHTS, *SHIPPED) else {"weights"}
    return {name: changed(value) if name in paths else value for name, value in values.items()}
