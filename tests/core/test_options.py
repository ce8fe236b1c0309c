"""No option is dropped in silence, on the command line or in Python."""

from importlib.metadata import version

import numpy as np
import pytest
from support import COMMANDS, TINY_FLAGS, maf, write_tif

from maf.core.errors import UsageError
from maf.export import check, export
from maf.serve import Classifier, evaluate, infer, map_scenes
from maf.serve.options import InferOptions
from maf.train import train
from maf.workflows import study


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_gives_its_version(name):
    assert maf(name, "--version").stdout == f"maf-{name} {version('maf-tiles')}\n"


def test_values_take_the_type_that_is_declared():
    given = {"map": "m.tif", "stride": np.int64(8), "bands": [4, "B03 "], "mask": "a.tif", "mask_values": "3, 8"}
    options = InferOptions().updated(given)
    assert (type(options.scene.stride), options.imagery.bands) == (int, ("4", "B03"))
    assert (options.scene.masks.files, options.scene.masks.mask_values) == (["a.tif"], (3.0, 8.0))
    for name, value in {
        "stride": 1.5,
        "top_k": True,
        "threads": 0,
        "backend": "x",
        "mask_values": "a",
        "scale": "2",
    }.items():
        with pytest.raises(UsageError, match=f"--{name.replace('_', '-')} is"):
            options.updated({name: value})


def test_unknown_keyword_is_an_error_everywhere(run, model, tiles, tmp_path):
    loaded = Classifier(model)
    calls = [
        (Classifier, model),
        (infer, loaded, tiles),
        (map_scenes, loaded, tiles, tmp_path / "m.tif"),
        (evaluate, loaded, tiles),
        (export, run, tmp_path / "m.onnx"),
        (check, model),
        (train, tiles, tmp_path / "run"),
        (study, tiles, tmp_path / "study"),
    ]
    for function, *arguments in calls:
        with pytest.raises(UsageError, match="thread is not a known option: did you mean threads"):
            function(*arguments, thread=1)
    assert not list(tmp_path.iterdir())


def test_options_beside_a_loaded_classifier_apply_to_that_call_alone(model, tiles, tmp_path):
    loaded = Classifier(model, backend="onnxruntime", device="cpu")
    for name, (given, options) in {
        "a": (loaded, {}),
        "b": (model, {"backend": "onnxruntime", "device": "cpu"}),
    }.items():
        infer(given, tiles / "val", tmp_path / f"{name}.csv", bands="3,2,1", **options)
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    assert evaluate(loaded, tiles, bands="3,2,1").accuracy < 0.9 < evaluate(loaded, tiles).accuracy
    assert evaluate(loaded, tiles, backend="openvino").backend.startswith("openvino")
    assert evaluate(loaded, tiles).backend.startswith("onnxruntime")


@pytest.mark.parametrize(
    ("command", "flags", "named"),
    [
        ("infer", "--stride 8", "--stride is for scenes"),
        ("infer", "--map m.tif --mask-values 3", "--mask-values"),
        ("infer", "--map m.tif --mask area.geojson --mask-values 3", "--mask-values"),
        ("infer", "--map m.tif --top-k 2", "--top-k"),
        ("infer", "--map m.tif --probabilities", "--probabilities"),
        ("infer", "--out a.csv --out b.csv", "--out takes one path"),
        ("infer", "--out scene.tif --format csv --overwrite", "cannot be written as tif"),
        ("export", "--out m.onnx --max-batch 4", "--max-batch"),
        ("export", "--out m.onnx --scale 2", "--scale"),
        ("export", "--check --precision int8", "--precision"),
        ("train", "--label-field name", "--label-field"),
        ("train", "--tile-size 32", "--tile-size"),
        ("train", "--block-size 100", "--block-size"),
    ],
)
def test_option_that_lacks_its_companion_is_refused(command, flags, named, model, tiles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tif(tmp_path / "scene.tif", np.full((32, 32, 3), 90, np.uint8))
    (tmp_path / "area.geojson").touch()
    first = {"infer": (model, "scene.tif"), "export": (model,), "train": (tiles, "--out", "run")}[command]
    assert named in maf(command, *first, *flags.split(), status=2).stderr


def test_setting_that_has_no_effect_on_this_run_is_named(tiles, tmp_path):
    flags = [
        "--t1",
        "0.5",
        "--activations",
        "none",
        "--maf-lr",
        "0.1",
        "--val-fraction",
        "0.3",
        "--image-size",
        "16",
        "--epochs",
        "1",
    ]
    said = maf("train", tiles, "--out", tmp_path, *TINY_FLAGS, *flags).stderr
    assert all(f"{flag} has no effect" in said for flag in ("--t1", "--maf-lr", "--val-fraction"))
    assert "--epochs is given more than once. The last counts: 1" in said


def test_export_keeps_to_its_threads(run, tmp_path, monkeypatch):
    import openvino
    import torch

    from maf.runtime.backends import with_onnxruntime

    counts, session, compile_model = [], with_onnxruntime.onnxruntime.InferenceSession, openvino.Core.compile_model

    def counted_session(graph, options, providers, **more):
        counts.append(options.intra_op_num_threads)
        return session(graph, options, providers, **more)

    def counted_compile(core, graph, device, settings):
        counts.append(settings["INFERENCE_NUM_THREADS"])
        return compile_model(core, graph, device, settings)

    monkeypatch.setattr(with_onnxruntime.onnxruntime, "InferenceSession", counted_session)
    monkeypatch.setattr(openvino.Core, "compile_model", counted_compile)
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    maf("export", run, "--out", tmp_path / "m.onnx", "--precision", "int8", "--threads", 1)
    assert set(counts) == {1} and len(counts) > 15
