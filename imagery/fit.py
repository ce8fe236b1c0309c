"""Whether data is of the kind that the model was trained on.

Rare data is not wrong data: a lake is far from the training mean. So an offset or a band order is blamed only when
the data is unlike every training image as it stands, and is like some of them once that fault is undone.
"""

import itertools
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ..core.card import Inputs
from ..core.console import log, some
from ..core.errors import MismatchError
from ..core.reading import Reading
from .bands import Plan
from .picture import Layout, Picture

T = TypeVar("T")
SAMPLE = 32
OVERRIDE = "To go on as it is, pass --skip-checks."
_LOW, _MEDIAN, _HIGH = 0, 1, 2
_PIXEL_SIZE_TOLERANCE = 1.25
_MOST_BANDS_TO_PERMUTE = 24


def spread(items: Sequence[T], most: int = SAMPLE) -> list[T]:
    """Up to `most` items, evenly from first to last."""
    count = min(most, len(items))
    return [items[place * len(items) // count] for place in range(count)]


def some_pixels(data: np.ndarray, missing: np.ndarray | None, side: int = 32) -> np.ndarray:
    """About `side`² pixels from all over an image, as float (pixels, bands) with NaN for nodata."""
    if missing is not None:
        kept = np.flatnonzero(~missing.all(axis=2))
        at = np.unravel_index(kept[:: max(1, len(kept) // side**2)], data.shape[:2])
        return np.where(missing[at], np.nan, data[at].astype(np.float64))
    rows, columns = (max(1, length // side) | 1 for length in data.shape[:2])  # An odd step sees both of two stripes.
    return data[::rows, ::columns].reshape(-1, data.shape[2]).astype(np.float64)


def profile(data: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
    """The low, median and high value of each band of an image: (3, bands). NaN for a band with no data."""
    ordered = np.sort(some_pixels(data, missing), axis=0)
    last = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
    return np.take_along_axis(ordered, np.outer((0.05, 0.5, 0.99), last).round().astype(int), axis=0)


def is_photo(layout: Layout, how: Plan, inputs: Inputs) -> bool:
    return layout.dtype == inputs.stored == inputs.dtype == "uint8" and len(inputs.bands) <= 3 and not how.scaling


def same_pixel_size(one: float | None, other: float | None) -> bool:
    return not one or not other or max(one / other, other / one) <= _PIXEL_SIZE_TOLERANCE


def check_extent(source: str, picture: Picture, inputs: Inputs, reading: Reading) -> None:
    """A tile must show about as much ground as the training tiles did."""
    size = reading.pixel_size or picture.pixel_size
    same = same_pixel_size(size, inputs.pixel_size)
    side = picture.side if same else picture.side * (size or 1) / (inputs.pixel_size or 1)
    if picture.georeferenced and min(side, picture.side) > 1.5 * inputs.longest:
        raise MismatchError(
            f"{source} is a scene of {picture.side:,} pixels a side, and the model takes tiles of {inputs.tile}. "
            f"Map it with --map map.tif. To give it one label, pass --skip-checks."
        )
    if not same and not same_pixel_size(side, inputs.tile):
        raise MismatchError(
            f"{source} has pixels of {size:.3g} m, and the model was trained at {inputs.pixel_size:.3g} m. "
            f"Use --map with --resample, or correct the file's size with --pixel-size. {OVERRIDE}"
        )


def check_range(source: str, profiles: np.ndarray, stored: str | None, inputs: Inputs) -> None:
    """`stored` is the data type of values that were not rescaled."""
    quantiles = np.array([band.quantiles for band in inputs.bands])
    low, high, top = quantiles[:, 1].min(), quantiles[:, 3].max(), np.abs(quantiles).max()
    brightest = np.nanmax(np.abs(profiles[:, _HIGH]))
    usual = np.median(np.nanmax(np.abs(profiles[:, _MEDIAN]), axis=1))
    too_dark = brightest < np.abs(quantiles[:, 2]).max() / 25 and (stored != inputs.stored or brightest < low / 4)
    too_bright = usual > (255 if inputs.dtype == "uint8" else 4 * top) and not (stored == inputs.dtype == "uint8")
    if too_dark or too_bright or (stored == "uint8" != inputs.stored and high > 400):
        raise MismatchError(
            f"{source} holds {stored or 'rescaled'} values of {np.nanmin(profiles):.4g} to {np.nanmax(profiles):.4g}, "
            f"and the model was trained on {inputs.stored} data with values of {low:.4g} to {high:.4g}. "
            f"Rescale with --scale and --offset. {OVERRIDE}"
        )


def check_sample(
    source: str, layout: Layout, how: Plan, profiles: np.ndarray, inputs: Inputs, reading: Reading
) -> None:
    """State how the data is read, and refuse it if its `profiles` (images, 3, bands) clearly do not fit."""
    if notes := describe(layout, how):
        log.info(f"Reading {notes}.")
    if reading.skip_checks or not len(profiles):
        return
    check_range(source, profiles, None if how.scaling else layout.dtype, inputs)
    seen = profiles[~np.isnan(profiles).any(axis=(1, 2)), :_HIGH]
    if not len(seen) or len(inputs.spectra) < 2:
        return
    known = np.array(inputs.spectra).reshape(len(inputs.spectra), 2, -1)
    std = np.array([band.std for band in inputs.bands])

    def distances(images: np.ndarray) -> np.ndarray:
        """From each image to each training image, in standard deviations a band."""
        ours, theirs = (images / std).reshape(len(images), -1), (known / std).reshape(len(known), -1)
        squares = (ours**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1) - 2 * ours @ theirs.T
        return np.sqrt(squares.clip(0) / ours.shape[1])

    def distance(images: np.ndarray) -> float:
        return float(np.median(distances(images).min(axis=1)))

    as_it_is = distance(seen)
    if as_it_is < max(0.3, 1.5 * np.quantile(np.sort(distances(known), axis=1)[:, 1], 0.9)):
        return
    order = list(range(len(std)))
    if not how.matched:
        tried = [(distance(seen[..., order]), order) for order in _orders(seen, known)]
        order = min(tried[:-1] if min(tried[:-1])[0] < 1.5 * tried[-1][0] else tried)[1]  # The simpler, if it will do.
    shifts = np.average(seen[:, None] - known, axis=3, weights=std**-2).mean(axis=2)
    shift = min(np.median(shifts, axis=0), key=lambda shift: distance(seen - shift))
    reordered, shifted = distance(seen[..., order]), distance(seen - shift)
    labels = [band.name or str(number) for number, band in enumerate(inputs.bands, 1)]

    if reordered < min(as_it_is / 2.5, shifted):
        moved = [labels[place] for place, index in enumerate(order) if place != index]
        raise MismatchError(
            f"The bands of {source} seem to be in another order than the model's: {some(moved, 13)} do not fit. "
            f"They would with --bands {','.join(str(how.indexes[index] + 1) for index in order)}; "
            f"check that, or name the bands with --band-names. {OVERRIDE}"
        )
    if shifted < as_it_is / 2.5 and abs(shift) > 0.6 * std.mean():
        raise MismatchError(
            f"The values of {source} are shifted by about {float(f'{shift:.1g}'):+g} from the training data, in "
            f"every band ({some(labels, 3)}). Give the files' offset with --offset: Sentinel-2 products since 2022 "
            f"need -1000, and older ones 0. {OVERRIDE}"
        )
    for label, band, value in zip(labels, inputs.bands, np.median(seen[:, _MEDIAN], axis=0), strict=True):
        least, most = band.quantiles[0], band.quantiles[-1]
        if most > least and abs(value - np.clip(value, least, most)) > 5 * (most - least):
            raise MismatchError(
                f"Band {label} of {source} is around {value:.4g}, and was {least:.4g} to {most:.4g} in training. "
                f"Check the order with --bands, and the values with --scale and --offset. {OVERRIDE}"
            )


def _orders(seen: np.ndarray, known: np.ndarray) -> list[list[int]]:
    """The likely mix-ups: reversed, one band moved, two swapped; and last, any shuffle, undone by brightness."""
    same = list(range(seen.shape[2]))
    ranks = np.argsort(np.argsort(known.mean(axis=(0, 1))))
    orders = [same, same[::-1]]
    for one, other in itertools.permutations(same, 2) if len(same) <= _MOST_BANDS_TO_PERMUTE else ():
        moved, swapped = same.copy(), same.copy()
        moved.insert(other, moved.pop(one))
        swapped[one], swapped[other] = other, one
        orders += [moved, swapped]
    return [*orders, np.argsort(seen.mean(axis=(0, 1)))[ranks].tolist()]


def describe(layout: Layout, how: Plan) -> str:
    """What is done to a file beyond taking its bands as they come; empty if nothing."""
    notes = []
    if how.indexes != tuple(range(len(layout))):
        notes.append(f"bands {some([index + 1 for index in how.indexes], 16)} of {len(layout)}")
    if "alpha" in layout.colours:
        use = "a mask where it is clear or opaque" if how.alpha is not None else "data"
        notes.append(f"the alpha band as {use} (--alpha changes that)")
    if how.scaling:
        notes.append(some([f"values × {scale:g} {offset:+g}" for scale, offset in dict.fromkeys(how.scaling)], 2))
    if nodata := sorted(value for value in set(how.nodata) if value is not None):
        notes.append(f"{some([f'{value:g}' for value in nodata])} as nodata")
    return "; ".join(notes)
