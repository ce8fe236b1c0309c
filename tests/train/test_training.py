import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support import TINY, TINY_FLAGS, inputs_of, maf, model_inputs, rows, write_tif

from maf.core.stored import open_model
from maf.models import checkpoints, weights
from maf.models.patching import sites
from maf.serve import Classifier, evaluate
from maf.train import augment, epochs, loop, store, train, views
from maf.train.atmosphere import Atmosphere
from maf.train.folder import RunFolder
from maf.workflows.synthetic import draw_tiles

QUICK = TINY | {"image_size": 16, "report": False}


def same_weights(one, other):
    first, second = (checkpoints.read_tensors(run / "model.safetensors") for run in (one, other))
    return all(torch.equal(first[name], second[name]) for name in first)


def saved_accuracy(run):
    return [float(row["val_accuracy"]) for row in rows(run / "history.csv") if float(row["saved"])][-1]


def test_epoch_that_is_clearly_worse_does_not_replace_the_best(tiles, tmp_path, monkeypatch):
    logits = loop.Trainer.logits
    signs = iter([1, 1, 1, -1])
    monkeypatch.setattr(loop.Trainer, "logits", lambda self, at: next(signs) * logits(self, at))
    run = train(tiles, tmp_path / "run", **QUICK)
    assert run.history[-1]["val_accuracy"] < 0.3 < run.accuracy == pytest.approx(evaluate(run.folder, tiles).accuracy)


def test_run_folder_holds_the_best_weights_and_what_made_them(run, tiles):
    names = {"model.safetensors", "card.json", "settings.json", "split.csv", "history.csv", "samples"}
    assert {path.name for path in run.iterdir()} == names | {"report.html", "metrics.json"}
    best = saved_accuracy(run)
    assert evaluate(run, tiles).accuracy == pytest.approx(best) and best > 0.9
    assert json.loads((run / "settings.json").read_text())["options"]["lr"] > 0
    pixels = np.array([np.asarray(Image.open(path)) for path in tiles.glob("train/*/*")])
    bands = open_model(run).card.inputs.bands
    np.testing.assert_allclose(
        [(band.mean, band.std) for band in bands], np.stack([pixels.mean((0, 1, 2)), pixels.std((0, 1, 2))], 1)
    )
    assert "learnt shape of each MAF" in (run / "report.html").read_text()


def test_equal_seeds_repeat_from_memory_or_disk_and_others_differ(tiles, tmp_path, monkeypatch):
    first = train(tiles, tmp_path / "a", mix=0.5, **QUICK).folder
    monkeypatch.setattr(store, "usable_memory", lambda: 0)
    assert same_weights(first, train(tiles, tmp_path / "b", mix=0.5, **QUICK).folder)
    assert not same_weights(first, train(tiles, tmp_path / "c", mix=0.5, seed=1, **QUICK).folder)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_stopped_run_resumes_to_the_same_weights_and_refuses_changes(optimizer, tiles, tmp_path, monkeypatch):
    data, out, save = shutil.copytree(tiles, tmp_path / "data"), tmp_path / "stopped", RunFolder.save_progress
    whole = train(data, tmp_path / "whole", optimizer=optimizer, **QUICK)

    def stop_after_two(out, state, history):
        save(out, state, history)
        if len(history) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(RunFolder, "save_progress", stop_after_two)
        train(data, out, optimizer=optimizer, **QUICK)
    assert "--resume" in maf("train", data, "--out", out, status=1).stderr
    assert "--epochs is 9" in maf("train", data, "--out", out, "--resume", "--epochs", 9, status=1).stderr
    assert "Resuming after epoch 2" in maf("train", data, "--out", out, "--resume").stderr
    assert [row["train_loss"] for row in rows(out / "history.csv")] == [str(row["train_loss"]) for row in whole.history]
    assert same_weights(out, whole.folder)
    shutil.copytree(data / "train/town", data / "train/village")
    assert "classes have changed" in maf("train", data, "--out", out, "--resume", status=1).stderr


@pytest.mark.parametrize("count", [5, 17, 20])
def test_few_images_train_and_none_is_dropped(count, tmp_path):
    for number in range(count):
        (path := tmp_path / "data" / "ab"[number % 2] / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(number).integers(0, 255, (9 + number, 13, 3), np.uint8)).save(path)
    maf(
        "train",
        tmp_path / "data",
        "--out",
        tmp_path / "run",
        "--weights",
        "none",
        "--epochs",
        1,
        "--batch-size",
        16,
        "--image-size",
        32,
    )
    split = [row["split"] for row in rows(tmp_path / "run/split.csv")]
    assert len(split) == count
    assert json.loads((tmp_path / "run/metrics.json").read_text())["images"] == split.count("val")


