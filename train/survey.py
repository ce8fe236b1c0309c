"""One look at every image before training: what kind of data it is, what is wrong with it, and its statistics."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.card import QUANTILES, Band, Inputs
from ..core.chunks import chunked, in_threads
from ..core.console import log, progress, some
from ..core.errors import ImageError, MafError
from ..core.reading import Reading
from ..imagery import fit
from ..imagery.bands import looks_like_mask
from ..imagery.decode import decode
from ..imagery.labels import Example, across_classes
from ..imagery.pixels import Reader

_VALUES_FOR_QUANTILES = 1 << 22
_SPECTRA = 160
_SMALLEST_DEFAULT, _LARGEST_DEFAULT = 64, 224


class Look(NamedTuple):
    """`moments` is each band's count, mean and sum of squared deviations; `pixels` is a sample of the image."""

    digest: bytes
    side: int
    pixel_size: float | None
    moments: np.ndarray | None
    pixels: np.ndarray


def first_inputs(paths: Sequence[str], reading: Reading, size: int | None) -> Inputs:
    """The bands and size that most of a sample has. Their statistics come later, from `measured`."""
    kinds, alphas, sides, errors = [], [], [], []
    for path in fit.spread(paths):
        try:
            picture = decode(path, 2 * _LARGEST_DEFAULT)
        except ImageError as error:
            errors.append(error)
            continue
        kinds.append((path, picture.layout))
        sides.append(picture.side)
        tagged = picture.layout.colours
        alphas.append("alpha" not in tagged or looks_like_mask(picture.values[..., tagged.index("alpha")]))
    if reading.alpha == "auto" and sum(alphas) < len(alphas) / 2:
        reading = replace(reading, alpha="band")
    reader, plans = Reader(None, reading), []
    for path, layout in kinds:
        try:
            plans.append((layout, reader.plan(path, layout)))
        except ImageError as error:
            errors.append(error)
    if not plans:
        raise errors[0]
    counts = Counter((layout.dtype, len(how.indexes)) for layout, how in plans)
    usual = ("uint8", 3) if counts.keys() == {("uint8", 1), ("uint8", 3)} else counts.most_common(1)[0][0]
    layout, how = next((layout, how) for layout, how in plans if (layout.dtype, len(how.indexes)) == usual)
    if notes := fit.describe(layout, how):
        log.info(f"Reading {notes}.")
    tile = int(np.median(sides))
    numbers = tuple(str(index + 1) for index in how.indexes) if reading.bands else None
    return Inputs(
        bands=tuple(Band(*named, 0, 1, (0,) * len(QUANTILES)) for named in zip(how.names, how.colours, strict=True)),
        size=size or min(max(tile, _SMALLEST_DEFAULT), _LARGEST_DEFAULT),
        dtype="uint8" if layout.dtype == "uint8" and not how.scaling else "float32",
        tile=tile,
        longest=max(sides),
        stored=layout.dtype,
        stored_bands=len(layout),
        reading=replace(reading, bands=numbers, band_names=None, pixel_size=None, skip_checks=False),
    )


