import json
import os
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from PIL import Image
from support import ROOT, maf, process, python, rows, scores, write_tif

from maf.core.errors import MafError
from maf.imagery import workers
from maf.serve import Classifier, infer


def test_every_backend_gives_the_trainers_answers_for_odd_sizes(run, model, tiles, tmp_path):
    for number, path in enumerate(sorted(tiles.glob("val/*/*"))[::4]):
        Image.open(path).resize((29 + number, 35 - number)).save(tmp_path / f"{number}.png")
    trainer = maf("infer", run, tmp_path, "--probabilities", "--device", "cpu")
    assert list(rows(trainer)[0]) == [
        "path",
        "label",
        "confidence",
        "error",
        "p_fields",
        "p_forest",
        "p_town",
        "p_water",
    ]
    assert np.median(scores(trainer).max(axis=1)) > 0.9
    for backend, named in {"auto": "openvino", "openvino": "openvino", "onnxruntime": "onnxruntime"}.items():
        served = maf("infer", model, tmp_path, "--probabilities", "--backend", backend, "--device", "cpu")
        assert f"Running {named}" in served.stderr and "FP32" in served.stderr
        np.testing.assert_allclose(scores(served), scores(trainer), atol=1e-4)


def test_renamed_onnx_file_serves_with_only_the_slim_install(model, tiles, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    slim, full = project["dependency-groups"]["serve"], project["project"]["dependencies"]
    assert slim == full[: len(slim)]
    absent = [name.partition(">")[0].replace("-", "_").replace("scikit_learn", "sklearn") for name in full[len(slim) :]]
    assert "torch" in absent
    shutil.copy(model, tmp_path / "renamed")
    write_tif(tmp_path / "scene.tif", np.asarray(Image.open(tiles / "val/town/town-0000.png")).repeat(3, 0))
    code = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
from maf.export import check
from maf.serve import evaluate, infer, map_scenes
infer("renamed", sys.argv[1], probabilities=True)
map_scenes("renamed", "scene.tif", "map.tif", "cells.gpkg")
evaluate("renamed", sys.argv[1], "report")
check("renamed")
"""
    assert python(code, tiles / "val", cwd=tmp_path) == maf("infer", model, tiles / "val", "--probabilities").stdout


@pytest.mark.parametrize("name", ["train", "export", "infer", "eval", "demo", "study"])
def test_help_loads_no_runtime(name):
    block = "import sys; sys.modules.update(dict.fromkeys(['numpy', 'torch', 'openvino', 'onnxruntime', 'rich']));"
    text = python(block + process(name)[2], "--help")
    assert text.index("Options:") < text.index("Other:") < text.index("Examples:")


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_short_last_batch_keeps_every_row(backend, model, tiles):
    paths = sorted(tiles.glob("val/*/*"))[::2]
    alone = np.array([each.probabilities for each in Classifier(model, backend=backend, batch_size=1).predict(paths)])
    for count in (1, 8, 17):
        got = Classifier(model, backend=backend, batch_size=8).predict(paths[:count])
        np.testing.assert_allclose([each.probabilities for each in got], alone[:count], atol=1e-5)


def test_arrays_give_what_their_files_give(model, tiles):
    classifier, paths = Classifier(model), sorted(tiles.glob("val/*/*"))[::7]
    arrays = np.array([np.asarray(Image.open(path)) for path in paths])
    assert [each[1:3] for each in classifier.predict(arrays)] == [each[1:3] for each in classifier.predict(paths)]
    assert classifier.predict(arrays[0])[0].label == classifier.predict(paths[0])[0].label == "fields"
    with pytest.raises(MafError, match="--scale"):
        classifier.predict(arrays / 255)


def test_unreadable_files_get_rows_and_the_job_goes_on(model, tiles, tmp_path):
    folder = shutil.copytree(tiles / "val/town", tmp_path / "in")
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    for name in ("half.jpg", "half.tif", "half.png"):
        noise.save(folder / name)
        os.truncate(folder / name, (folder / name).stat().st_size // 2)
    (folder / "empty.png").touch()
    (folder / "vanished.png").symlink_to("nowhere")
    before = {path: path.read_bytes() for path in folder.iterdir() if path.exists()}
    maf("infer", model, folder, "--out", tmp_path / "r.csv", status=3)
    results = rows(tmp_path / "r.csv")
    assert [row["label"] for row in results if not row["error"]] == ["town"] * 10
    assert sum(row["path"] in row["error"] and not row["confidence"] for row in results) == 5
    assert before == {path: path.read_bytes() for path in folder.iterdir() if path.exists()}
    assert sorted(os.listdir(tmp_path)) == ["in", "r.csv"]


def test_odd_names_come_through_once_and_stay_text(model, tiles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.png", "A.JPG", "b.TiF", "one/x.png", "two/x.png", '葉 é,[1]".png']
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.open(tiles / "val/town/town-0000.png").save(name)
    results = rows(maf("infer", model, *names, *names))
    assert [row["path"] for row in results] == ["./=1+1.png", *names[1:]]


def test_top_k_and_min_confidence(model, tiles):
    plain = maf("infer", model, tiles / "val", "--probabilities")
    cut = float(np.median(scores(plain).max(axis=1)))
    for row, probabilities in zip(
        rows(maf("infer", model, tiles / "val", "--top-k", 2, "--min-confidence", cut)), scores(plain), strict=True
    ):
        assert (row["label"] == "uncertain") == (probabilities.max() < cut)
        assert float(row["confidence_2"]) == np.sort(probabilities)[-2]


def test_lists_pipes_and_every_format_hold_the_same_rows(model, tiles, tmp_path):
    import pyarrow.parquet

    expected = [
        (row["path"], row["label"], float(row["confidence"])) for row in rows(maf("infer", model, tiles / "val"))
    ]
    listed = "".join(f"{path}\r\n" for path, _, _ in expected)
    (tmp_path / "list.txt").write_text("\ufeff" + listed)
    maf("infer", model, tmp_path / "list.txt", "--out", tmp_path / "r.parquet")
    piped = subprocess.run(
        process("infer", model, "-", "--format", "jsonl"), input=listed, text=True, capture_output=True
    )
    for found in (
        pyarrow.parquet.read_table(tmp_path / "r.parquet").to_pylist(),
        map(json.loads, piped.stdout.splitlines()),
    ):
        assert [(row["path"], row["label"], row["confidence"]) for row in found] == expected


def test_nothing_is_overwritten_unasked(model, tiles, tmp_path):
    (out := tmp_path / "r.csv").write_text("mine")
    assert "--overwrite" in maf("infer", model, tiles / "val", "--out", out, status=1).stderr
    assert "--overwrite" in maf("infer", model, tiles / "val", "--out", out, "--resume", status=1).stderr
    assert out.read_text() == "mine"
    maf("infer", model, tiles / "val", "--out", out, "--overwrite")
    assert len(rows(out)) == 40


def test_reading_processes_give_the_same_rows_and_a_dead_one_is_named(model, tiles, tmp_path, monkeypatch):
    (tmp_path / "bad.jpg").touch()
    infer(model, [tiles, tmp_path], tmp_path / "threads.csv", threads=2)
    monkeypatch.setattr(workers.ParallelReader, "_busy", lambda self: True)
    infer(model, [tiles, tmp_path], tmp_path / "processes.csv", threads=2)
    assert (tmp_path / "threads.csv").read_text() == (tmp_path / "processes.csv").read_text()
    dead = [sys.executable, "-c", "raise SystemExit(9)"]
    monkeypatch.setattr(
        workers, "_start", lambda: subprocess.Popen(dead, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    )
    assert "process died" in maf("infer", model, tiles, "--threads", 2, status=1).stderr


def test_bad_models_name_their_cause(run, model, tiles, tmp_path):
    import onnx

    (tmp_path / "cut.onnx").write_bytes(model.read_bytes()[:5000])
    foreign = onnx.load(model)
    del foreign.metadata_props[:]
    onnx.save(foreign, tmp_path / "foreign.onnx")
    damaged = shutil.copytree(run, tmp_path / "damaged")
    os.truncate(damaged / "model.safetensors", 100_000)
    causes = {"cut.onnx": "cut short", "foreign.onnx": "no model card", "damaged": "damaged", ".": "not a run folder"}
    for name, cause in causes.items():
        assert cause in maf("infer", tmp_path / name, tiles / "val", status=1).stderr
