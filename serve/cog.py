"""A cloud-optimised GeoTIFF of one band, written row by row, and read back before it is trusted."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.errors import RasterioIOError

_ROWS_TO_READ_BACK = 512


class RowWriter:
    """`dataset` is rasterio's, for tags and colours."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.checksum = dataset, 0
        self._rows = 0

    def append(self, values: np.ndarray) -> None:
        row = np.ascontiguousarray(values[None], self.dataset.dtypes[0])
        self.dataset.write(row, 1, window=((self._rows, self._rows + 1), (0, len(values))))
        self.checksum = zlib.crc32(row.data, self.checksum)
        self._rows += 1


@contextmanager
def write_cog(path: Path, resampling: str, **profile: Any) -> Iterator[RowWriter]:
    """`resampling` is for the overviews. A COG can only be copied from a whole raster, so a plain one comes first."""
    plain = path.with_name(f"plain-{path.name}")
    with rasterio.open(plain, "w", "GTiff", count=1, **profile) as dataset:
        yield (writer := RowWriter(dataset))
    rasterio.shutil.copy(plain, path, driver="COG", compress="deflate", resampling=resampling, bigtiff="if_safer")
    plain.unlink()
    if _checksum(path) != writer.checksum:  # On a full disk, GDAL may drop blocks and report nothing.
        raise RasterioIOError("it does not hold what was written")


def _checksum(path: Path) -> int:
    value = 0
    with rasterio.open(path) as dataset:
        for top in range(0, dataset.height, _ROWS_TO_READ_BACK):
            window = (top, min(top + _ROWS_TO_READ_BACK, dataset.height)), (0, dataset.width)
            value = zlib.crc32(dataset.read(1, window=window).data, value)
    return value
