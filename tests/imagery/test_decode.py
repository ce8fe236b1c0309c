import itertools
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import inputs_of, model_inputs, write_tif

from maf.core.errors import ImageError
from maf.imagery.products import open_raster
from maf.imagery.raster import Hints
from maf.imagery.sources import FileSource

PICTURE = np.random.default_rng(0).integers(0, 4, (4, 6, 3), np.uint8).repeat(8, 0).repeat(8, 1) * 80


def read(path, inputs=None, **options):
    return model_inputs([path], inputs or inputs_of(), **options)[0]


def decode(path):
    with open_raster(FileSource(path), Hints()) as raster:
        return raster.read(range(len(raster.layout.bands)))


def independent_png(path):
    import png

    width, height, lines, info = png.Reader(bytes=path.read_bytes()).read()
    values = np.array(list(lines)).reshape(height, width, -1)
    if "palette" in info and info["planes"] == 1 and not info["greyscale"]:
        return np.array(info["palette"])[values[..., 0]]
    return values * (255 // (2 ** info["bitdepth"] - 1) if info["bitdepth"] < 8 else 1)


def independent_tiff(path):
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages[0]
        if page.photometric.name in ("PALETTE", "SEPARATED") and page.bitspersample <= 8:
            return np.asarray(Image.open(path).convert("RGB"))
        values = np.atleast_3d(np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray())
        top = 2**page.bitspersample - 1
        values = top - values.astype(int) if page.photometric.name == "MINISWHITE" else values
        return values * (255 // top) if page.bitspersample < 8 else values


def generated_files(folder):
    """Every depth and colour type of PNG, many kinds of TIFF and several of JPEG, none written by our own decoders."""
    import png
    import tifffile

    random = np.random.default_rng(0)
    kinds = [(1, depth) for depth in (1, 2, 4, 8, 16)] + [(bands, depth) for bands in (2, 3, 4) for depth in (8, 16)]
    for (bands, depth), interlace in itertools.product(kinds, (False, True)):
        writer = png.Writer(13, 9, greyscale=bands < 3, alpha=bands % 2 == 0, bitdepth=depth, interlace=interlace)
        with open(folder / f"{bands}-{depth}-{interlace}.png", "wb") as file:
            writer.write(file, random.integers(2**depth, size=(9, 13 * bands)).tolist())
    for depth in (1, 2, 4, 8):
        writer = png.Writer(13, 9, palette=random.integers(256, size=(2**depth, 3)).tolist(), bitdepth=depth)
        with open(folder / f"palette-{depth}.png", "wb") as file:
            writer.write(file, random.integers(2**depth, size=(9, 13)).tolist())
    storage = [
        {},
        {"compression": "lzw"},
        {"compression": "zstd", "tile": (16, 16)},
        {"byteorder": ">"},
        {"bigtiff": True},
    ]
    for dtype, bands, (number, options) in itertools.product(("u1", "u2", "i2", "f4"), (1, 3, 7), enumerate(storage)):
        values = random.uniform(0, 250 if dtype == "u1" else 30_000, (20, 35, bands)).astype(dtype)
        planar = number % 2 and bands > 1
        tifffile.imwrite(
            folder / f"{dtype}-{bands}-{number}.tif",
            np.moveaxis(values, 2, 0) if planar else values.squeeze(),
            photometric="rgb" if bands == 3 else "minisblack",
            planarconfig=None if bands == 1 else "separate" if planar else "contig",
            **options,
        )
    tifffile.imwrite(folder / "white-is-zero.tif", PICTURE[..., 0], photometric="miniswhite")
    for mode, progressive, subsampling in itertools.product(("L", "RGB", "CMYK"), (False, True), (0, 2)):
        image = Image.fromarray(PICTURE).convert(mode)
        image.save(folder / f"{mode}-{progressive}-{subsampling}.jpg", progressive=progressive, subsampling=subsampling)
    return folder


@pytest.mark.parametrize(("origin", "count"), [("generated", 99), ("formats", 199), ("scenes", 10)])
def test_every_file_has_the_values_of_an_independent_decoder(origin, count, real_data, tmp_path):
    folder = generated_files(tmp_path) if origin == "generated" else real_data(origin)
    paths = [path for path in folder.rglob("*") if path.suffix in (".jpg", ".jpeg", ".png", ".tif", ".tiff")]
    assert len(paths) == count
    wrong = []
    for path in paths:
        if path.suffix == ".png" and path.name.startswith("x"):  # PngSuite's corrupt files.
            continue
        got, slack = decode(str(path)).values, 0
        if path.suffix == ".png":
            expected = independent_png(path)
        elif path.suffix in (".jpg", ".jpeg"):
            image = ImageOps.exif_transpose(Image.open(path))
            expected, slack = np.atleast_3d(np.asarray(image if image.mode == "L" else image.convert("RGB"))), 1
        else:
            expected, slack = independent_tiff(path), 1 if got.dtype == np.uint8 else 0
        got = got[..., : expected.shape[2]]
        if got.shape != expected.shape or np.nanmean(np.abs(got.astype(float) - expected)) > slack:
            wrong.append(path.name)
    assert not wrong


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_all_eight_orientations_come_upright(suffix, tmp_path):
    turns = [None, 0, 3, 1, 5, 2, 6, 4]  # Pillow's transposition that each EXIF orientation undoes.
    for orientation, turn in enumerate(turns, 1):
        image = Image.fromarray(PICTURE)
        exif = image.getexif()
        exif[274] = orientation
        stored = image if turn is None else image.transpose(turn)
        stored.save(
            path := tmp_path / f"{orientation}{suffix}",
            exif=exif,
            **({"quality": 100, "subsampling": 0} if suffix == ".jpg" else {}),
        )
        np.testing.assert_allclose(decode(str(path)).values.astype(int), PICTURE, atol=2)


def test_one_picture_has_the_same_colours_in_every_form(tmp_path):
    image = Image.fromarray(PICTURE)
    image.save(tmp_path / "rgb.png")
    image.save(tmp_path / "png.jpg", "png")
    image.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=100, subsampling=0)
    image.convert("CMYK").save(tmp_path / "cmyk.tif")
    image.convert("RGBA").save(tmp_path / "rgba.png")
    for name in ("palette.png", "palette.tif"):
        image.quantize(64).save(tmp_path / name)
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read(path).astype(int), read(tmp_path / "rgb.png"), atol=2, err_msg=path.name)
    image.convert("L").save(tmp_path / "grey.png")
    image.convert("L").convert("RGB").save(tmp_path / "grey-rgb.png")
    np.testing.assert_array_equal(read(tmp_path / "grey.png"), read(tmp_path / "grey-rgb.png"))


