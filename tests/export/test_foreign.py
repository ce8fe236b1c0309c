"""Models that were trained elsewhere, and Triton's repository."""

import argparse

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
from PIL import Image
from support import TINY, maf, scores
from torch import nn

from maf.core.errors import MafError
from maf.core.stored import open_model
from maf.export.foreign import read_classes
from maf.export.foreign_checkpoints import load_classifier
from maf.models import checkpoints
from maf.train import train

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NORMALISATION = "--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD))


@pytest.fixture
def classes(tmp_path):
    (tmp_path / "classes.txt").write_bytes("\ufeffa\r\nb \r\nforêt\r\nd\r\n\r\n".encode())
    return "--classes", tmp_path / "classes.txt"


@torch.no_grad()
def assert_same_answers(exported, network, tiles):
    paths = sorted(tiles.glob("val/*/*"))[::8]
    x = torch.tensor(np.array([Image.open(path) for path in paths]) / 255)
    expected = network(((x - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2).float()).softmax(1)
    assert expected.std(0).max() > 1e-3
    np.testing.assert_allclose(scores(maf("infer", exported, *paths, "--probabilities")), expected, atol=1e-4)


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def test_checkpoint_exports_with_its_own_head(tiles, classes, tmp_path):
    torch.manual_seed(0)
    network = torchvision.models.resnet18()
    network.fc = nn.Sequential(nn.Dropout(), nn.Linear(512, 4))
    saved = {"state_dict": under("model.", network.eval().state_dict()), "args": argparse.Namespace(out=tmp_path)}
    torch.save(saved | {"best": np.float64(0.9)}, path := tmp_path / "last.ckpt")
    said = maf("export", path, "--model", "resnet18", "--out", tmp_path / "m.onnx", status=2).stderr
    assert all(flag in said for flag in ("--image-size", "--classes", "--mean", "--std"))
    maf(
        "export",
        path,
        "--model",
        "resnet18",
        "--image-size",
        32,
        *classes,
        *NORMALISATION,
        "--out",
        tmp_path / "m.onnx",
    )
    assert open_model(tmp_path / "m.onnx").card.classes == ("a", "b", "forêt", "d")
    assert_same_answers(tmp_path / "m.onnx", network, tiles)


def test_network_is_found_however_it_was_wrapped_and_in_either_library(tmp_path):
    x, path = torch.randn(2, 3, 32, 32), tmp_path / "w.pth"
    for network in (
        torchvision.models.efficientnet_b0(num_classes=4),
        timm.create_model("efficientnet_b0", num_classes=4),
    ):
        state = network.eval().state_dict()
        for saved in ({"model_state_dict": under("module._orig_mod.", state)}, {"net": state, "ema": state}):
            torch.save(saved, path)
            assert torch.equal(load_classifier(path, "efficientnet_b0", None, 3, 4)(x), network(x))


def test_checkpoint_that_would_give_other_answers_is_refused(tmp_path):
    state, path = torchvision.models.resnet18(num_classes=4).state_dict(), tmp_path / "w.pth"
    body = {name: value for name, value in state.items() if not name.startswith("fc.")}
    two_layers = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 4)).state_dict()
    for saved, count, cause in (
        (state, 5, "has 4 classes"),
        (body, 4, "no head"),
        (body | under("fc.", two_layers), 4, "torch.onnx.export"),
        (state | {"layer1.2.conv1.weight": state["layer1.1.conv1.weight"]}, 4, "larger network"),
        (nn.Linear(2, 2), 4, "whole pickled network"),
    ):
        torch.save(saved, path)
        with pytest.raises(MafError, match=cause):
            load_classifier(path, "resnet18", None, 3, count)


@pytest.mark.parametrize(("count", "says"), [(4, "Keeping the head"), (7, "dropped")])
@pytest.mark.parametrize("head", ["backbone.fc.", "head.1."])
def test_training_keeps_a_head_that_fits_and_says_when_it_drops_one(count, says, head, tiles, tmp_path, caplog):
    state = timm.create_model("test_resnet", num_classes=count).state_dict()
    saved = {name.replace("backbone.fc.", head): value for name, value in under("backbone.", state).items()}
    torch.save({"state_dict": saved}, tmp_path / "w.ckpt")
    options = TINY | {"model": "test_resnet", "stages": None, "epochs": 1, "lr": 1e-9, "weights": tmp_path / "w.ckpt"}
    with caplog.at_level("INFO", "maf"):
        train(tiles, tmp_path / "run", image_size=32, report=False, **options)
    head = checkpoints.read_tensors(tmp_path / "run/model.safetensors")["body.fc.weight"]
    assert says in caplog.text and torch.allclose(head, state["fc.weight"][:4], atol=1e-5) == (count == 4)


