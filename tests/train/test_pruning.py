import copy

import pytest
import torch
from support import TINY, card_of, maf

from maf.models import checkpoints
from maf.models.narrowing import hidden_channels
from maf.models.network import build
from maf.serve import evaluate
from maf.train import pruning, train
from maf.train.folder import RunFolder


@pytest.mark.parametrize("model", ["resnet18", "mobilenetv2_100"])
@torch.no_grad()
def test_channels_that_repeat_others_go_first_and_are_not_missed(model):
    torch.manual_seed(0)
    network, pixels = build(card_of(model, size=32, stages=1)).eval(), torch.randint(256, (64, 32, 32, 3))
    hidden = list(hidden_channels(network.body))[-1]
    half = hidden.reader.in_channels // 2
    for tensor in (each for layer in hidden.layers for each in layer.state_dict().values() if each.ndim == 4):
        tensor[half:] = tensor[:half]
    pruned = copy.deepcopy(network)
    pruning.prune(pruned, pixels, 0.1)
    lost = [
        one.reader.in_channels - other.reader.in_channels
        for one, other in zip(hidden_channels(network.body), hidden_channels(pruned.body), strict=True)
    ]
    assert lost[-1] >= 16 and not any(lost[:-1])
    torch.testing.assert_close(pruned(pixels), network(pixels), atol=1e-3, rtol=0)


def test_pruned_run_is_smaller_and_resumes_and_loads_and_trains_on(run, tiles, tmp_path, monkeypatch):
    options, save = TINY | {"weights": run, "epochs": 2, "report": False}, RunFolder.save_progress
    whole = train(tiles, tmp_path / "whole", prune=0.5, **options)
    assert evaluate(whole.folder, tiles).accuracy > 0.9

    def stop(*progress):
        save(*progress)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(RunFolder, "save_progress", stop)
        train(tiles, tmp_path / "stopped", prune=0.5, **options)
    resumed = train(tiles, tmp_path / "stopped", resume=True, report=False)
    one, other = (checkpoints.read_tensors(each.folder / "model.safetensors") for each in (whole, resumed))
    assert all(torch.equal(one[name], other[name]) for name in one)
    assert sum(len(one[f"body.layer1.{block}.conv1.weight"]) for block in (0, 1)) == 64
    further = train(tiles, tmp_path / "further", **options | {"weights": whole.folder, "epochs": 1})
    assert further.card.macs == whole.card.macs == resumed.card.macs and further.accuracy > 0.9


def test_network_with_nothing_to_prune_is_refused(tiles, tmp_path):
    assert "--weights" in maf("train", tiles, "--out", tmp_path, "--weights", "none", "--prune", 0.5, status=2).stderr
