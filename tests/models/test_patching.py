import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import save_file
from support import TINY_FLAGS, card_of, maf, python
from torch import nn

from maf.core.errors import MafError
from maf.models import backbones, checkpoints, patch
from maf.models.network import build, count_macs
from maf.models.patching import sites


def test_patched_resnet_has_the_outputs_and_weight_names_of_the_original():
    original, x = torchvision.models.resnet18().eval(), torch.randn(2, 3, 64, 64)
    patched = patch(original)
    assert list(sites(patched)) == [f"layer{stage}_{block}_relu_1" for stage in (1, 2, 3, 4) for block in (0, 1)]
    assert torch.equal(patched(x), original(x))
    assert set(original.state_dict()) < set(patched.state_dict())
    assert not sites(original)
    assert len(sites(patch(original, placement="all"))) == 17
    assert not torch.allclose(patch(original, init="uniform")(x), original(x))


@pytest.mark.parametrize("name", ["resnet18", "googlenet", "mobilenetv3_small_100"])
def test_patched_network_is_pickled_saved_and_copied_with_both_its_modes(name, tmp_path):
    patched, x = patch(backbones.create(name), init="uniform").eval(), torch.randn(2, 3, 64, 64)
    for twin in (pickle.loads(pickle.dumps(patched)), copy.deepcopy(patched)):
        assert isinstance(twin, patched.original_class) and list(sites(twin)) == list(sites(patched))
        assert torch.equal(twin(x), patched(x)) and not torch.equal(twin.train()(x), patched(x))
    torch.save((patched, x, patched(x)), tmp_path / "whole.pt")
    code = "import sys, torch; f, x, y = torch.load(sys.argv[1], weights_only=False); print(f(x).allclose(y, 0, 1e-5))"
    assert python(code, tmp_path / "whole.pt") == "True\n"


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 64), nn.Linear(64, 2)

    def forward(self, x):
        x = self.first(x)
        F.relu(x, inplace=True)
        return self.second(F.dropout(x, 0.5, self.training)).tanh()


def test_patch_keeps_in_place_activations_and_the_training_flag():
    original, x = Awkward().eval(), torch.randn(8, 4)
    patched = patch(original, "relu,tanh")
    assert [site.weights.tolist() for site in sites(patched).values()] == [[1, 0], [0, 1]]
    torch.testing.assert_close(patched(x), original(x))
    assert not torch.equal(patched.train()(x), patched(x))


def test_rgb_filters_go_to_the_bands_of_their_colour():
    network = torchvision.models.resnet18()
    red, green, blue = network.conv1.weight.detach().unbind(1)
    backbones.adapt_stem(network, [None, "blue", "green", "red"])
    assert torch.equal(network.conv1.weight, torch.stack([0 * red, blue, green, red], 1))


def test_size_that_a_network_cannot_take_is_refused_with_those_it_can():
    card = card_of("alexnet", size=32)
    with pytest.raises(MafError, match="63 or more"):
        count_macs(build(card), card)


def test_pickled_object_is_refused_and_never_run(tiles, tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "plain.pt").write_bytes(pickle.dumps(Marker(), protocol=2))
    torch.save({"weight": Marker()}, tmp_path / "zipped.pt")
    for name in ("plain.pt", "zipped.pt"):
        result = maf("train", tiles, "--out", tmp_path / "run", *TINY_FLAGS, "--weights", tmp_path / name, status=1)
        assert "plain tensors" in result.stderr
    assert not (tmp_path / "ran").exists()


def test_local_weights_load_and_those_of_another_network_are_refused(tmp_path):
    source = torchvision.models.resnet18(num_classes=7)
    save_file(source.state_dict(), tmp_path / "w.safetensors")
    tensors = checkpoints.read_tensors(tmp_path / "w.safetensors")
    network = build(card_of(), lambda backbone: checkpoints.fill(backbone, tensors, "w"))
    assert torch.equal(network.body.layer4[1].conv2.weight, source.layer4[1].conv2.weight)
    with pytest.raises(MafError, match="does not fit"):
        build(card_of("resnet34"), lambda backbone: checkpoints.fill(backbone, tensors, "w"))


def test_local_weights_for_the_datas_own_bands_keep_their_first_layer(spectral_tiles, tmp_path):
    source = torchvision.models.resnet18()
    source.conv1 = nn.Conv2d(13, 64, 7, 2, 3, bias=False)
    save_file(source.state_dict(), path := tmp_path / "w.safetensors")
    maf(
        "train",
        spectral_tiles,
        "--out",
        tmp_path / "run",
        *TINY_FLAGS,
        "--weights",
        path,
        "--lr",
        1e-9,
        "--image-size",
        16,
    )
    torch.testing.assert_close(
        checkpoints.read_tensors(tmp_path / "run/model.safetensors")["body.conv1.weight"], source.conv1.weight
    )


def test_googlenet_keeps_its_auxiliary_heads_and_input_transform_when_patched():
    original = torchvision.models.googlenet(transform_input=True, init_weights=False).eval()
    patched, x = patch(original), torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(patched(x), original(x))
    assert [each.shape for each in patched.train()(x)] == [(2, 1000)] * 3
