"""A product: one image or scene, in one source or one source a band, as named bands with their meaning.

The user's `--band-names` outrank a file's own band names, and a name that tells a colour outranks its colour tags.
"""

import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..core.errors import ImageError, MismatchError
from .arrays import read_npy
from .formats import NOT_IN_GDAL, PHOTOS, Format
from .photos import decode_photo
from .raster import RGB, BandInfo, Grid, Hints, Layout, Raster, Region, Stored
from .sensors import Sensor, band_key, sensor_like, sensor_of_file
from .sources import ArraySource, EncodedSource, Head, Source

BAND_FILE = re.compile(
    r"(?P<product>.*?)(?:^|[_.-])(?:S[RT]_)?(?P<band>B(?:\d\d?|8A)|red|green|blue|nir)(?:_\d\dm)?", re.IGNORECASE
)
_COLOUR_WORDS = {colour: colour for colour in RGB} | {colour[0]: colour for colour in RGB}
_SIDECAR_TAGS = (b"<NoData", b"<Scale", b"<Offset", b"<Description", b"<GeoTransform")
_PNG_DEPTH = slice(24, 25)


class Product:
    """The one way in, for tiles, scenes and arrays. Its `raster` is open inside a `with` block."""

    __slots__ = ("_opening", "band_names", "name", "raster", "sensor")

    def __init__(self, sources: Sequence[Source], hints: Hints, band_names: tuple[str, ...] | None = None) -> None:
        self.name, self.band_names = product_name(sources), band_names
        self.sensor = sensor_of_file(os.path.basename(sources[0].name))
        self._opening = open_raster(sources[0], hints) if len(sources) == 1 else nullcontext(_BandFiles(sources, hints))

    def __enter__(self) -> Self:
        self.raster: Raster = self._opening.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._opening.__exit__(*error)

    @property
    def layout(self) -> Layout:
        layout = self.raster.layout
        if self.band_names:
            count, named = len(layout.bands), len(self.band_names)
            leaves_out_alpha = named == count - 1 == layout.alpha
            if named != count and not leaves_out_alpha:
                raise MismatchError(f"{self.name} has {count} bands, and --band-names gives {named}.")
        return _described(layout, self.sensor, self.band_names)

    def grid(self, indexes: Sequence[int] = ()) -> Grid:
        """That of the finest of these bands, where they differ."""
        return self.raster.finest_grid(indexes) if isinstance(self.raster, _BandFiles) else self.raster.grid


def product_name(sources: Sequence[Source]) -> str:
    return sources[0].name if len(sources) == 1 else f"{sources[0].name} and its {len(sources) - 1} other bands"


def open_raster(source: Source, hints: Hints) -> AbstractContextManager[Raster]:
    """With the decoder that the content calls for, whatever the name."""
    if isinstance(source, ArraySource):
        return nullcontext(source.raster())
    head = source.head()
    if not head.data:
        raise ImageError(f"{source.name} is empty. Copy it again.")
    if head.format in PHOTOS and not _needs_gdal(source, head, hints):
        return nullcontext(decode_photo(source.name, source.read(head), head.format, hints.least_side))
    if head.format is Format.NUMPY:
        return nullcontext(read_npy(source, hints))
    from .gdal import open_gdal

    return open_gdal(source, head.format)


def _needs_gdal(source: EncodedSource, head: Head, hints: Hints) -> bool:
    """Pillow reads no regions, drops 16-bit colour to 8 bits, and knows no sidecar."""
    if head.format in NOT_IN_GDAL:
        return False
    if hints.in_regions or (head.format is Format.PNG and head.data[_PNG_DEPTH] == b"\x10"):
        return True
    # QGIS leaves a sidecar of mere statistics beside whatever it opens.
    return head.has_sidecar and any(tag in source.sidecar() for tag in _SIDECAR_TAGS)


@lru_cache(maxsize=256)
def _described(layout: Layout, sensor: Sensor | None, band_names: tuple[str, ...] | None) -> Layout:
    """A file's layout, with the user's names, and with all that the names and the sensor tell."""
    bands = layout.bands
    if band_names:
        bands = [band._replace(name=name) for band, name in zip_longest(bands, band_names)]
    keys = [band_key(band.name or "") for band in bands]
    numbering = sensor or sensor_like([band.name for band in bands if band.name])
    meanings = _COLOUR_WORDS | (numbering.colours if numbering else {})
    if any(key in meanings for key in keys):  # GDAL tags the first three bands of any 8-bit file as red, green, blue.
        bands = [band._replace(colour=meanings.get(key)) for band, key in zip(bands, keys, strict=True)]
    if sensor:
        bands = [_of_sensor(band, sensor) for band in bands]
    return layout._replace(bands=tuple(bands))


def _of_sensor(band: BandInfo, sensor: Sensor) -> BandInfo:
    wavelength = band.wavelength or sensor.wavelengths.get(band_key(band.name or ""))
    return band._replace(wavelength=wavelength, nodata=sensor.nodata if band.nodata is None else band.nodata)


class _BandFiles:
    """Files of one band each, over the same ground. Each is opened only while it is needed."""

    def __init__(self, sources: Sequence[Source], hints: Hints) -> None:
        self._sources, self._hints = sources, hints
        self._known_headers: list[tuple[Layout, Grid]] = []

    @property
    def _headers(self) -> list[tuple[Layout, Grid]]:
        headers = self._known_headers
        for source in self._sources[len(headers) :]:
            with open_raster(source, self._hints) as raster:
                headers.append((raster.layout, raster.grid))
            if len(raster.layout.bands) > 1 or not _same_ground(headers[0][1], raster.grid):
                raise ImageError(
                    f"{source.name} is not one band over the same ground as {self._sources[0].name}. "
                    "Join them in a VRT."
                )
        return headers

    @property
    def layout(self) -> Layout:
        layouts = [layout for layout, _ in self._headers]
        named = (BAND_FILE.fullmatch(Path(source.name).stem) for source in self._sources)
        bands = tuple(
            layout.bands[0]._replace(name=name["band"] if name else None, colour=None)
            for layout, name in zip(layouts, named, strict=True)
        )
        return Layout(np.result_type(*(layout.dtype for layout in layouts)).name, bands)

    @property
    def grid(self) -> Grid:
        return self.finest_grid(())

    def finest_grid(self, indexes: Sequence[int]) -> Grid:
        grids = [grid for _, grid in self._headers]
        return max([grids[index] for index in indexes] or grids, key=lambda grid: grid.width)

    def read(self, indexes: Sequence[int], region: Region | None = None) -> Stored:
        from .gdal import stacked

        if region is None:
            grid = self.finest_grid(indexes)
            region = grid.region(range(grid.height), range(grid.width))
        bands = []
        for index in indexes:
            with open_raster(self._sources[index], self._hints) as raster:
                bands.append(raster.read([0], region))
        return stacked(bands)


def _same_ground(first: Grid, other: Grid) -> bool:
    """To within a pixel of the coarser."""
    if first.transform is None or other.transform is None:
        same_size = (first.height, first.width) == (other.height, other.width)
        return same_size and first.transform is other.transform
    corners = [~first.transform @ (other.transform @ corner) for corner in ((0, 0), (other.width, other.height))]
    slack = max(1, first.width / other.width)
    return other.crs == first.crs and np.allclose(corners, [(0, 0), (first.width, first.height)], 0, slack)
