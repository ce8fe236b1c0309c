"""Preprocessing, resolved once for a job from the card, the user's options and each layout of product that it meets.

Tiles, arrays, the windows of a scene, calibration and training all go through it, so they cannot disagree.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.card import Inputs
from ..core.chunks import stop_if_cancelled
from ..core.console import log
from ..core.errors import ImageError, MismatchError
from . import checks
from .bands import BandSelection, select_bands
from .options import ImageryOptions
from .products import Product
from .raster import Grid, Hints, Layout
from .sources import FileSource, Source
from .stats import ImageStats, evenly_spaced
from .values import Values, read_bands, rescale, to_input


class Image(NamedTuple):
    """One whole image, masked and rescaled, at its own size."""

    values: Values
    selection: BandSelection
    grid: Grid


class Batch(NamedTuple):
    """`pixels` holds the sources that could be used, in order, and `errors` the cause at the place of each other one.

    `fingerprints` has one for each source, as it was when it was read; 0 for one in memory.
    """

    pixels: np.ndarray
    errors: dict[int, ImageError]
    fingerprints: list[int]


class Preprocessor:
    """For one model. Several threads may use it, and it can be sent to another process."""

    def __init__(self, inputs: Inputs, options: ImageryOptions) -> None:
        self.inputs, self.options = inputs, options
        # Decoding a large JPEG at twice the model's size leaves the antialiasing to the resize.
        self.hints = Hints(least_side=2 * inputs.size, band_counts=(len(inputs.bands), inputs.files.bands))
        self._selections: dict[Layout, BandSelection] = {}

    def select(self, product: Product) -> BandSelection:
        layout = product.layout
        if (known := self._selections.get(layout)) is None:
            known = self._selections[layout] = select_bands(product.name, layout, self.options, self.inputs)
        return known

    def read(self, source: Source) -> Image:
        overrides = self.options.overrides
        with Product((source,), self.hints, overrides.band_names) as product:
            grid = product.grid()
            if overrides.pixel_size:
                grid = grid._replace(pixel_size=overrides.pixel_size)
            if (grid.transform is not None or grid.pixel_size) and not self.options.skip_checks:
                checks.check_extent(source.name, grid, self.inputs)  # A scene is refused before it is read.
            selection = self.select(product)
            values = read_bands(product.raster, selection)
        if values.missing is not None and values.missing.all():
            raise ImageError(f"{source.name} holds nothing but nodata.")
        return Image(rescale(values, selection), selection, grid)

    def model_input(self, source: Source) -> np.ndarray:
        """One image as the model takes it: (size, size, bands)."""
        values, selection, _ = self.read(source)
        is_stray = selection.layout.dtype != self.inputs.files.dtype  # A job's sample may not have held its like.
        if is_stray and not (self.options.overrides.rescales or self.options.skip_checks):
            checks.check_range(source.name, [ImageStats.of(values)], selection, self.inputs)
        return to_input(values, self.inputs)

    def batch(self, sources: Sequence[Source]) -> Batch:
        pixels = np.empty((len(sources), *self.inputs.shape), self.inputs.dtype)
        errors: dict[int, ImageError] = {}
        for place, source in enumerate(sources):
            stop_if_cancelled()
            try:
                pixels[place - len(errors)] = self.model_input(source)
            except ImageError as error:
                errors[place] = type(error)(str(error))  # A fresh one holds no frames, and so no pixels.
        fingerprints = [source.fingerprint() if isinstance(source, FileSource) else 0 for source in sources]
        return Batch(pixels[: len(sources) - len(errors)], errors, fingerprints)

    def check_sources(self, sources: Sequence[Source]) -> None:
        """Refuse a job if a sample of its images clearly does not fit the model. A few strays get error rows."""
        first: tuple[str, BandSelection] | None = None
        stats, refusals = [], []
        for source in evenly_spaced(sources):
            try:
                values, selection, _ = self.read(source)
            except ImageError as error:
                refusals += [error] if isinstance(error, MismatchError) else []
                continue
            first = first or (source.name, selection)
            if checks.is_photo(selection, self.inputs):
                break  # A large photo is slow to decode, and would tell nothing.
            stats.append(ImageStats.of(values))
        if first:
            self.check_stats(*first, stats)
        elif refusals:
            raise refusals[0]

    def check_stats(self, name: str, selection: BandSelection, images: Sequence[ImageStats]) -> None:
        """State how the data is read, and refuse it if these images or windows of it clearly do not fit."""
        if notes := selection.describe():
            log.info(f"Reading {notes}.")
        if images and not self.options.skip_checks:
            checks.check_values(name, images, selection, self.inputs)
