import importlib.util

import pytest
import torch
from support import card_of

from maf.core.stored import open_model
from maf.export import parity
from maf.export.tracing import by_plain_formula, to_onnx
from maf.models import backbones, patch
from maf.models.network import build
from maf.models.patching import sites
from maf.runtime import engines
from maf.runtime.graphs import with_card
from maf.runtime.probes import probes

COUNTS = {
    "alexnet": 7,
    **{f"vgg{depth}": depth - 1 for depth in (11, 13, 16, 19)},
    **{"resnet18": 8, "resnet34": 16, "resnet50": 16, "resnet101": 33, "resnet152": 50},
    **{f"densenet{depth}": 4 for depth in (121, 161, 169, 201)},
    "googlenet": 36,
}


@pytest.mark.parametrize("name", COUNTS)
def test_each_network_has_the_papers_sites(name):
    with torch.device("meta"):
        found = sites(patch(backbones.create(name)))
    assert len(found) == COUNTS[name]
    if name.startswith("resnet"):
        assert all(site.endswith("relu_1" if name in ("resnet18", "resnet34") else "relu_2") for site in found)
    if name.startswith("densenet"):
        assert list(found) == [*(f"features_transition{number}_relu" for number in (1, 2, 3)), "relu"]
    if name == "googlenet":
        assert len({site.activations for site in list(found.values())[:4]}) == 4


@pytest.mark.parametrize(
    ("name", "size", "bands", "stages"),
    [
        ("alexnet", 75, 4, None),
        ("vgg11", 64, 5, None),
        ("resnet18", 33, 13, None),
        ("densenet121", 32, 1, None),
        ("googlenet", 47, 6, None),
        ("mobilenetv3_small_100", 32, 3, 2),
        ("mlp", 20, 4, None),
    ],
)
def test_each_family_trains_exports_passes_parity_and_builds_an_engine(name, size, bands, stages, tmp_path):
    torch.manual_seed(0)
    card = card_of(name, bands=bands, size=size, stages=stages)
    network, pixels = build(card, init="uniform"), probes(card.inputs)
    network(torch.tensor(pixels))[0][:, 0].log().sum().backward()
    assert all(site.weights.grad.abs().sum() > 0 for site in sites(network).values())
    torch.optim.SGD(network.parameters(), 1e-3).step()
    network.zero_grad()

    (path := tmp_path / "model.onnx").write_bytes(with_card(to_onnx(network, card), card))
    differences = parity.compare(open_model(path), parity.Reference(pixels, by_plain_formula(network, pixels)), 2)
    assert {"openvino", "onnxruntime"} <= {backend.split()[0] for backend in differences}
    if importlib.util.find_spec("tensorrt_rtx"):
        assert len(engines.build_engine(engines.flavour("tensorrt_rtx"), path, card, 2)) > path.stat().st_size / 2
    path.unlink()
