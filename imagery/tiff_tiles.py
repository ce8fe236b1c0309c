"""Small TIFF files that repeat one another's tags, as the tiles of a data set do.

GDAL takes longer to interpret a tile's tags than a small model takes to classify it. So it interprets the first tile
of each kind, and of the others only the place and the pixels are read. Whatever is unusual is left to it.
"""

import struct
from typing import Any, NamedTuple

import numpy as np
from affine import Affine

from .formats import Format, world_file_names
from .gdal import open_gdal, read_values
from .raster import ArrayRaster, Grid, Layout, Stored
from .sources import BytesSource, EncodedSource, FileSource, Head

_MOST_BYTES, _MOST_VALUES, _MOST_KINDS = 4 << 20, 1 << 22, 1024
_BITS, _COMPRESSION, _PHOTOMETRIC, _ORIENTATION, _PLANAR, _SUB_IMAGES = 258, 259, 262, 274, 284, 330
_STRIP_STARTS, _STRIP_SIZES, _TILE_STARTS, _TILE_SIZES = 273, 279, 324, 325
_PIXEL_SCALE, _TIE_POINT, _MATRIX, _GEO_KEYS = 33550, 33922, 34264, 34735
_DATE = 306
_OWN_TO_EACH_FILE = {_STRIP_STARTS, _STRIP_SIZES, _TILE_STARTS, _TILE_SIZES, _PIXEL_SCALE, _TIE_POINT, _DATE}
_FIELD_TYPES = {1: "u1", 2: "u1", 3: "<u2", 4: "<u4", 5: "<u8", 7: "u1", 12: "<f8"}
_FIELD_BYTES = {kind: np.dtype(name).itemsize for kind, name in _FIELD_TYPES.items()}
_Tags = dict[int, tuple[int, bytes]]  # Each one's field type and content.


class _Kind(NamedTuple):
    """What GDAL made of the first tile. `corner` is where the tie point lies in its pixel."""

    layout: Layout
    grid: Grid
    is_raw: bool
    corner: float = 0


_kinds: dict[tuple[Any, ...], _Kind | None] = {}


def read_tiff_tile(source: EncodedSource, head: Head) -> ArrayRaster | None:
    """None for a file that needs all of GDAL. So does one that is cut short, for which GDAL has the error."""
    if not isinstance(source, FileSource | BytesSource) or head.has_sidecar:
        return None
    content = source.read_range(0, _MOST_BYTES)
    tags = _tags_of(content) if len(content) < _MOST_BYTES else None
    if tags is None or _has_other_files(source, tags):
        return None
    key = tuple(code if code in _OWN_TO_EACH_FILE else (code, tag) for code, tag in tags.items())
    if (kind := _kinds.get(key)) is not None:
        return _read(source, content, tags, kind)
    if key in _kinds:
        return None
    if len(_kinds) >= _MOST_KINDS:
        _kinds.clear()
    _kinds[key], raster = _learn(source, content, tags)
    return raster


def _tags_of(content: bytes) -> _Tags | None:
    """Of a little-endian TIFF that holds one upright image."""
    tags: _Tags = {}
    try:
        signature, start = struct.unpack_from("<4sI", content)
        stop = start + 2 + 12 * struct.unpack_from("<H", content, start)[0]
        if signature != b"II*\0" or content[stop : stop + 4] != bytes(4):
            return None
        for code, kind, count, value in struct.iter_unpack("<HHI4s", content[start + 2 : stop]):
            size, place = count * _FIELD_BYTES[kind], int.from_bytes(value, "little")
            tags[code] = kind, value[:size] if size <= 4 else content[place : place + size]
            if len(tags[code][1]) != size:
                return None
    except (struct.error, KeyError):
        return None
    is_turned = _ORIENTATION in tags and _numbers(tags, _ORIENTATION) != [1]
    return None if is_turned or _SUB_IMAGES in tags or _MATRIX in tags else tags


def _numbers(tags: _Tags, code: int) -> list[Any]:
    kind, content = tags.get(code, (1, b""))
    return np.frombuffer(content, _FIELD_TYPES[kind]).tolist()


def _has_other_files(source: EncodedSource, tags: _Tags) -> bool:
    """A mask, or the place that the tags lack."""
    names = [f"{source.file_name}.msk"]
    if _TIE_POINT not in tags:
        names += world_file_names(source.file_name)
    return (_TIE_POINT in tags and _GEO_KEYS not in tags) or any(map(source.beside, names))


def _learn(source: EncodedSource, content: bytes, tags: _Tags) -> tuple[_Kind | None, ArrayRaster | None]:
    """The short way is taken for a kind only if it gives just what GDAL gives for this tile."""
    with open_gdal(source, Format.TIFF) as raster:
        layout, grid = raster.layout, raster.grid
        if grid.height * grid.width * len(layout.bands) > _MOST_VALUES:
            return None, None
        expected = ArrayRaster(raster.read(range(len(layout.bands))), layout, grid)
    has_whole_bytes = set(_numbers(tags, _BITS)) == {8 * np.dtype(layout.dtype).itemsize}
    if not has_whole_bytes or _numbers(tags, _PHOTOMETRIC) not in ([1], [2]) or expected.stored.hidden is not None:
        return None, expected
    is_raw = _numbers(tags, _COMPRESSION) == [1] and _STRIP_STARTS in tags
    for kind in (_Kind(layout, grid, is_raw), _Kind(layout, grid, is_raw, corner=0.5)):
        got = _read(source, content, tags, kind)
        if got and got.grid == grid and np.array_equal(got.stored.values, expected.stored.values, equal_nan=True):
            return kind, expected
    return None, expected


def _read(source: EncodedSource, content: bytes, tags: _Tags, kind: _Kind) -> ArrayRaster | None:
    grid = kind.grid._replace(transform=_transform(tags, kind.corner))
    if _TIE_POINT in tags and grid.transform is None:
        return None
    values = _raw_values(content, tags, kind) if kind.is_raw else read_values(source)
    return None if values is None else ArrayRaster(Stored(values), kind.layout, grid)


def _transform(tags: _Tags, corner: float) -> Affine | None:
    scale, point = _numbers(tags, _PIXEL_SCALE), _numbers(tags, _TIE_POINT)
    if len(scale) < 2 or len(point) != 6 or not (scale[0] > 0 and scale[1] > 0):
        return None
    (across, down), (column, row, _, x, y, _) = scale[:2], point
    return Affine(across, 0, x - (column + corner) * across, 0, -down, y + (row + corner) * down)


def _raw_values(content: bytes, tags: _Tags, kind: _Kind) -> np.ndarray | None:
    view, (rows, columns), bands = memoryview(content), kind.grid[:2], len(kind.layout.bands)
    strips = zip(_numbers(tags, _STRIP_STARTS), _numbers(tags, _STRIP_SIZES), strict=False)
    pixels, dtype = bytearray().join(view[start : start + size] for start, size in strips), np.dtype(kind.layout.dtype)
    if len(pixels) != rows * columns * bands * dtype.itemsize:
        return None
    values = np.frombuffer(pixels, dtype)
    if _numbers(tags, _PLANAR) == [2]:
        return values.reshape(bands, rows, columns).transpose(1, 2, 0)
    return values.reshape(rows, columns, bands)
