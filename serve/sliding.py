"""A model sliding over one scene: chunks of windows to probabilities, and those to the cells of a map."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ..core.chunks import chunked
from ..imagery import fit
from ..imagery.masks import AreaMask, CloudMask
from ..imagery.pixels import Values, clean, finish, gaps, mostly_missing
from ..imagery.scene import Scene
from ..imagery.windows import Axis
from .classifier import Classifier

_MOST_PLACES_CHECKED = 40
Chunk = tuple[range, range]


@dataclass(frozen=True)
class Slide:
    """All that a chunk needs, wherever it runs."""

    scene: Scene
    rows: Axis
    columns: Axis
    mask: CloudMask | AreaMask | None


def check_scene(classifier: Classifier, slide: Slide) -> None:
    """Compare windows from a few places with the card: each place costs a whole block of the file."""
    scene, inputs, profiles = slide.scene, classifier.card.inputs, []
    if not fit.is_photo(scene.layout, scene.plan, inputs) and not classifier.reader.reading.skip_checks:
        down, across = len(slide.rows.starts), len(slide.columns.starts)
        for place in range(_MOST_PLACES_CHECKED):
            # From the centre, in irrational steps, which spread evenly however many are taken.
            top, left = int((0.5 + place * 0.755) % 1 * down), int((0.5 + place * 0.570) % 1 * across)
            chunk = range(top, top + 1), range(max(0, left - 4), min(left + 4, across))
            seen = _windows(slide, chunk, _read(slide, chunk))
            profiles += [fit.profile(*values) for _, values in seen if not mostly_missing(values)]
            if len(profiles) >= fit.SAMPLE:
                break
    fit.check_sample(scene.name, scene.layout, scene.plan, np.array(profiles), inputs, classifier.reader.reading)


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


def score_chunk(slide: Slide, classifier: Classifier, chunk: Chunk) -> bytes:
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


def blend_cells(path: Path, slide: Slide, chunks: list[Chunk], classes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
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