def test_fine_stripes_give_one_antialiased_input(tmp_path):
    stripes = np.broadcast_to((np.arange(1000) % 2 * 255).astype(np.uint8)[None, :, None], (700, 1000, 3))
    for name in ("s.png", "s.tif"):
        Image.fromarray(stripes).save(tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / "s.png"), read(tmp_path / "s.tif"))
    np.testing.assert_allclose(read(tmp_path / "s.png"), 127.5, atol=3)


def test_cue_at_one_end_of_a_long_image_survives(tmp_path):
    long = np.zeros((64, 256, 3), np.uint8)
    long[:, -32:] = 255
    Image.fromarray(long).save(tmp_path / "long.png")
    assert read(tmp_path / "long.png")[:, -1].min() == 255


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("driver", ["PNG", "GTiff"])
def test_sixteen_bits_are_kept(bands, driver, tmp_path):
    values = np.full((16, 16, bands), 3040, np.uint16)
    path = write_tif(tmp_path / "deep", values, driver=driver, crs=None, transform=None)
    np.testing.assert_array_equal(read(path, inputs_of(bands, dtype="float32", stored="uint16")), values)


@pytest.mark.parametrize("hole", [np.nan, np.inf, -9999, -3.4e38])
def test_float_nodata_is_filled_with_the_training_mean(hole, tmp_path):
    values = np.full((16, 16, 2), 70, np.float32)
    values[:4] = hole
    got = read(write_tif(tmp_path / "f.tif", values), inputs_of(2, dtype="float32"))
    assert (got[:4] == 100).all() and (got[4:] == 70).all()
    with pytest.raises(ImageError, match="nothing but nodata"):
        read(write_tif(tmp_path / "g.tif", np.full((16, 16, 2), hole, np.float32)), inputs_of(2, dtype="float32"))


def test_nodata_in_a_sidecar_holds_and_dark_water_is_not_masked(tmp_path):
    values = np.full((16, 16, 3), 30, np.uint8)
    values[:4], values[4:8, :, 0] = 0, 0
    Image.fromarray(values).save(tmp_path / "a.png")
    bands = "".join(f'<PAMRasterBand band="{band}"><NoDataValue>0</NoDataValue></PAMRasterBand>' for band in (1, 2, 3))
    (tmp_path / "a.png.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")
    got = read(tmp_path / "a.png")
    assert (got[:4] == 100).all() and (got[4:] == values[4:]).all()


