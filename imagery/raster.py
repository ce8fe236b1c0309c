"""Files that GDAL reads: GeoTIFF, JPEG 2000, VRT and 16-bit PNG. None of them may lead it to the network."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from ..core.errors import ImageError, first_line
from .picture import Layout, Picture, Vet, refuse_oversized, untagged

_DRIVERS = {
    b"II*\0": "GTiff",
    b"MM\0*": "GTiff",
    b"II+\0": "GTiff",
    b"MM\0+": "GTiff",
    b"\0\0\0\x0c": "JP2OpenJPEG",
    b"\xffO\xffQ": "JP2OpenJPEG",
    b"\x89PNG": "PNG",
    b"\xff\xd8\xff": "JPEG",
    b"RIFF": "WEBP",
    b"BM": "BMP",
    b"GIF8": "GIF",
}
_SETTINGS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # Look for sidecars by name: listing a folder of tiles for each is slow.
    "GTIFF_DIRECT_IO": "NO",  # It is faster, but reads a file that is cut short with no error.
    "GDAL_HTTP_PROXY": "offline://none",  # No such scheme, so any request fails before it is sent.
    "GDAL_HTTPS_PROXY": "offline://none",
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # Or half a JPEG reads as half grey.
}
_COLOURS = {"red": "red", "green": "green", "blue": "blue", "gray": "grey", "alpha": "alpha"}
_METRES_A_DEGREE = 111_195

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


@contextmanager
def gdal(path: str, **settings: Any) -> Iterator[None]:
    """Our GDAL settings, with its errors turned into ours."""
    try:
        with rasterio.Env(**_SETTINGS, **settings):
            yield
    except (RasterioError, UnicodeError, ElementTree.ParseError) as error:
        raise ImageError(f"{path} is damaged: {first_line(error.__cause__ or error)}. Copy it again.") from error


def open_raster(path: str) -> Any:
    """Call it inside `gdal`."""
    dataset = rasterio.open(Path(path).absolute(), driver=_driver(path, set()))
    if not dataset.count or dataset.dtypes[0].startswith("complex"):
        raise ImageError(f"{path} holds no bands of real numbers. Save the bands to classify as a GeoTIFF.")
    return dataset


def _driver(path: str, seen: set[str]) -> str:
    try:
        with open(path, "rb") as file:
            head = file.read(1024)
    except OSError as error:
        raise ImageError(f"{path} cannot be opened: {error.strerror}.") from error
    if b"<VRTDataset" not in head:
        for magic, driver in _DRIVERS.items():
            if head.startswith(magic):
                return driver
        raise ImageError(f"{path} is not an image in a known format. Save it as GeoTIFF, PNG or JPEG.")
    seen.add(os.path.realpath(path))
    for element in ElementTree.parse(path).iter():
        if element.tag.lower().endswith(("sourcefilename", "sourcedataset")):
            relative = {key.lower(): value for key, value in element.items()}.get("relativetovrt") == "1"
            source = os.path.join(os.path.dirname(path) if relative else "", element.text or "")
            if not os.path.isfile(source):
                raise ImageError(f"{path} refers to {element.text}, which is not a local file. Fetch it, and relink.")
            if os.path.realpath(source) not in seen:
                _driver(source, seen)
    return "VRT"


def layout_of(dataset: Any) -> Layout:
    """A palette counts as the three bands that it stands for."""
    if _has_palette(dataset):
        return untagged(3)
    colours = tuple(_COLOURS.get(colour.name) for colour in dataset.colorinterp)
    if dataset.count > 2 or "alpha" not in colours:  # GDAL calls the first of any unknown bands grey.
        colours = tuple(None if colour == "grey" and dataset.count > 1 else colour for colour in colours)
    return Layout(
        dtype=np.result_type(*dataset.dtypes).name,
        names=tuple((name or "").strip() or None for name in dataset.descriptions),
        colours=colours,
        nodata=tuple(None if value is None or math.isnan(value) else value for value in dataset.nodatavals),
        scaling=tuple(zip(dataset.scales, dataset.offsets, strict=True)),
    )


def _has_palette(dataset: Any) -> bool:
    return dataset.count == 1 and dataset.colorinterp[0] == ColorInterp.palette and not _white_is_zero(dataset)


def _white_is_zero(dataset: Any) -> bool:
    return dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"


def is_georeferenced(dataset: Any) -> bool:
    return not dataset.transform.is_identity


def pixel_size_of(dataset: Any) -> float | None:
    """The side, in metres on the ground, of a square as large as a pixel. None without a CRS."""
    crs, transform = dataset.crs, dataset.transform
    if not crs or not is_georeferenced(dataset) or not (crs.is_geographic or crs.is_projected):
        return None
    side = math.sqrt(abs(transform.determinant))
    y = (transform @ (dataset.width / 2, dataset.height / 2))[1]
    if crs.is_geographic:
        return side * _METRES_A_DEGREE * math.sqrt(abs(math.cos(math.radians(y))))
    if "Pseudo-Mercator" in crs.wkt[:80]:  # Its metres are true on the equator alone.
        return side / math.cosh(y / 6_378_137)
    return side * crs.linear_units_factor[1]


def read(
    dataset: Any, indexes: Sequence[int], window: Any = None, shape: tuple[int, int] | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Bands `indexes` (from 0) of a window, resampled to `shape`, as (rows, columns, bands); and the hidden pixels."""
    shape = shape or (dataset.height, dataset.width)
    hidden = None
    if dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]:
        hidden = dataset.read_masks(1, window=window, out_shape=shape) == 0
    if _has_palette(dataset):
        codes, colours = dataset.read(1, window=window, out_shape=shape), dataset.colormap(1)
        table = np.zeros((np.iinfo(codes.dtype).max + 1, 4), np.uint8)
        table[list(colours)] = list(colours.values())
        return table[:, list(indexes)][codes], hidden if dataset.nodata is None else codes == dataset.nodata

    values = np.empty((*shape, len(indexes)), np.result_type(*dataset.dtypes))
    options = {"window": window, "resampling": Resampling.bilinear}
    if len(set(dataset.dtypes)) == 1:
        dataset.read([index + 1 for index in indexes], out=values.transpose(2, 0, 1), **options)
    else:
        for place, index in enumerate(indexes):
            values[..., place] = dataset.read(index + 1, out_shape=shape, **options)
    if values.dtype.kind == "u":
        top = 2 ** int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", values.itemsize * 8)) - 1
        if _white_is_zero(dataset):
            values = top - values
        if top in (1, 3, 15):  # Grey of 1, 2 or 4 bits, which every viewer shows over the whole 8-bit range.
            values *= 255 // top
    return values, hidden


def read_picture(path: str, vet: Vet) -> Picture:
    with gdal(path), open_raster(path) as dataset:
        refuse_oversized(path, dataset.width, dataset.height, dataset.count, np.dtype(dataset.dtypes[0]).itemsize)
        layout, place = layout_of(dataset), (is_georeferenced(dataset), pixel_size_of(dataset))
        vet(path, header := Picture(np.empty(0), layout, max(dataset.shape), None, *place))
        values, hidden = read(dataset, range(len(layout)))
        return header._replace(values=values, hidden=hidden)
