"""Ordinary 8-bit pictures, which are decoded whole and without GDAL: JPEG, PNG, BMP, WebP, GIF and AVIF."""

import importlib
import io
import math
import struct
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import simplejpeg

from ..core.errors import ImageError, first_line
from .formats import Format
from .raster import ArrayRaster, Grid, Stored, photo_layout, refuse_oversized
from .sources import HEAD_BYTES

if TYPE_CHECKING:
    from PIL.Image import Image

_JPEG_COLOURS = {"YCbCr": "RGB", "RGB": "RGB", "Gray": "GRAY"}
_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "BMP": "Bmp", "WEBP": "WebP", "GIF": "Gif", "AVIF": "Avif", "TIFF": "Tiff"}
_MODES = {"1": "L", "L": "L", "LA": "LA", "La": "LA", "RGBA": "RGBA", "RGBa": "RGBA", "PA": "RGBA"}
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, IndexError, TypeError, RuntimeError, struct.error)
_ORIENTATION = 274
# For each EXIF orientation: whether rows and columns are swapped, then the direction of each.
_UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}


def decode_photo(name: str, data: bytes, kind: Format, least_side: int) -> ArrayRaster:
    if kind is Format.JPEG:
        try:
            return _plain_jpeg(name, data, least_side)
        except (ValueError, KeyError):
            pass  # Pillow takes the rarer kinds, and words the errors.
    from PIL.Image import DecompressionBombError

    try:
        image = _open(io.BytesIO(data), kind)
        frames = getattr(image, "n_frames", 1)
    except (*_DAMAGE, DecompressionBombError) as error:
        raise ImageError(f"{name} is damaged: its header cannot be read. Copy it again.") from error
    if frames > 1:
        raise ImageError(f"{name} is an animation of {frames} frames. Save the one to classify by itself.")
    return from_pillow(name, image)


def _open(file: BinaryIO, kind: Format) -> "Image":
    """Not through `Image.open`, which warns by a size limit of its own that only a process-wide setting lifts."""
    plugin = _PLUGINS[kind.name]
    return getattr(importlib.import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")(file)


def _plain_jpeg(name: str, data: bytes, least_side: int) -> ArrayRaster:
    height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data)
    height, width = int(height), int(width)
    refuse_oversized(name, width, height, 3)
    shrink = 1
    while shrink < 8 and 0 < least_side * shrink * 2 <= min(width, height):
        shrink *= 2
    rows, columns = math.ceil(height / shrink), math.ceil(width / shrink)
    values = simplejpeg.decode_jpeg(data, _JPEG_COLOURS[colour_space], min_height=rows, min_width=columns)
    if data.find(b"Exif\0\0", 0, HEAD_BYTES) >= 0:
        values = upright(values, orientation_of(io.BytesIO(data), Format.JPEG))
    return ArrayRaster(Stored(values), photo_layout(values.shape[2]), Grid(height, width))


def from_pillow(name: str, image: "Image") -> ArrayRaster:
    """Palettes and other colour spaces become RGB. Deep grey keeps its values."""
    refuse_oversized(name, image.width, image.height, 3)
    if image.mode.startswith(("I", "F")):
        mode = image.mode
    elif image.mode == "P" and image.has_transparency_data:
        mode = "RGBA"
    else:
        mode = _MODES.get(image.mode, "RGB")
    try:
        values = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
        values = upright(values, image.getexif().get(_ORIENTATION, 1))
    except _DAMAGE as error:
        raise ImageError(f"{name} is damaged: {first_line(error)}. Copy it again.") from error
    return ArrayRaster(Stored(values), photo_layout(values.shape[2], values.dtype.name), Grid(*values.shape[:2]))


def orientation_of(file: BinaryIO, kind: Format) -> int:
    """The EXIF orientation of a JPEG or a TIFF; 1, which is upright, if there is none."""
    with suppress(*_DAMAGE):
        return _open(file, kind).getexif().get(_ORIENTATION, 1)
    return 1


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    if orientation not in _UPRIGHT:
        return values
    swap, down, across = _UPRIGHT[orientation]
    return (values.swapaxes(0, 1) if swap else values)[::down, ::across]
