"""The scene job: each scene's chunks go to a journal, which becomes its map."""

import os
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.chunks import in_threads
from ..core.console import log, progress
from ..core.errors import ImageError, MafError, UsageError
from ..core.files import PathLike, digest, refuse_existing
from ..core.journal import journal
from ..imagery import windows
from ..imagery.masks import open_mask
from ..imagery.scene import find_scenes, open_scene
from ..imagery.windows import Axis
from . import maps
from .classifier import Classifier
from .results import Columns, format_of
from .sliding import Chunk, Slide, blend_cells, check_scene, score_chunk

MAX_WINDOWS = 10**9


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


def map_scenes(
    model: PathLike | Classifier,
    inputs: PathLike | Iterable[PathLike],
    map: PathLike,
    out: PathLike | None = None,
    *,
    stride: int | None = None,
    mask: PathLike | None = None,
    mask_values: Iterable[float] = (),
    resample: bool = False,
    format: str | None = None,
    probabilities: bool = False,
    top_k: int = 1,
    min_confidence: float = 0,
    resume: bool = False,
    overwrite: bool = False,
    scheduler: str | None = None,
    **options: Any,
) -> list[Map]:
    """Map one scene to the GeoTIFF `map`, or several into the folder `map`. `options` go to `Classifier`.

    `out` also gets the cells of one scene, as rows or polygons.
    """
    classifier = model if isinstance(model, Classifier) else Classifier(model, **options)
    tile, target, table = classifier.card.inputs.tile, Path(map), Path(out) if out else None
    if stride is not None and not 1 <= stride <= tile:
        raise UsageError(f"--stride is {stride}, and must be from 1 to the model's tile, {tile}, to leave no gaps.")
    columns = Columns(classifier.classes, format_of(table, format), probabilities, top_k, min_confidence, ("x", "y"))
    scenes = _scenes([inputs] if isinstance(inputs, str | os.PathLike) else list(inputs), target, mask)
    if table and len(scenes) > 1:
        raise UsageError(f"--out takes the cells of one scene, and there are {len(scenes)}. Map them one by one.")
    sources = [classifier.model.path, *filter(None, [mask]), *(path for paths in scenes.values() for path in paths)]
    outputs = [file for path in scenes for file in maps.files_of(path)]
    refuse_existing(outputs + ([table] if table else []), overwrite or resume, sources)

    done, mask_values = [], tuple(mask_values)
    for path, files in scenes.items():
        try:
            scene = open_scene(files, classifier.reader.reading, classifier.card.inputs, resample)
            down, across = (Axis(length, tile, stride or tile) for length in (scene.height, scene.width))
            slide = Slide(scene, down, across, open_mask(Path(mask), mask_values, scene) if mask else None)
            job = classifier.identity | {
                "scene": [(os.path.basename(file), os.stat(file).st_size, os.stat(file).st_mtime_ns) for file in files],
                "stride": stride or tile,
                "mask": mask and (digest(Path(mask)), mask_values),
                "resample": resample,
            }
            done.append(_map(classifier, slide, maps.Output(path, table, columns, overwrite, job), resume, scheduler))
        except ImageError as error:
            if len(scenes) == 1:
                raise
            log.warning(error)
            done.append(Map(files[0], path, {}, error=str(error)))
    if all(each.error for each in done):
        raise MafError(f"None of the {len(done)} scenes could be mapped.")
    return done


def _scenes(inputs: list[PathLike], target: Path, mask: PathLike | None) -> dict[Path, tuple[str, ...]]:
    """The files of the scene for each map. A folder may also hold the mask, or the maps of an earlier job."""
    one = target.suffix.lower() in (".tif", ".tiff")
    if not one and target.suffix and not target.is_dir():
        raise UsageError(f"A map is a GeoTIFF. End --map in .tif, or give a folder for several: not {target}.")
    named = {Path(given).resolve() for given in inputs}
    apart = {target.resolve(), *([Path(mask).resolve()] if mask else [])} - named
    found = {
        name: files
        for name, files in find_scenes(inputs).items()
        if not apart & {Path(files[0]).resolve(), Path(files[0]).resolve().parent}
    }
    if not found:
        raise MafError(
            f"There is no scene in {', '.join(str(given) for given in inputs)}. Give a GeoTIFF, JPEG 2000 or VRT."
        )
    if one and len(found) > 1:
        raise UsageError(f"There are {len(found)} scenes, and --map names one file. Give it a folder for their maps.")
    return {target if one else target / f"{name}.tif": files for name, files in found.items()}


def _map(classifier: Classifier, slide: Slide, output: maps.Output, resume: bool, scheduler: str | None) -> Map:
    began, scene = time.perf_counter(), slide.scene
    if max(scene.width, scene.height) > MAX_WINDOWS // 100 or slide.rows.cells * slide.columns.cells > MAX_WINDOWS:
        raise MafError(
            f"{scene.name} is past the limit of ten million pixels a side or a billion cells. Map it in parts."
        )
    output.check(scene)
    count = len(slide.rows.starts) * len(slide.columns.starts)
    if resume and (kept := output.finished()):
        log.info(f"{output.path} is complete already.")
        return Map(scene.name, output.path, *kept, count)
    check_scene(classifier, slide)
    pixel_bytes = len(scene.plan.indexes) * np.dtype(scene.layout.dtype).itemsize
    chunks = windows.chunks(slide.rows, slide.columns, scene.block, pixel_bytes)
    with (
        journal(output.path, output.job, resume, output.overwrite) as record,
        progress(f"Mapping {scene.name}", count) as advance,
    ):
        first = record.mark or 0
        advance(sum(len(rows) * len(columns) for rows, columns in chunks[:first]))
        with closing(_scored(classifier, slide, chunks[first:], scheduler)) as results:
            for number, content in enumerate(results, first):
                record.append(content, number + 1)
                advance(len(chunks[number][0]) * len(chunks[number][1]))
        cells = blend_cells(record.path, slide, chunks, len(classifier.classes))
        areas, unit = output.write(scene, slide.rows, slide.columns, cells)
    if not sum(areas.values()):
        log.warning(f"Every window of {scene.name} is mostly nodata or masked, so the map is empty.")
    return Map(scene.name, output.path, areas, unit, count, time.perf_counter() - began)


def _scored(classifier: Classifier, slide: Slide, chunks: list[Chunk], scheduler: str | None) -> Any:
    if scheduler is None:
        return in_threads(partial(score_chunk, slide, classifier), chunks, classifier.lanes(classifier.backend()))
    from .cluster import on_cluster

    anywhere = replace(slide, scene=replace(slide.scene, paths=tuple(map(os.path.abspath, slide.scene.paths))))
    return on_cluster(scheduler, classifier, partial(score_chunk, anywhere), chunks)
