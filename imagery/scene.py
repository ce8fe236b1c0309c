"""Scenes of any size, in one file or one file a band, read a rectangle at a time."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.windows import Window

from ..core.card import Inputs
from ..core.errors import ImageError, MafError, MismatchError
from ..core.files import PathLike
from ..core.reading import Reading
from . import fit, raster
from .bands import Plan, band_key, looks_like_mask, plan
from .find import find_images
from .picture import MAX_BYTES, Layout, refuse_oversized

_BAND_FILE = re.compile(
    r"(?P<before>.*?)(?:^|[_.-])(?:S[RT]_)?(?P<band>B(?:\d\d?|8A)|red|green|blue|nir)(?:_\d\dm)?", re.IGNORECASE
)
_SENTINEL_2 = re.compile(r"T\d\d[A-Z]{3}_\d{8}T\d{6}_")  # Its products mark nodata with 0, and carry no tag for it.
_OUR_OUTPUTS = (".confidence.tif", ".preview.png")


@dataclass(frozen=True)
class Scene:
    """A grid of `width` × `height` pixels, onto which its `paths` are resampled. `block` is how they are stored."""

    name: str
    paths: tuple[str, ...]
    layout: Layout
    plan: Plan
    width: int
    height: int
    transform: Any
    crs: str | None
    pixel_size: float | None
    block: tuple[int, int]

    def read(
        self, rows: range, columns: range, indexes: Iterable[int] | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The stored values of the plan's bands, or of `indexes`, as (rows, columns, bands); and the hidden pixels.

        Files are opened for each call, which keeps GDAL's cache from growing with the scene.
        """
        wanted = list(self.plan.indexes if indexes is None else indexes)
        if len(self.paths) == 1:
            alpha = [] if self.plan.alpha is None else [self.plan.alpha]
            values, hidden = self._part(self.paths[0], wanted + alpha, rows, columns)
            return (values[..., :-1], values[..., -1] == 0) if alpha else (values, hidden)
        values, masks = np.empty((len(rows), len(columns), len(wanted)), self.layout.dtype), []
        for place, index in enumerate(wanted):
            values[..., place : place + 1], hidden = self._part(self.paths[index], [0], rows, columns)
            masks += [] if hidden is None else [hidden]
        return values, np.logical_or.reduce(masks) if masks else None

    def _part(self, path: str, indexes: list[int], rows: range, columns: range) -> tuple[np.ndarray, np.ndarray | None]:
        with raster.gdal(path), raster.open_raster(path) as dataset:
            x, y = dataset.width / self.width, dataset.height / self.height
            window = Window(columns.start * x, rows.start * y, len(columns) * x, len(rows) * y)  # type: ignore[call-arg]
            return raster.read(dataset, indexes, window, (len(rows), len(columns)))


def find_scenes(inputs: Iterable[PathLike]) -> dict[str, tuple[str, ...]]:
    """The files of each scene, by its name. Files of one band, whose names differ only in the band, are one scene."""
    paths = [path for path in find_images(inputs) if not path.endswith(_OUR_OUTPUTS)]
    groups: dict[tuple[str, str], dict[str, str]] = {}
    for path in paths:
        if (named := _BAND_FILE.fullmatch(Path(path).stem)) and not named["before"].startswith("MSK_"):
            folder = re.sub(r"[/\\]R\d\dm$", "", os.path.dirname(path))  # Level-2A has a folder for each resolution.
            groups.setdefault((folder, named["before"]), {}).setdefault(named["band"], path)
    groups = {key: bands for key, bands in groups.items() if len(bands) > 1 and _one_band(next(iter(bands.values())))}
    scenes = [
        (before or Path(folder).resolve().name, tuple(bands[band] for band in sorted(bands, key=_band_order)))
        for (folder, before), bands in groups.items()
    ]
    for path in paths:  # The rest of a delivery (true colour, quality masks, previews) is no scene of its own.
        name = os.path.basename(path)
        member = any(path in bands.values() for bands in groups.values())
        extra = any(before and re.match(re.escape(before) + "[_.-]", name) for _, before in groups)
        if not (member or extra or (groups and name.startswith("MSK_"))):
            scenes.append((Path(path).stem, (path,)))
    named_scenes: dict[str, tuple[str, ...]] = {}
    for name, files in scenes:
        if named_scenes.setdefault(name, files) != files:
            raise MafError(f"{files[0]} and {named_scenes[name][0]} would share a map's name. Map them apart.")
    return named_scenes


def _one_band(path: str) -> bool:
    with raster.gdal(path), raster.open_raster(path) as dataset:
        return dataset.count == 1


