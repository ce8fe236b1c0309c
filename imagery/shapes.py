"""Polygons and points from vector files, in a scene's pixels."""

from typing import Any, NamedTuple

import numpy as np
import pyogrio
import pyogrio.errors
import pyogrio.raw
import shapely

from ..core.console import first_few
from ..core.errors import MafError, first_line
from .ground import project
from .offline import offline_pyogrio
from .scene import Scene
from .sources import FileSource

_STARTS = (b"{", b"SQLite format", b"\0\0\x27\x0a", b"fgb")  # GDAL would also take a script of remote sources.
_UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_ERRORS = (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, shapely.errors.ShapelyError)


class Shapes(NamedTuple):
    """Shapely `geometries`, with None for an empty feature, and the values of each field by its name."""

    geometries: np.ndarray
    fields: dict[str, np.ndarray]


def read_shapes(source: FileSource, scene: Scene) -> Shapes:
    """In (column, row) of `scene`."""
    shapes, crs = _read(source)
    geometries, reprojects = shapes.geometries, bool(crs and scene.grid.crs)
    if reprojects:
        _, south, _, north = shapely.total_bounds(geometries)
        if crs == "EPSG:4326" and max(abs(south), abs(north)) > 90:
            raise MafError(f"{source.name} states no CRS, and is not in longitude and latitude. Save it with its CRS.")
        lengths = shapely.length(geometries)
        geometries = shapely.segmentize(geometries, np.where(lengths > 0, lengths / 64, 1))  # A straight edge bends.

    def to_pixels(points: np.ndarray) -> np.ndarray:
        placed = project(str(crs), str(scene.grid.crs), *points.T) if reprojects else tuple(points.T)
        return np.nan_to_num(np.stack(~scene.transform @ placed, axis=1), nan=1e12, posinf=1e12, neginf=-1e12)

    with np.errstate(invalid="ignore"):
        geometries = shapely.make_valid(shapely.transform(geometries, to_pixels))
    if not shapely.intersects(geometries, shapely.box(0, 0, scene.grid.width, scene.grid.height)).any():
        raise MafError(f"No shape of {source.name} lies on {scene.name}. Check the CRS of both.")
    return Shapes(geometries, shapes.fields)


def _read(source: FileSource) -> tuple[Shapes, str | None]:
    """The shapes as they are stored, and their CRS."""
    name, start = source.name, source.head().data.lstrip(b"\xef\xbb\xbf \t\r\n")
    not_utf_8 = MafError(f"{name} is not UTF-8 text. Save it again, with UTF-8 as its encoding.")
    if not start:
        raise MafError(f"{name} is empty. Save or copy it again.")
    if start.startswith(_UTF_16_MARKS):
        raise not_utf_8
    if not start.startswith(_STARTS):
        raise MafError(f"{name} is not GeoJSON, a GeoPackage, a shapefile or FlatGeobuf. Save it as one.")
    try:
        with offline_pyogrio(), source.for_gdal() as path:
            layers = [layer for layer, geometry_type in pyogrio.list_layers(path) if geometry_type]
            if len(layers) != 1:
                raise MafError(f"{name} has {len(layers)} layers of shapes ({first_few(layers)}). Save one by itself.")
            meta: Any
            meta, _, stored, fields = pyogrio.raw.read(path, layer=layers[0], force_2d=True)
        geometries = shapely.from_wkb(stored)
    except UnicodeError as error:
        raise not_utf_8 from error
    except _ERRORS as error:
        raise MafError(f"{name} cannot be read: {first_line(error)}. Save it again.") from error
    if (shapely.is_missing(geometries) | shapely.is_empty(geometries)).all():
        raise MafError(f"{name} has no shapes. Draw some, and save it again.")
    return Shapes(geometries, dict(zip(meta["fields"], fields, strict=True))), meta["crs"]
