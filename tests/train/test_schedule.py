import json

import pytest
import torch
from support import maf

from maf.datasets.labels import read_labels
from maf.export import export
from maf.models import checkpoints, weights
from maf.train import material, schedule, train
from maf.train.config import RECIPES
from maf.train.folder import RunFolder
from maf.train.options import TrainOptions
from maf.train.run import _for_photos
from maf.workflows import study, timing

QUICK = {"epochs": 2, "image_size": 16, "precision": "fp32"}
VARIANCE = 1.5


@pytest.fixture(autouse=True)
def stand_in_for_imagenet(monkeypatch):
    """Untrained weights, with a variance in each BatchNorm by which to know them again."""

    def imagenet(name, backbone):
        return {
            key: value * VARIANCE if "running_var" in key else value for key, value in backbone.state_dict().items()
        }

    monkeypatch.setattr(weights, "imagenet", imagenet)


def saved(run):
    return checkpoints.read_tensors(run / "model.safetensors")


def kept_its_statistics(run):
    return all((value == VARIANCE).all() for name, value in saved(run).items() if "running_var" in name)


def test_few_colour_images_keep_the_statistics_and_still_learn_the_scales(tiles, tmp_path):
    run = train(tiles, tmp_path, report=False, **QUICK)
    assert kept_its_statistics(tmp_path) and (saved(tmp_path)["body.bn1.weight"] != 1).any()
    assert run.history[-1]["train_loss"] < run.history[0]["train_loss"]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_norm": "trained"},
        {"lr": 0.001},
        {"stages": 1},
        {"maf_init": "uniform"},
        {"activations": "tanh,mish"},
        {"bands": "1,2"},
        {"optimizer": "sgd"},
        {"model": "mobilenetv3_small_100"},
    ],
    ids=str,
)
def test_batch_norm_learns_wherever_freezing_is_not_known_to_gain(options, tiles, tmp_path):
    assert not kept_its_statistics(train(tiles, tmp_path, report=False, **QUICK | {"epochs": 1} | options).folder)


def test_many_images_train_batch_norm_unless_told_not_to(tiles, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_FEW_IMAGES", 96)
    assert not kept_its_statistics(train(tiles, tmp_path / "a", report=False, **QUICK).folder)
    assert kept_its_statistics(train(tiles, tmp_path / "b", report=False, batch_norm="frozen", **QUICK).folder)
    refusal = maf("train", tiles, "--out", tmp_path / "c", "--weights", "none", "--batch-norm", "frozen", status=2)
    assert "there are none" in refusal.stderr


@pytest.mark.parametrize("batch_norm", [None, "trained"], ids=["frozen", "from before the option"])
def test_resumed_run_keeps_its_batch_norm(batch_norm, tiles, tmp_path, monkeypatch):
    options, out, save = (
        QUICK | {"batch_norm": batch_norm, "report": False},
        tmp_path / "stopped",
        RunFolder.save_progress,
    )
    whole = saved(train(tiles, tmp_path / "whole", **options).folder)

    def stop(*progress):
        save(*progress)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(RunFolder, "save_progress", stop)
        train(tiles, out, **options)
    if batch_norm:
        stored = json.loads((out / "settings.json").read_text())
        del stored["options"]["batch_norm"]
        (out / "settings.json").write_text(json.dumps(stored))
    resumed = saved(train(tiles, out, resume=True, report=False).folder)
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)


def test_study_treats_batch_norm_alike_in_every_arm(tiles, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "rates", lambda *_: [1, 1])
    study(tiles, tmp_path, activations=["tanh"], seeds=2, **QUICK | {"epochs": 1})
    assert [kept_its_statistics(run) for run in tmp_path.glob("runs/*")] == [False] * 4


def test_frozen_stages_stay_and_the_head_is_fitted_before_the_first_step(tiles, tmp_path):
    still, moved = (
        train(tiles, tmp_path / str(lr), freeze=2, lr=lr, batch_norm="frozen", report=False, **QUICK | {"epochs": 1})
        for lr in (1e-9, 1e-3)
    )
    before, after = saved(still.folder), saved(moved.folder)
    changed = {name.split(".")[1] for name in before if "weight" in name and not torch.equal(before[name], after[name])}
    assert still.accuracy > 0.9 and changed - {"unfamiliarity"} >= {"layer3", "layer4", "fc"}
    assert not changed & {"conv1", "bn1", "layer1", "layer2"}
    assert (
        "there is none" in maf("train", tiles, "--out", tmp_path, "--weights", "none", "--freeze", 1, status=2).stderr
    )


def test_large_photos_take_their_recipe_and_its_linear_layers_go_to_int8(tiles, tmp_path, monkeypatch):
    recipe = (RECIPES / "photos.toml").read_text().replace("convnext_tiny.fb_in22k", "test_convnext")
    (tmp_path / "photos.toml").write_text(recipe.replace("128", "32"))
    monkeypatch.setattr("maf.train.run.RECIPES", tmp_path)
    examples, options = read_labels(tiles), TrainOptions()
    assert not material._are_few_large_photos(examples, options)
    monkeypatch.setattr(material, "_LARGE_PHOTO", 32)
    assert all(_for_photos({name: value}) is None for name, value in {"model": "resnet18", "image_size": 64}.items())
    run = train(tiles, tmp_path / "run", epochs=2, report=False)
    assert run.card.architecture.model == "test_convnext" and run.accuracy > 0.8 and len(run.history) == 2
    card = export(run.folder, tmp_path / "model.onnx", precision="int8")
    assert card.approximations[0].startswith("18 of 18 layers") and card.checks["gate"]["agreement"] == 1
