"""Training tiles, cut from a scene where polygons or points label it."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import shapely
from rasterio import Affine
from rasterio.enums import ColorInterp
from rasterio.io import MemoryFile

from ..core.console import first_few, log, progress
from ..core.errors import MafError
from ..core.files import naming
from ..imagery.deliveries import group_scenes
from ..imagery.find import find_images
from ..imagery.gdal import writing
from ..imagery.options import ImageryOptions
from ..imagery.raster import ArrayRaster
from ..imagery.scene import Scene, open_scene
from ..imagery.shapes import read_shapes
from ..imagery.sources import FileSource
from ..imagery.values import read_bands
from .examples import Example, label_text
from .options import ShapeOptions

_LABEL_FIELDS = ("label", "class", "classname", "class_name", "category")
_LEAST_INSIDE = 0.9
_MOST_TILES_A_SHAPE = 500


class _Feature(NamedTuple):
    """`number` counts from 1 in its `file`. `label` is empty where it has none."""

    file: Path
    number: int
    shape: Any
    label: str


def open_labelled_scene(data: Path, imagery: ImageryOptions) -> Scene:
    scenes = group_scenes(find_images([data]))
    if len(scenes) != 1:
        raise MafError(f"{data} holds {len(scenes)} scenes, and --labels takes one. Join them with gdalbuildvrt.")
    return open_scene(scenes[0].sources, imagery, None)


def cut_tiles(scene: Scene, options: ShapeOptions, size: int, folder: Path) -> list[Example]:
    """Write GeoTIFFs of every band into `folder`. The tiles of one shape share a group, and so a side of the split."""
    if min(scene.grid.width, scene.grid.height) < size:
        raise MafError(f"{scene.name} is smaller than a tile of {size} pixels. Lower --tile-size.")
    files = list(dict.fromkeys(options.labels))
    features = [feature for file in files for feature in _features(file, scene, options.label_field)]
    examples, unused = [], []
    with progress("Cutting tiles", len(features)) as advance:
        for group, feature in enumerate(features, 1):
            before = len(examples)
            for column, row in _corners(feature.shape, scene, size) if feature.label else ():
                path = folder / f"{group:05}-{row}-{column}.tif"
                if _write_tile(scene, path, range(row, row + size), range(column, column + size)):
                    examples.append(Example(str(path), feature.label, group=str(group)))
            unused += [feature] if len(examples) == before else []
            advance(1)
    if not examples:
        raise MafError(f"No shape of {first_few(files)} has a label and lies on data of {scene.name}.")
    for file in files:
        if numbers := [feature.number for feature in unused if feature.file == file]:
            log.warning(
                f"No tile from the features {first_few(numbers, 10)} of {file}: no label, off the scene, or on nodata."
            )
    return examples


def _features(file: Path, scene: Scene, field: str | None) -> Iterator[_Feature]:
    geometries, fields = read_shapes(FileSource(file), scene)
    named = [name for name in fields if name.lower() in ((field.lower(),) if field else _LABEL_FIELDS)]
    named = named or (list(fields) if field is None else [])
    if len(named) != 1:
        raise MafError(
            f"{file} has the fields {first_few(list(fields), 12) or '(none)'}. Name the class's with --label-field."
        )
    for number, (shape, value) in enumerate(zip(geometries, fields[named[0]].tolist(), strict=True), 1):
        if isinstance(value, float):  # A column of whole numbers comes as floats if one is empty.
            value = None if math.isnan(value) else f"{value:.15g}"
        yield _Feature(file, number, shape, "" if value is None else label_text(str(value), file))


def _corners(shape: Any, scene: Scene, size: int) -> list[tuple[int, int]]:
    """The (column, row) of each tile: a grid of them inside a polygon, or one around a point or a small polygon."""
    width, height, corners = scene.grid.width, scene.grid.height, []
    for part in shapely.get_parts(shapely.intersection(shape, shapely.box(0, 0, width, height))):
        if part.is_empty:
            continue
        left, top, right, bottom = (round(bound) for bound in part.bounds)
        step = max(size, math.isqrt(int(part.area / _MOST_TILES_A_SHAPE)))
        inside = tiles_inside(part, _centred(left, right, size, step), _centred(top, bottom, size, step), size)
        corners += sorted(inside, key=lambda corner: corner[::-1])
        if not inside:
            centre = part.centroid if part.contains(part.centroid) else part.representative_point()
            column, row = round(centre.x - size / 2), round(centre.y - size / 2)
            corners.append((min(max(column, 0), width - size), min(max(row, 0), height - size)))
    return list(dict.fromkeys(corners))


def _centred(low: int, high: int, size: int, step: int) -> range:
    """Where tiles begin along one axis, with what is left over shared between both ends."""
    return range(low + (high - low - size) % step // 2, high - size + 1, step)


def tiles_inside(shape: Any, lefts: range, tops: range, size: int) -> list[tuple[int, int]]:
    """The corners of the tiles of a grid that lie at least 90% in `shape`.

    The grid is halved and the shape clipped in turn, so that no tile is compared with the far parts of a long outline.
    """
    if not lefts or not tops:
        return []
    clipped = shapely.intersection(shape, shapely.box(lefts[0], tops[0], lefts[-1] + size, tops[-1] + size))
    if clipped.area < _LEAST_INSIDE * size**2:
        return []
    if len(lefts) == len(tops) == 1:
        return [(lefts[0], tops[0])]
    if len(lefts) > len(tops):
        halves = [(lefts[: len(lefts) // 2], tops), (lefts[len(lefts) // 2 :], tops)]
    else:
        halves = [(lefts, tops[: len(tops) // 2]), (lefts, tops[len(tops) // 2 :])]
    return [corner for half in halves for corner in tiles_inside(clipped, *half, size)]


def _write_tile(scene: Scene, path: Path, rows: range, columns: range) -> bool:
    """False for a tile that is mostly nodata."""
    selection, layout = scene.selection, scene.selection.layout
    stored = scene.read_every_band(rows, columns)
    if read_bands(ArrayRaster(stored, layout, scene.grid), selection).mostly_missing:
        return False
    place = {"crs": scene.grid.crs, "transform": scene.transform @ Affine.translation(columns.start, rows.start)}
    shape = {"width": len(columns), "height": len(rows), "count": len(layout.bands), "dtype": layout.dtype}
    nodata = layout.bands[selection.indexes[0]].nodata
    tags = [(band.colour or "undefined").replace("grey", "gray") for band in layout.bands]
    with writing(path), MemoryFile() as file:  # GDAL would not report a full disk when it closes a file.
        with file.open(driver="GTiff", nodata=nodata, photometric="minisblack", **shape, **place) as tile:
            tile.colorinterp = [ColorInterp["alpha" if at == layout.alpha else tag] for at, tag in enumerate(tags)]
            tile.descriptions = [band.name for band in layout.bands]
            tile.scales, tile.offsets = [band.scale for band in layout.bands], [band.offset for band in layout.bands]
            tile.write(stored.values.transpose(2, 0, 1))
            if stored.hidden is not None and stored.hidden.any() and selection.alpha is None:
                tile.write_mask(~stored.hidden[..., 0])
        with naming(path):
            path.write_bytes(file.read())
    return True
