"""The one way from a file, an array or a scene window to the model's input. Every stage goes through it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.card import Inputs
from ..core.errors import ImageError, MismatchError
from ..core.reading import Reading
from . import fit
from .bands import Plan, looks_like_mask, plan
from .decode import decode
from .picture import Layout, Picture, untagged

_UNTAGGED_NODATA = -9999
_LARGEST_VALUE = 1e30


class Values(NamedTuple):
    """The chosen bands, rescaled, as (rows, columns, bands). `missing` has the same shape; None means nothing is."""

    data: np.ndarray
    missing: np.ndarray | None


def clean(stored: np.ndarray, hidden: np.ndarray | None, how: Plan) -> Values:
    """Find the nodata among the chosen bands' stored values, and apply their scale and offset."""
    marks = [] if hidden is None else [np.broadcast_to(hidden[..., None], stored.shape)]
    if stored.dtype.kind == "f":
        marks.append(~(np.abs(stored) < min(_LARGEST_VALUE, float(np.finfo(stored.dtype).max))))
    if stored.dtype.kind != "u" and stored.itemsize > 1:
        marks.append(stored == _UNTAGGED_NODATA)
    for value in set(how.nodata) - {None}:
        with np.errstate(over="ignore"):
            equal = stored == (int(value) if stored.dtype.kind != "f" and float(value).is_integer() else value)  # type: ignore[arg-type]
        if len(set(how.nodata)) > 1:
            equal &= np.array([value == own for own in how.nodata])
        if (value == 0 or stored.itemsize == 1) and equal.any():  # Dark water is 0 in some bands, a collar in all.
            tagged = [value == own for own in how.nodata]
            equal = equal & equal[..., tagged].all(axis=2, keepdims=True)
        marks.append(equal)
    marks = [mark for mark in marks if mark.any()]
    if how.scaling:
        scale, offset = np.array(how.scaling, np.float32).T
        with np.errstate(over="ignore", invalid="ignore"):
            stored = stored.astype(np.float32) * scale + offset
    return Values(stored, np.logical_or.reduce(marks) if marks else None)


def gaps(missing: np.ndarray) -> np.ndarray:
    """The pixels (rows, columns) that lack most of their bands."""
    return 2 * np.count_nonzero(missing, axis=2) > missing.shape[2]


def mostly_missing(values: Values) -> bool:
    return values.missing is not None and bool(gaps(values.missing).mean() > 0.5)


def finish(values: Values, inputs: Inputs) -> np.ndarray:
    """Fill nodata with the training mean, and stretch to the model's size and data type."""
    data = values.data
    if values.missing is not None:
        data = np.where(values.missing, np.array([band.mean for band in inputs.bands], np.float32), data)
    if data.dtype != inputs.dtype:
        data = (np.rint(data.clip(0, 255)) if inputs.dtype == "uint8" else data).astype(inputs.dtype)
    return data if data.shape == inputs.shape else resize(data, inputs.size)


def resize(data: np.ndarray, size: int) -> np.ndarray:
    """uint8 or float32 (rows, columns, bands) to a square, bilinear with antialiasing."""
    from PIL import Image

    rgb = data.dtype == np.uint8 and data.shape[2] == 3
    planes = [data] if rgb else np.moveaxis(data, 2, 0)
    images = (Image.fromarray(np.ascontiguousarray(plane)) for plane in planes)
    resized = [np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)) for image in images]
    return resized[0] if rgb else np.stack(resized, axis=2)


class Reader:
    """Reads images for one model. With no `inputs` it gives `values` alone, from which training makes the card."""

    def __init__(self, inputs: Inputs | None, reading: Reading) -> None:
        self.inputs, self.reading = inputs, reading
        self._plans: dict[Layout, Plan] = {}

    def plan(self, source: str, layout: Layout) -> Plan:
        if (known := self._plans.get(layout)) is None:
            known = self._plans[layout] = plan(source, layout, self.reading, self.inputs)
        return known

    def _vet(self, source: str, picture: Picture) -> None:
        if self.inputs and not self.reading.skip_checks:
            fit.check_extent(source, picture, self.inputs, self.reading)

    def picture(self, source: str | np.ndarray) -> Picture:
        if isinstance(source, str):
            # Decoding a large JPEG at twice the model's size leaves the antialiasing to the resize.
            return decode(source, 2 * self.inputs.size if self.inputs else 0, self._vet)
        if source.ndim not in (2, 3) or not source.size or source.dtype.kind not in "uif":
            raise ImageError(f"An image is numbers in (rows, columns, bands), not {source.dtype} in {source.shape}.")
        values = np.atleast_3d(source)
        bands = values.shape[2]
        ordinary = bands == 4 and values.dtype == np.uint8 and self.inputs is not None and len(self.inputs.bands) == 3
        return Picture(values, untagged(bands, values.dtype.name, ordinary), max(values.shape[:2]))

    def values(self, source: str, picture: Picture) -> Values:
        how, stored, hidden = self.plan(source, picture.layout), picture.values, picture.hidden
        if how.alpha is not None and (self.reading.alpha == "mask" or looks_like_mask(stored[..., how.alpha])):
            hidden = stored[..., how.alpha] == 0
        if how.indexes != tuple(range(stored.shape[2])):
            stored = stored[..., how.indexes]
        values = clean(stored, hidden, how)
        if values.missing is not None and values.missing.all():
            raise ImageError(f"{source} holds nothing but nodata.")
        return values

    def read(self, source: str | np.ndarray) -> np.ndarray:
        """One image as the model takes it: (size, size, bands)."""
        assert self.inputs
        name = source if isinstance(source, str) else "The array"
        picture = self.picture(source)
        values = self.values(name, picture)
        if picture.layout.dtype != self.inputs.stored and not (self.reading.rescales or self.reading.skip_checks):
            scaled = self.plan(name, picture.layout).scaling is not None
            fit.check_range(name, fit.profile(*values)[None], None if scaled else picture.layout.dtype, self.inputs)
        return finish(values, self.inputs)

    def read_all(self, sources: Sequence[str | np.ndarray]) -> tuple[np.ndarray, dict[int, ImageError]]:
        """The pixels of the images that can be used, in order, and the error at the position of each other one."""
        assert self.inputs
        pixels = np.empty((len(sources), *self.inputs.shape), self.inputs.dtype)
        errors: dict[int, ImageError] = {}
        for position, source in enumerate(sources):
            try:
                pixels[position - len(errors)] = self.read(source)
            except ImageError as error:
                errors[position] = type(error)(str(error))  # A fresh one holds no frames, and so no pixels.
        return pixels[: len(sources) - len(errors)], errors

    def check(self, sources: Sequence[str | np.ndarray]) -> None:
        """Refuse a job if a sample of its images clearly does not fit the model. A few strays get error rows."""
        assert self.inputs
        profiles, refusals, sample = [], [], None
        for source in fit.spread(sources):
            name = source if isinstance(source, str) else "The array"
            try:
                picture = self.picture(source)
                values = self.values(name, picture)
                self._vet(name, picture)
            except ImageError as error:
                refusals += [error] if isinstance(error, MismatchError) else []
                continue
            sample = sample or (name, picture.layout, self.plan(name, picture.layout))
            if fit.is_photo(picture.layout, sample[2], self.inputs):
                break  # Nothing more can be told from 8-bit colour, and a large photo is slow to decode.
            profiles.append(fit.profile(*values))
        if sample is None and refusals:
            raise refusals[0]
        if sample:
            fit.check_sample(*sample, np.array(profiles), self.inputs, self.reading)
