"""Preprocessing, resolved once for a job from the card, the user's options and each layout of product that it meets.

Tiles, arrays, the windows of a scene, calibration and training all go through it, so they cannot disagree.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.card import Inputs
from ..core.chunks import stop_if_cancelled
from ..core.errors import ImageError, MismatchError
from . import checks
from .bands import BandSelection, choose_bands, select_bands
from .options import ImageryOptions
from .pixel_sizes import check_extent
from .products import Product, with_float_reflectance
from .raster import Grid, Hints, Layout
from .sources import BytesSource, EncodedSource, Source
from .stats import ImageStats, evenly_spaced
from .values import Values, read_bands, rescale, to_input

_BYTES_OF_A_TILE = 1 << 18
_MOST_LAYOUTS = 1024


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
        self.hints = Hints.for_model(inputs)
        self._selections: dict[Layout, BandSelection] = {}

    def select(self, product: Product) -> BandSelection:
        layout = product.layout
        if (known := self._selections.get(layout)) is None:
            if len(self._selections) >= _MOST_LAYOUTS:  # A server may meet new ones for ever.
                self._selections.clear()
            choice, meant = choose_bands(product.name, layout, self.options, self.inputs), layout
            if self.inputs.unit:
                meant = with_float_reflectance(layout, product.raster, choice.indexes[0])
            known = self._selections[layout] = select_bands(product.name, meant, self.options, self.inputs, choice)
        return known

    def read(self, source: Source) -> Image:
        overrides = self.options.overrides
        with Product(source, self.hints, overrides.band_names) as product:
            grid = product.raster.grid
            if not self.options.skip_checks:  # A scene is refused before it is read.
                check_extent(source, grid, overrides, self.inputs)
            selection = self.select(product)
            values = read_bands(product.raster, selection)
        if values.missing is not None and values.missing.all():
            raise ImageError(f"{source.name} holds nothing but nodata.")
        return Image(rescale(values, selection), selection, grid)

    def model_input(self, source: Source) -> np.ndarray:
        """One image as the model takes it: (size, size, bands)."""
        values, selection, _ = self.read(source)
        is_stray = selection.layout.dtype != self.inputs.files.dtype  # A job's sample may not have held its like.
        is_vouched_for = self.options.overrides.rescales or selection.reflectance_scale
        if is_stray and not (is_vouched_for or self.options.skip_checks):
            checks.check_range(source.name, [ImageStats.of(values)], selection, self.inputs)
        return to_input(values, self.inputs)

    def checked_input(self, source: Source) -> np.ndarray:
        """As `model_input`, for an image that comes alone, and so is checked as a whole job is."""
        values, selection, _ = self.read(source)
        if not checks.is_photo(selection, self.inputs):
            self.check_stats(source.name, selection, [ImageStats.of(values)])
        return to_input(values, self.inputs)

    def batch(self, sources: Sequence[Source]) -> Batch:
        pixels = np.empty((len(sources), *self.inputs.shape), self.inputs.dtype)
        errors: dict[int, ImageError] = {}
        _held = _prefetched(sources)
        for place, source in enumerate(sources):
            stop_if_cancelled()
            try:
                pixels[place - len(errors)] = self.model_input(source)
            except ImageError as error:
                errors[place] = type(error)(str(error))  # A fresh one holds no frames, and so no pixels.
        fingerprints = [0 if isinstance(source, BytesSource) else source.fingerprint() for source in sources]
        return Batch(pixels[: len(sources) - len(errors)], errors, fingerprints)

    def check_sources(self, sources: Sequence[Source]) -> None:
        """Refuse a job if a sample of its images clearly does not fit the model. A few strays get error rows."""
        first: tuple[str, BandSelection] | None = None
        stats, refusals = [], []
        _held = _prefetched(sample := evenly_spaced(sources))
        for source in sample:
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
            first[1].announce()
            self.check_stats(*first, stats)
        elif refusals:
            raise refusals[0]

    def check_stats(self, name: str, selection: BandSelection, images: Sequence[ImageStats]) -> None:
        """Refuse the data if these images or windows of it clearly do not fit."""
        if images and not self.options.skip_checks:
            checks.check_values(name, images, selection, self.options.overrides, self.inputs)


def _prefetched(sources: Sequence[Source]) -> object:
    """Remote tiles are asked for together. One request brings all of a usual tile."""
    whole = [(0, _BYTES_OF_A_TILE)]
    return [source.prefetch(whole) for source in sources if source.is_remote and isinstance(source, EncodedSource)]
