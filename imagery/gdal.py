"""Files that GDAL reads: GeoTIFF, JPEG 2000, VRT, 16-bit PNG, and any picture that is read in regions."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from ..core.errors import ImageError, MafError, first_line
from ..core.files import PathLike
from .formats import NOT_IN_GDAL, Format
from .offline import GDAL_OFFLINE
from .photos import orientation_of, upright
from .raster import METRES_A_DEGREE, BandInfo, Grid, Layout, Region, Stored, photo_layout, refuse_oversized
from .sources import EncodedSource, unknown_format

_SETTINGS: Mapping[str, Any] = GDAL_OFFLINE | {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # Look for sidecars by name: listing a folder of tiles for each is slow.
    "GTIFF_DIRECT_IO": "NO",  # It is faster, but reads a file that is cut short with no error.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # Or half a JPEG reads as half grey.
}
_ERRORS = (RasterioError, CPLE_BaseError, UnicodeError)
_COLOURS = {"red": "red", "green": "green", "blue": "blue", "gray": "grey"}

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=r"maf\.")  # For our own calls alone.


@contextmanager
def open_gdal(source: EncodedSource, kind: Format | None = None) -> Iterator["GdalRaster"]:
    """Inside the block, GDAL has our settings, and its errors become ours."""
    kind = kind or source.head().format
    if kind is None or kind in NOT_IN_GDAL:
        raise unknown_format(source.name)
    try:
        with source.for_gdal() as path, rasterio.Env(**_SETTINGS), ExitStack() as opened:
            first = opened.enter_context(DatasetReader(path, driver=kind.value))
            if not first.count or first.dtypes[0].startswith("complex"):
                raise ImageError(f"{source.name} holds no bands of real numbers. Save its bands as a GeoTIFF.")
            pages = _pages(source.name, first, opened) if kind is Format.TIFF else [first]
            yield GdalRaster(source, kind, pages)
    except UnicodeEncodeError as error:
        raise ImageError(f"{source.name} has a path that is not UTF-8, which GDAL needs. Rename it.") from error
    except _ERRORS as error:
        raise ImageError(f"{source.name} is damaged: {first_line(error.__cause__ or error)}. Copy it again.") from error


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """For a block in which GDAL writes `path`, or its scratch. GDAL does not pass on why a write failed."""
    try:
        with rasterio.Env(GDAL_CACHEMAX=64 << 20), warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            yield
    except (*_ERRORS, SystemError) as error:
        cause = first_line(error.__cause__ or error)
        raise MafError(f"{path} cannot be written: {cause}. The disk may be full: free some space.") from error


def _pages(name: str, first: Any, opened: ExitStack) -> list[Any]:
    """The pages of a TIFF that hold its bands. A smaller page is a preview of them."""
    others = [path for key, path in first.tags(ns="SUBDATASETS").items() if key.endswith("_NAME")][1:]
    refuse_oversized(name, 1, 1, 1 + len(others))
    pages = [first]
    for path in others:
        page = opened.enter_context(DatasetReader(path, driver="GTiff"))
        if page.shape == first.shape:
            pages.append(page)
        elif page.height * page.width >= first.height * first.width:
            raise ImageError(f"{name} has {1 + len(others)} pages of different sizes. Save the one to use by itself.")
    return pages


class GdalRaster:
    """The bands of all `pages`, in order. `dataset` is rasterio's own for the first."""

    def __init__(self, source: EncodedSource, kind: Format, pages: list[Any]) -> None:
        self._source, self._kind, self._pages = source, kind, pages
        self._layouts = [_layout_of(page) for page in pages]
        self.dataset, self.layout, self.grid = pages[0], _joined(self._layouts), _grid_of(pages[0], kind)

    def read(self, indexes: Sequence[int], region: Region | None = None) -> Stored:
        if region is None:
            itemsize = np.dtype(self.layout.dtype).itemsize
            refuse_oversized(self._source.name, self.grid.width, self.grid.height, len(self.layout.bands), itemsize)
        stored = _read_page(self.dataset, indexes, region) if len(self._pages) == 1 else self._stack(indexes, region)
        if region is None and self._is_photo(stored):  # GDAL leaves it on its side, and a map lies as GDAL has it.
            with self._source.open() as file:
                return Stored(upright(stored.values, orientation_of(file, self._kind)))
        return stored

    def _is_photo(self, stored: Stored) -> bool:
        plain = self.grid.transform is None and stored.hidden is None and len(self.layout.bands) <= 4
        return plain and self._kind in (Format.TIFF, Format.JPEG)

    def _stack(self, indexes: Sequence[int], region: Region | None) -> Stored:
        places = [(page, band) for page, layout in enumerate(self._layouts) for band in range(len(layout.bands))]
        wanted = (places[index] for index in indexes)
        return stacked([_read_page(self._pages[page], [band], region) for page, band in wanted])


