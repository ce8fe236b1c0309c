"""Where pixels lie on Earth, and how much ground they cover."""

from functools import cache
from typing import Any

import numpy as np
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from ..core.errors import ImageError, MafError
from .gdal import open_gdal
from .offline import offline_proj
from .sources import FileSource

Ring = list[list[float]]
_LONGITUDE_LATITUDE = "EPSG:4326"
_GRID_IS_TRUE_WITHIN = 0.005


def project(source: str, target: str, *coordinates: np.ndarray) -> tuple[np.ndarray, ...]:
    """Coordinates from one CRS to another, east first."""
    with offline_proj():
        return _transformer(source, target).transform(*coordinates)  # type: ignore[call-overload]


@cache
def _transformer(source: str, target: str) -> Transformer:
    try:
        return Transformer.from_crs(source, target, always_xy=True)
    except ProjError as error:
        names = [CRS(crs).name for crs in (source, target)]
        raise MafError(
            f"Coordinates cannot be taken from {names[0]} to {names[1]}. Give the file a known CRS."
        ) from error


def is_on_earth(crs: str | None) -> bool:
    return crs is not None and _system(crs).geodetic_crs is not None


def _corners(transform: Any, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The map coordinates of a row of cells between two `rows` and the edges `columns`: each (cells, 4)."""
    x = np.stack([columns[:-1], columns[:-1], columns[1:], columns[1:]], axis=1)
    return transform @ (x, np.broadcast_to(rows[[0, 1, 1, 0]], x.shape))


def rings(transform: Any, crs: str, rows: np.ndarray, columns: np.ndarray) -> list[Ring | None]:
    """Each cell's outline in longitude and latitude, anticlockwise and closed; None for one that is off the Earth."""
    points = np.stack(project(crs, _LONGITUDE_LATITUDE, *_corners(transform, rows, columns)), axis=2)
    points = points[:, [0, 1, 2, 3, 0] if transform.determinant < 0 else [0, 3, 2, 1, 0]]
    whole = np.asarray(np.isfinite(points).all(axis=(1, 2)))
    points[whole, :, 0] = np.unwrap(points[whole, :, 0], period=360)  # Across 180°, the short way round.
    return [ring if ok else None for ring, ok in zip(points.round(8).tolist(), whole, strict=True)]


def areas(transform: Any, crs: str, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each cell's true area in square metres. A grid that is true within half a percent, as UTM is, keeps its own."""
    x, y = _corners(transform, rows, columns)
    system = _system(crs)
    with np.errstate(invalid="ignore"):
        if system.is_geographic:
            x, y = project(crs, "+proj=cea +ellps=WGS84 +over", x, y.clip(-90, 90))
            x = np.unwrap(x, period=2 * np.pi * 6_378_137)
            points = np.stack([x, y, np.zeros_like(x)], axis=2)
        else:
            longitudes, latitudes = project(crs, _LONGITUDE_LATITUDE, x, y)
            points = np.stack(project("EPSG:4979", "EPSG:4978", longitudes, latitudes, 0 * x), axis=2)  # In space.
        true = np.linalg.norm(np.cross(points[:, 2] - points[:, 0], points[:, 3] - points[:, 1]), axis=1) / 2
        pixel_area = abs(transform.determinant) * system.axis_info[0].unit_conversion_factor ** 2
        grid = pixel_area * np.diff(rows) * np.diff(columns)
        keeps = (np.abs(true / grid - 1) < _GRID_IS_TRUE_WITHIN) & system.is_projected
    return np.where(keeps, grid, np.nan_to_num(true, posinf=0))


@cache
def _system(crs: str) -> CRS:
    return CRS(crs)


def tile_ring(source: FileSource) -> Ring | None:
    """None for a file that has no place on Earth, or cannot be read."""
    try:
        with open_gdal(source) as raster:
            grid = raster.grid
    except ImageError:
        return None
    if grid.transform is None or grid.crs is None or not is_on_earth(grid.crs):
        return None
    return rings(grid.transform, grid.crs, np.array([0, grid.height]), np.array([0, grid.width]))[0]
