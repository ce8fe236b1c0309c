"""Whatever a Python caller gives as images, as sources: paths, bytes, and the images of NumPy, Pillow, torch or xarray.

None of the last three is imported here: an object can be theirs only if its caller has imported them.
"""

import io
import numbers
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..core.errors import UsageError
from .arrays import bare_layout, check_numbers, from_array, with_layout
from .find import find_images
from .photos import from_pillow
from .raster import ArrayRaster, Hints
from .sources import ArraySource, BytesSource, FileSource, Source

_NAME = "The array"
_ROWS, _COLUMNS = ("y", "lat", "latitude", "row", "rows", "height"), ("x", "lon", "longitude", "col", "column", "width")
_BANDS = ("band", "bands", "channel", "channels", "variable", "wavelength")
_loading = threading.Lock()  # Pillow reads a file at first use, and one image may stand in a list twice.


def sources_of(given: object, hints: Hints, alone: bool = True) -> Iterator[Source]:
    """One source for each image. `alone` is false inside a list, where three axes are always one image."""
    if isinstance(given, np.ndarray) and given.dtype.kind not in "OUS":
        yield from _arrays(given, hints, alone)
    elif isinstance(given, str | os.PathLike):
        yield from find_images([given]) if os.path.isdir(given) else [FileSource(given)]
    elif isinstance(given, bytes | bytearray | memoryview):
        yield BytesSource(bytes(given))
    elif _is(given, "PIL.Image", "Image"):
        yield ArraySource(partial(_pillow_image, given), "The image")
    elif _is(given, "torch", "Tensor"):
        yield from _arrays(_tensor_values(given), hints, alone, bands_first=True)
    elif _is(given, "xarray", "DataArray") or _is(given, "xarray", "Dataset"):
        yield from _labelled_arrays(given, hints, alone)
    elif isinstance(given, io.TextIOBase):
        raise UsageError('A file that is open as text is not an image. Open it with "rb", or give its path.')
    elif callable(read := getattr(given, "read", None)) and isinstance(content := read(), bytes):
        yield BytesSource(content)
    elif _is_nested_numbers(given) or (hasattr(given, "__array__") and getattr(given, "ndim", 2) > 1):
        yield from _arrays(np.asarray(given), hints, alone)
    elif isinstance(given, Iterable) and not isinstance(given, Mapping):
        for item in given:
            yield from sources_of(item, hints, alone=False)
    else:
        raise UsageError(
            f"The type {type(given).__name__} is not an image. Give paths, bytes, arrays or Pillow images."
        )


def _is(given: object, module: str, name: str) -> bool:
    return isinstance(given, getattr(sys.modules.get(module), name, ()))


def _is_nested_numbers(given: object) -> bool:
    while isinstance(given, list | tuple) and given:
        given = given[0]
        if isinstance(given, numbers.Number):
            return True
    return False


def _arrays(array: np.ndarray, hints: Hints, alone: bool, bands_first: bool = False) -> Iterator[Source]:
    is_grey_stack = alone and array.ndim == 3 and hints.band_counts[:1] == (1,)
    is_grey_stack = is_grey_stack and array.shape[2] > 4 and hints.band_counts[-1] not in array.shape[::2]
    for image in array if array.ndim == 4 or is_grey_stack else [array]:
        yield ArraySource(partial(from_array, _NAME, image, hints, bands_first))


def _pillow_image(image: Any) -> ArrayRaster:
    with _loading:
        return from_pillow("The image", image)


def _tensor_values(tensor: Any) -> np.ndarray:
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy(force=True)


def _labelled_arrays(array: Any, hints: Hints, alone: bool) -> Iterator[Source]:
    """Axes go by their names. Any axis besides rows, columns and bands, such as time, counts images."""
    if not hasattr(array, "dtype"):  # A Dataset: each variable that is an image is a band.
        array = array[[name for name in array.data_vars if array[name].ndim > 1]].to_dataarray("band")
    rows, columns, bands = (_axis(array, names) for names in (_ROWS, _COLUMNS, _BANDS))
    if rows is None or columns is None:
        yield from _arrays(array.values, hints, alone)
        return
    if bands is None:
        others = [name for name in array.dims if name not in (rows, columns) and array.sizes[name] in hints.band_counts]
        bands = others[-1] if others else "band"
        array = array if others else array.expand_dims(bands)
    array = array.transpose(..., rows, columns, bands)
    for place in np.ndindex(array.shape[:-3]):
        yield ArraySource(partial(_labelled_image, array[place], bands, hints))


def _axis(array: Any, names: tuple[str, ...]) -> Any:
    return next((axis for axis in array.dims if str(axis).lower() in names), None)


def _labelled_image(image: Any, band_axis: str, hints: Hints) -> ArrayRaster:
    """With the names, nodata and scale that rioxarray and its kin carry over from a file."""
    values, tags = image.values, image.attrs
    check_numbers(_NAME, values)
    count = values.shape[2]
    names = image[band_axis].values.tolist()
    if not all(isinstance(name, str) for name in names):
        described = np.atleast_1d(tags.get("long_name", ())).tolist()
        numbered = band_axis in image.coords and all(isinstance(n, int) and 1 <= n <= len(described) for n in names)
        names = [described[number - 1] for number in names] if numbered else [None] * count
    nodata = tags.get("_FillValue", tags.get("nodata"))
    nodata = None if nodata is None or np.isnan(nodata) else float(nodata)
    scale, offset = float(tags.get("scale_factor", 1)), float(tags.get("add_offset", 0))
    layout = bare_layout(values, hints)
    bands = tuple(
        band._replace(name=name, nodata=nodata, scale=scale, offset=offset)
        for band, name in zip(layout.bands, names, strict=True)
    )
    return with_layout(_NAME, values, layout._replace(bands=bands), hints)