class Around(nn.Module):
    def __init__(self, network, bands_last, softmax):
        super().__init__()
        self.network, self.bands_last, self.softmax = network, bands_last, softmax

    def forward(self, x):
        logits = self.network(x.permute(0, 3, 1, 2) if self.bands_last else x).view(x.shape[0], -1)
        return logits.softmax(1) if self.softmax else logits


@pytest.mark.parametrize(
    ("bands_last", "softmax", "batch", "opset"), [(False, False, 1, 11), (True, True, 4, 17), (False, True, None, 13)]
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_onnx_file_of_any_layout_gives_its_own_answers(bands_last, softmax, batch, opset, tiles, classes, tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.AvgPool2d(28), nn.Conv2d(8, 4, 1)
    network = nn.Sequential(*layers, nn.Flatten()).eval()
    example = torch.zeros((batch or 2, 32, 32, 3) if bands_last else (batch or 2, 3, 32, 32))
    free = None if batch else {"pixels": {0: "n"}}
    whole, theirs, out = Around(network, bands_last, softmax).eval(), tmp_path / "theirs.onnx", tmp_path / "m.onnx"
    torch.onnx.export(
        whole, example, theirs, input_names=["pixels"], dynamic_axes=free, opset_version=opset, dynamo=False
    )
    assert "--mean" in maf("export", theirs, *classes, "--out", out, status=2).stderr
    assert "maf-export" in maf("infer", theirs, tiles, status=1).stderr
    maf("export", theirs, *classes, *NORMALISATION, "--out", out)
    assert_same_answers(out, network, tiles)
    assert open_model(out).card.macs == 30 * 30 * 8 * 27 + 28 * 28 * 8 * 72 + 32
    maf("export", out, "--precision", "fp16", "--data", tiles, "--out", tmp_path / "half.onnx")


def test_default_export_of_torch_gets_a_free_batch(tiles, classes, tmp_path):
    torch.manual_seed(0)
    network = timm.create_model("test_convnext", num_classes=4).eval()
    nn.init.normal_(network.head.fc.weight, std=0.2)
    torch.onnx.export(network, (torch.zeros(1, 3, 32, 32),), tmp_path / "theirs.onnx", verbose=False)
    maf("export", tmp_path / "theirs.onnx", *classes, *NORMALISATION, "--out", tmp_path / "m.onnx")
    assert_same_answers(tmp_path / "m.onnx", network, tiles)


@pytest.mark.parametrize("text", ["a\n\nb", "a\nb\na", "a\nunfamiliar", "a,b,c", '{\n"0": "a"\n}'])
def test_classes_that_could_be_misread_are_refused(text, tmp_path):
    (tmp_path / "classes.txt").write_text(text)
    with pytest.raises(MafError, match=r"classes\.txt"):
        read_classes(tmp_path / "classes.txt")


@pytest.mark.parametrize("form", ["onnx", "engine"])
def test_triton_repository_fits_tritons_schema_and_the_graph(form, model, tmp_path):
    from google.protobuf import text_format

    schema, source = pytest.importorskip("tritonclient.grpc.model_config_pb2"), model
    if form == "engine":
        pytest.importorskip("tensorrt_rtx")
        maf("export", model, "--out", source := tmp_path / "model.engine", "--max-batch", 8)
    maf("export", source, "--to", "triton", "--out", tmp_path / "repository", "--max-batch", 8)
    folder = tmp_path / "repository/model"
    config = text_format.Parse((folder / "config.pbtxt").read_text(), schema.ModelConfig())
    assert (config.name, config.max_batch_size) == ("model", 8) and config.HasField("dynamic_batching")
    platform, file = {"onnx": ("onnxruntime_onnx", "model.onnx"), "engine": ("tensorrt_plan", "model.plan")}[form]
    assert config.platform == platform and (folder / "1" / file).stat().st_size > 1000
    graph = onnx.load(model).graph
    for declared, real in zip((*config.input, *config.output), (*graph.input, *graph.output), strict=True):
        shape = declared.reshape.shape if declared.HasField("reshape") else declared.dims
        assert (declared.name, list(shape)) == (
            real.name,
            [each.dim_value for each in real.type.tensor_type.shape.dim[1:]],
        )
    assert tuple((folder / config.output[0].label_filename).read_text().split()) == open_model(model).card.classes
    assert "--overwrite" in maf("export", source, "--to", "triton", "--out", tmp_path / "repository", status=1).stderr
