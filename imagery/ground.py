"""Where pixels lie on Earth, and how much ground they cover."""

from functools import cache
from typing import Any

import numpy as np
from pyproj import CRS, Transformer, network
from pyproj.exceptions import ProjError

from ..core.errors import ImageError, MafError
from . import raster
from .labels import position_of

_GRID_IS_TRUE_WITHIN = 0.005

network.set_network_enabled(False)  # type: ignore[attr-defined]


@cache
def transformer(source: str, target: str = "EPSG:4326") -> Transformer:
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


def rings(transform: Any, crs: str, rows: np.ndarray, columns: np.ndarray) -> list[list[list[float]] | None]:
    """Each cell's outline in longitude and latitude, anticlockwise and closed; None for one that is off the Earth."""
    points = np.stack(transformer(crs).transform(*_corners(transform, rows, columns)), axis=2)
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
            x, y = transformer(crs, "+proj=cea +ellps=WGS84 +over").transform(x, y.clip(-90, 90))
            x = np.unwrap(x, period=2 * np.pi * 6_378_137)
            points = np.stack([x, y, np.zeros_like(x)], axis=2)
        else:
            points = np.stack(
                transformer("EPSG:4979", "EPSG:4978").transform(*transformer(crs).transform(x, y), 0 * x), axis=2
            )
        true = np.linalg.norm(np.cross(points[:, 2] - points[:, 0], points[:, 3] - points[:, 1]), axis=1) / 2
        grid = (
            abs(transform.determinant)
            * np.diff(rows)
            * np.diff(columns)
            * system.axis_info[0].unit_conversion_factor ** 2
        )
        keeps = (np.abs(true / grid - 1) < _GRID_IS_TRUE_WITHIN) & system.is_projected
    return np.where(keeps, grid, np.nan_to_num(true, posinf=0))


@cache
def _system(crs: str) -> CRS:
    return CRS(crs)


def tile_ring(path: str) -> list[list[float]] | None:
    """None for a file that has no place on Earth, or cannot be read."""
    try:
        with raster.gdal(path), raster.open_raster(path) as dataset:
            crs = dataset.crs.to_wkt() if dataset.crs and raster.is_georeferenced(dataset) else None
            transform, (height, width) = dataset.transform, dataset.shape
    except ImageError:
        return None
    return rings(transform, crs, np.array([0, height]), np.array([0, width]))[0] if crs and is_on_earth(crs) else None


def tile_position(path: str) -> tuple[float, float]:
    if (ring := tile_ring(path)) is None:
        raise MafError(
            f"{path} has no position. A spatial split needs georeferenced tiles, or a CSV with latitude and longitude."
        )
    return position_of(*np.mean(ring[:4], axis=0))
