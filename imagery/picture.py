"""An image as its file holds it, before any choice of bands."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from ..core.card import MAX_BANDS
from ..core.errors import ImageError

MAX_PIXELS = 150_000_000
MAX_BYTES = 1 << 30
RGB = ("red", "green", "blue")


@dataclass(frozen=True)
class Layout:
    """What a file says of its bands. A colour is red, green, blue, grey or alpha; `scaling` is (scale, offset)."""

    dtype: str
    names: tuple[str | None, ...]
    colours: tuple[str | None, ...]
    nodata: tuple[float | None, ...]
    scaling: tuple[tuple[float, float], ...]

    def __len__(self) -> int:
        return len(self.names)


class Picture(NamedTuple):
    """`values` is (rows, columns, bands), and `hidden` the file's own mask of missing pixels.

    `side` is the longer side in the file: a large JPEG may be decoded smaller. `pixel_size` is in metres.
    """

    values: np.ndarray
    layout: Layout
    side: int
    hidden: np.ndarray | None = None
    georeferenced: bool = False
    pixel_size: float | None = None


Vet = Callable[[str, Picture], None]


@cache
def untagged(bands: int, dtype: str = "uint8", ordinary: bool = True) -> Layout:
    """The layout of an ordinary image (grey or RGB, with or without alpha), or of bands that mean nothing known."""
    known = {1: ("grey",), 2: ("grey", "alpha"), 3: RGB, 4: (*RGB, "alpha")}
    nothing = (None,) * bands
    return Layout(dtype, nothing, known[bands] if ordinary else nothing, nothing, ((1.0, 0.0),) * bands)


def refuse_oversized(path: str, width: int, height: int, bands: int, itemsize: int = 1) -> None:
    if bands > MAX_BANDS:
        raise ImageError(f"{path} has {bands:,} bands, and the limit is {MAX_BANDS}. Save the ones that matter.")
    if width * height > MAX_PIXELS or width * height * bands * itemsize > MAX_BYTES:
        raise ImageError(
            f"{path} is {width:,} × {height:,} pixels in {bands} bands, past the limit for one image "
            f"({MAX_PIXELS // 10**6} megapixels, 1 GiB). Classify a scene with --map."
        )
