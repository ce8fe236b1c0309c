"""Polygons and points from vector files, in a scene's pixels."""

from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import pyogrio.errors
import pyogrio.raw
import shapely

from ..core.console import some
from ..core.errors import MafError, first_line
from .ground import transformer
from .scene import Scene

_STARTS = (b"{", b"SQLite format", b"\0\0\x27\x0a", b"fgb")  # GDAL would also take a script of remote sources.


def read_shapes(path: Path, scene: Scene) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Shapely geometries in (column, row) of `scene`, with None for an empty feature; and the fields by name."""
    with path.open("rb") as file:
        if not file.read(256).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(_STARTS):
            raise MafError(f"{path} is not GeoJSON, a GeoPackage, a shapefile or FlatGeobuf. Save it as one.")
    pyogrio.set_gdal_config_options({"GDAL_HTTP_PROXY": "offline://none"})  # A GeoJSON file can link to its CRS.
    try:
        layers = [name for name, kind in pyogrio.list_layers(path.absolute()) if kind]
        if len(layers) != 1:
            raise MafError(f"{path} has {len(layers)} layers of shapes ({some(layers)}). Save one layer by itself.")
        meta, _, geometries, fields = pyogrio.raw.read(path.absolute(), layer=layers[0], force_2d=True)
        shapes = shapely.from_wkb(geometries)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, shapely.errors.ShapelyError) as error:
        raise MafError(f"{path} cannot be read: {first_line(error)}. Save it again.") from error
    finally:
        pyogrio.set_gdal_config_options({"GDAL_HTTP_PROXY": None})

    project: Any = None
    if meta["crs"] and scene.crs:
        project = transformer(meta["crs"], scene.crs).transform
        bounds = shapely.total_bounds(shapes)
        if meta["crs"] == "EPSG:4326" and np.abs(bounds[1::2]).max() > 90:
            raise MafError(f"{path} states no CRS, and is not in longitude and latitude. Save it with its CRS.")
        # A straight edge bends in another CRS.
        shapes = shapely.segmentize(shapes, np.where(shapely.length(shapes) > 0, shapely.length(shapes) / 64, 1))

    def to_pixels(points: np.ndarray) -> np.ndarray:
        placed = project(*points.T) if project else tuple(points.T)
        return np.nan_to_num(np.stack(~scene.transform @ placed, axis=1), nan=1e12, posinf=1e12, neginf=-1e12)

    with np.errstate(invalid="ignore"):
        shapes = shapely.make_valid(shapely.transform(shapes, to_pixels))
    if not shapely.intersects(shapes, shapely.box(0, 0, scene.width, scene.height)).any():
        raise MafError(f"No shape of {path} lies on {scene.name}. Check the CRS of both.")
    return shapes, dict(zip(meta["fields"], fields, strict=True))
