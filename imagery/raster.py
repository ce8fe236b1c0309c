"""An image as its file holds it, before any choice of bands: what every decoder gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..core.errors import ImageError
from ..core.limits import MAX_BANDS, MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS

RGB = ("red", "green", "blue")
METRES_A_DEGREE = 111_195


class BandInfo(NamedTuple):
    """A colour is red, green, blue or grey, and a wavelength is in nanometres. A value is `stored * scale + offset`."""

    name: str | None = None
    colour: str | None = None
    wavelength: float | None = None
    nodata: float | None = None
    scale: float = 1.0
    offset: float = 0.0

    @property
    def is_scaled(self) -> bool:
        return self.scale != 1 or self.offset != 0


class Layout(NamedTuple):
    """What a file says of its bands. `alpha` is the place of one that is tagged as transparency."""

    dtype: str
    bands: tuple[BandInfo, ...]
    alpha: int | None = None


class Grid(NamedTuple):
    """Where the pixels lie. `transform` is an Affine, or None for an image with no place. `crs` is WKT.

    `pixel_size` is in metres, and `block` is the (rows, columns) that the file stores together.
    """

    height: int
    width: int
    transform: Any = None
    crs: str | None = None
    pixel_size: float | None = None
    block: tuple[int, int] = (512, 1024)

    @property
    def side(self) -> int:
        return max(self.height, self.width)

    def region(self, rows: range, columns: range) -> "Region":
        return Region(rows, columns, self.height, self.width)


class Region(NamedTuple):
    """A rectangle of a grid of `height` × `width` pixels. A raster of another size is resampled to that grid."""

    rows: range
    columns: range
    height: int
    width: int


class Stored(NamedTuple):
    """`values` is (rows, columns, bands). `hidden` is the file's own mask of missing pixels, of one band or of each."""

    values: np.ndarray
    hidden: np.ndarray | None = None


class Hints(NamedTuple):
    """What a decoder may know of the job.

    A large JPEG may be decoded smaller, with no side under `least_side` pixels. `band_counts` are the model's
    number of bands and its training files', which tell the band axis of a bare array. `in_regions` is for a scene.
    """

    least_side: int = 0
    band_counts: tuple[int, ...] = ()
    in_regions: bool = False


class Raster(Protocol):
    @property
    def layout(self) -> Layout: ...

    @property
    def grid(self) -> Grid: ...

    def read(self, indexes: Sequence[int], region: Region | None = None) -> Stored:
        """These bands (from 0) of a region, or of the whole image. A whole photo comes upright."""
        ...


@dataclass(slots=True)
class ArrayRaster:
    """Pixels that are decoded already. The `grid` is the file's, which `stored` may have been shrunk from."""

    stored: Stored
    layout: Layout
    grid: Grid

    def read(self, indexes: Sequence[int], region: Region | None = None) -> Stored:
        values, hidden = self.stored
        if region is not None:
            if (region.height, region.width) != values.shape[:2]:
                raise ImageError("An AVIF or NumPy file cannot be resampled. Save it as GeoTIFF.")
            window = slice(region.rows.start, region.rows.stop), slice(region.columns.start, region.columns.stop)
            values, hidden = values[window], None if hidden is None else hidden[window]
        if tuple(indexes) != tuple(range(values.shape[2])):
            values = values[..., indexes]
            hidden = hidden[..., indexes] if hidden is not None and hidden.shape[2] > 1 else hidden
        return Stored(values, hidden)


@cache
def photo_layout(bands: int, dtype: str = "uint8") -> Layout:
    """Grey or RGB, with or without alpha."""
    colours = ("grey",) if bands < 3 else RGB
    described = tuple(BandInfo(colour=colour) for colour in colours)
    if bands == len(colours):
        return Layout(dtype, described)
    return Layout(dtype, (*described, BandInfo()), alpha=len(colours))


def refuse_oversized(name: str, width: int, height: int, bands: int, itemsize: int = 1) -> None:
    if bands > MAX_BANDS:
        raise ImageError(f"{name} has {bands:,} bands, and the limit is {MAX_BANDS}. Save the ones that matter.")
    if width * height > MAX_IMAGE_PIXELS or width * height * bands * itemsize > MAX_IMAGE_BYTES:
        raise ImageError(
            f"{name} is {width:,} × {height:,} pixels in {bands} bands, past the limit for one image "
            f"({MAX_IMAGE_PIXELS // 10**6} megapixels, 1 GiB). Classify a scene with --map."
        )