def _band_order(band: str) -> tuple[int, str]:
    number = re.search(r"\d+", band)
    return int(number[0]) if number else ("red", "green", "blue", "nir").index(band.lower()), band_key(band)


def open_scene(paths: tuple[str, ...], reading: Reading, inputs: Inputs | None, resample: bool = False) -> Scene:
    """Band files take the grid of the finest that is used. With `resample`, the grid has the model's pixel size."""
    name = paths[0] if len(paths) == 1 else f"{paths[0]} and its {len(paths) - 1} other bands"
    files = [_one_file(path, reading) for path in paths]
    layout = files[0].layout if len(files) == 1 else _stacked(files)
    how = plan(name, layout, reading, inputs)
    grid = files[0] if len(files) == 1 else max((files[index] for index in how.indexes), key=lambda file: file.width)
    scene = replace(
        grid, name=name, paths=paths, layout=layout, plan=how, pixel_size=reading.pixel_size or grid.pixel_size
    )
    if how.alpha is not None and reading.alpha != "mask" and not _alpha_is_mask(scene):
        scene = replace(scene, plan=replace(how, alpha=None))
    if inputs is None:
        return scene
    if resample:
        if not scene.pixel_size or not inputs.pixel_size:
            lacking = "The model was trained on data that" if scene.pixel_size else name
            raise MafError(
                f"{lacking} states no pixel size, so --resample has nothing to go by. State it with --pixel-size."
            )
        factor = scene.pixel_size / inputs.pixel_size
        width, height = max(1, round(scene.width * factor)), max(1, round(scene.height * factor))
        transform = scene.transform @ Affine.scale(scene.width / width, scene.height / height)
        block = max(1, min(round(scene.block[0] * factor), 1024)), min(round(scene.block[1] * factor) + 1, 16_384)
        return replace(
            scene, width=width, height=height, transform=transform, block=block, pixel_size=inputs.pixel_size
        )
    if not fit.same_pixel_size(scene.pixel_size, inputs.pixel_size) and not reading.skip_checks:
        raise MismatchError(
            f"{name} has pixels of {scene.pixel_size:.3g} m, and the model was trained at {inputs.pixel_size:.3g} m. "
            f"Pass --resample, or correct the scene's size with --pixel-size. {fit.OVERRIDE}"
        )
    return scene


def _one_file(path: str, reading: Reading) -> Scene:
    with raster.gdal(path), raster.open_raster(path) as dataset:
        layout, block = raster.layout_of(dataset), dataset.block_shapes[0]
        refuse_oversized(path, 1, 1, len(layout))
        if block[0] * block[1] * len(layout) * np.dtype(layout.dtype).itemsize > MAX_BYTES:
            raise ImageError(f"{path} is stored in blocks of over 1 GiB. Retile it: gdal_translate -of COG.")
        if dataset.driver == "VRT":  # Its blocks are not those of the files behind it.
            block = 512, 1024
        if _SENTINEL_2.match(os.path.basename(path)):
            layout = replace(layout, nodata=tuple(value or 0 for value in layout.nodata))
        place = dataset.transform, dataset.crs.to_wkt() if dataset.crs else None, raster.pixel_size_of(dataset)
        return Scene(
            path, (path,), layout, plan(path, layout, Reading(), None), dataset.width, dataset.height, *place, block
        )


def _stacked(files: list[Scene]) -> Layout:
    first = files[0]
    for file in files[1:]:
        corners = [~first.transform @ (file.transform @ corner) for corner in ((0, 0), (file.width, file.height))]
        slack = max(1, first.width / file.width)
        if (
            len(file.layout) > 1
            or file.crs != first.crs
            or not np.allclose(corners, [(0, 0), (first.width, first.height)], 0, slack)
        ):
            raise MafError(f"{file.name} is not one band over the same ground as {first.name}. Join them in a VRT.")
    named = [_BAND_FILE.fullmatch(Path(file.name).stem) for file in files]
    return Layout(
        dtype=np.result_type(*(file.layout.dtype for file in files)).name,
        names=tuple(name and name["band"] for name in named),
        colours=(None,) * len(files),
        nodata=tuple(file.layout.nodata[0] for file in files),
        scaling=tuple(file.layout.scaling[0] for file in files),
    )


def _alpha_is_mask(scene: Scene) -> bool:
    """Decided once for the scene, from a few rows across it."""
    rows = fit.spread(range(scene.height // 16, scene.height), 8)
    alpha = [scene.read(range(row, row + 1), range(scene.width), [scene.plan.alpha or 0])[0] for row in rows]
    return looks_like_mask(np.concatenate(alpha))
