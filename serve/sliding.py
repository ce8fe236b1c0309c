"""A model sliding over one scene: each chunk of windows is read, masked and scored."""

import threading
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..core.chunks import chunked
from ..core.tasks import Results
from ..imagery.checks import is_photo
from ..imagery.masks import Mask
from ..imagery.nodata import empty_pixels
from ..imagery.preprocessing import Preprocessor
from ..imagery.scene import Scene
from ..imagery.stats import IMAGES_TO_CHECK, ImageStats
from ..imagery.values import Values, rescale, to_input
from ..imagery.windows import Block, WindowGrid
from ..runtime.predictor import Session

_MOST_PLACES_CHECKED, _WINDOWS_A_PLACE = 40, 8


class WindowChunk(NamedTuple):
    """Some or all of the windows of a block, counted in reading order."""

    block: Block
    numbers: range


class ScoredWindows(NamedTuple):
    """A block's last chunk also has `valid_shares`: the share of usable pixels in each cell that the block owns."""

    results: Results
    valid_shares: np.ndarray | None


class _BlockPixels(NamedTuple):
    """`values` is None where all is masked. `unusable` (rows, columns) is nodata or masked; None if nothing is."""

    values: Values | None
    unusable: np.ndarray | None

    def is_usable(self, place: tuple[slice, slice]) -> bool:
        """Whether at least half of a window is."""
        return self.unusable is None or 2 * int(np.count_nonzero(self.unusable[place])) <= self.unusable[place].size


class _SharedBlock:
    """The pixels of the latest block that is worked on in several chunks, so that it is decoded once."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.latest: tuple[Block, _BlockPixels] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return _SharedBlock, ()


@dataclass(frozen=True)
class SlidingWindows:
    """All that a chunk needs, wherever it runs."""

    scene: Scene
    grid: WindowGrid
    masks: tuple[Mask, ...]
    _shared: _SharedBlock = field(default_factory=_SharedBlock)

    def anywhere(self) -> "SlidingWindows":
        return replace(self, scene=self.scene.anywhere())

    def score(self, session: Session, chunk: WindowChunk) -> ScoredWindows:
        """A window that is more than half nodata or masked is not run, and has no valid result."""
        block, numbers = chunk
        pixels = self._read(block) if len(numbers) == block.windows else self._read_once(block)
        usable = (each for each in enumerate(self.grid.places(block, numbers)) if pixels.is_usable(each[1]))
        inputs = session.predictor.card.inputs
        results = Results.empty(len(numbers), len(session.predictor.classes))
        for batch in chunked(usable, session.backend.batch):
            windows = [to_input(self._window(pixels, place), inputs) for _, place in batch]
            results.set([number for number, _ in batch], session.backend.run(np.stack(windows)))
        return ScoredWindows(results, self._valid_shares(block, pixels) if numbers.stop == block.windows else None)

    def check(self, preprocessor: Preprocessor) -> None:
        """Compare windows from a few places with the card: each place costs a whole block of the file."""
        selection, stats = self.scene.selection, []
        if not is_photo(selection, preprocessor.inputs) and not preprocessor.options.skip_checks:
            for block in self._sample_blocks():
                pixels = self._read(block)
                places = self.grid.places(block, range(block.windows))
                stats += [ImageStats.of(self._window(pixels, place)) for place in places if pixels.is_usable(place)]
                if len(stats) >= IMAGES_TO_CHECK:
                    break
        preprocessor.check_stats(self.scene.name, selection, stats)

    def _sample_blocks(self) -> list[Block]:
        """From the centre, in irrational steps, which spread evenly however many are taken."""
        down, across = len(self.grid.rows.starts), len(self.grid.columns.starts)
        half, blocks = _WINDOWS_A_PLACE // 2, []
        for step in range(_MOST_PLACES_CHECKED):
            row, column = int((0.5 + step * 0.755) % 1 * down), int((0.5 + step * 0.570) % 1 * across)
            blocks.append(Block(range(row, row + 1), range(max(0, column - half), min(column + half, across))))
        return list(dict.fromkeys(blocks))

    def _read(self, block: Block) -> _BlockPixels:
        rows, columns = self.grid.extent(block)
        hidden = [mask.hidden(self.scene, rows, columns) for mask in self.masks]
        if hidden and (masked := np.any(hidden, axis=0)).all():
            return _BlockPixels(None, masked)
        values = self.scene.read(rows, columns)
        if values.missing is not None:
            hidden.append(empty_pixels(values.missing))
        return _BlockPixels(values, np.any(hidden, axis=0) if hidden else None)

    def _read_once(self, block: Block) -> _BlockPixels:
        shared = self._shared
        with shared.lock:
            if shared.latest is None or shared.latest[0] != block:
                shared.latest = block, self._read(block)
            return shared.latest[1]

    def _window(self, pixels: _BlockPixels, place: tuple[slice, slice]) -> Values:
        """A scene smaller than a tile is mirrored out to one, which keeps its scale and texture."""
        assert pixels.values
        data, missing = rescale(pixels.values.crop(*place), self.scene.selection)
        tile = self.grid.rows.tile
        if data.shape[:2] != (tile, tile):
            pad = (0, tile - data.shape[0]), (0, tile - data.shape[1]), (0, 0)
            data = np.pad(data, pad, "symmetric")
            missing = None if missing is None else np.pad(missing, pad, "symmetric")
        return Values(data, missing)

    def _valid_shares(self, block: Block, pixels: _BlockPixels) -> np.ndarray:
        if pixels.unusable is None:
            return np.ones(self.grid.owned_shape(block), np.float32)
        return self.grid.cell_means(block, ~pixels.unusable)
