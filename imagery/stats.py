"""Quick statistics of an image, from a sample of its pixels."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from .values import Values

T = TypeVar("T")
IMAGES_TO_CHECK = 32
_SAMPLE_SIDE = 32


class ImageStats(NamedTuple):
    """Each band's 5%, 50% and 99% values: (bands,) for one image, or (images, bands). NaN for a band with no data."""

    low: np.ndarray
    median: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, values: Values) -> "ImageStats":
        ordered = np.sort(sample_pixels(values), axis=0)  # NaN comes last.
        last = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
        places = np.outer((0.05, 0.5, 0.99), last).round().astype(int)
        return cls(*np.take_along_axis(ordered, places, axis=0))

    @classmethod
    def stacked(cls, images: Sequence["ImageStats"]) -> "ImageStats":
        return cls(*np.stack(images, axis=1))

    @property
    def spectrum(self) -> np.ndarray:
        """The low and the median values, as the card's `spectra` hold them: (2, bands) or (images, 2, bands)."""
        return np.stack([self.low, self.median], axis=-2)


def sample_pixels(values: Values) -> np.ndarray:
    """About a thousand pixels from all over an image, as float (pixels, bands) with NaN for nodata."""
    data, missing = values
    if missing is not None:
        kept = np.flatnonzero(~missing.all(axis=2))
        places = np.unravel_index(kept[:: max(1, len(kept) // _SAMPLE_SIDE**2)], data.shape[:2])
        return np.where(missing[places], np.nan, data[places].astype(np.float64))
    down, across = (max(1, length // _SAMPLE_SIDE) | 1 for length in data.shape[:2])  # An odd step sees both stripes.
    return data[::down, ::across].reshape(-1, data.shape[2]).astype(np.float64)


def evenly_spaced(items: Sequence[T], most: int = IMAGES_TO_CHECK) -> list[T]:
    count = min(most, len(items))
    return [items[place * len(items) // count] for place in range(count)]
