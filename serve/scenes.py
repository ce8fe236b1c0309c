"""The scene job: a model slides over a scene, and each window's probabilities go to a journal that becomes the map."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ..core.chunks import chunked, in_threads
from ..core.console import log, progress
from ..core.errors import ImageError, MafError, UsageError
from ..core.files import PathLike, digest, refuse_existing
from ..core.journal import journal
from ..imagery import fit, windows
from ..imagery.masks import AreaMask, CloudMask, open_mask
from ..imagery.pixels import Values, clean, finish, gaps, mostly_missing
from ..imagery.scene import Scene, find_scenes, open_scene
from ..imagery.windows import Axis
from . import maps
from .classifier import Classifier
from .results import Columns, format_of

MAX_WINDOWS = 10**9
Chunk = tuple[range, range]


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


@dataclass(frozen=True)
class Slide:
    """All that a chunk needs, wherever it runs."""

    scene: Scene
    rows: Axis
    columns: Axis
    mask: CloudMask | AreaMask | None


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
    _check(classifier, slide)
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
        cells = _cells(record.path, slide, chunks, len(classifier.classes))
        areas, unit = output.write(scene, slide.rows, slide.columns, cells)
    if not sum(areas.values()):
        log.warning(f"Every window of {scene.name} is mostly nodata or masked, so the map is empty.")
    return Map(scene.name, output.path, areas, unit, count, time.perf_counter() - began)


def _check(classifier: Classifier, slide: Slide) -> None:
    """Compare windows from a few places with the card. Each place costs a whole block of the file, so they are few."""
    scene, inputs, profiles = slide.scene, classifier.card.inputs, []
    if not fit.is_photo(scene.layout, scene.plan, inputs) and not classifier.reader.reading.skip_checks:
        down, across = len(slide.rows.starts), len(slide.columns.starts)
        for step in (5, 2, 8, 4, 6, 1, 9, 3, 7):
            left = across * (step * 7 % 10 if step != 5 else 5) // 10
            chunk = range(down * step // 10, down * step // 10 + 1), range(max(0, left - 4), min(left + 4, across))
            seen = _windows(slide, chunk, _read(slide, chunk))
            profiles += [fit.profile(*values) for _, values in seen if not mostly_missing(values)]
            if len(profiles) >= fit.SAMPLE:
                break
    fit.check_sample(scene.name, scene.layout, scene.plan, np.array(profiles), inputs, classifier.reader.reading)


def _scored(classifier: Classifier, slide: Slide, chunks: list[Chunk], scheduler: str | None) -> Any:
    if scheduler is None:
        return in_threads(partial(_score, slide, classifier), chunks, classifier.lanes(classifier.backend()))
    from .cluster import on_cluster

    anywhere = replace(slide, scene=replace(slide.scene, paths=tuple(map(os.path.abspath, slide.scene.paths))))
    return on_cluster(scheduler, classifier, partial(_score, anywhere), chunks)


def _read(slide: Slide, chunk: Chunk) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The stored values under a chunk, the pixels that the file hides, and those that the mask leaves out."""
    rows, columns = slide.rows.extent(chunk[0]), slide.columns.extent(chunk[1])
    masked = slide.mask.hidden(slide.scene, rows, columns) if slide.mask else None
    if masked is not None and masked.all():
        return np.broadcast_to(np.zeros((), np.uint8), (*masked.shape, len(slide.scene.plan.indexes))), masked, None
    return *slide.scene.read(rows, columns), masked


def _windows(
    slide: Slide, chunk: Chunk, read: tuple[np.ndarray, Any, Any]
) -> Iterator[tuple[tuple[slice, slice], Values]]:
    """Each window's place in what was read, and its values."""
    (stored, hidden, _), tile = read, slide.rows.tile
    tops, lefts = (
        axis.starts[run.start : run.stop] for axis, run in zip((slide.rows, slide.columns), chunk, strict=True)
    )
    for top in (tops - tops[0]).tolist():
        for left in (lefts - lefts[0]).tolist():
            at = slice(top, top + tile), slice(left, left + tile)
            yield at, clean(stored[at], None if hidden is None else hidden[at], slide.scene.plan)


def _score(slide: Slide, classifier: Classifier, chunk: Chunk) -> bytes:
    """Float32: the probabilities of each window (zeros for one left out), then the valid share of each owned cell."""
    backend, inputs, read = classifier.backend(), classifier.card.inputs, _read(slide, chunk)
    unusable = np.zeros(read[0].shape[:2], bool) if read[2] is None else read[2].copy()
    scores = np.zeros((len(chunk[0]) * len(chunk[1]), len(classifier.classes)), np.float32)

    def usable() -> Iterator[tuple[int, np.ndarray]]:
        for number, (at, values) in enumerate(_windows(slide, chunk, read)):
            if values.missing is not None:
                unusable[at] |= gaps(values.missing)
            if 2 * np.count_nonzero(unusable[at]) <= unusable[at].size:
                yield number, finish(_padded(values, inputs.tile), inputs)

    for batch in chunked(usable(), backend.batch):
        numbers, pixels = zip(*batch, strict=True)
        scores[list(numbers)] = backend.run(np.stack(pixels))
    valid = ~unusable
    for dimension, (axis, run) in enumerate(zip((slide.rows, slide.columns), chunk, strict=True)):
        cells = axis.owned(run)
        edges = axis.edges[cells.start : cells.stop + 1] - axis.starts[run.start]
        sums = np.add.reduceat(valid.swapaxes(0, dimension)[: edges[-1]], edges[:-1], dtype=np.float32)
        valid = (sums / np.diff(edges)[:, None]).swapaxes(0, dimension)
    return scores.tobytes() + valid.astype(np.float32).tobytes()


def _padded(values: Values, tile: int) -> Values:
    """A scene smaller than a tile is mirrored out to one, which keeps its scale and texture."""
    if values.data.shape[:2] == (tile, tile):
        return values
    pad = (0, tile - values.data.shape[0]), (0, tile - values.data.shape[1]), (0, 0)
    return Values(
        np.pad(values.data, pad, "symmetric"),
        None if values.missing is None else np.pad(values.missing, pad, "symmetric"),
    )


def _cells(path: Path, slide: Slide, chunks: list[Chunk], classes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Row by row, each cell's probabilities (zeros for nodata) and valid share. Windows vote by what they cover."""
    (above, down), (beside, across) = slide.rows.shares, slide.columns.shares
    votes: dict[int, np.ndarray] = {}
    valid: dict[int, np.ndarray] = {}
    with open(path, "rb") as file:

        def take(*shape: int) -> np.ndarray:
            return np.fromfile(file, np.float32, int(np.prod(shape))).reshape(shape)

        bands = groupby(chunks, lambda chunk: chunk[0])
        for row in range(slide.rows.cells):
            while above[row, -1] not in votes:
                rows, band = next(bands)
                cells = slide.rows.owned(rows)
                parts = [
                    (take(len(rows), len(run), classes), take(len(cells), len(slide.columns.owned(run))))
                    for _, run in band
                ]
                scores, shares = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
                votes |= {
                    at: np.einsum("cv,cvk->ck", across, line[beside]) for at, line in zip(rows, scores, strict=True)
                }
                valid |= dict(zip(cells, shares, strict=True))
            total = np.tensordot(down[row], [votes[at] for at in above[row]], 1)
            share = valid.pop(row)
            yield total / total.sum(axis=1, keepdims=True).clip(1e-12) * (share >= 0.5)[:, None], share
            votes.pop(above[row, 0] - 1, None)
