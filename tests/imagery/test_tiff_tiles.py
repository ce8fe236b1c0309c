import numpy as np
import pytest
import rasterio
from support import write_tif

from maf.core.errors import ImageError
from maf.imagery.gdal import open_gdal
from maf.imagery.products import open_raster
from maf.imagery.raster import ArrayRaster, Hints
from maf.imagery.sources import FileSource

KINDS = {
    "raw": {},
    "planes": {"interleave": "band"},
    "deflate": {"compress": "deflate", "predictor": 2},
    "blocks": {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "lzw"},
    "nodata": {"nodata": 7, "scaling": (0.5, 1), "names": list("abcde")},
    "degrees": {"crs": "EPSG:4326"},
}


def whole(opening):
    with opening as raster:
        values, hidden = raster.read(range(len(raster.layout.bands)))
        return raster.layout, raster.grid, values.tolist(), None if hidden is None else hidden.tolist()


def tiles_of(folder, dtype="uint16", bands=5, **profile):
    random = np.random.default_rng(0)
    for number in range(3):
        place = {"transform": rasterio.Affine(0.1 + number, 0, 7 * number, 0, -0.3, 40 - number)}
        yield write_tif(
            folder / f"{number}.tif", random.integers(0, 200, (20, 24, bands)).astype(dtype), **place | profile
        )


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize("kind", KINDS)
def test_later_tiles_are_read_the_short_way_and_as_gdal_reads_them(tmp_path, kind, dtype):
    for source in map(FileSource, tiles_of(tmp_path, dtype, **KINDS[kind])):
        with open_raster(source, Hints()) as raster:
            assert isinstance(raster, ArrayRaster)
        assert whole(open_raster(source, Hints())) == whole(open_gdal(source))


@pytest.mark.parametrize("change", ["mask", "sidecar", "world file", "point", "names"])
def test_tile_that_differs_from_those_before_it_keeps_what_is_its_own(tmp_path, change):
    unplaced = {"crs": None, "transform": None} if change == "world file" else {}
    first, _, last = tiles_of(tmp_path, **unplaced)
    whole(open_raster(FileSource(first), Hints()))
    before = whole(open_raster(FileSource(last), Hints()))
    if change == "world file":
        last.with_suffix(".tfw").write_text("2\n0\n0\n-2\n100\n200\n")
    elif change == "sidecar":
        band = '<PAMRasterBand band="1"><NoDataValue>3</NoDataValue></PAMRasterBand>'
        last.with_suffix(".tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    else:
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(last, "r+") as dataset:
            if change == "mask":
                dataset.write_mask(np.eye(20, 24, dtype=bool))
            elif change == "point":
                dataset.update_tags(AREA_OR_POINT="Point")
            else:
                dataset.descriptions = list("vwxyz")
    for _ in range(2):
        assert (after := whole(open_raster(FileSource(last), Hints()))) == whole(open_gdal(FileSource(last)))
    assert after != before or change == "point"


@pytest.mark.parametrize("kind", ["raw", "planes", "deflate", "blocks"])
def test_tile_that_is_cut_short_is_caught_after_whole_ones(tmp_path, kind):
    first, _, last = tiles_of(tmp_path, **KINDS[kind])
    whole(open_raster(FileSource(first), Hints()))
    last.write_bytes(last.read_bytes()[:-20])
    with pytest.raises(ImageError, match="is damaged"):
        whole(open_raster(FileSource(last), Hints()))
