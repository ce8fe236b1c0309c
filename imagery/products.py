"""A product: one source, opened with the decoder that its content calls for, as named bands with their meaning."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np

from ..core.errors import ImageError
from .arrays import read_npy
from .band_names import is_reflected
from .formats import NOT_IN_GDAL, PHOTOS, Format
from .meanings import described, named
from .photos import decode_photo
from .raster import REFLECTANCE, Calibration, Hints, Layout, Origin, Raster, Region
from .sensors import sensor_of_file
from .sources import ArraySource, EncodedSource, Head, Source

_SIDECAR_TAGS = (b"<NoData", b"<Scale", b"<Offset", b"<Description", b"<GeoTransform", b"<GCPList")
_PNG_DEPTH = slice(24, 25)
_MOST_REFLECTANCE = 2


class Product:
    """For a tile, an array or a scene in one file. Its `raster` is open inside a `with` block."""

    __slots__ = ("_opening", "band_names", "name", "raster", "sensor")

    def __init__(self, source: Source, hints: Hints, band_names: tuple[str, ...] | None = None) -> None:
        self.name, self.band_names, self.sensor = source.name, band_names, sensor_of_file(source.file_name)
        self._opening = open_raster(source, hints)

    def __enter__(self) -> Self:
        self.raster: Raster = self._opening.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._opening.__exit__(*error)

    @property
    def layout(self) -> Layout:
        return described(named(self.name, self.raster.layout, self.band_names), self.sensor)


def open_raster(source: Source, hints: Hints) -> AbstractContextManager[Raster]:
    if isinstance(source, ArraySource):
        return nullcontext(source.raster())
    head = source.head()
    if not head.data:
        raise ImageError(f"{source.name} is empty. Copy it again.")
    kind = source.format(head)
    if kind in PHOTOS and not _needs_gdal(source, head, hints):
        return nullcontext(decode_photo(source.name, source.read(head), kind, hints.least_side))
    if kind is Format.NUMPY:
        return nullcontext(read_npy(source, hints))
    if kind is Format.TIFF and not hints.in_regions:
        from .tiff_tiles import read_tiff_tile

        if tile := read_tiff_tile(source, head):
            return nullcontext(tile)
    from .gdal import open_gdal

    return open_gdal(source, kind)


def _needs_gdal(source: EncodedSource, head: Head, hints: Hints) -> bool:
    """Pillow reads no regions, drops 16-bit colour to 8 bits, and knows no sidecar."""
    if head.format in NOT_IN_GDAL:
        return False
    if hints.in_regions or (head.format is Format.PNG and head.data[_PNG_DEPTH] == b"\x10"):
        return True
    # QGIS leaves a sidecar of mere statistics beside whatever it opens.
    sidecar = source.find_sidecar(".aux.xml") if head.has_sidecar else None
    return sidecar is not None and any(map(sidecar.read().__contains__, _SIDECAR_TAGS))


def with_float_reflectance(layout: Layout, raster: Raster, index: int) -> Layout:
    """Exports hold a sensor's bands as floats in two ways: as they were stored, or as reflectance from 0 to 1.

    Those lie thousands of times apart, so a look at the band at `index` of `raster` tells which.
    """
    unstated = [
        place
        for place, band in enumerate(layout.bands)
        if is_reflected(band.wavelength) and not band.is_scaled
        if not band.calibration or band.calibration.origin in (Origin.ASSUMED, Origin.SPECIFICATION)
    ]
    if not (unstated and layout.title and layout.dtype.startswith("float")):
        return layout
    values = np.abs(sample_rows(raster, index))
    values = values[(values > 0) & (values != 9999) & (values < 1e30)]
    if not values.size or np.median(values) > _MOST_REFLECTANCE:
        return layout
    as_it_is = Calibration(1, 0, REFLECTANCE, Origin.ASSUMED)
    bands = (band._replace(calibration=as_it_is) if at in unstated else band for at, band in enumerate(layout.bands))
    return layout._replace(bands=tuple(bands))


def sample_rows(raster: Raster, index: int) -> np.ndarray:
    """A few rows from across one band."""
    height, width = raster.grid[:2]
    rows = range(height // 16, height, -(-height // 8))
    return np.concatenate([raster.read([index], Region(range(row, row + 1), range(width))).values for row in rows])
