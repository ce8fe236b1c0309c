"""What to leave out of a map: the clouds of a raster, or all that lies outside some polygons."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.features import geometry_mask
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform_bounds

from ..core.errors import MafError
from . import raster
from .scene import Scene

_VECTOR_SUFFIXES = (".geojson", ".json", ".gpkg", ".shp", ".fgb")


@dataclass(frozen=True)
class CloudMask:
    """Leaves out the pixels that hold one of `values`, or anything but 0 if there are none."""

    path: str
    values: tuple[float, ...]

    def hidden(self, scene: Scene, rows: range, columns: range) -> np.ndarray:
        with raster.gdal(self.path), raster.open_raster(self.path) as dataset:
            if dataset.crs and scene.crs:
                grid = {"crs": scene.crs, "transform": scene.transform @ Affine.translation(columns.start, rows.start)}
                with WarpedVRT(dataset, width=len(columns), height=len(rows), **grid) as warped:
                    cells = warped.read(1)
            else:
                cells = dataset.read(1, window=((rows.start, rows.stop), (columns.start, columns.stop)))
        return np.isin(cells, self.values) if self.values else cells != 0


@dataclass(frozen=True)
class AreaMask:
    """`polygons` are in the scene's pixels."""

    polygons: Any

    def hidden(self, scene: Scene, rows: range, columns: range) -> np.ndarray:
        import shapely

        near = self.polygons[
            shapely.intersects(self.polygons, shapely.box(columns.start, rows.start, columns.stop, rows.stop))
        ]
        if not len(near):
            return np.ones((len(rows), len(columns)), bool)
        return geometry_mask(near, (len(rows), len(columns)), Affine.translation(columns.start, rows.start))


def open_mask(path: Path, values: tuple[float, ...], scene: Scene) -> CloudMask | AreaMask:
    if not path.is_file():
        raise MafError(f"There is no mask at {path}. Check the path.")
    if path.suffix.lower() in _VECTOR_SUFFIXES:
        import shapely

        from .shapes import read_shapes

        shapes = read_shapes(path, scene)[0]
        if not (areas := shapely.area(shapes) > 0).any():
            raise MafError(f"{path} has no polygons. A mask is the outline of the area to map.")
        return AreaMask(shapes[areas])
    with raster.gdal(str(path)), raster.open_raster(str(path)) as dataset:
        if dataset.crs and scene.crs:
            west, south, east, north = transform_bounds(dataset.crs, scene.crs, *dataset.bounds)
            x, y = ~scene.transform @ (np.array([west, west, east, east]), np.array([south, north, south, north]))
            if x.max() <= 0 or y.max() <= 0 or x.min() >= scene.width or y.min() >= scene.height:
                raise MafError(f"{path} does not lie on {scene.name}. Check the CRS of both.")
        elif dataset.shape != (scene.height, scene.width):
            raise MafError(
                f"{path} or the scene has no CRS, so the mask must be {scene.width} × {scene.height} pixels."
            )
    return CloudMask(str(path.absolute()), values)
