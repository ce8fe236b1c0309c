"""Drawn land cover, for the demo and for machines that have no real data. It says nothing about accuracy."""

from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = ("fields", "forest", "town", "water")
TILE = 32


def draw_tile(label: str, random: np.random.Generator, size: int = TILE) -> np.ndarray:
    """One RGB tile, as uint8 (size, size, 3)."""
    y, x = np.mgrid[:size, :size]

    def blotches(side: int) -> np.ndarray:
        return random.normal(size=(size // side + 1,) * 2)[y // side, x // side]

    if label == "fields":
        angle = random.uniform(0, np.pi)
        colour, texture = (
            (165, 155, 90),
            25 * np.sin((x * np.cos(angle) + y * np.sin(angle)) * random.uniform(0.6, 1.2)),
        )
    elif label == "forest":
        colour, texture = (45, 95, 55), 14 * blotches(2)
    elif label == "town":
        colour, texture = (145, 135, 130), np.where((x % 8 == 0) | (y % 8 == 0), -60, 30 * blotches(4))
    else:
        colour, texture = (40, 80, 125), 3 * blotches(8)
    values = random.normal(colour, 9) + texture[..., None] + random.normal(0, 4, (size, size, 3))
    return values.clip(0, 255).astype(np.uint8)


def draw_tiles(folder: Path, each: int, seed: int, size: int = TILE, suffix: str = ".png") -> None:
    """Class folders with `each` tiles."""
    random = np.random.default_rng(seed)
    for label in CLASSES:
        (folder / label).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            Image.fromarray(draw_tile(label, random, size)).save(folder / label / f"{label}-{number:04}{suffix}")


def draw_scene(path: Path, seed: int, rows: int = 24, columns: int = 36) -> np.ndarray:
    """A GeoTIFF of a river, a town, woods and fields, at 10 m in UTM. Returns each tile's place in CLASSES."""
    import rasterio

    y, x = np.mgrid[:rows, :columns]
    truth = np.where(np.sin(x / 4) + np.cos(y / 3 + x / 9) > 0.6, 1, 0)
    truth[np.hypot(x - 0.65 * columns, y - 0.45 * rows) < rows / 4] = 2
    truth[np.abs(y - rows / 2 - rows / 4 * np.sin(x / 6)) < 1.3] = 3
    random = np.random.default_rng(seed)
    pixels = np.vstack([np.hstack([draw_tile(CLASSES[label], random) for label in row]) for row in truth])
    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 20_000)}  # Open sea.
    with rasterio.open(path, "w", "GTiff", columns * TILE, rows * TILE, 3, dtype="uint8", **place) as scene:
        scene.write(pixels.transpose(2, 0, 1))
    return truth
