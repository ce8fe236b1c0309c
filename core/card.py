"""The model card: all that inference needs besides the weights. It travels inside checkpoints and ONNX files.

A later release may add entries without a new format. A reader passes over those that it does not know, unless
`requires` names them: a model is then refused, rather than run without what its answers depend on.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import msgspec

from .errors import MafError
from .limits import MAX_BANDS, MAX_CLASSES, MAX_INPUT_SIZE

FORMAT = 2
CARD_KEY = "maf.card"
QUANTILES = (0.001, 0.01, 0.5, 0.99, 0.999)
SINGLE_LABEL, PER_PIXEL, STRETCH = "single-label", "per-pixel", "stretch-bilinear-antialias"
PROBABILITIES, UNFAMILIARITY = "probabilities", "unfamiliarity"
_WAVELENGTHS = {"blue": 490, "green": 560, "red": 665}
_SUPPORTED = {SINGLE_LABEL, PER_PIXEL, STRETCH}


@dataclass(frozen=True)
class Band:
    """One input band, with its statistics over the training split's valid pixels. Nodata is filled with `mean`.

    `wavelength` is its centre in nanometres, where the sensor is known.
    """

    name: str | None
    colour: str | None
    mean: float
    std: float
    quantiles: tuple[float, ...]
    wavelength: float | None = None

    def __post_init__(self) -> None:
        if len(self.quantiles) != len(QUANTILES) or not self.std > 0:
            raise ValueError("the statistics of a band are out of range")

    @property
    def nominal_wavelength(self) -> float | None:
        """Its own, or else the usual one of its colour."""
        return self.wavelength or _WAVELENGTHS.get(self.colour or "")

    @property
    def low(self) -> float:
        """The value that 1% of the pixels lie below."""
        return self.quantiles[1]

    @property
    def median(self) -> float:
        return self.quantiles[2]

    @property
    def high(self) -> float:
        """The value that 1% of the pixels lie above."""
        return self.quantiles[3]


@dataclass(frozen=True)
class TrainingFiles:
    """How the training files were stored, and what the user stated of them, which holds for untagged ones later.

    `chosen` numbers, from 1, the bands that `--bands` chose. `own_scaling` and `own_nodata` are what the files said of
    themselves: where later ones say the same, what the user stated replaces it again.
    """

    dtype: str
    bands: int
    chosen: tuple[int, ...] | None = None
    scale: float | None = None
    offset: float | None = None
    nodata: float | None = None
    alpha: Literal["auto", "mask", "band"] = "auto"
    own_scaling: tuple[float, float] = (1.0, 0.0)
    own_nodata: float | None = None

    def __post_init__(self) -> None:
        if not all(1 <= number <= self.bands for number in self.chosen or ()):
            raise ValueError("it chooses a band that the training files did not have")

    @property
    def rescales(self) -> bool:
        return self.scale is not None or self.offset is not None


@dataclass(frozen=True)
class Inputs:
    """What the model takes: (batch, size, size, bands) of `dtype`, each image brought to that size by `resize`.

    `tile` is the usual side of a training image in its own pixels, which is the window of a scene, and `longest`
    the longest side seen. `spectra` holds, for some training images, each band's low value and then each band's
    median: they tell shifted or reordered data from rare data. Where it is known what the values measure, such as
    reflectance, `unit` names it, and a value times `unit_scale` is in that unit. `pixel_size` is in metres, and
    `pixel_aspect` is a pixel's width on the ground over its height.
    """

    bands: tuple[Band, ...]
    size: int
    dtype: Literal["uint8", "float32"]
    tile: int
    longest: int
    files: TrainingFiles
    pixel_size: float | None = None
    resize: str = STRETCH
    spectra: tuple[tuple[float, ...], ...] = ()
    unit: str | None = None
    unit_scale: float = 1.0
    pixel_aspect: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < len(self.bands) <= MAX_BANDS:
            raise ValueError("its number of bands is out of range")
        if not 0 < self.size <= MAX_INPUT_SIZE or self.tile <= 0:
            raise ValueError("its input or tile size is out of range")
        if not (self.unit_scale > 0 and self.pixel_aspect > 0):
            raise ValueError("its unit or its pixels' shape is out of range")
        if any(len(spectrum) != 2 * len(self.bands) for spectrum in self.spectra):
            raise ValueError("its spectra do not match its bands")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, len(self.bands)

    @property
    def is_rgb(self) -> bool:
        """Whether they are 8-bit colour, as ImageNet's are."""
        return self.dtype == "uint8" and [band.colour for band in self.bands] == ["red", "green", "blue"]