def test_labels_are_matched_by_name_and_stay_text(tiles, tmp_path):
    names = {"fields": "10", "forest": "=1+1", "town": "<b>x<b>", "water": "2"}
    for old, new in names.items():
        for split in ("train", "val") if old != "fields" else ("train",):
            shutil.copytree(tiles / split / old, tmp_path / "data" / split / new)
    (tmp_path / "data/val/10").mkdir()
    maf("train", tmp_path / "data", "--out", tmp_path / "run", *TINY_FLAGS, "--image-size", 16)
    labels = [row["label"] for row in rows(maf("infer", tmp_path / "run", tiles / "val/forest", tiles / "val/water"))]
    assert labels == ["'=1+1"] * 10 + ["2"] * 10
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;b&gt;x&lt;b&gt;" in page and "<b>x<b>" not in page
    shutil.copytree(tiles / "val/town", tmp_path / "data/val/Zebra")
    assert (
        "Zebra is in val and has no image in train"
        in maf("train", tmp_path / "data", "--out", tmp_path / "no", status=1).stderr
    )


def test_flaws_are_reported_before_training(tiles, tmp_path):
    data = shutil.copytree(tiles, tmp_path / "data")
    shutil.copy(data / "train/town/town-0000.png", data / "val/town/renamed.png")
    shutil.copy(data / "train/town/town-0001.png", data / "train/water/other.png")
    (data / "train/town/empty.png").touch()
    for path in sorted((data / "train/forest").iterdir())[3:]:
        path.unlink()
    before = maf("train", data, "--out", tmp_path / "run", *TINY_FLAGS, "--image-size", 16, status=3).stderr.partition(
        "Training"
    )[0]
    assert all(
        word in before for word in ("renamed.png", "two splits", "other.png", "two labels", "empty.png", "imbalanced")
    )


