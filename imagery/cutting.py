"""Training tiles, cut from a scene where polygons or points label it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from rasterio import Affine
from rasterio.enums import ColorInterp

from ..core.console import log, progress, some
from ..core.errors import MafError
from ..core.reading import Reading
from . import raster
from .labels import Example, label_text
from .pixels import clean, mostly_missing
from .scene import Scene, find_scenes, open_scene
from .shapes import read_shapes

_LABEL_FIELDS = ("label", "class", "classname", "class_name", "category")
_LEAST_INSIDE = 0.9
_MOST_TILES_A_SHAPE = 500


def cut_tiles(data: Path, labels: Path, field: str | None, size: int, reading: Reading, folder: Path) -> list[Example]:
    """Write GeoTIFFs of every band into `folder`. The tiles of one shape share a group, and so a side of the split."""
    scenes = find_scenes([data])
    if len(scenes) != 1:
        raise MafError(f"{data} holds {len(scenes)} scenes, and --labels takes one. Join them with gdalbuildvrt.")
    scene = open_scene(scenes.popitem()[1], reading, None)
    if min(scene.width, scene.height) < size:
        raise MafError(f"{scene.name} is smaller than a tile of {size} pixels. Lower --tile-size.")
    shapes, fields = read_shapes(labels, scene)
    examples, unused = [], []
    with progress("Cutting tiles", len(shapes)) as advance:
        for number, (shape, label) in enumerate(zip(shapes, _labels(labels, fields, field), strict=True), 1):
            before = len(examples)
            for column, row in _corners(shape, scene, size) if label else ():
                path = folder / f"{number:05}-{row}-{column}.tif"
                if _write(scene, path, row, column, size):
                    examples.append(Example(str(path), label, group=str(number)))
            unused += [number] if len(examples) == before else []
            advance(1)
    if not examples:
        raise MafError(f"No shape of {labels} has a label and lies on data of {scene.name}.")
    if unused:
        log.warning(f"No tile from the features {some(unused, 10)} of {labels}: no label, off the scene, or on nodata.")
    return examples


def _labels(path: Path, fields: dict[str, np.ndarray], field: str | None) -> list[str]:
    named = [name for name in fields if name.lower() in ((field.lower(),) if field else _LABEL_FIELDS)]
    named = named or (list(fields) if field is None else [])
    if len(named) != 1:
        raise MafError(
            f"{path} has the fields {some(list(fields), 12) or '(none)'}. Name the class's with --label-field."
        )

    def text(value: Any) -> str:
        if isinstance(value, float):  # A column of whole numbers comes as floats if one is empty.
            return "" if math.isnan(value) else f"{value:.15g}"
        return "" if value is None else label_text(str(value))

    return [text(value) for value in fields[named[0]].tolist()]


def _corners(shape: Any, scene: Scene, size: int) -> list[tuple[int, int]]:
    """The (column, row) of each tile: a grid of them inside a polygon, or one around a point or a small polygon."""
    corners = []
    on_scene = shapely.intersection(shape, shapely.box(0, 0, scene.width, scene.height))
    for part in shapely.get_parts(on_scene):
        if part.is_empty:
            continue
        left, top, right, bottom = (round(bound) for bound in part.bounds)
        step = max(size, math.isqrt(int(part.area / _MOST_TILES_A_SHAPE)))
        x, y = (
            np.arange(low + (high - low - size) % step // 2, high - size + 1, step)
            for low, high in ((left, right), (top, bottom))
        )
        x, y = (grid.ravel() for grid in np.meshgrid(x, y))
        inside = (
            shapely.area(shapely.intersection(shapely.box(x, y, x + size, y + size), part)) >= _LEAST_INSIDE * size**2
        )
        corners += zip(x[inside].tolist(), y[inside].tolist(), strict=True)
        if not inside.any():
            centre = part.centroid if part.contains(part.centroid) else part.representative_point()
            column, row = round(centre.x - size / 2), round(centre.y - size / 2)
            corners.append((min(max(column, 0), scene.width - size), min(max(row, 0), scene.height - size)))
    return list(dict.fromkeys(corners))


def _write(scene: Scene, path: Path, row: int, column: int, size: int) -> bool:
    """False for a tile that is mostly nodata."""
    layout = scene.layout
    stored, hidden = scene.read(range(row, row + size), range(column, column + size), range(len(layout)))
    if mostly_missing(clean(stored[..., scene.plan.indexes], hidden, scene.plan)):
        return False
    place = {"crs": scene.crs, "transform": scene.transform @ Affine.translation(column, row)}
    shape = {"width": size, "height": size, "count": len(layout), "dtype": layout.dtype}
    nodata = layout.nodata[scene.plan.indexes[0]]
    with (
        raster.gdal(str(path)),
        rasterio.open(path, "w", "GTiff", nodata=nodata, photometric="minisblack", **shape, **place) as tile,
    ):
        tile.colorinterp = [ColorInterp[(colour or "undefined").replace("grey", "gray")] for colour in layout.colours]
        tile.descriptions = layout.names
        tile.scales, tile.offsets = zip(*layout.scaling, strict=True)
        tile.write(stored.transpose(2, 0, 1))
        if hidden is not None and hidden.any() and scene.plan.alpha is None:
            tile.write_mask(~hidden)
    return True
