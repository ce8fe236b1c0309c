"""Decoded images, kept for the whole run: in memory if they fit in a quarter of it, and otherwise on disk."""

import io
import os
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from ..core.chunks import chunked, in_threads
from ..core.console import progress
from ..core.errors import ImageError
from ..core.machine import usable_memory
from ..imagery.pixels import Reader
from ..imagery.workers import Workers


class Store:
    """`rows` gives the place of each path that could be read, and `errors` the cause for each other one."""

    def __init__(self, paths: Sequence[str], reader: Reader, threads: int, folder: Path) -> None:
        assert reader.inputs
        self.inputs = reader.inputs
        self._shape, self._dtype = reader.inputs.shape, np.dtype(reader.inputs.dtype)
        self._bytes = int(np.prod(self._shape)) * self._dtype.itemsize
        fits = len(paths) * self._bytes < usable_memory() / 4 / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self._file = io.BytesIO() if fits else tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.rows: dict[str, int] = {}
        self.errors: list[ImageError] = []
        chunks = list(chunked(paths, 32))
        with closing(Workers(reader, threads)) as workers, progress("Loading images", len(paths)) as advance:
            for chunk, (pixels, errors) in zip(chunks, in_threads(workers.read_all, chunks, threads), strict=True):
                self._file.write(pixels.data)
                self.errors += errors.values()
                for position, path in enumerate(chunk):
                    if position not in errors:
                        self.rows[path] = len(self.rows)
                advance(len(chunk))

    def take(self, rows: Sequence[int] | np.ndarray) -> torch.Tensor:
        pixels = np.empty((len(rows), *self._shape), self._dtype)
        for image, row in zip(pixels, rows, strict=True):
            self._file.seek(int(row) * self._bytes)
            self._file.readinto(image.data)
        return torch.from_numpy(pixels)

    def close(self) -> None:
        self._file.close()
