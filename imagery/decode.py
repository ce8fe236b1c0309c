"""One file to a `Picture`, by its content and not its name. Geospatial and 16-bit formats go to `raster`."""

import io
import os
import warnings
from contextlib import suppress

import numpy as np
import simplejpeg

from ..core.errors import ImageError, first_line
from .picture import MAX_PIXELS, Picture, Vet, refuse_oversized, untagged

_HEAD = 1 << 16
_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
_JPEG_COLOURS = {"YCbCr": "RGB", "RGB": "RGB", "Gray": "GRAY"}
_PNG_DEPTH = slice(24, 25)
_ORIENTATION = 274
# For each EXIF orientation: whether rows and columns are swapped, then the direction of each.
_UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}
_PLAIN_MODES = {"1": "L", "L": "L", "LA": "LA", "RGBA": "RGBA", "PA": "RGBA"}

warnings.filterwarnings("ignore", "Image size .* could be decompression bomb")  # We apply our own limit.


def decode(path: str, at_least: int = 0, vet: Vet = lambda *_: None) -> Picture:
    """With `at_least`, a JPEG may come smaller than it is stored, with no side under that many pixels.

    `vet` sees a raster's header first, and may refuse a whole scene before it is read.
    """
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read(_HEAD)
            if not data:
                raise ImageError(f"{path} is empty. Copy it again.")
            ordinary = data.startswith((_JPEG, b"GIF8", b"BM", b"RIFF")) or (
                data.startswith(_PNG) and data[_PNG_DEPTH] != b"\x10"
            )
            if not ordinary or (os.access(path + ".aux.xml", os.F_OK) and _sidecar_matters(path)):
                return _raster(path, vet)
            if len(data) == _HEAD:
                data += file.readall()
    except OSError as error:
        raise ImageError(f"{path} cannot be opened: {error.strerror}.") from error
    if data.startswith(_JPEG):
        with suppress(ValueError, KeyError):  # Pillow takes the rarer kinds, and words the errors.
            return _jpeg(path, data, at_least)
    return _ordinary(path, data)


def _sidecar_matters(path: str) -> bool:
    """QGIS leaves a sidecar of mere statistics beside whatever it opens."""
    with open(path + ".aux.xml", "rb") as file:
        text = file.read()
    return any(tag in text for tag in (b"<NoData", b"<Scale", b"<Offset", b"<Description", b"<GeoTransform"))


def _jpeg(path: str, data: bytes, at_least: int) -> Picture:
    header = simplejpeg.decode_jpeg_header(data)
    height, width, colours = int(header[0]), int(header[1]), _JPEG_COLOURS[header[2]]
    refuse_oversized(path, width, height, 3)
    shrink = 1
    while shrink < 8 and 0 < at_least * shrink * 2 <= min(width, height):
        shrink *= 2
    values = simplejpeg.decode_jpeg(data, colours, min_height=-(-height // shrink), min_width=-(-width // shrink))
    if data.find(b"Exif\0\0", 0, _HEAD) >= 0:
        values = _upright(values, io.BytesIO(data))
    return Picture(values, untagged(values.shape[2]), max(width, height))


def _ordinary(path: str, data: bytes) -> Picture:
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "BMP", "WEBP", "GIF")) as image:
            refuse_oversized(path, image.width, image.height, 3)
            ImageOps.exif_transpose(image, in_place=True)
            see_through = image.mode == "P" and image.has_transparency_data
            mode = "RGBA" if see_through else _PLAIN_MODES.get(image.mode, "RGB")
            values = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    except Image.DecompressionBombError as error:
        raise ImageError(
            f"{path} is past the limit for one image ({MAX_PIXELS // 10**6} megapixels). Classify a scene with --map."
        ) from error
    except Image.UnidentifiedImageError as error:
        raise ImageError(f"{path} is damaged: its header cannot be read. Copy it again.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise ImageError(f"{path} is damaged: {first_line(error)}. Copy it again.") from error
    return Picture(values, untagged(values.shape[2]), max(values.shape[:2]))


def _raster(path: str, vet: Vet) -> Picture:
    from . import raster

    picture = raster.read_picture(path, vet)
    if picture.georeferenced or picture.hidden is not None or len(picture.layout) > 4:
        return picture
    return picture._replace(values=_upright(picture.values, path))  # A photo saved as TIFF: GDAL leaves it on its side.


def _upright(values: np.ndarray, source: str | io.BytesIO) -> np.ndarray:
    from PIL import Image

    with suppress(OSError, ValueError, SyntaxError), Image.open(source, formats=("JPEG", "TIFF")) as image:
        swap, down, across = _UPRIGHT.get(image.getexif().get(_ORIENTATION, 1), (0, 1, 1))
        return (values.swapaxes(0, 1) if swap else values)[::down, ::across]
    return values
