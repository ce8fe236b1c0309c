"""What to leave out of a map: the clouds of a raster, or all that lies outside some polygons."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.features import geometry_mask
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform_bounds

from ..core.errors import MafError, UsageError
from .gdal import open_gdal
from .scene import Scene
from .sources import FileSource

_VECTOR_SUFFIXES = (".geojson", ".json", ".gpkg", ".shp", ".fgb")


@dataclass(frozen=True)
class RasterMask:
    """Leaves out the pixels that hold one of `values`, or anything but 0 if there are none."""

    source: FileSource
    values: tuple[float, ...]

    def hidden(self, scene: Scene, rows: range, columns: range) -> np.ndarray:
        with open_gdal(self.source) as raster:
            if raster.grid.crs and scene.grid.crs:
                transform = scene.transform @ Affine.translation(columns.start, rows.start)
                size = {"width": len(columns), "height": len(rows)}
                with WarpedVRT(raster.dataset, crs=scene.grid.crs, transform=transform, **size) as warped:
                    cells = warped.read(1)
            else:
                cells = raster.dataset.read(1, window=((rows.start, rows.stop), (columns.start, columns.stop)))
        return np.isin(cells, self.values) if self.values else cells != 0


@dataclass(frozen=True)
class AreaMask:
    """Leaves out all but `polygons`, which are in the scene's pixels."""

    polygons: Any

    def hidden(self, scene: Scene, rows: range, columns: range) -> np.ndarray:
        import shapely

        box = shapely.box(columns.start, rows.start, columns.stop, rows.stop)
        near = self.polygons[shapely.intersects(self.polygons, box)]
        if not len(near):
            return np.ones((len(rows), len(columns)), bool)
        return geometry_mask(near, (len(rows), len(columns)), Affine.translation(columns.start, rows.start))


Mask = RasterMask | AreaMask


def check_masks(paths: Sequence[Path], values: tuple[float, ...]) -> None:
    for path in paths:
        if not os.path.isfile(path):
            raise MafError(f"There is no mask at {path}. Check the path.")
    if values and all(_is_vector(path) for path in paths):
        raise UsageError("--mask-values are values of a raster, and no --mask is one. Give one, or leave them out.")


def open_masks(paths: Sequence[Path], values: tuple[float, ...], scene: Scene) -> tuple[Mask, ...]:
    """A pixel is left out if any of the masks hides it. The polygons of several files make up one area."""
    masks: list[Mask] = [_raster_mask(FileSource(path), values, scene) for path in paths if not _is_vector(path)]
    if areas := [_polygons(FileSource(path), scene) for path in paths if _is_vector(path)]:
        masks.append(AreaMask(np.concatenate(areas)))
    return tuple(masks)


def _is_vector(path: Path) -> bool:
    return path.suffix.lower() in _VECTOR_SUFFIXES


def _polygons(source: FileSource, scene: Scene) -> np.ndarray:
    import shapely

    from .shapes import read_shapes

    shapes = read_shapes(source, scene).geometries
    polygons = shapes[shapely.area(shapes) > 0]
    if not len(polygons):
        raise MafError(f"{source.name} has no polygons. A mask is the outline of the area to map.")
    return polygons


def _raster_mask(source: FileSource, values: tuple[float, ...], scene: Scene) -> RasterMask:
    grid = scene.grid
    with open_gdal(source) as raster:
        if raster.grid.crs and grid.crs:
            west, south, east, north = transform_bounds(raster.grid.crs, grid.crs, *raster.dataset.bounds)
            x, y = ~scene.transform @ (np.array([west, west, east, east]), np.array([south, north, south, north]))
            if x.max() <= 0 or y.max() <= 0 or x.min() >= grid.width or y.min() >= grid.height:
                raise MafError(f"{source.name} does not lie on {scene.name}. Check the CRS of both.")
        elif (raster.grid.height, raster.grid.width) != (grid.height, grid.width):
            raise MafError(
                f"{source.name} or the scene has no CRS, so the mask must be {grid.width} × {grid.height} pixels."
            )
    return RasterMask(source.anywhere(), values)