def stacked(bands: Sequence[Stored]) -> Stored:
    """Single bands as one image, in which a pixel is hidden if any of them hides it."""
    masks = [band.hidden for band in bands if band.hidden is not None]
    return Stored(np.concatenate([band.values for band in bands], axis=2), np.any(masks, axis=0) if masks else None)


def _grid_of(dataset: Any, kind: Format) -> Grid:
    grid = Grid(dataset.height, dataset.width, crs=dataset.crs.wkt if dataset.crs else None)
    if kind is not Format.VRT:  # Its blocks are not those of the files behind it.
        grid = grid._replace(block=dataset.block_shapes[0])
    if dataset.transform.is_identity:
        return grid
    return grid._replace(transform=dataset.transform, pixel_size=_pixel_size(dataset))


def _joined(pages: list[Layout]) -> Layout:
    """The colours of a page say nothing of its place among the others."""
    if len(pages) == 1:
        return pages[0]
    bands = tuple(band._replace(colour=None) for page in pages for band in page.bands)
    return Layout(np.result_type(*(page.dtype for page in pages)).name, bands)


def _layout_of(dataset: Any) -> Layout:
    """A palette counts as the three bands that it stands for."""
    if _has_palette(dataset):
        return photo_layout(3)
    tags = [colour.name for colour in dataset.colorinterp]
    alpha = tags.index("alpha") if "alpha" in tags else None
    if len(tags) > (1 if alpha is None else 2):  # GDAL calls the first of any unknown bands grey.
        tags = ["undefined" if tag == "gray" else tag for tag in tags]
    described = zip(dataset.descriptions, tags, dataset.nodatavals, dataset.scales, dataset.offsets, strict=True)
    bands = tuple(
        BandInfo((name or "").strip() or None, _COLOURS.get(tag), None, _finite(nodata), scale, offset)
        for name, tag, nodata, scale, offset in described
    )
    return Layout(np.result_type(*dataset.dtypes).name, bands, alpha)


def _finite(nodata: float | None) -> float | None:
    return None if nodata is None or math.isnan(nodata) else nodata


def _has_palette(dataset: Any) -> bool:
    return dataset.count == 1 and dataset.colorinterp[0] == ColorInterp.palette and not _white_is_zero(dataset)


def _white_is_zero(dataset: Any) -> bool:
    return dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"


def _pixel_size(dataset: Any) -> float | None:
    """The side, in metres on the ground, of a square as large as a pixel. None without a CRS."""
    crs, transform = dataset.crs, dataset.transform
    if not crs or not (crs.is_geographic or crs.is_projected):
        return None
    side = math.sqrt(abs(transform.determinant))
    _, y = transform @ (dataset.width / 2, dataset.height / 2)
    if crs.is_geographic:
        return side * METRES_A_DEGREE * math.sqrt(abs(math.cos(math.radians(y))))
    if "Pseudo-Mercator" in crs.wkt[:80]:  # Its metres are true on the equator alone.
        return side / math.cosh(y / 6_378_137)
    return side * crs.linear_units_factor[1]


def _read_page(dataset: Any, indexes: Sequence[int], region: Region | None) -> Stored:
    window, shape = None, dataset.shape
    if region is not None:
        x, y = dataset.width / region.width, dataset.height / region.height
        shape = len(region.rows), len(region.columns)
        window = Window(region.columns.start * x, region.rows.start * y, shape[1] * x, shape[0] * y)  # type: ignore[call-arg]
    hidden = None
    if dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]:
        hidden = dataset.read_masks(1, window=window, out_shape=shape)[..., None] == 0
    if _has_palette(dataset):
        codes = dataset.read(1, window=window, out_shape=shape)
        hidden = hidden if dataset.nodata is None else codes[..., None] == dataset.nodata
        return Stored(_palette(dataset)[:, list(indexes)][codes], hidden)

    values = np.empty((*shape, len(indexes)), np.result_type(*dataset.dtypes))
    options = {"window": window, "resampling": Resampling.bilinear}
    if len(set(dataset.dtypes)) == 1:
        dataset.read([index + 1 for index in indexes], out=values.transpose(2, 0, 1), **options)
    else:
        for place, index in enumerate(indexes):
            values[..., place] = dataset.read(index + 1, out_shape=shape, **options)
    return Stored(_as_shown(dataset, values) if values.dtype.kind == "u" else values, hidden)


def _palette(dataset: Any) -> np.ndarray:
    colours = dataset.colormap(1)
    table = np.zeros((np.iinfo(dataset.dtypes[0]).max + 1, 4), np.uint8)
    table[list(colours)] = list(colours.values())
    return table


def _as_shown(dataset: Any, values: np.ndarray) -> np.ndarray:
    """As every viewer shows them: white is high, and grey of 1, 2 or 4 bits spans the whole 8-bit range."""
    top = 2 ** int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", values.itemsize * 8)) - 1
    if _white_is_zero(dataset):
        values = top - values
    return values * (255 // top) if top in (1, 3, 15) else values
