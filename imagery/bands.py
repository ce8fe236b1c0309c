"""Which of a product's bands feed the model, in which order, and how their values are rescaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..core.card import Band, Inputs, TrainingFiles
from ..core.console import counted, first_few
from ..core.errors import MismatchError
from .options import ImageryOptions, Overrides
from .raster import RGB, BandInfo, Layout
from .sensors import band_key


@dataclass(frozen=True)
class BandSelection:
    """How products of one `layout` are read. `bands` describes those at `indexes` (from 0), with every override.

    `alpha` is a band that may be a mask: it is one if `alpha_is_mask`, and otherwise wherever it looks like one.
    `matched` is true where names or colours confirmed the order.
    """

    layout: Layout
    indexes: tuple[int, ...]
    bands: tuple[BandInfo, ...]
    alpha: int | None
    alpha_is_mask: bool
    matched: bool

    @cached_property
    def rescales(self) -> bool:
        return any(band.is_scaled for band in self.bands)

    @cached_property
    def nodata_values(self) -> list[float]:
        return sorted({band.nodata for band in self.bands if band.nodata is not None})

    def describe(self) -> str:
        """What is done to a file beyond taking its bands as they come; empty if nothing."""
        notes, count = [], len(self.layout.bands)
        if self.indexes != tuple(range(count)):
            notes.append(f"bands {first_few([index + 1 for index in self.indexes], 16)} of {count}")
        if self.layout.alpha is not None:
            use = "a mask where it is clear or opaque" if self.alpha is not None else "data"
            notes.append(f"the alpha band as {use} (--alpha changes that)")
        if self.rescales:
            formulas = dict.fromkeys(f"values × {band.scale:g} {band.offset:+g}" for band in self.bands)
            notes.append(first_few(list(formulas), 2))
        if self.nodata_values:
            notes.append(f"{first_few([f'{value:g}' for value in self.nodata_values])} as nodata")
        return "; ".join(notes)


def select_bands(name: str, layout: Layout, options: ImageryOptions, inputs: Inputs | None) -> BandSelection:
    """`name` is for errors. `inputs` is None while training is still finding out what the model will take."""
    overrides = options.overrides
    alpha = None if overrides.alpha == "band" else layout.alpha
    data_bands = [index for index in range(len(layout.bands)) if index != alpha]

    matches = None
    if options.bands:
        indexes = [_find(name, wanted, layout.bands) for wanted in options.bands]
    elif inputs is None:
        indexes = data_bands
    else:
        matches = _match(name, layout.bands, inputs.bands)
        indexes = matches or _by_position(layout, data_bands, overrides, inputs)
    if inputs and len(indexes) != len(inputs.bands):
        if options.bands:
            found = f"--bands chooses {len(indexes)} bands of {name}"
        else:
            found = f"{name} has {counted(len(data_bands), 'band')}{'' if alpha is None else ' and alpha'}"
        raise MismatchError(f"{found}, and the model takes {len(inputs.bands)}. Choose bands with --bands.")

    trained = inputs.files if inputs and _is_like(layout, inputs.files) else None
    was_data_in_training = trained is not None and trained.alpha == "band" and overrides.alpha == "auto"
    if alpha in indexes or was_data_in_training:
        alpha = None
    bands = _with_scale([layout.bands[index] for index in indexes], overrides, trained)
    bands = [_with_nodata(band, overrides, trained) for band in bands]
    return BandSelection(layout, tuple(indexes), tuple(bands), alpha, overrides.alpha == "mask", matches is not None)


def _is_like(layout: Layout, files: TrainingFiles) -> bool:
    return (layout.dtype, len(layout.bands)) == (files.dtype, files.bands)


def _with_scale(bands: list[BandInfo], overrides: Overrides, trained: TrainingFiles | None) -> list[BandInfo]:
    """The user's scale and offset; or else the file's tags; or else what was stated for the training files."""
    if overrides.rescales:
        stated = overrides
    elif trained and not any(band.is_scaled for band in bands):
        stated = trained
    else:
        return bands
    return [band._replace(scale=stated.scale or 1.0, offset=stated.offset or 0.0) for band in bands]


def _with_nodata(band: BandInfo, overrides: Overrides, trained: TrainingFiles | None) -> BandInfo:
    """In the same order as the scale."""
    stated = overrides.nodata, band.nodata, trained.nodata if trained else None
    return band._replace(nodata=next((value for value in stated if value is not None), None))


def _find(name: str, wanted: str, bands: Sequence[BandInfo]) -> int:
    """A band of `--bands`: by number, name or colour."""
    if wanted.isdecimal() and 1 <= int(wanted) <= len(bands):
        return int(wanted) - 1
    for labels in (_keys(bands), [band.colour for band in bands]):
        if band_key(wanted) in labels:
            return labels.index(band_key(wanted))
    names = [band.name for band in bands]
    has = first_few([each or "unnamed" for each in names], 16) if any(names) else f"{len(names)} unnamed bands"
    raise MismatchError(f"{name} has no band {wanted}: it has {has}. Give numbers from 1, or pass --band-names.")


def _keys(bands: Sequence[BandInfo | Band]) -> list[str | None]:
    return [band_key(band.name) if band.name else None for band in bands]


def _match(name: str, available: Sequence[BandInfo], wanted: Sequence[Band]) -> list[int] | None:
    """The model's bands, found by name or else by colour. None where too little is known of them."""
    available_keys, wanted_keys = _keys(available), _keys(wanted)
    colours = [band.colour for band in available]
    found: dict[int, int] = {}
    for place, (key, band) in enumerate(zip(wanted_keys, wanted, strict=True)):
        if key and available_keys.count(key) == 1 == wanted_keys.count(key):
            found[place] = available_keys.index(key)
        elif band.colour and band.colour in colours:
            found[place] = colours.index(band.colour)

    if lacking := [place for place in range(len(wanted)) if place not in found]:
        if _share_a_naming(available_keys, wanted_keys):
            names = first_few([wanted[place].name for place in lacking])
            raise MismatchError(f"{name} has no band {names}, which the model takes. Choose bands with --bands.")
        unused = [index for index in range(len(available)) if index not in found.values()]
        if not found or len(unused) != len(lacking):
            return None
        found |= zip(lacking, unused, strict=True)  # Blue, green, red and one more: the unknown ones keep their order.
    return [found[place] for place in range(len(wanted))]


def _share_a_naming(available: list[str | None], wanted: list[str | None]) -> bool:
    """Whether a name that is not there means that the band is not there."""
    all_named = all(available) and all(wanted)
    return all_named and len(set(wanted)) == len(wanted) and not set(available).isdisjoint(wanted)


def _by_position(layout: Layout, data_bands: list[int], overrides: Overrides, inputs: Inputs) -> list[int]:
    count = len(layout.bands)
    if inputs.files.chosen and count == inputs.files.bands:
        return [number - 1 for number in inputs.files.chosen]
    takes_rgb = tuple(band.colour for band in inputs.bands) == RGB
    if takes_rgb and len(data_bands) == 1 and layout.dtype == inputs.files.dtype:  # Grey, shown in every colour.
        return data_bands * 3
    if overrides.alpha == "auto" and count == len(inputs.bands):  # The model needs the band that is tagged as alpha.
        return list(range(count))
    return data_bands
