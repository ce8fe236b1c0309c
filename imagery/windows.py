"""The geometry of sliding a square window over a scene. The two axes are independent, so this describes one."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_BYTES_A_CHUNK = 16 << 20
_MOST_WINDOWS_A_CHUNK = 1024


@dataclass(frozen=True)
class Axis:
    """Windows `tile` pixels long, every `stride` (at most `tile`), and map cells one stride long, from pixel 0.

    The last cell may reach past the scene. Where the regular windows stop short of the edge, one more lies flush with
    it. A scene shorter than a tile has one window, which is padded.
    """

    length: int
    tile: int
    stride: int

    @cached_property
    def starts(self) -> np.ndarray:
        last = max(self.length - self.tile, 0)
        return np.minimum(np.arange(math.ceil(last / self.stride) + 1) * self.stride, last)

    @property
    def cells(self) -> int:
        return math.ceil(self.length / self.stride)

    @cached_property
    def edges(self) -> np.ndarray:
        """The pixel at which each cell begins, and then the scene's end."""
        return np.minimum(np.arange(self.cells + 1) * self.stride, self.length)

    def extent(self, windows: range) -> range:
        """The pixels under these windows."""
        return range(int(self.starts[windows[0]]), min(int(self.starts[windows[-1]]) + self.tile, self.length))

    def owned(self, windows: range) -> range:
        """Cells that lie within the `extent` of these windows. Consecutive runs of windows own each cell once."""
        return range(windows.start, self.cells if windows.stop == len(self.starts) else windows.stop)

    @cached_property
    def shares(self) -> tuple[np.ndarray, np.ndarray]:
        """The windows that may vote on each cell, and the share of the cell that each covers: both (cells, votes).

        The flush window votes only where the regular ones fall short, or it would smear the cells before it.
        """
        last = len(self.starts) - 1
        windows = np.minimum(np.arange(self.cells), last)[:, None] + np.arange(
            1 - math.ceil(self.tile / self.stride), 2
        )
        real = (windows >= 0) & (windows <= last)
        windows = windows.clip(0, last)
        begin, end, start = self.edges[:-1, None], self.edges[1:, None], self.starts[windows]
        covered = (np.minimum(end, start + self.tile) - np.maximum(begin, start)).clip(0)
        if self.starts[-1] % self.stride:
            real &= (windows < last) | (end > self.starts[-2] + self.tile)
        return windows, (real * covered / (end - begin)).astype(np.float32)


def chunks(rows: Axis, columns: Axis, block: tuple[int, int], pixel_bytes: int) -> list[tuple[range, range]]:
    """Rectangles of windows, in reading order, that follow the file's blocks so that each is decoded about once."""
    down, across = len(rows.starts), len(columns.starts)
    wanted = min(
        _BYTES_A_CHUNK // (rows.stride * columns.stride * pixel_bytes), down * across // 32, _MOST_WINDOWS_A_CHUNK
    )
    high, wide = math.ceil(block[0] / rows.stride), math.ceil(block[1] / columns.stride)
    wide = min(across, wide * max(1, wanted // (high * wide)))
    high *= max(1, wanted // (high * wide))
    return [
        (range(top, min(top + high, down)), range(left, min(left + wide, across)))
        for top in range(0, down, high)
        for left in range(0, across, wide)
    ]
