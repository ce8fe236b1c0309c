"""`--overwrite` replaces the earlier run, and nothing else."""

import json
import shutil

import pytest
from support import TINY, TINY_FLAGS, labelled_scene, maf, rows

from maf.serve import Classifier
from maf.train import train
from maf.train.folder import RunFolder

QUICK = TINY | {"image_size": 16, "epochs": 2, "report": False}
FLAGS = [*TINY_FLAGS, "--image-size", 16, "--overwrite"]


def contents(parent):
    return {str(path.relative_to(parent)): path.read_bytes() for path in parent.rglob("*") if path.is_file()}


@pytest.fixture
def earlier(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


@pytest.fixture
def from_scene(tmp_path):
    scene, labels = labelled_scene(tmp_path)
    return train(scene, tmp_path / "run", labels=labels, tile_size=32, **QUICK).folder


@pytest.mark.parametrize("listed", [True, False], ids=["with a list of files", "format 1"])
def test_only_the_files_of_the_earlier_run_go(listed, from_scene, tiles):
    if not listed:
        stored = json.loads((from_scene / "settings.json").read_text())
        (from_scene / "settings.json").write_text(json.dumps({key: stored[key] for key in stored if key != "files"}))
        for sample in list(from_scene.glob("samples/*")):
            sample.rename(sample.with_suffix(".tif"))
    mine = {
        name: name.encode()
        for name in ("tiles/a/1.tif", "tiles/x.tif", "samples/plot.jpg", "samples/01.jpg", "model.onnx")
    }
    for name, content in mine.items():
        (from_scene / name).parent.mkdir(exist_ok=True)
        (from_scene / name).write_bytes(content)
    train(tiles, from_scene, overwrite=True, **QUICK)
    now = contents(from_scene)
    own = json.loads(now["settings.json"])["files"]
    assert {name: content for name, content in now.items() if name not in own} == mine
    assert len(Classifier(from_scene).classes) == 4
    maf("export", from_scene, "--out", from_scene / "again.onnx")


def test_earlier_run_stands_until_the_new_one_has_finished(earlier, tiles, tmp_path, monkeypatch):
    before, save = contents(earlier), RunFolder.save_progress

    def stop(*progress):
        save(*progress)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(RunFolder, "save_progress", stop)
        train(tiles, earlier, overwrite=True, **QUICK)
    assert before.items() <= contents(earlier).items()
    train(tiles, earlier, resume=True)
    assert (
        contents(earlier).keys() == contents(train(tiles, tmp_path / "fresh", **QUICK | {"report": True}).folder).keys()
    )
    assert (earlier / "model.safetensors").read_bytes() == (tmp_path / "fresh/model.safetensors").read_bytes()


def test_tiles_of_the_earlier_run_that_the_new_one_trains_on_stay(from_scene, tmp_path):
    cut = contents(from_scene / "tiles")
    lines = [f"run/tiles/{row['path'].rpartition('/')[2]},{row['label']}" for row in rows(from_scene / "split.csv")]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *lines]))
    for _ in range(2):
        maf("train", tmp_path / "labels.csv", "--out", from_scene, *FLAGS)
        assert contents(from_scene / "tiles") == cut != {}


@pytest.mark.parametrize("option", ["--weights", "--teacher"])
def test_run_that_is_an_input_is_not_replaced(option, earlier, tiles):
    before = contents(earlier)
    assert "is an input" in maf("train", tiles, "--out", earlier, *FLAGS, option, earlier, status=1).stderr
    assert contents(earlier) == before


def test_users_file_under_a_name_that_the_new_run_needs_is_not_replaced(tiles, tmp_path):
    out = train(tiles, tmp_path / "run", **QUICK).folder
    (out / "report.html").write_text("mine")
    assert "report.html is not part" in maf("train", tiles, "--out", out, *FLAGS, status=1).stderr
    assert (out / "report.html").read_text() == "mine"
