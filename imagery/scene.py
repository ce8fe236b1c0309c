"""A product of any size, read a rectangle at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from rasterio import Affine

from ..core.card import Inputs
from ..core.errors import ImageError, MafError, MismatchError
from ..core.limits import MAX_IMAGE_BYTES
from .bands import BandSelection, select_bands
from .checks import TO_SKIP, about_equal
from .nodata import looks_like_mask
from .options import ImageryOptions
from .products import Product, product_name
from .raster import Grid, Hints, Raster, Stored, refuse_oversized
from .sources import FileSource
from .stats import evenly_spaced
from .values import Values, read_bands


@dataclass(frozen=True)
class Scene:
    """The `sources` of one product, with the bands that are used and the `grid` onto which they are resampled.

    Files are opened for each read, which keeps GDAL's cache from growing with the scene.
    """

    sources: tuple[FileSource, ...]
    hints: Hints
    selection: BandSelection
    grid: Grid

    @property
    def name(self) -> str:
        return product_name(self.sources)

    @property
    def transform(self) -> Any:
        """From (column, row) to the CRS. A scene with no place has its pixels for coordinates."""
        return Affine.identity() if self.grid.transform is None else self.grid.transform

    def read(self, rows: range, columns: range) -> Values:
        """The selected bands, masked and not yet rescaled."""
        with Product(self.sources, self.hints) as product:
            return read_bands(product.raster, self.selection, self.grid.region(rows, columns))

    def read_every_band(self, rows: range, columns: range) -> Stored:
        with Product(self.sources, self.hints) as product:
            return product.raster.read(range(len(self.selection.layout.bands)), self.grid.region(rows, columns))

    def anywhere(self) -> "Scene":
        return replace(self, sources=tuple(source.anywhere() for source in self.sources))


def open_scene(sources: Sequence[FileSource], options: ImageryOptions, inputs: Inputs | None) -> Scene:
    """Band files take the grid of the finest that is used. `inputs` is None in training, which has no card yet."""
    hints = Hints(band_counts=(len(inputs.bands), inputs.files.bands) if inputs else (), in_regions=True)
    with Product(sources, hints, options.overrides.band_names) as product:
        refuse_oversized(product.name, 1, 1, len(product.layout.bands))
        selection = select_bands(product.name, product.layout, options, inputs)
        grid = product.grid(selection.indexes)
        bands_a_file = len(selection.layout.bands) // len(sources)
        if np.prod(grid.block) * bands_a_file * np.dtype(selection.layout.dtype).itemsize > MAX_IMAGE_BYTES:
            raise ImageError(f"{product.name} is stored in blocks of over 1 GiB. Retile it: gdal_translate -of COG.")
        if selection.alpha is not None and not selection.alpha_is_mask:
            is_mask = _is_mask(product.raster, grid, selection.alpha)
            selection = replace(selection, alpha=selection.alpha if is_mask else None, alpha_is_mask=is_mask)
    grid = grid._replace(pixel_size=options.overrides.pixel_size or grid.pixel_size)
    return Scene(tuple(sources), hints, selection, grid)


def _is_mask(raster: Raster, grid: Grid, alpha: int) -> bool:
    """Decided once for the scene, from a few rows across it."""
    rows = evenly_spaced(range(grid.height // 16, grid.height), 8)
    lines = [raster.read([alpha], grid.region(range(row, row + 1), range(grid.width))).values for row in rows]
    return looks_like_mask(np.concatenate(lines))


def check_pixel_size(scene: Scene, inputs: Inputs) -> None:
    if not about_equal(scene.grid.pixel_size, inputs.pixel_size):
        raise MismatchError(
            f"{scene.name} has pixels of {scene.grid.pixel_size:.3g} m, and the model was trained at "
            f"{inputs.pixel_size:.3g} m. Pass --resample, or correct the scene's size with --pixel-size. {TO_SKIP}"
        )


def resampled(scene: Scene, inputs: Inputs) -> Scene:
    """The scene on a grid of the model's pixel size."""
    grid = scene.grid
    if not grid.pixel_size or not inputs.pixel_size:
        lacking = "The model was trained on data that" if grid.pixel_size else scene.name
        raise MafError(
            f"{lacking} states no pixel size, so --resample has nothing to go by. State it with --pixel-size."
        )
    factor = grid.pixel_size / inputs.pixel_size
    height, width = max(1, round(grid.height * factor)), max(1, round(grid.width * factor))
    transform = scene.transform @ Affine.scale(grid.width / width, grid.height / height)
    block_rows, block_columns = (round(length * factor) for length in grid.block)
    block = max(1, min(block_rows, 1024)), min(block_columns + 1, 16_384)
    return replace(scene, grid=Grid(height, width, transform, grid.crs, inputs.pixel_size, block))
