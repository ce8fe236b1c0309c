"""An image in memory gets the answer of the same image as a file."""

import io

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image
from support import SENTINEL, spectral_tile, write_tif

from maf.core.errors import UsageError
from maf.serve import Classifier
from maf.workflows.synthetic import draw_tile

PIXELS = draw_tile("town", np.random.default_rng(0), 40)[:, :36]


@pytest.fixture(scope="module")
def classifier(model):
    return Classifier(model)


def assert_same(classifier, given, paths):
    got, expected = classifier.predict(given), classifier.predict(paths)
    assert [each.error for each in got] == [None] * len(expected) and all(each.path is None for each in got)
    np.testing.assert_allclose(
        [each.probabilities for each in got], [each.probabilities for each in expected], atol=1e-6
    )


def as_xarray(order):
    xarray = pytest.importorskip("xarray")
    return xarray.DataArray(PIXELS, dims=("y", "x", "band")).transpose(*order)


FORMS = {
    "numpy": lambda: PIXELS,
    "bands first": lambda: PIXELS.transpose(2, 0, 1),
    "nested lists": lambda: PIXELS.tolist(),
    "torch": lambda: torch.tensor(PIXELS).permute(2, 0, 1),
    "torch, bands last": lambda: torch.tensor(PIXELS),
    "torch with a gradient": lambda: torch.tensor(PIXELS).permute(2, 0, 1).bfloat16().requires_grad_(),
    "xarray": lambda: as_xarray(("band", "y", "x")),
    "xarray on its side": lambda: as_xarray(("x", "band", "y")),
    "xarray with named bands": lambda: as_xarray(("band", "y", "x"))[::-1].assign_coords(band=["blue", "green", "red"]),
    "xarray dataset": lambda: (
        as_xarray(("band", "y", "x")).assign_coords(band=["red", "green", "blue"]).to_dataset("band")
    ),
    "pillow": lambda: Image.fromarray(PIXELS),
    "pillow with alpha": lambda: Image.fromarray(PIXELS).convert("RGBA"),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_image_or_a_list_of_them(form, classifier, tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png")
    assert_same(classifier, FORMS[form](), [path])
    assert_same(classifier, [FORMS[form]()] * 2, [path] * 2)


def test_stack_gives_one_answer_an_image(classifier, tiles):
    xarray = pytest.importorskip("xarray")
    paths = sorted(tiles.glob("val/*/*"))[::14]
    stack = np.array([np.asarray(Image.open(path)) for path in paths])
    by_time = xarray.DataArray(stack, dims=("time", "y", "x", "band")).transpose("band", "time", "y", "x")
    for given in (stack, torch.tensor(stack).permute(0, 3, 1, 2), by_time, iter(stack)):
        assert_same(classifier, given, paths)


@pytest.mark.parametrize("name", ["palette.png", "turned.jpg", "cmyk.jpg", "grey.png", "a.tif", "a.webp", "a.avif"])
def test_pillow_image_bytes_and_open_file(name, classifier, tmp_path):
    image = Image.fromarray(PIXELS)
    image = {"palette.png": image.quantize(32), "cmyk.jpg": image.convert("CMYK"), "grey.png": image.convert("L")}.get(
        name, image
    )
    exif = Image.Exif()
    exif[274] = 6 if "turned" in name else 1
    image.save(path := tmp_path / name, exif=exif)
    for given in (Image.open(path), path.read_bytes(), bytearray(path.read_bytes()), io.BytesIO(path.read_bytes())):
        assert_same(classifier, given, [path])


def test_masked_array_and_rioxarray_keep_what_their_file_says(spectral_model, tmp_path):
    rioxarray = pytest.importorskip("rioxarray")
    classifier, values = Classifier(spectral_model), spectral_tile("wet", np.random.default_rng(0))
    values[:6], values[8, :, 9] = 0, 0
    path = write_tif(tmp_path / "collar.tif", values, nodata=0)
    assert_same(classifier, rasterio.open(path).read(masked=True), [path])
    by_hand = np.ma.array(np.where(values.any(axis=2, keepdims=True), values, 9000 + np.arange(13, dtype="u2")))
    by_hand[:6] = np.ma.masked
    assert_same(classifier, by_hand, [path])
    shifted = (values[..., ::-1] + 1000) * values.any(axis=2, keepdims=True)
    tagged = write_tif(tmp_path / "tagged.tif", shifted, SENTINEL[::-1], scaling=(1, -1000), nodata=0)
    assert_same(classifier, rioxarray.open_rasterio(tagged), [tagged])


def test_what_is_no_image_is_named(classifier, tmp_path):
    vrt = b'<VRTDataset rasterXSize="8" rasterYSize="8"><VRTRasterBand dataType="Byte"/></VRTDataset>'
    causes = [each.error for each in classifier.predict([b"", b"text", vrt, np.zeros(5), PIXELS])]
    assert ["empty" in causes[0], "known format" in causes[1], "VRT" in causes[2], "(5,)" in causes[3]] == [True] * 4
    assert causes[4] is None
    with pytest.raises(UsageError, match="dict is not an image"):
        classifier.predict({"image": PIXELS})
    with pytest.raises(UsageError, match="open as text"):
        classifier.predict(io.StringIO("a.png"))