def look_at(paths: Sequence[str], reader: Reader, threads: int) -> dict[str, Look | ImageError]:
    assert reader.inputs
    stored, bands = reader.inputs.stored, len(reader.inputs.bands)
    kept = min(max(_VALUES_FOR_QUANTILES // (len(paths) * bands), 1), 1024)

    def look(path: str) -> Look | ImageError:
        try:
            picture = reader.picture(path)
            data, missing = reader.values(path, picture)
        except ImageError as error:
            return ImageError(str(error))
        digest = hashlib.sha1(np.ascontiguousarray(data).data, usedforsecurity=False).digest()
        sample = fit.some_pixels(data, missing)
        sample = sample[np.random.default_rng(list(digest[:4])).integers(len(sample), size=kept)].astype(np.float32)
        moments = _moments(data, missing) if picture.layout.dtype == stored else None  # A stray would skew them.
        return Look(digest, picture.side, reader.reading.pixel_size or picture.pixel_size, moments, sample)

    looks: list[Look | ImageError] = []
    with progress("Checking images", len(paths)) as advance:
        for chunk in in_threads(lambda chunk: [look(path) for path in chunk], chunked(paths, 16), threads):
            looks += chunk
            advance(len(chunk))
    return dict(zip(paths, looks, strict=True))


def _moments(data: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
    moments = np.zeros((3, data.shape[2]))
    for band in range(data.shape[2]):
        values = (data[..., band] if missing is None else data[..., band][~missing[..., band]]).astype(np.float64)
        if values.size:
            mean = values.sum() / values.size
            values -= mean
            moments[:, band] = values.size, mean, np.square(values, out=values).sum()
    return moments


def measured(reader: Reader, training: Sequence[Example], looks: dict[str, Look]) -> Inputs:
    """The reader's inputs, with the statistics of the training split."""
    assert reader.inputs
    seen = [looks[example.path] for example in training if looks[example.path].moments is not None]
    if not seen:
        raise MafError(f"No training image is {reader.inputs.stored}, as most of the others are. Convert them alike.")
    counts, means, squares = np.array([look.moments for look in seen]).transpose(1, 0, 2)
    total = counts.sum(axis=0).clip(1)
    mean = (counts * means).sum(axis=0) / total
    std = np.sqrt((squares + counts * (means - mean) ** 2).sum(axis=0) / total)
    std[std <= 1e-6 * np.abs(mean)] = 1  # A constant band.
    pixels = np.concatenate([look.pixels for look in seen] + [mean[None]])
    quantiles = np.nanquantile(pixels, QUANTILES, axis=0).T
    bands = tuple(
        replace(band, mean=float(mean[place]), std=float(std[place]), quantiles=_rounded(quantiles[place]))
        for place, band in enumerate(reader.inputs.bands)
    )
    sizes = [look.pixel_size for look in seen if look.pixel_size]
    return replace(
        reader.inputs,
        bands=bands,
        tile=int(np.median([look.side for look in seen])),
        longest=max(look.side for look in looks.values()),
        pixel_size=float(f"{np.median(sizes):.3g}") if sizes else None,
        spectra=_spectra(reader, training),
    )


def _spectra(reader: Reader, training: Sequence[Example]) -> tuple[tuple[float, ...], ...]:
    assert reader.inputs
    spectra = []
    for example in across_classes(training, _SPECTRA):
        with suppress(ImageError):
            picture = reader.picture(example.path)
            if fit.is_photo(picture.layout, reader.plan(example.path, picture.layout), reader.inputs):
                break
            spectrum = fit.profile(*reader.values(example.path, picture))[:2].ravel()
            spectra += [_rounded(spectrum)] if np.isfinite(spectrum).all() else []
    return tuple(spectra)


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{value:.6g}") for value in values)


def report_flaws(examples: Sequence[Example], looks: dict[str, Look]) -> None:
    """Warn of what would make the scores flatter or mislead."""
    copies: dict[bytes, list[Example]] = defaultdict(list)
    for example in examples:
        copies[looks[example.path].digest].append(example)
    for field, flaw in (("split", "in two splits, which flatters the score"), ("label", "under two labels")):
        sets = [list({getattr(copy, field): copy.path for copy in same}.values()) for same in copies.values()]
        if found := [" = ".join(paths) for paths in sets if len(paths) > 1]:
            log.warning(f"{len(found):,} images have duplicates {flaw}: {some(found, 5, '; ')}.")
    counts = Counter(example.label for example in examples if example.split == "train").most_common()
    (most, many), (least, few) = counts[0], counts[-1]
    if many > 3 * few:
        log.warning(
            f"The classes are imbalanced: {most} has {many:,} images and {least} {few:,}. Read balanced accuracy."
        )
