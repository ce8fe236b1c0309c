"""Which of a file's bands feed the model, in which order, and how their values are rescaled."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.card import Inputs
from ..core.console import some
from ..core.errors import MismatchError
from ..core.reading import Reading
from .picture import RGB, Layout

_NUMBERED = re.compile(r"(?:sr_|st_)?b(?:and)?[ _]?0*(\d+a?)")


@dataclass(frozen=True)
class Plan:
    """How files of one layout are read. Indexes count from 0; the other tuples follow `indexes`.

    `alpha` is the band that may be a mask. `matched` is true where names or colours confirmed the order.
    """

    indexes: tuple[int, ...]
    names: tuple[str | None, ...]
    colours: tuple[str | None, ...]
    nodata: tuple[float | None, ...]
    scaling: tuple[tuple[float, float], ...] | None
    alpha: int | None
    matched: bool


def band_key(name: str) -> str:
    """The same for B4, b04 and "Band 4"."""
    numbered = _NUMBERED.fullmatch(name.lower())
    return f"b{numbered[1]}" if numbered else name.lower()


def looks_like_mask(alpha: np.ndarray) -> bool:
    """Transparency is nearly all clear or opaque. Near-infrared that was tagged as alpha is not."""
    opaque = (1, 255) if alpha.dtype.kind == "f" else (255, np.iinfo(alpha.dtype).max)
    return bool(np.isin(alpha, (0, *opaque)).mean() > 0.9)


def plan(source: str, layout: Layout, reading: Reading, inputs: Inputs | None) -> Plan:
    """`inputs` is None while training is still finding out what the model will take."""
    trained = inputs.reading if inputs and (layout.dtype, len(layout)) == (inputs.stored, inputs.stored_bands) else None
    names = _names(source, layout, reading)
    colours = _colours(names, layout.colours)
    alpha = layout.colours.index("alpha") if "alpha" in layout.colours and reading.alpha != "band" else None
    data = [index for index in range(len(layout)) if index != alpha]

    matched = False
    if reading.bands:
        indexes = [_find(source, band, names, colours) for band in reading.bands]
    elif inputs is None:
        indexes = data
    elif found := _match(source, names, colours, inputs):
        indexes, matched = found, True
    elif inputs.reading.bands and len(layout) == inputs.stored_bands:
        indexes = [int(number) - 1 for number in inputs.reading.bands]
    elif len(data) == 1 and layout.dtype == inputs.stored and tuple(band.colour for band in inputs.bands) == RGB:
        indexes = data * 3
    else:
        indexes = list(range(len(layout))) if reading.alpha == "auto" and len(layout) == len(inputs.bands) else data
    if inputs and len(indexes) != len(inputs.bands):
        has = f"--bands chooses {len(indexes)} bands of {source}" if reading.bands else _count(source, data, alpha)
        raise MismatchError(f"{has}, and the model takes {len(inputs.bands)}. Choose bands with --bands.")

    scaling = tuple(layout.scaling[index] for index in indexes)
    stated = reading if reading.rescales else trained if set(scaling) == {(1.0, 0.0)} else None
    if stated:
        scaling = ((stated.scale or 1.0, stated.offset or 0.0),) * len(indexes)
    nodata = [layout.nodata[index] if reading.nodata is None else reading.nodata for index in indexes]
    unmasked = alpha in indexes or (trained and trained.alpha == "band" and reading.alpha == "auto")
    return Plan(
        indexes=tuple(indexes),
        names=tuple(names[index] for index in indexes),
        colours=tuple(colours[index] if colours[index] in RGB else None for index in indexes),
        nodata=tuple(trained.nodata if value is None and trained else value for value in nodata),
        scaling=None if set(scaling) == {(1.0, 0.0)} else scaling,
        alpha=None if unmasked else alpha,
        matched=matched,
    )


def _count(source: str, data: list[int], alpha: int | None) -> str:
    return f"{source} has {len(data)} band{'s' * (len(data) != 1)}{'' if alpha is None else ' and alpha'}"


def _names(source: str, layout: Layout, reading: Reading) -> tuple[str | None, ...]:
    if not reading.band_names:
        return layout.names
    spare = len(layout) - len(reading.band_names)
    if spare and not (spare == 1 and layout.colours[-1] == "alpha"):
        raise MismatchError(f"{source} has {len(layout)} bands, and --band-names gives {len(reading.band_names)}.")
    return reading.band_names + (None,) * spare


def _colours(names: Sequence[str | None], tagged: Sequence[str | None]) -> tuple[str | None, ...]:
    """Names outrank tags, since GDAL tags the first three bands of any 8-bit file as red, green and blue."""
    keys = [band_key(name or "") for name in names]
    meanings = {colour: colour for colour in RGB} | {colour[0]: colour for colour in RGB}
    # B4 is red on Sentinel-2 and Landsat 8 and 9, but near-infrared on the older Landsats, which stop at B8.
    if {"b8a", "b9", "b10", "b11", "b12"} & set(keys) or {"B02", "B03", "B04"} & set(names):
        meanings |= {"b4": "red", "b3": "green", "b2": "blue"}
    named = tuple(meanings.get(key) for key in keys)
    return named if any(named) else tuple(tagged)


def _find(source: str, band: str, names: Sequence[str | None], colours: Sequence[str | None]) -> int:
    if band.isdecimal() and 1 <= int(band) <= len(names):
        return int(band) - 1
    for labels in ([band_key(name or "") for name in names], list(colours)):
        if band_key(band) in labels:
            return labels.index(band_key(band))
    has = some([name or "unnamed" for name in names], 16) if any(names) else f"{len(names)} unnamed bands"
    raise MismatchError(f"{source} has no band {band}: it has {has}. Give numbers from 1, or pass --band-names.")


def _match(source: str, names: Sequence[str | None], colours: Sequence[str | None], inputs: Inputs) -> list[int] | None:
    """The model's bands found by name, or else by colour. None where the file and the card share neither."""
    have = [band_key(name) if name else None for name in names]
    want = [band_key(band.name) if band.name else None for band in inputs.bands]
    found: list[int | None] = []
    for key, band in zip(want, inputs.bands, strict=True):
        if key and have.count(key) == 1 == want.count(key):
            found.append(have.index(key))
        else:
            found.append(colours.index(band.colour) if band.colour and band.colour in colours else None)
    if None not in found:
        return [index for index in found if index is not None]
    lacking = [band.name for band, index in zip(inputs.bands, found, strict=True) if index is None]
    if all(have) and all(want) and len(set(want)) == len(want) and set(have) & set(want):
        raise MismatchError(f"{source} has no band {some(lacking)}, which the model takes. Choose bands with --bands.")
    rest = [index for index in range(len(names)) if index not in found]
    if len(rest) == len(lacking) < len(found):  # Blue, green, red and one more: the unknown ones keep their order.
        return [rest.pop(0) if index is None else index for index in found]
    return None