def test_alpha_is_a_mask_or_a_band_by_what_it_holds(tmp_path):
    colours = ["red", "green", "blue", "alpha"]
    values = np.full((16, 16, 4), 40, np.uint8)
    values[:4, :, 3], values[4:, :, 3] = 0, np.arange(16) + 90
    infrared = write_tif(tmp_path / "nir.tif", values, colours=colours)
    np.testing.assert_array_equal(read(infrared, inputs_of(4)), values)
    assert (read(infrared) == 40).all()
    assert (read(infrared, alpha="mask")[:4] == 100).all()

    clear = np.where(values[..., 3:], 255, 0).astype(np.uint8)
    assert (
        read(write_tif(tmp_path / "rgba.tif", np.dstack([values[..., :3], clear]), colours=colours))[:4] == 100
    ).all()
    five = write_tif(tmp_path / "five.tif", np.dstack([values, clear]), colours=[*colours[:3], "undefined", "alpha"])
    got = read(five, inputs_of(4))
    assert (got[:4] == 100).all() and (got[4:] == values[4:]).all()


def test_blue_green_red_tiff_is_put_in_the_models_order(tmp_path):
    tile = PICTURE[:16, :16]
    path = write_tif(tmp_path / "bgr.tif", tile[..., ::-1], colours=["blue", "green", "red"], photometric="minisblack")
    np.testing.assert_array_equal(read(path), tile)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_each_page_of_a_tiff_is_a_band_and_a_smaller_one_is_its_preview(dtype, tmp_path):
    import tifffile

    values = np.random.default_rng(0).integers(1, 250, (16, 16, 5)).astype(dtype)
    for band in range(5):
        tifffile.imwrite(tmp_path / "pages.tif", values[..., band], append=True)
    tifffile.imwrite(tmp_path / "pages.tif", values[::4, ::4, 0], append=True)
    inputs = inputs_of(5, dtype="float32", stored=dtype)
    np.testing.assert_array_equal(read(tmp_path / "pages.tif", inputs), values)
    np.testing.assert_array_equal(read(tmp_path / "pages.tif", inputs, bands="5,4,3,2,1"), values[..., ::-1])
    tifffile.imwrite(tmp_path / "pages.tif", np.zeros((30, 30), dtype), append=True)
    with pytest.raises(ImageError, match="7 pages of different sizes"):
        read(tmp_path / "pages.tif", inputs)


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png", ".tif"])
def test_no_frame_after_the_first_is_dropped_in_silence(suffix, tmp_path):
    frames = [Image.fromarray(PICTURE), Image.fromarray(255 - PICTURE)]
    frames[0].save(path := tmp_path / f"two{suffix}", save_all=True, append_images=frames[1:])
    with pytest.raises(ImageError, match=r"2 frames|has 6 bands"):
        read(path)


def test_numpy_file_has_its_bands_first_or_last_and_is_never_unpickled(tmp_path):
    values, inputs = np.arange(16 * 16 * 5, dtype=np.float32).reshape(16, 16, 5), inputs_of(5, dtype="float32")
    for stored in (values, values.transpose(2, 0, 1), np.asfortranarray(values), values.astype(">f4")):
        np.save(tmp_path / "a.npy", stored)
        np.testing.assert_array_equal(read(tmp_path / "a.npy", inputs), values)
    np.save(tmp_path / "a.npy", np.array([{"a": 1}]))
    with pytest.raises(ImageError, match="no plain array"):
        read(tmp_path / "a.npy")


def test_oversized_images_are_refused_from_their_headers(tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "big.png")
    Image.fromarray(PICTURE).save(tmp_path / "big.jpg")
    png, jpeg = bytearray((tmp_path / "big.png").read_bytes()), bytearray((tmp_path / "big.jpg").read_bytes())
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    at = jpeg.index(b"\xff\xc0") + 5
    jpeg[at : at + 4] = struct.pack(">HH", 60_000, 60_000)
    (tmp_path / "big.png").write_bytes(png)
    (tmp_path / "big.jpg").write_bytes(jpeg)
    band = '<VRTRasterBand dataType="Float64" band="1"/>'
    (tmp_path / "big.vrt").write_text(f'<VRTDataset rasterXSize="900000" rasterYSize="900000">{band}</VRTDataset>')
    for path in tmp_path.iterdir():
        with pytest.raises(ImageError, match="past the limit"):
            decode(str(path))


def test_path_that_gdal_cannot_take_is_not_called_damage(tmp_path):
    path = write_tif(tmp_path / "a.tif", PICTURE).rename(tmp_path / os.fsdecode(b"\xe9.tif"))
    with pytest.raises(ImageError, match="not UTF-8"):
        read(path)
