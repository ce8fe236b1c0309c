"""Where pixels lie on Earth, and how much ground they cover."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from pyproj import CRS, Geod, Transformer
from pyproj.exceptions import ProjError

from ..core.errors import MafError
from .offline import offline_proj
from .raster import Grid, PixelSize

Ring = list[list[float]]
LONGITUDE_LATITUDE = "EPSG:4326"
_GRID_IS_TRUE_WITHIN = 0.005
_UTM_MERIDIAN = _UTM_IS_TRUE_FOR = 500_000  # Metres east, and metres to either side of that.
_ELLIPSOID = Geod(ellps="WGS84")
_LATITUDE_OF_POLAR_GRIDS = 84


def project(source: str, target: str, *coordinates: np.ndarray) -> tuple[np.ndarray, ...]:
    """Coordinates from one CRS to another, east first."""
    with offline_proj():
        return _transformer(source, target).transform(*coordinates)  # type: ignore[call-overload]


def in_space(crs: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Metres from the Earth's centre, along a new last axis of three."""
    longitudes, latitudes = project(crs, LONGITUDE_LATITUDE, x, y)
    return np.stack(project("EPSG:4979", "EPSG:4978", longitudes, latitudes, np.zeros_like(x)), axis=-1)


@lru_cache(maxsize=256)
def _transformer(source: str, target: str) -> Transformer:
    try:
        return Transformer.from_crs(source, target, always_xy=True)
    except ProjError as error:
        names = [CRS(crs).name for crs in (source, target)]
        raise MafError(
            f"Coordinates cannot be taken from {names[0]} to {names[1]}. Give the file a known CRS."
        ) from error


@lru_cache(maxsize=256)
def is_on_earth(crs: str | None) -> bool:
    geodetic = None if crs is None else _system(crs).geodetic_crs
    return (
        geodetic is not None and geodetic.ellipsoid is not None and 6.3e6 < geodetic.ellipsoid.semi_major_metre < 6.4e6
    )


def is_geographic(crs: str) -> bool:
    return _system(crs).is_geographic


def is_same_system(one: str, other: str) -> bool:
    return one == other or _system(one).equals(_system(other), ignore_axis_order=True)


@lru_cache(maxsize=256)
def period(crs: str) -> float | None:
    """How far east the same ground comes again, in a CRS that wraps the Earth, as degrees and Mercator do."""
    if not is_on_earth(crs):
        return None
    if is_geographic(crs):
        return 2 * np.pi / _system(crs).axis_info[0].unit_conversion_factor
    longitudes = np.array([[10.0, 11.0, 50.0, 51.0]] * 2)
    x, _ = project(LONGITUDE_LATITUDE, crs, longitudes, np.array([[0.0] * 4, [45.0] * 4]))
    with np.errstate(invalid="ignore"):
        degrees = x[:, 1::2] - x[:, ::2]
    return float(360 * degrees[0, 0]) if np.isfinite(degrees).all() and np.allclose(degrees, degrees[0, 0]) else None


def utm_at(crs: str, x: float, y: float) -> str:
    """The zone of a place, or the polar grid beyond the zones."""
    (longitude,), (latitude,) = project(crs, LONGITUDE_LATITUDE, np.array([x]), np.array([y]))
    zone = 61 if abs(latitude) > _LATITUDE_OF_POLAR_GRIDS else int((longitude + 180) % 360 // 6) + 1
    return CRS.from_epsg((32600 if latitude >= 0 else 32700) + zone).to_wkt()


def pixel_size(grid: Grid) -> PixelSize | None:
    """At the centre; None off the Earth. A grid that is true within half a percent, as UTM is, keeps its own."""
    if grid.transform is None or grid.crs is None or not is_on_earth(grid.crs):
        return None
    t = grid.transform
    own = PixelSize(math.hypot(t.a, t.d) * _metres_a_unit(grid.crs), math.hypot(t.b, t.e) * _metres_a_unit(grid.crs))
    if _is_utm(grid.crs) and abs(t.c + t.a * grid.width / 2 - _UTM_MERIDIAN) < _UTM_IS_TRUE_FOR:  # Measuring is slow.
        return own
    across, down, _ = pixel_shape(grid, grid.width / 2, grid.height / 2)
    if not (across > 0 and down > 0):
        return None
    is_true = max(abs(own.across / across - 1), abs(own.down / down - 1)) < _GRID_IS_TRUE_WITHIN
    return PixelSize(*map(float, own if is_true else (across, down)))


def pixel_shape(grid: Grid, column: float, row: float) -> tuple[float, float, float]:
    """A pixel's width and height in metres on the ellipsoid, and the degrees by which its corner is off square."""
    x, y = grid.transform @ (column + np.array([0, 0, 1, 0]), row + np.array([0, 0, 0, 1]))
    longitudes, latitudes = project(str(grid.crs), LONGITUDE_LATITUDE, x, y)
    bearings, _, lengths = _ELLIPSOID.inv(longitudes[:2], latitudes[:2], longitudes[2:], latitudes[2:])
    return lengths[0], lengths[1], abs((bearings[0] - bearings[1]) % 180 - 90)


@lru_cache(maxsize=256)
def _is_utm(crs: str) -> bool:
    return _system(crs).utm_zone is not None and _metres_a_unit(crs) == 1


@lru_cache(maxsize=256)
def _metres_a_unit(crs: str) -> float:
    return _system(crs).axis_info[0].unit_conversion_factor


def _corners(transform: Any, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The map coordinates of a row of cells between two `rows` and the edges `columns`: each (cells, 4)."""
    x = np.stack([columns[:-1], columns[:-1], columns[1:], columns[1:]], axis=1)
    return transform @ (x, np.broadcast_to(rows[[0, 1, 1, 0]], x.shape))


def rings(transform: Any, crs: str, rows: np.ndarray, columns: np.ndarray) -> list[Ring | None]:
    """Each cell's outline in longitude and latitude, anticlockwise and closed; None for one that is off the Earth.

    One that crosses 180° is whole, so some of its longitudes lie past that.
    """
    points = np.stack(project(crs, LONGITUDE_LATITUDE, *_corners(transform, rows, columns)), axis=2)
    points = points[:, [0, 1, 2, 3, 0] if transform.determinant < 0 else [0, 3, 2, 1, 0]]
    whole = np.asarray(np.isfinite(points).all(axis=(1, 2)))
    points[whole, :, 0] = np.unwrap(points[whole, :, 0], period=360)  # Across 180°, the short way round.
    points[whole, :, 0] -= 360 * np.floor((points[whole, :4, 0].mean(axis=1, keepdims=True) + 180) / 360)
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
            points = in_space(crs, x, y)
        true = np.linalg.norm(np.cross(points[:, 2] - points[:, 0], points[:, 3] - points[:, 1]), axis=1) / 2
        pixel_area = abs(transform.determinant) * system.axis_info[0].unit_conversion_factor ** 2
        grid = pixel_area * np.diff(rows) * np.diff(columns)
        keeps = (np.abs(true / grid - 1) < _GRID_IS_TRUE_WITHIN) & system.is_projected
    return np.where(keeps, grid, np.nan_to_num(true, posinf=0))


@lru_cache(maxsize=256)
def _system(crs: str) -> CRS:
    return CRS(crs)


def outline(grid: Grid) -> Ring | None:
    """None for an image that has no place on Earth."""
    if grid.transform is None or grid.crs is None or not is_on_earth(grid.crs):
        return None
    return rings(grid.transform, grid.crs, np.array([0, grid.height]), np.array([0, grid.width]))[0]
