"""What `maf-export` takes."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..core.errors import UsageError
from ..core.limits import MAX_BANDS, MAX_BATCH, MAX_INPUT_SIZE, MAX_SCENE_SIDE
from ..core.machine import usable_cores
from ..core.options import FIRST_SECTION, LAST_SECTION, Options, option, overwrite_option, threads_option
from ..imagery.options import ImageryOptions


@dataclass(frozen=True)
class CheckOptions(Options):
    """How a model is tried: on which images, and with how much of the machine."""

    SECTION = LAST_SECTION
    data: Path | None = option(
        None,
        "Images or a scene to check and calibrate with.  [default: the run's own]",
        metavar="PATH",
        section=FIRST_SECTION,
    )
    threads: int | None = threads_option()
    imagery: ImageryOptions = field(default_factory=ImageryOptions)

    @property
    def cores(self) -> int:
        return self.threads or usable_cores()

    def refuse_unread_imagery(self, but: str | None = None) -> None:
        """For a job that reads no files unless there is `data`. `but` is an option that it has another use for."""
        if self.data is None:
            unread = [name for name in self.imagery.changed() if name != but]
            self.refuse(unread, "describes the files of --data. Give those, or leave it out.")


@dataclass(frozen=True)
class ForeignOptions(Options):
    SECTION = "A model from elsewhere"
    model: str | None = option(None, "A checkpoint's network, as timm or torchvision names it.", metavar="NAME")
    image_size: int | None = option(None, "The side that it was trained at.", within=(8, MAX_INPUT_SIZE))
    classes: Path | None = option(None, "One name a line, in the order of its outputs.", metavar="FILE")
    mean: tuple[float, ...] = option((), "For each band. 8-bit values count from 0 to 1.", metavar="R,G,B")
    std: tuple[float, ...] = option((), "Likewise.", metavar="R,G,B")
    dtype: Literal["uint8", "uint16", "int16", "float32"] | None = option(
        None, "How its images are stored.  [default: uint8 for 1 or 3 bands]"
    )
    model_bands: tuple[str, ...] = option(
        (), "Its bands: blue,green,red or B04,B03,B02.  [default: RGB]", metavar="LIST"
    )
    tile_size: int | None = option(
        None, "Its images' side before resizing: a scene's window.  [default: --image-size]", within=(1, MAX_SCENE_SIDE)
    )
    prefix: str | None = option(
        None, "Which of a checkpoint's networks to take, such as state_dict_ema.", metavar="KEY"
    )

    def check(self) -> None:
        if (
            len({len(each) for each in (self.mean, self.std, self.model_bands) if each}) > 1
            or len(self.mean) > MAX_BANDS
        ):
            raise UsageError("--mean, --std and --model-bands each have one entry a band. Make them as long.")
        if not all(map(math.isfinite, self.mean + self.std)) or min(self.std, default=1) <= 0:
            raise UsageError("--mean and --std must be finite, and --std over 0.")
        if len(set(self.model_bands) - {""}) < len(self.model_bands):
            raise UsageError("--model-bands must name each band once.")

    @property
    def full_scale(self) -> int:
        """The stored value that `mean` and `std` count as 1."""
        return 255 if self.dtype in (None, "uint8") else 1

    @property
    def normalisation(self) -> tuple[list[float], list[float]]:
        """The mean and the spread, in stored values."""
        return [each * self.full_scale for each in self.mean], [each * self.full_scale for each in self.std]

    def stored_type(self) -> str:
        if self.dtype is None and len(self.mean) not in (1, 3):
            raise UsageError(f"Say with --dtype how the model's {len(self.mean)} bands are stored, such as uint16.")
        if self.full_scale == 255 and max(self.mean + self.std) > 1:
            raise UsageError(
                "For 8-bit images, --mean and --std count from 0 to 1: divide yours by 255. For others, give --dtype."
            )
        return self.dtype or "uint8"


@dataclass(frozen=True)
class ExportOptions(Options):
    out: Path | None = option(None, "The .onnx or .engine file to write, or Triton's folder.", metavar="PATH")
    to: Literal["onnx", "tensorrt", "triton"] | None = option(None, "[default: by the name of --out]")
    precision: Literal["fp32", "fp16", "int8"] | None = option(None, "int8 is the fastest.  [default: the source's]")
    checks: CheckOptions = field(default_factory=CheckOptions)
    foreign: ForeignOptions = field(default_factory=ForeignOptions)
    max_batch: int | None = option(
        None,
        "The largest batch of an engine, or in Triton.  [default: by the input size]",
        within=(1, MAX_BATCH),
        section=LAST_SECTION,
    )
    overwrite: bool = overwrite_option()
