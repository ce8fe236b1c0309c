"""Mapping every scene among a job's inputs: which there are, where each map goes, and one job for each."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.console import counted, first_few, log
from ..core.errors import ImageError, MafError, UsageError
from ..core.files import check_outputs
from ..core.limits import MAX_MAP_CELLS, MAX_SCENE_SIDE
from ..imagery.deliveries import SceneFiles, group_scenes
from ..imagery.find import find_images, listed_paths
from ..imagery.masks import check_masks, open_masks
from ..imagery.scene import check_pixel_size, open_scene, resampled
from ..imagery.sources import FileSource
from ..imagery.windows import WindowGrid
from ..runtime.predictor import Predictor
from .inputs import sort_inputs
from .map_files import MapFiles, is_map_file
from .maps import MapWriter
from .options import InferOptions, SceneOptions
from .runner import run_job
from .scene_job import SceneJob
from .sliding import SlidingWindows
from .table import Table


@dataclass(frozen=True)
class Map:
    """`areas` has each class and "uncertain", in `unit`: km², or pixels where the scene has no CRS.

    A scene that could not be read, among several, has only an `error`.
    """

    scene: str
    path: Path
    areas: dict[str, float]
    unit: str = "km²"
    windows: int = 0
    seconds: float = 0
    error: str | None = None


def make_maps(predictor: Predictor, given: Sequence[str], target: Path, options: InferOptions) -> list[Map]:
    """`target` is the GeoTIFF for one scene, or the folder for several."""
    tile, stride = predictor.card.inputs.tile, options.scene.stride
    if stride is not None and stride > tile:
        raise UsageError(f"--stride is {stride}, and must be from 1 to the model's tile, {tile}, to leave no gaps.")
    check_masks(options.scene.mask, options.scene.mask_values)
    table = Table(predictor.task, options.table, extra=("x", "y"))
    inputs = sort_inputs(given, options.job.files_from)
    paths = inputs.paths + [path for listing in inputs.lists for path in listed_paths(listing)]
    if not (scenes := _find_scenes(paths, options.scene.mask)):
        raise MafError(f"There is no scene in {inputs}. Give a GeoTIFF, JPEG 2000 or VRT.")
    if table.out and len(scenes) > 1:
        raise UsageError(f"--out takes the cells of one scene, and there are {len(scenes)}. Map them one by one.")
    destinations = _destinations(scenes, target, predictor.classes)
    outputs = [path for files in destinations for path in files.all()] + ([table.out] if table.out else [])
    read = _files_read(scenes, options.scene.mask, [*predictor.model.files, *paths, *inputs.lists])
    check_outputs(outputs, options.job.overwrite or options.job.resume, read)

    maps, identity = [], predictor.identity()
    for scene, files in zip(scenes, destinations, strict=True):
        try:
            maps.append(_make_map(predictor, scene, files, table, identity, options))
        except ImageError as error:
            if len(scenes) == 1:
                raise
            log.warning(error)
            maps.append(Map(scene.sources[0].name, files.classes, {}, error=str(error)))
    if all(each.error for each in maps):
        raise MafError(f"None of the {len(maps)} scenes could be mapped.")
    return maps


def _find_scenes(paths: list[str], masks: Sequence[Path]) -> list[SceneFiles]:
    """A folder may also hold the masks, or the maps of an earlier job. Those are told by content, not by place."""
    named, mask_files = set(paths), set(map(os.path.realpath, masks))
    found, earlier_maps = [], []
    for source in find_images(paths):
        if is_map_file(source):
            earlier_maps.append(source.name)
        elif source.path in named or not mask_files or os.path.realpath(source.path) not in mask_files:
            found.append(source)
    if earlier_maps:
        log.info(f"Left out {counted(len(earlier_maps), 'file')} of earlier maps: {first_few(earlier_maps)}.")
    return group_scenes(found, named)


def _destinations(scenes: list[SceneFiles], target: Path, classes: Sequence[str]) -> list[MapFiles]:
    if target.suffix.lower() in (".tif", ".tiff"):
        if len(scenes) > 1:
            names = first_few([scene.sources[0].name for scene in scenes])
            raise UsageError(f"There are {len(scenes)} scenes ({names}), and --map names one file. Give it a folder.")
        return [MapFiles.at(target, classes)]
    if target.suffix and not target.is_dir():
        raise UsageError(f"A map is a GeoTIFF. End --map in .tif, or give a folder for several: not {target}.")
    destinations = [MapFiles.at(target / f"{scene.stem}.tif", classes) for scene in scenes]
    owners: dict[Path, SceneFiles] = {}
    for scene, files in zip(scenes, destinations, strict=True):
        for path in files.all():
            if (owner := owners.setdefault(path, scene)) is not scene:
                raise MafError(
                    f"{scene.sources[0].name} and {owner.sources[0].name} would share a map's name. Map them apart."
                )
    return destinations


def _files_read(scenes: list[SceneFiles], masks: Sequence[Path], others: Iterable[str | Path]) -> Iterator[str | Path]:
    yield from others
    for source in (*map(FileSource, masks), *(source for scene in scenes for source in scene.sources)):
        yield from source.files()


def _make_map(
    predictor: Predictor,
    found: SceneFiles,
    files: MapFiles,
    table: Table,
    identity: dict[str, Any],
    options: InferOptions,
) -> Map:
    began = time.perf_counter()
    windows = _open_windows(predictor, found, options.scene)
    scene, identity = windows.scene, identity | _scene_identity(windows, options.scene)
    writer = MapWriter(files, table, predictor.task, options.table.min_confidence, identity, options.job.overwrite)
    writer.check(scene)
    if options.job.resume and (areas := writer.finished()):
        log.info(f"{files.classes} is complete already.")
        return Map(scene.name, files.classes, *areas, windows.grid.windows)
    windows.check(predictor.preprocessor)
    areas = run_job(SceneJob(windows, writer, identity), predictor, options.job)
    if not sum(areas.by_class.values()):
        log.warning(f"Every window of {scene.name} is mostly nodata or masked, so the map is empty.")
    return Map(scene.name, files.classes, *areas, windows.grid.windows, time.perf_counter() - began)


def _open_windows(predictor: Predictor, found: SceneFiles, options: SceneOptions) -> SlidingWindows:
    inputs = predictor.card.inputs
    scene = open_scene(found.sources, predictor.imagery, inputs)
    if options.resample:
        scene = resampled(scene, inputs)
    elif not predictor.imagery.skip_checks:
        check_pixel_size(scene, inputs)
    grid = WindowGrid.over(scene.grid.height, scene.grid.width, inputs.tile, options.stride or inputs.tile)
    if scene.grid.side > MAX_SCENE_SIDE or grid.rows.cells * grid.columns.cells > MAX_MAP_CELLS:
        raise MafError(
            f"{scene.name} is past the limit of ten million pixels a side or a billion cells. Map it in parts."
        )
    return SlidingWindows(scene, grid, open_masks(options.mask, options.mask_values, scene))


def _scene_identity(windows: SlidingWindows, options: SceneOptions) -> dict[str, Any]:
    scene = windows.scene
    return {
        "scene": [source.fingerprint() for source in scene.sources],
        "place": [scene.grid.crs, *scene.transform[:6]],  # It may come from a world file.
        "stride": windows.grid.rows.stride,
        "mask": [[FileSource(path).fingerprint() for path in options.mask], options.mask_values],
        "resample": options.resample,
    }
