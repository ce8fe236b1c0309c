"""What a run was asked to do, from options or a TOML file, and the defaults that depend on the data."""

import math
import tomllib
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ..core.card import MAX_INPUT_SIZE
from ..core.errors import MafError, UsageError
from ..core.reading import Reading
from ..core.records import build

RECIPES = Path(__file__).parent / "recipes"
CHOICES = {
    "maf_init": ("identity", "uniform"),
    "placement": ("paper", "all"),
    "augment": ("overhead", "photo", "none"),
    "optimizer": ("adamw", "sgd"),
    "batch_norm": ("trained", "frozen"),
    "loss": ("cross-entropy", "bi-tempered"),
    "split_by": ("auto", "random", "group", "spatial"),
    "device": ("auto", "cpu", "cuda"),
    "precision": ("auto", "fp32", "mixed"),
}
_RANGES = {
    "image_size": (8, MAX_INPUT_SIZE),
    "tile_size": (8, MAX_INPUT_SIZE),
    "stages": (1, 4),
    "epochs": (1, 100_000),
    "batch_size": (2, 65_536),
    "seed": (0, 2**32 - 1),
    "lr": (1e-9, 10),
    "maf_lr": (0, 10),
    "weight_decay": (0, 10),
    "warmup": (0, 1),
    "smoothing": (0, 0.9),
    "mix": (0, 1),
    "dehaze": (0, 1),
    "ema": (0, 1),
    "balance": (0, 1),
    "patience": (0, 100_000),
    "t1": (0, 1),
    "t2": (1, 4),
    "val_fraction": (0.01, 0.9),
    "block_size": (1e-3, 1e8),
    "threads": (1, 4096),
}
_PATHS = ("weights", "teacher", "unlabeled", "labels")


@dataclass(frozen=True)
class Settings:
    """`maf-train --help` describes each. None means that the data or the model decides."""

    model: str = "resnet18"
    activations: str = "sigmoid,relu,mish"
    maf_init: str = "identity"
    placement: str = "paper"
    stages: int | None = None
    weights: str = "imagenet"
    image_size: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    seed: int = 0
    optimizer: str = "adamw"
    lr: float | None = None
    maf_lr: float = 0.005
    batch_norm: str | None = None
    weight_decay: float = 0.05
    warmup: float = 0.15
    loss: str = "cross-entropy"
    t1: float = 0.8
    t2: float = 1.2
    smoothing: float = 0.1
    augment: str = "overhead"
    mix: float = 0.0
    dehaze: float = 0.0
    ema: float = 0.05
    balance: float = 0.5
    patience: int = 0
    teacher: str | None = None
    unlabeled: str | None = None
    val_fraction: float = 0.15
    split_by: str = "auto"
    block_size: float | None = None
    labels: str | None = None
    label_field: str | None = None
    tile_size: int | None = None
    notes: str = ""
    device: str = "auto"
    precision: str = "auto"
    threads: int | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (*choices, None):
                raise UsageError(f"{flag(name)} is {getattr(self, name)!r}. Choose from {', '.join(choices)}.")
        for name, (least, most) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise UsageError(f"{flag(name)} is {value}, and must be from {least:g} to {most:g}.")
        if self.batch_norm == "frozen" and self.weights == "none":
            raise UsageError("--batch-norm frozen keeps pretrained statistics, and there are none here. Leave it out.")
        if self.unlabeled and not self.teacher and self.model != "sparse-coding":
            raise UsageError("--unlabeled needs a --teacher to label them, or --model sparse-coding.")

    def for_data(self, images: int, size: int) -> "Settings":
        """Fill in what depends on the number of training `images` and their `size`."""
        batch = 16 if images < 500 else 32 if images < 4000 or size > 128 else 64
        return replace(
            self,
            image_size=size,
            epochs=self.epochs or min(max(round(700 / math.sqrt(images)), 8), 30),
            batch_size=self.batch_size or batch,
        )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def split_options(options: dict[str, Any]) -> tuple[Settings, Reading]:
    """Options by their Python names, checked. Lists of activations or bands may be lists or comma-separated text."""
    options = {name: str(value) if isinstance(value, Path) else value for name, value in options.items()}
    for name in ("activations", "bands", "band_names"):
        if isinstance(options.get(name), list | tuple):
            options[name] = ",".join(map(str, options[name])) or "none"
        if name != "activations" and options.get(name) is not None:
            options[name] = str(options[name]).split(",")
    if isinstance(options.get("nodata"), float):
        options["nodata"] = Reading(nodata=options["nodata"]).nodata
    reading = {field.name: options.pop(field.name) for field in fields(Reading) if field.name in options}
    try:
        return build(Settings, options), build(Reading, reading)
    except ValueError as error:
        raise UsageError(f"The settings are wrong: {error}.") from error


def read_config(config: Path) -> dict[str, Any]:
    """The options in a TOML file, or in a recipe of the package. Paths in it start from its folder."""
    if not config.is_file():
        recipes = {recipe.stem: recipe for recipe in sorted(RECIPES.glob("*.toml"))}
        if str(config) not in recipes:
            raise MafError(f"There is no file at {config}. Give a TOML file, or a recipe: {', '.join(recipes)}.")
        config = recipes[str(config)]
    try:
        written = tomllib.loads(config.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{config} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f'{config} is not valid TOML: {error}. Write lines like model = "resnet18".') from error
    options = {name.replace("-", "_"): value for name, value in written.items()}
    if len(options) < len(written):
        raise UsageError(f"{config} gives one setting twice, with - and with _. Keep one.")
    for name in _PATHS:
        if isinstance(options.get(name), str) and options[name] not in ("imagenet", "none"):
            options[name] = str(config.parent / Path(options[name]).expanduser())
    return options
