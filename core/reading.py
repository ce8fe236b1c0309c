"""What users may state about their files, where the files do not say it themselves."""

import math
from dataclasses import dataclass

from .errors import UsageError


@dataclass(frozen=True)
class Reading:
    """How to read image files.

    `bands` chooses and orders bands, by name or by number from 1. `band_names` names every band of the files.
    A value is `stored * scale + offset`; giving either replaces both of the file's tags, so nothing applies twice.
    `pixel_size` is in metres. `alpha` says whether a band tagged as alpha is a "mask" or a "band" of data.
    """

    bands: tuple[str, ...] | None = None
    band_names: tuple[str, ...] | None = None
    scale: float | None = None
    offset: float | None = None
    nodata: float | None = None
    pixel_size: float | None = None
    alpha: str = "auto"
    skip_checks: bool = False

    def __post_init__(self) -> None:
        for field in ("bands", "band_names"):
            if (given := getattr(self, field)) is not None:
                names = tuple(str(name).strip() for name in (given.split(",") if isinstance(given, str) else given))
                if not names or not all(names):
                    raise UsageError(f"--{field.replace('_', '-')} has an empty entry. Write it like B04,B03,B02.")
                object.__setattr__(self, field, names)
        if self.band_names and len(set(self.band_names)) < len(self.band_names):
            raise UsageError("--band-names gives one name twice. Name each band once, in the files' order.")
        if self.nodata is not None and not math.isfinite(self.nodata):  # NaN and infinity always mean no data.
            object.__setattr__(self, "nodata", None)
        if self.scale == 0 or not math.isfinite((self.scale or 1) + (self.offset or 0)):
            raise UsageError("--scale and --offset must be finite, and --scale cannot be 0.")
        if self.pixel_size is not None and not 0 < self.pixel_size < math.inf:
            raise UsageError("--pixel-size must be a positive number of metres.")
        if self.alpha not in ("auto", "mask", "band"):
            raise UsageError(f"--alpha is {self.alpha!r}. Choose auto, mask or band.")

    @property
    def rescales(self) -> bool:
        return self.scale is not None or self.offset is not None
