"""The windows of a scene as a model of tiles sees them, and a sample of them from all over it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice
from typing import NamedTuple, Self

import numpy as np

from ..core.card import Inputs
from ..core.chunks import chunked, in_threads
from .checks import is_photo
from .deliveries.delivery import Delivery
from .masks import Masks, UserMasks
from .nodata import empty_pixels
from .options import ImageryOptions
from .pixel_sizes import check_pixel_size, pixel_size_of
from .preprocessing import Preprocessor
from .raster import Region
from .scene import Scene, at_models_pixel_size, open_scene
from .stats import IMAGES_TO_CHECK, ImageStats
from .values import Values, rescale
from .windows import Block, WindowGrid

_MOST_PLACES, _PLACES_AT_ONCE, _WINDOWS_A_PLACE = 40, 4, 8


class BlockPixels(NamedTuple):
    """`values` is None where all is masked. `unusable` (rows, columns) is nodata or masked; None if nothing is.

    `clouds` is the part of that which a quality layer marks.
    """

    values: Values | None
    unusable: np.ndarray | None
    clouds: np.ndarray | None = None

    def is_usable(self, place: tuple[slice, slice]) -> bool:
        """Whether at least half of a window is."""
        return self.unusable is None or 2 * int(np.count_nonzero(self.unusable[place])) <= self.unusable[place].size


@dataclass(frozen=True)
class SceneWindows:
    scene: Scene
    grid: WindowGrid
    masks: Masks

    @classmethod
    def over(cls, scene: Scene, masks: Masks, tile: int, stride: int | None = None) -> Self:
        return cls(scene, WindowGrid.over(scene.grid.height, scene.grid.width, tile, stride or tile), masks)

    @classmethod
    def open(
        cls,
        delivery: Delivery,
        inputs: Inputs,
        imagery: ImageryOptions,
        masks: UserMasks,
        stride: int | None = None,
        resample: bool = False,
    ) -> Self:
        """For a model with these `inputs`. Pixels of another size than its own are resampled, or refused."""
        scene = open_scene(delivery, imagery, inputs)
        if resample:
            scene = at_models_pixel_size(scene, imagery, inputs)
        elif not imagery.skip_checks:
            check_pixel_size(scene.name, pixel_size_of(scene.grid, imagery.overrides), inputs)
        return cls.over(scene, masks.open(scene, delivery), inputs.tile, stride)

    def anywhere(self) -> Self:
        return replace(self, scene=self.scene.anywhere(), masks=self.masks.anywhere())

    def check(self, preprocessor: Preprocessor) -> None:
        """Compare windows from a few places with the card."""
        selection, stats = self.scene.selection, []
        if not is_photo(selection, preprocessor.inputs) and not preprocessor.options.skip_checks:
            stats = list(map(ImageStats.of, islice(self.sample(), IMAGES_TO_CHECK)))
        preprocessor.check_stats(self.scene.name, selection, stats)

    def sample(self, places: int = _MOST_PLACES) -> Iterator[Values]:
        """Usable windows, each once, from up to so many places. Each place costs a whole block of the file."""
        seen: set[tuple[int, int]] = set()

        def windows_of(block: Block) -> list[tuple[tuple[int, int], Values]]:
            pixels, inside = self.read(block), self.grid.places(block, range(block.windows))
            numbered = zip(((block.rows[0], column) for column in block.columns), inside, strict=True)
            return [(number, self.window(pixels, place)) for number, place in numbered if pixels.is_usable(place)]

        for blocks in chunked(self._sample_blocks(places), _PLACES_AT_ONCE):
            for number, values in chain.from_iterable(list(in_threads(windows_of, blocks, len(blocks)))):
                if number not in seen:
                    seen.add(number)
                    yield values

    def spread_pixels(self, count: int) -> Iterator[tuple[int, int]]:
        """From the centre of what is mapped, in irrational steps, which spread evenly however many are taken."""
        for step, (high, wide) in zip(range(count), cycle(self.masks.bounds(self.scene.grid)), strict=False):
            yield high[int((0.5 + step * 0.755) % 1 * len(high))], wide[int((0.5 + step * 0.570) % 1 * len(wide))]

    def _sample_blocks(self, count: int) -> list[Block]:
        """Each begins at a multiple of its length, and so seldom lies across two of the file's blocks."""
        rows, columns, blocks = self.grid.rows, self.grid.columns, []
        for y, x in self.spread_pixels(count):
            row, column = rows.window_at(y), columns.window_at(x)
            first = column - column % _WINDOWS_A_PLACE
            beside = range(first, min(first + _WINDOWS_A_PLACE, len(columns.starts)))
            blocks.append(Block(range(row, row + 1), beside))
        return list(dict.fromkeys(blocks))

    def read(self, block: Block) -> BlockPixels:
        """The area decides how much of the clouds is read, and both how much of the bands."""
        extent = needed = self.grid.extent(block)
        left_out, spoilt = self.masks.outside(extent), None
        if left_out is not None:
            needed = self.grid.needed(block, ~left_out)
        if needed.size and (spoilt := self.masks.spoilt(needed)) is not None:
            spoilt = _spread(spoilt, needed, extent)
            left_out = spoilt if left_out is None else left_out | spoilt
            needed = self.grid.needed(block, ~left_out)
        if not needed.size:
            return BlockPixels(None, left_out)
        data, missing = self.scene.read(needed)
        values = Values(_spread(data, needed, extent), None if missing is None else _spread(missing, needed, extent))
        if values.missing is not None:
            empty = empty_pixels(values.missing)
            left_out = empty if left_out is None else left_out | empty
        return BlockPixels(values, left_out, spoilt)

    def window(self, pixels: BlockPixels, place: tuple[slice, slice]) -> Values:
        """A scene smaller than a tile is mirrored out to one, which keeps its scale and texture."""
        assert pixels.values
        values = pixels.values.crop(*place)
        if pixels.clouds is not None:
            values = values.with_mirrored(pixels.clouds[place])
        data, missing = rescale(values, self.scene.selection)
        tile = self.grid.rows.tile
        if data.shape[:2] != (tile, tile):
            pad = (0, tile - data.shape[0]), (0, tile - data.shape[1]), (0, 0)
            data = np.pad(data, pad, "symmetric")
            missing = None if missing is None else np.pad(missing, pad, "symmetric")
        return Values(data, missing)


def _spread(part: np.ndarray, region: Region, extent: Region) -> np.ndarray:
    """The pixels of a `region`, with zeros around them up to the `extent`."""
    if region == extent:
        return part
    whole = np.zeros((*extent.shape, *part.shape[2:]), part.dtype)
    whole[region.slices_in(extent)] = part
    return whole