@dataclass(frozen=True)
class Architecture:
    """Enough to build the network again. No `activations` means the backbone's own; `stages` cuts it short.

    One that `is_pruned` has as many hidden channels as its stored weights have.
    """

    model: str
    activations: tuple[str, ...] = ()
    placement: str = "paper"
    stages: int | None = None
    haze_proof: bool = False
    is_pruned: bool = False


@dataclass(frozen=True)
class TaskSpec:
    """What the model's output means. `settings` are the task's own, such as a threshold for each class."""

    name: str = SINGLE_LABEL
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Card:
    """`target` is what an INT8 graph was quantised for. `checks` records what the export verified.

    `macs` is the multiply-adds of one image, from which backends choose their batch. `outputs` describes, by name,
    any output of the graph besides the probabilities. `trained_on` is a sketch of the training images or shapes.
    """

    classes: tuple[str, ...]
    inputs: Inputs
    architecture: Architecture
    task: TaskSpec = field(default_factory=TaskSpec)
    outputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    temperature: float = 1.0
    macs: int = 0
    precision: Literal["fp32", "fp16", "int8"] = "fp32"
    target: str | None = None
    approximations: tuple[str, ...] = ()
    checks: dict[str, Any] = field(default_factory=dict)
    engine: dict[str, Any] | None = None
    notes: str = ""
    trained_on: str = field(default="", repr=False)
    requires: tuple[str, ...] = ()
    format: int = FORMAT

    def __post_init__(self) -> None:
        if not 2 <= len(set(self.classes)) == len(self.classes) <= MAX_CLASSES or not self.temperature > 0:
            raise ValueError("its classes or temperature are out of range")
        if self.is_per_pixel and not (isinstance(self.margin, int) and 0 < 2 * self.margin < self.inputs.size):
            raise ValueError("its margin is out of range")

    @property
    def is_per_pixel(self) -> bool:
        return self.task.name == PER_PIXEL

    @property
    def margin(self) -> int:
        """The pixels on each side of a per-pixel model's input that are only context, and get no class."""
        return self.task.settings.get("margin", 0)

    @property
    def output_shape(self) -> tuple[int, ...]:
        """Of the probabilities for one input."""
        side = self.inputs.size - 2 * self.margin
        return (len(self.classes), side, side) if self.is_per_pixel else (len(self.classes),)

    @property
    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each output for one input, in the graph's order."""
        unfamiliarity = {UNFAMILIARITY: self.output_shape[1:]} if self.measures_familiarity else {}
        return {PROBABILITIES: self.output_shape} | unfamiliarity

    @property
    def measures_familiarity(self) -> bool:
        return UNFAMILIARITY in self.outputs

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(asdict(self), indent=indent, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes, source: object) -> "Card":
        """A card of any format up to this release's. `source` names the file in errors."""
        try:
            values = json.loads(text)
            json.dumps(values, allow_nan=False)  # Python reads NaN and Infinity, which JSON does not have.
            version = msgspec.convert(values["format"], int)
            if version > FORMAT:
                raise MafError(f"{source} has format {version}, and this release reads {FORMAT}. Upgrade maf-tiles.")
            card = msgspec.convert(_from_format_1(values) if version == 1 else values, cls)
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise MafError(f"The model card of {source} is damaged: {error}. Copy or export it again.") from error
        for feature in (card.task.name, card.inputs.resize, *card.requires):
            if feature not in _SUPPORTED:
                raise MafError(f"{source} needs {feature!r}, which this release lacks. Upgrade maf-tiles.")
        return card


def _from_format_1(values: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one task, and kept every imagery option of the training, with the chosen bands as text."""
    inputs = dict(values["inputs"])
    stated = dict(inputs["reading"])
    chosen = stated["bands"] and [int(number) for number in stated["bands"]]
    inputs["files"] = stated | {"dtype": inputs["stored"], "bands": inputs["stored_bands"], "chosen": chosen}
    return values | {"inputs": inputs, "format": 2}
