"""Which of the files that were found are scenes, and which of them belong together as the bands of one."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from ..core.console import counted, first_few, log
from ..core.errors import ImageError
from .products import BAND_FILE, open_raster
from .raster import Hints
from .sensors import ANCILLARY, band_key, sensor_of_file
from .sources import FileSource

_RESOLUTION_FOLDER = re.compile(r"(^|[/\\])R\d\dm$")  # Level-2A has a folder for each resolution.
_COLOUR_ORDER = ("red", "green", "blue", "nir")


class SceneFiles(NamedTuple):
    """`stem` names its map."""

    stem: str
    sources: tuple[FileSource, ...]


class _Delivery(NamedTuple):
    """Band files lie in one `folder`, and their names have `product` before the band."""

    folder: str
    product: str


def group_scenes(found: Iterable[FileSource], named: Collection[str] = ()) -> list[SceneFiles]:
    """Files of one band, whose names differ only in the band, are one scene, and any other file is one of its own.

    The exception is the rest of such a delivery, such as its previews and masks, unless it is among the paths `named`.
    """
    found = list(found)
    deliveries = _band_files(found)
    scenes = [
        SceneFiles(delivery.product or Path(delivery.folder).resolve().name, _in_band_order(bands))
        for delivery, bands in deliveries.items()
    ]
    members = {source.path for scene in scenes for source in scene.sources}
    rest = _RestOfDeliveries(deliveries)
    left_out = []
    for source in found:
        if source.path in members:
            continue
        if source.path not in named and rest.holds(source):
            left_out.append(source.name)
        else:
            scenes.append(SceneFiles(Path(source.name).stem, (source,)))
    if left_out:
        log.info(f"Left out {counted(len(left_out), 'other file')} of the delivery: {first_few(left_out, 20)}.")
    return scenes


def _delivery_of(source: FileSource) -> tuple[_Delivery, str] | None:
    """With the band, for a file that is named like one."""
    parts = BAND_FILE.fullmatch(Path(source.path).stem)
    if not parts or ANCILLARY.fullmatch(parts.string):
        return None
    return _Delivery(_folder_of(source), parts["product"]), parts["band"]


def _folder_of(source: FileSource) -> str:
    return _RESOLUTION_FOLDER.sub("", os.path.dirname(os.path.abspath(source.path)))


def _band_files(found: list[FileSource]) -> dict[_Delivery, dict[str, FileSource]]:
    """Where a band comes twice, the first is taken: in a Level-2A product, that is the finest."""
    candidates: dict[_Delivery, dict[str, FileSource]] = defaultdict(dict)
    for source in found:
        if named := _delivery_of(source):
            delivery, band = named
            candidates[delivery].setdefault(band, source)
    return {
        delivery: bands
        for delivery, bands in candidates.items()
        if len(bands) > 1 and _has_one_band(next(iter(bands.values())))
    }


def _has_one_band(source: FileSource) -> bool:
    """A damaged file is taken at its name, so that its scene fails and the others go on."""
    try:
        with open_raster(source, Hints(in_regions=True)) as raster:
            return len(raster.layout.bands) == 1
    except ImageError:
        return True


def _in_band_order(bands: dict[str, FileSource]) -> tuple[FileSource, ...]:
    def order(band: str) -> tuple[int, str]:
        number = re.search(r"\d+", band)
        return int(number[0]) if number else _COLOUR_ORDER.index(band.lower()), band_key(band)

    return tuple(bands[band] for band in sorted(bands, key=order))


class _RestOfDeliveries:
    """Tells the files that came with the bands from scenes that only have a similar name."""

    def __init__(self, deliveries: Collection[_Delivery]) -> None:
        self._deliveries = deliveries
        self._of_sensors = {each.product for each in deliveries if sensor_of_file(f"{each.product}_")}

    def holds(self, source: FileSource) -> bool:
        if not self._deliveries:
            return False
        stem, folder = Path(source.path).stem, _folder_of(source)
        products = ["", *(stem[: separator.start()] for separator in re.finditer(r"[_.-]", stem))]
        if not self._of_sensors.isdisjoint(products) or stem.startswith("MSK_"):
            return True
        if named := _delivery_of(source):  # A band that comes a second time.
            return named[0] in self._deliveries
        beside_bands = any(_Delivery(folder, product) in self._deliveries for product in products)
        return beside_bands and ANCILLARY.fullmatch(stem) is not None
