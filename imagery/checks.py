"""Whether data is of the kind that the model was trained on. Each check raises a MismatchError with the remedy."""

from collections.abc import Sequence

import numpy as np

from ..core.card import Inputs
from ..core.console import first_few
from ..core.errors import MismatchError
from .bands import BandSelection
from .raster import Grid
from .spectra import TrainingSpectra
from .stats import ImageStats

TO_SKIP = "To go on as it is, pass --skip-checks."
_PIXEL_SIZE_TOLERANCE = 1.25
_LARGEST_TILE = 1.5  # Times the longest side in training.


def is_photo(selection: BandSelection, inputs: Inputs) -> bool:
    """Nothing can be told from the values of 8-bit colour: honest photos vary too much."""
    all_8_bit = selection.layout.dtype == inputs.files.dtype == inputs.dtype == "uint8"
    return all_8_bit and len(inputs.bands) <= 3 and not selection.rescales


def about_equal(one: float | None, other: float | None) -> bool:
    """For sizes. One that is not known contradicts nothing."""
    return not one or not other or max(one / other, other / one) <= _PIXEL_SIZE_TOLERANCE


def check_extent(name: str, grid: Grid, inputs: Inputs) -> None:
    """A tile must show about as much ground as the training tiles did."""
    side_at_models_scale = grid.side
    same_scale = about_equal(grid.pixel_size, inputs.pixel_size)
    if not same_scale:
        side_at_models_scale *= (grid.pixel_size or 1) / (inputs.pixel_size or 1)
    if grid.transform is not None and min(side_at_models_scale, grid.side) > _LARGEST_TILE * inputs.longest:
        raise MismatchError(
            f"{name} is a scene of {grid.side:,} pixels a side, and the model takes tiles of {inputs.tile}. "
            f"Map it with --map map.tif. To give it one label, pass --skip-checks."
        )
    if not same_scale and not about_equal(side_at_models_scale, inputs.tile):
        raise MismatchError(
            f"{name} has pixels of {grid.pixel_size:.3g} m, and the model was trained at {inputs.pixel_size:.3g} m. "
            f"Use --map with --resample, or correct the file's size with --pixel-size. {TO_SKIP}"
        )


def check_range(name: str, images: Sequence[ImageStats], selection: BandSelection, inputs: Inputs) -> None:
    """Values of another order of magnitude, such as 0 to 1 for a model of 0 to 10,000."""
    stats = ImageStats.stacked(images)
    dtype = None if selection.rescales else selection.layout.dtype
    low, high = min(band.low for band in inputs.bands), max(band.high for band in inputs.bands)
    lacks_the_bits = dtype == "uint8" and inputs.files.dtype != "uint8" and high > 400
    if lacks_the_bits or _is_too_dark(stats, dtype, inputs) or _is_too_bright(stats, dtype, inputs):
        raise MismatchError(
            f"{name} holds {dtype or 'rescaled'} values of {np.nanmin(stats):.4g} to {np.nanmax(stats):.4g}, "
            f"and the model was trained on {inputs.files.dtype} data with values of {low:.4g} to {high:.4g}. "
            f"Rescale with --scale and --offset. {TO_SKIP}"
        )


def _is_too_dark(stats: ImageStats, dtype: str | None, inputs: Inputs) -> bool:
    """Files of the training type get more doubt, since they may be all water or shadow."""
    brightest = np.nanmax(np.abs(stats.high))
    if brightest >= max(abs(band.median) for band in inputs.bands) / 25:
        return False
    return dtype != inputs.files.dtype or brightest < min(band.low for band in inputs.bands) / 4


def _is_too_bright(stats: ImageStats, dtype: str | None, inputs: Inputs) -> bool:
    usual = np.median(np.nanmax(np.abs(stats.median), axis=1))
    if inputs.dtype == "uint8":
        return usual > 255 and dtype != "uint8"
    return usual > 4 * np.abs([band.quantiles for band in inputs.bands]).max()


def check_values(name: str, images: Sequence[ImageStats], selection: BandSelection, inputs: Inputs) -> None:
    """The range of a sample of images, then the order of their bands, an offset, and each band by itself."""
    check_range(name, images, selection, inputs)
    complete = [each for each in images if not np.isnan(each).any()]
    if not complete or len(inputs.spectra) < 2:
        return
    stats, training = ImageStats.stacked(complete), TrainingSpectra(inputs)
    if training.are_like(stats.spectrum):
        return
    labels = [band.name or str(number) for number, band in enumerate(inputs.bands, 1)]
    order, shift = training.diagnose(stats.spectrum, selection.matched)
    if order:
        moved = [labels[place] for place, index in enumerate(order) if place != index]
        raise MismatchError(
            f"The bands of {name} seem to be in another order than the model's: {first_few(moved, 13)} do not fit. "
            f"They would with --bands {','.join(str(selection.indexes[index] + 1) for index in order)}; "
            f"check that, or name the bands with --band-names. {TO_SKIP}"
        )
    if shift:
        raise MismatchError(
            f"The values of {name} are shifted by about {float(f'{shift:.1g}'):+g} from the training data, in "
            f"every band ({first_few(labels, 3)}). Give the files' offset with --offset: Sentinel-2 products since "
            f"2022 need -1000, and older ones 0. {TO_SKIP}"
        )
    for label, band, value in zip(labels, inputs.bands, np.median(stats.median, axis=0), strict=True):
        least, most = band.quantiles[0], band.quantiles[-1]
        outside_by = max(least - value, value - most)
        if most > least and outside_by > 5 * (most - least):
            raise MismatchError(
                f"Band {label} of {name} is around {value:.4g}, and was {least:.4g} to {most:.4g} in training. "
                f"Check the order with --bands, and the values with --scale and --offset. {TO_SKIP}"
            )
