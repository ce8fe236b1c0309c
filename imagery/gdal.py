"""Files that GDAL reads: GeoTIFF, JPEG 2000, VRT, ENVI, Imagine, 16-bit PNG, and a picture that is a scene."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.enums import Interleaving, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile
from rasterio.windows import Window

from ..core.errors import ImageError, MafError, first_line
from ..core.files import PathLike
from .formats import NOT_IN_GDAL, PHOTOS, Format
from .gdal_files import served_to_gdal
from .gdal_tags import grid_of, has_palette, joined_layouts, layout_of, white_is_zero
from .offline import GDAL_OFFLINE
from .photos import orientation_of, upright
from .ranged import merged
from .raster import Region, Stored, refuse_oversized
from .sources import BytesSource, EncodedSource, FileSource, unknown_format

if TYPE_CHECKING:
    from .ground import Ring

_SETTINGS: Mapping[str, Any] = GDAL_OFFLINE | {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # Look for sidecars by name: listing a folder of tiles for each is slow.
    "GTIFF_DIRECT_IO": "NO",  # It is faster, but reads a file that is cut short with no error.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # Or half a JPEG reads as half grey.
}
_ERRORS = (RasterioError, CPLE_BaseError, UnicodeError)

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=r"maf\.")  # For our own calls alone.


@contextmanager
def open_gdal(source: EncodedSource, kind: Format | None = None) -> Iterator["GdalRaster"]:
    """Inside the block, GDAL has our settings, and its errors become ours."""
    kind = kind or source.format()
    if kind is None or kind in NOT_IN_GDAL:
        raise unknown_format(source.name)
    with _naming(source), rasterio.Env(**_SETTINGS), _dataset(source, kind) as first, ExitStack() as opened:
        if not first.count or first.dtypes[0].startswith("complex"):
            raise ImageError(f"{source.name} holds no bands of real numbers. Save its bands as a GeoTIFF.")
        if kind is Format.ENVI:
            _check_length(source, first)
        pages = _pages(source.name, first, opened) if kind is Format.TIFF else [first]
        yield GdalRaster(source, kind, pages)


def read_values(source: EncodedSource) -> np.ndarray:
    """A whole TIFF as (rows, columns, bands), for a caller that knows what its tags say. No sidecar is looked for."""
    settings = {**_SETTINGS, "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_GEOREF_SOURCES": "NONE"}
    with _naming(source), rasterio.Env(**settings), _dataset(source, Format.TIFF) as dataset:
        values = np.empty((*dataset.shape, dataset.count), dataset.dtypes[0])
        dataset.read(out=values.transpose(2, 0, 1))
    return values


@contextmanager
def _naming(source: EncodedSource) -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError as error:
        raise ImageError(f"{source.name} has a path that is not UTF-8, which GDAL needs. Rename it.") from error
    except _ERRORS as error:
        raise ImageError(f"{source.name} is damaged: {first_line(error.__cause__ or error)}. Copy it again.") from error


@contextmanager
def _dataset(source: EncodedSource, kind: Format) -> Iterator[Any]:
    if isinstance(source, FileSource):
        with DatasetReader(source.for_gdal(), driver=kind.value) as dataset:
            yield dataset
    elif kind is Format.VRT:  # Whoever made it could read this machine's files through it.
        raise ImageError(f"{source.name} is a VRT, which refers to other files. Give its path on this machine instead.")
    elif isinstance(source, BytesSource):
        if kind is Format.IMAGINE and b"externalrasterdms" in source.content.lower():
            raise ImageError(f"{source.name} keeps its pixels in another file. Give its path on this machine instead.")
        with MemoryFile(source.content) as file, DatasetReader(file.name, driver=kind.value) as dataset:
            yield dataset
    else:
        with served_to_gdal(source, kind.value) as dataset:
            yield dataset


def _check_length(source: EncodedSource, dataset: Any) -> None:
    """GDAL reads what an ENVI file lacks as zeros."""
    needed = dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    if source.size < needed and dataset.tags(ns="ENVI").get("file_compression", "0") == "0":
        raise ImageError(f"{source.name} is cut short: its header needs {needed:,} bytes. Copy it again.")


def outline_of(source: EncodedSource) -> "Ring | None":
    """In longitude and latitude. None for a file that has no place on Earth, or cannot be read."""
    from .ground import outline

    with suppress(ImageError), open_gdal(source) as raster:
        return outline(raster.grid)


def small_cache() -> rasterio.Env:
    """For one pass over a large raster, which GDAL would otherwise keep."""
    return rasterio.Env(GDAL_CACHEMAX=64 << 20)


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """For a block in which GDAL writes `path`, or its scratch. GDAL does not pass on why a write failed."""
    try:
        with small_cache(), warnings.catch_warnings():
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
        self._layouts = [layout_of(page) for page in pages]
        self.dataset, self.layout, self.grid = pages[0], joined_layouts(self._layouts), grid_of(source, pages[0], kind)

    @property
    def is_sequential(self) -> bool:
        """Whether a region can only be had by decoding all that comes before it."""
        return self._kind in PHOTOS and self._kind is not Format.BMP

    def prefetch(self, indexes: Sequence[int], region: Region) -> object:
        """Begin to fetch, all at once, the very blocks of a remote TIFF that `read` will ask for one by one."""
        if not self._source.is_remote or self._kind is not Format.TIFF or len(self._pages) > 1:
            return None
        pairs = zip(region, self.grid.block, strict=True)
        rows, columns = (range(span.start // side, -(-span.stop // side)) for span, side in pairs)
        in_planes = self.dataset.count > 1 and self.dataset.interleaving is Interleaving.band
        ranges = []
        for band, row, column in product(set(indexes) if in_planes else [0], rows, columns):
            items = (f"BLOCK_{item}_{column}_{row}" for item in ("OFFSET", "SIZE"))
            start, size = (int(self.dataset.get_tag_item(item, "TIFF", band + 1) or 0) for item in items)
            ranges += [(start, start + size)] if size else []
        return self._source.prefetch(merged(ranges))

    def read_codes(self, indexes: Sequence[int], region: Region) -> np.ndarray:
        """As `read`, for a mask: the stored numbers, whatever palette or depth they have."""
        _held = self.prefetch(indexes, region)
        if len(self._pages) > 1:
            return self._stack(indexes, region).values
        return np.stack([self.dataset.read(index + 1, window=_window(region)) for index in indexes], axis=2)

    def read(self, indexes: Sequence[int], region: Region | None = None) -> Stored:
        if region is None:
            itemsize = np.dtype(self.layout.dtype).itemsize
            refuse_oversized(self._source.name, self.grid.width, self.grid.height, len(self.layout.bands), itemsize)
        with _naming(self._source):  # Several files may be open.
            has_pages = len(self._pages) > 1
            stored = self._stack(indexes, region) if has_pages else _read_page(self.dataset, indexes, region)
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


def _window(region: Region) -> Window:
    return Window.from_slices(*region.slices)


def _read_page(dataset: Any, indexes: Sequence[int], region: Region | None) -> Stored:
    window, shape = (None, dataset.shape) if region is None else (_window(region), region.shape)
    hidden = None
    if dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]:
        hidden = dataset.read_masks(1, window=window)[..., None] == 0
    if has_palette(dataset):
        codes = dataset.read(1, window=window)
        hidden = hidden if dataset.nodata is None else codes[..., None] == dataset.nodata
        return Stored(_palette(dataset)[:, list(indexes)][codes], hidden)

    values = np.empty((*shape, len(indexes)), np.result_type(*dataset.dtypes))
    if len(set(dataset.dtypes)) == 1:
        dataset.read([index + 1 for index in indexes], out=values.transpose(2, 0, 1), window=window)
    else:
        for place, index in enumerate(indexes):
            values[..., place] = dataset.read(index + 1, window=window)
    return Stored(_as_shown(dataset, values) if values.dtype.kind == "u" else values, hidden)


def _palette(dataset: Any) -> np.ndarray:
    colours = dataset.colormap(1)
    table = np.zeros((np.iinfo(dataset.dtypes[0]).max + 1, 4), np.uint8)
    table[list(colours)] = list(colours.values())
    return table


def _as_shown(dataset: Any, values: np.ndarray) -> np.ndarray:
    """As every viewer shows them: white is high, and grey of 1, 2 or 4 bits spans the whole 8-bit range."""
    top = 2 ** int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", values.itemsize * 8)) - 1
    if white_is_zero(dataset):
        values = top - values
    return values * (255 // top) if top in (1, 3, 15) else values
