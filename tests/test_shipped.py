"""The shipped models, on public tiles and on real scenes that they were not trained on."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from support import cells

from maf.export import check
from maf.runtime.probes import probes
from maf.runtime.shipped import SHIPPED, find_model, int8_form
from maf.serve import Classifier, evaluate, map_scenes
from maf.train import train

UNFAMILIAR, RIVER, SEA = 253, 8, 9


@pytest.mark.parametrize("name", SHIPPED)
def test_is_small_and_gives_its_stored_answers(name):
    model = find_model(name)
    assert model.path.stat().st_size < 5e6 and "Level-1C" in model.card.notes
    assert max(check(name).values()) < 1e-4


@pytest.mark.parametrize("name", SHIPPED)
def test_is_the_export_of_the_weights_beside_it(name):
    pixels = probes(find_model(name).card.inputs)
    forms = (find_model(name, form).path for form in (".onnx", ".safetensors"))
    for exported, original in zip(
        *(Classifier(path, precision="fp32").backend().run(pixels) for path in forms), strict=True
    ):
        np.testing.assert_allclose(exported, original, atol=1e-3)


@pytest.mark.parametrize("name", SHIPPED)
def test_runs_in_int8_on_openvino_alone_and_its_twin_is_of_the_same_model(name):
    ways = {"backend": "openvino"}, {"backend": "onnxruntime"}, {"precision": "fp32"}
    assert [Classifier(name, device="cpu", **way).backend().info.precision for way in ways] == ["INT8", "FP32", "FP32"]
    model, twin = find_model(name), int8_form(find_model(name))
    assert (twin.card.macs, twin.card.temperature) == (model.card.macs, model.card.temperature) and check(twin.path)


@pytest.mark.parametrize("name", SHIPPED)
def test_black_and_noise_are_unfamiliar(name):
    inputs = find_model(name).card.inputs
    values = np.random.default_rng(0).uniform(0, 0.275, (20, *inputs.shape)) / inputs.unit_scale
    values[0] = 0
    assert Classifier(name).backend().run(values.astype(inputs.dtype)).is_unfamiliar.all()


def test_photos_of_leaves_are_unfamiliar(real_data):
    photos = sorted(path for path in real_data("maize").rglob("*") if path.suffix.lower() == ".jpg")[::4]
    assert np.mean([each.label == "unfamiliar" for each in Classifier("eurosat-rgb").predict(photos)]) >= 0.95


def test_near_infrared_model_is_right_on_real_tiles_that_it_has_not_seen(real_data):
    trained_on = {path.stem for path in real_data("eurosat-rgb").glob("train/*/*")}
    unseen = [path for path in real_data("eurosat-ms").glob("*/*.tif") if path.stem not in trained_on]
    assert np.mean([each.label in each.path for each in Classifier("sentinel-2").predict(unseen)]) >= 0.97


def test_is_accurate_and_calibrated(real_data):
    """On the standard validation split; or on all of EuroSAT, in the class folders that the walk-through downloads."""
    scores = evaluate("eurosat-rgb", real_data("eurosat-rgb"))
    assert scores.images in (5400, 27_000) and scores.accuracy >= 0.986 and scores.expected_calibration_error < 0.02
    assert scores.unfamiliar <= 0.003 * scores.images


def test_knows_drawn_sea_and_forest():
    random = np.random.default_rng(0)
    sea, shade = random.normal((38, 60, 88), 0.7, (64, 64, 3)), random.normal(0, 9, (64, 64, 1))
    forest = gaussian_filter(random.normal((36, 62, 72), 4, (64, 64, 3)), (1, 1, 0)) + gaussian_filter(shade, 0.8)
    assert [each.label for each in Classifier("eurosat-rgb").predict(np.uint8([sea, forest]))] == ["SeaLake", "Forest"]


def test_real_scenes_are_mapped_alike_at_both_levels_and_cloud_and_snow_are_not(real_data, tmp_path):
    done = map_scenes("sentinel-2", real_data("sentinel-2"), tmp_path, stride=32)
    maps = {each.path.stem: cells(each.path) for each in done}
    assert all(np.mean(maps.pop(name) == UNFAMILIAR) >= 0.95 for name in ("cloud-l2a", "europe-6-l2a"))
    assert not any((maps[f"denmark-{level}"] == SEA).any() for level in ("l1c", "l2a"))
    pairs = [(maps[f"{place}-l1c"], maps[f"{place}-l2a"]) for place in ("brazil", "chile", "denmark")]
    assert np.mean([np.equal(*pair) for pair in pairs]) >= 0.9
    assert np.mean(np.concatenate([each.ravel() for each in maps.values()]) != UNFAMILIAR) >= 0.85
    assert np.isin(maps["brazil-l2a"][-1, -1], (RIVER, SEA))


def test_training_goes_on_from_a_shipped_model_also_with_more_bands(real_data, tmp_path):
    """With a rate too small to learn anything, it is as good as the model that it came from."""
    bands = {"bands": "8,2,3,4", "band_names": "B01,B02,B03,B04,B05,B06,B07,B08,B09,B10,B11,B12,B8A"}
    options = {"epochs": 1, "lr": 1e-8, "report": False, "val_fraction": 0.5}
    assert train(real_data("eurosat-ms"), tmp_path / "run", weights="eurosat-rgb", **bands, **options).accuracy > 0.9


def test_colour_model_takes_level_2a_in_int8_too(real_data, tmp_path):
    """Level-2A has far less blue than any tile that it was calibrated on."""
    scenes = sorted(real_data("sentinel-2").glob("*-l1c.tif"))
    scenes += [path.with_name(path.name.replace("l1c", "l2a")) for path in scenes]
    maps = [cells(each.path) for each in map_scenes("eurosat-rgb", scenes, tmp_path, stride=32)]
    assert len(maps) == 6 and np.mean(np.equal(maps[:3], maps[3:])) >= 0.8