def test_close_values_nodata_and_a_constant_band_train(tmp_path):
    random = np.random.default_rng(0)
    for number in range(40):
        values = np.dstack([random.normal(3000 + 40 * (number % 2), 5, (16, 16)), np.full((16, 16), 7)]).astype(
            np.float32
        )
        values[:3] = (np.nan, np.inf, -9999, -3.4e38)[number // 2 % 4]
        write_tif(tmp_path / "data" / "ab"[number % 2] / f"{number}.tif", values)
    run = train(tmp_path / "data", tmp_path / "run", **QUICK | {"epochs": 6})
    assert run.accuracy == 1
    assert [round(band.mean, -1) for band in run.card.inputs.bands] == [3020, 10]


def test_without_augmentation_training_sees_the_evaluation_input(tiles, tmp_path, monkeypatch):
    shown, call = [], views.Augmenter.__call__
    monkeypatch.setattr(views.Augmenter, "__call__", lambda *given: shown.append(call(*given)) or shown[-1])
    monkeypatch.setattr("maf.train.run._add_familiarity", lambda *_: None)  # It looks at validation images too.
    run = train(tiles, tmp_path / "run", augment="none", **QUICK | {"epochs": 1})
    served = model_inputs(sorted(tiles.glob("train/*/*")), run.card.inputs).astype(np.float32)
    assert {image.numpy().tobytes() for each in shown for image in each[0]} == {image.tobytes() for image in served}


def test_overhead_augmentation_gives_all_eight_turns_and_photos_stay_upright():
    torch.manual_seed(0)
    x = torch.arange(16.0).view(1, 1, 4, 4).repeat(200, 1, 1, 1)
    for overhead, count in ((True, 8), (False, 2)):
        assert len(augment.move([x], overhead, "flips")[0].round().unique(dim=0)) == count


def test_mixed_targets_have_each_images_share_of_the_pixels_at_both_sizes():
    torch.manual_seed(0)
    targets = torch.eye(2).repeat(200, 1)
    views_, mixed = augment.mix([targets[:, :1, None, None].expand(-1, 1, n, n) for n in (32, 64)], targets, 0.5)
    assert 0.4 < (mixed != targets).any(1).float().mean() < 0.6
    torch.testing.assert_close(views_[0].mean((1, 2, 3)), mixed[:, 0])
    torch.testing.assert_close(views_[1].mean((1, 2, 3)), mixed[:, 0], atol=0.05, rtol=0)


def test_dehazing_changes_its_share_of_images_and_keeps_them_in_range():
    torch.manual_seed(0)
    pixels = torch.randint(256, (400, 3, 4, 4)).float()
    changed = Atmosphere(inputs_of(), torch.device("cpu"))(pixels, 0.25)
    assert 0.2 < (changed != pixels).flatten(1).any(1).float().mean() < 0.3
    assert changed.min() >= 0 and changed.max() == 255


def test_long_run_is_scored_every_few_epochs_and_at_its_end(tiles, tmp_path, monkeypatch):
    monkeypatch.setattr(epochs, "_MOST_SCORES", 3)
    assert [row["epoch"] for row in train(tiles, tmp_path / "run", **QUICK | {"epochs": 5}).history] == [2, 4, 5]


def test_config_file_yields_to_options_and_names_its_faults(tiles, tmp_path):
    config = tmp_path / "recipe.toml"
    config.write_text('\ufeffimage-size = 16\nepochs = 50\nactivations = ["relu", "tanh"]\nmaf_lr = 0\n')
    maf("train", tiles, "--out", tmp_path / "run", "--config", config, *TINY_FLAGS)
    assert len(rows(tmp_path / "run/history.csv")) == 4
    assert all(site.weights.tolist() == [1, 0] for site in sites(weights.load(open_model(tmp_path / "run"))).values())
    for text, cause in {
        "epoch = 3": "did you mean epochs",
        'epochs = "x"': "whole number",
        "epochs = 0": "from 1",
        "=": "TOML",
    }.items():
        config.write_text(text)
        assert cause in maf("train", tiles, "--out", tmp_path / "no", "--config", config, status=2).stderr


def test_papers_recipe_learns(tiles, tmp_path):
    run = train(tiles, tmp_path / "run", config="paper", model="resnet18", **QUICK)
    assert run.history[-1]["train_loss"] < run.history[0]["train_loss"]


def test_patience_stops_a_run_that_no_longer_gains(tiles, tmp_path):
    assert len(train(tiles, tmp_path / "run", lr=1e-9, maf_lr=0, patience=2, **QUICK | {"epochs": 30}).history) < 10


def test_new_classes_start_from_an_earlier_run(run, tiles, tmp_path):
    for label in ("town", "water"):
        shutil.copytree(tiles / "train" / label, tmp_path / "data" / label)
    tuned = train(tmp_path / "data", tmp_path / "run", weights=run, epochs=1, lr=1e-9, report=False)
    before, after = (weights.load(open_model(each)).body for each in (run, tuned.folder))
    assert tuned.card.classes == ("town", "water") and tuned.card.architecture.stages == 1
    torch.testing.assert_close(after.conv1.weight, before.conv1.weight)


@pytest.mark.parametrize("kind", ["run", "model"])
def test_student_learns_from_its_teacher_on_unlabelled_tiles(kind, request, tiles, tmp_path):
    draw_tiles(tmp_path / "data/train", 1, 5)
    shutil.copytree(tiles / "val", tmp_path / "data/val")
    for name, other in {"town": "water", "water": "town"}.items():  # Only the teacher knows better.
        shutil.copy(tiles / f"train/{other}/{other}-0000.png", tmp_path / f"data/train/{name}/{name}-0000.png")
    student = train(
        tmp_path / "data",
        tmp_path / "run",
        teacher=request.getfixturevalue(kind),
        unlabeled=tiles / "train",
        **QUICK | {"epochs": 10, "mix": 0.3},
    )
    assert student.history[-1]["val_accuracy"] > 0.85


def test_two_processes_score_each_image_once_and_write_once(tiles, tmp_path):
    data = shutil.copytree(tiles, tmp_path / "data")
    for path in sorted(data.glob("val/*/*"))[7:]:
        path.unlink()
    (tmp_path / "entry.py").write_text("from maf.train.cli import train_command\ntrain_command()\n")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    arguments = [
        tmp_path / "entry.py",
        data,
        "--out",
        tmp_path / "run",
        *TINY_FLAGS,
        "--image-size",
        16,
        "--device",
        "cpu",
    ]
    done = subprocess.run(
        [*torchrun, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Validation accuracy") == 1 == done.stderr.count("Epoch 4:")
    alone = evaluate(Classifier(tmp_path / "run"), data)
    assert alone.images == 7 == json.loads((tmp_path / "run/metrics.json").read_text())["images"]
    assert alone.accuracy == pytest.approx(saved_accuracy(tmp_path / "run"))


def test_folder_that_is_no_run_is_never_overwritten(tiles, tmp_path):
    (tmp_path / "samples").mkdir()
    (tmp_path / "samples/mine.txt").write_text("keep")
    assert "not a run folder" in maf("train", tiles, "--out", tmp_path, "--overwrite", status=1).stderr
    assert (tmp_path / "samples/mine.txt").read_text() == "keep"


def test_many_classes_are_validated_in_parts_with_the_scores_of_one(tiles, tmp_path, monkeypatch):
    whole = train(tiles, tmp_path / "whole", **QUICK | {"epochs": 1}).history[0]
    monkeypatch.setattr(epochs, "_LOGITS_AT_ONCE", 60)
    parts = train(tiles, tmp_path / "parts", **QUICK | {"epochs": 1}).history[0]
    assert parts | {"seconds": 0} == pytest.approx(whole | {"seconds": 0}, abs=1e-5)


def test_running_out_of_memory_gives_the_remedy_and_leaves_the_folder_free(tiles, tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(loop.Trainer, "step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
        message = maf("train", tiles, "--out", tmp_path / "run", *TINY_FLAGS, status=1).stderr
    assert "out of memory" in message and "--batch-size" in message and not (tmp_path / "run").exists()


def test_resume_is_refused_after_the_teacher_changed(run, tiles, tmp_path):
    teacher = shutil.copytree(run, tmp_path / "teacher")
    train(tiles, tmp_path / "student", teacher=teacher, **QUICK | {"epochs": 1})
    assert "finished already" in maf("train", tiles, "--out", tmp_path / "student", "--resume").stderr
    train(tiles, teacher, overwrite=True, **QUICK | {"epochs": 1})
    assert "teacher" in maf("train", tiles, "--out", tmp_path / "student", "--resume", status=1).stderr
