"""The model card: all that inference needs besides the weights. It travels inside checkpoints and ONNX files."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from .errors import MafError
from .reading import Reading
from .records import build

FORMAT = 1
CARD_KEY = "maf.card"
QUANTILES = (0.001, 0.01, 0.5, 0.99, 0.999)
MAX_BANDS = 512
MAX_CLASSES = 10_000
MAX_INPUT_SIZE = 2048


@dataclass(frozen=True)
class Band:
    """One input band, with its statistics over the training split's valid pixels. Nodata is filled with `mean`."""

    name: str | None
    colour: str | None
    mean: float
    std: float
    quantiles: tuple[float, ...]


@dataclass(frozen=True)
class Inputs:
    """What the model takes: (batch, size, size, bands) of `dtype`, each image stretched whole with antialiasing.

    `tile` is the usual side of a training image in its own pixels, which is the window of a scene, and `longest`
    the longest side seen. `stored` and `stored_bands` describe the training files, which were read with `reading`.
    `spectra` holds, for some training images, each band's low value and then each band's median: they tell shifted
    or reordered data from rare data.
    """

    bands: tuple[Band, ...]
    size: int
    dtype: str
    tile: int
    longest: int
    stored: str
    stored_bands: int
    pixel_size: float | None = None
    resize: str = "stretch-bilinear-antialias"
    reading: Reading = field(default_factory=Reading)
    spectra: tuple[tuple[float, ...], ...] = ()

    def __post_init__(self) -> None:
        sound = (
            0 < len(self.bands) <= MAX_BANDS
            and 0 < self.size <= MAX_INPUT_SIZE
            and self.tile > 0
            and self.dtype in ("uint8", "float32")
            and all(len(band.quantiles) == len(QUANTILES) and band.std > 0 for band in self.bands)
            and all(number.isdecimal() and 0 < int(number) <= self.stored_bands for number in self.reading.bands or ())
            and all(len(spectrum) == 2 * len(self.bands) for spectrum in self.spectra)
        )
        if not sound:
            raise ValueError("its bands, size or data type are out of range")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, len(self.bands)


@dataclass(frozen=True)
class Architecture:
    """Enough to build the network again. No `activations` means the backbone's own; `stages` cuts it short."""

    model: str
    activations: tuple[str, ...] = ()
    placement: str = "paper"
    stages: int | None = None


@dataclass(frozen=True)
class Card:
    """`target` is what an INT8 graph was quantised for. `checks` records what the export verified.

    `macs` is the multiply-adds of one image, from which backends choose their batch.
    """

    classes: tuple[str, ...]
    inputs: Inputs
    architecture: Architecture
    temperature: float = 1.0
    macs: int = 0
    precision: str = "fp32"
    target: str | None = None
    approximations: tuple[str, ...] = ()
    checks: dict[str, Any] = field(default_factory=dict)
    engine: dict[str, Any] | None = None
    notes: str = ""
    format: int = FORMAT

    def __post_init__(self) -> None:
        if not 2 <= len(set(self.classes)) == len(self.classes) <= MAX_CLASSES or not self.temperature > 0:
            raise ValueError("its classes or temperature are out of range")

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(asdict(self), indent=indent, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes, source: object) -> "Card":
        """`source` names the file in errors."""
        try:
            values = json.loads(text)
            version = values.get("format") if isinstance(values, dict) else None
            if isinstance(version, int) and version > FORMAT:
                raise MafError(f"{source} has format {version}, and this release reads {FORMAT}. Upgrade maf-tiles.")
            json.dumps(values, allow_nan=False)  # Python reads NaN and Infinity, which JSON does not have.
            return build(cls, values)
        except (ValueError, OverflowError, RecursionError) as error:
            raise MafError(f"The model card of {source} is damaged: {error}. Copy or export it again.") from error
