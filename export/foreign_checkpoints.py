"""A timm or torchvision classifier that was trained elsewhere, with its own head."""

from pathlib import Path
from typing import Any

import timm
import torchvision
from torch import nn

from ..core.console import first_few, log
from ..core.errors import MafError, UsageError
from ..models import backbones, checkpoints
from ..models.checkpoints import Located

_MAY_RESCALE_ITS_INPUT = ("googlenet", "inception_v3")


def load_classifier(path: Path, name: str, prefix: str | None, bands: int, classes: int) -> nn.Module:
    """Both libraries have networks of one name with other layers, so the one is taken that the file fits."""
    tensors, misfits = checkpoints.read_tensors(path), []
    for network in _networks_named(name, bands):
        found = checkpoints.locate(network, tensors, prefix)
        try:
            _fill_whole(network, found, path, classes)
        except MafError as error:
            misfits.append((len(found.tensors.keys() & network.state_dict().keys()), error))
            continue
        if found.rivals:
            log.warning(
                f"{path} holds several networks. This is {found.prefix.rstrip('.')}; for another, pass --prefix "
                + first_few([each.rstrip(".") for each in found.rivals], separator=" or ")
            )
        if name in _MAY_RESCALE_ITS_INPUT and hasattr(network, "transform_input"):
            log.warning(
                f"torchvision's pretrained {name} rescales its input, which a checkpoint does not record. If yours "
                "began as that one, its true --mean and --std are 0.5,0.5,0.5."
            )
        return network.eval()
    raise max(misfits, key=lambda misfit: misfit[0])[1]


def _networks_named(name: str, bands: int) -> list[nn.Module]:
    networks = []
    if name in torchvision.models.list_models(torchvision.models):
        bare: dict[str, Any] = {"aux_logits": False, "init_weights": False} if name in _MAY_RESCALE_ITS_INPUT else {}
        networks.append(torchvision.models.get_model(name, **bare))
    if not networks or timm.is_model(name):
        networks.append(backbones.from_timm(name))
    for network in networks:
        if bands != 3:
            backbones.adapt_stem(network, [None] * bands)
    return networks


def _fill_whole(network: nn.Module, found: Located, path: Path, classes: int) -> None:
    """Every tensor of the network comes from the file, and none that the file has for it is left over."""
    stem_name, stem = backbones.stem_of(network)
    filters = found.tensors.get(f"{stem_name}.weight")
    if filters is not None and filters.ndim == 4 and filters.shape[1] != stem.in_channels:
        raise UsageError(f"{path} takes {filters.shape[1]} bands. Give --mean and --std one number for each.")
    checkpoints.fill(network, found.tensors, path)
    head: Any = network.get_submodule(backbones.head_of(network))
    if not (tensors := checkpoints.head_tensors(network, found)):
        raise MafError(f"{path} has no head, and so gives no classes. Train one: maf-train DATA --weights {path}")
    layer = checkpoints.as_one_layer(tensors)
    if not layer or layer["weight"].shape[1:] != head.weight.shape[1:]:
        raise MafError(
            f"{path} has layers that --model lacks: {first_few(list(tensors))}. If --model is right, they are a head "
            "whose steps a checkpoint does not record: export it with torch.onnx.export, and give that file."
        )
    if (stored := len(layer["weight"])) != classes:
        raise MafError(f"The head in {path} has {stored:,} classes, and --classes names {classes:,}. Correct it.")
    head.weight = nn.Parameter(layer["weight"].float())
    head.bias = nn.Parameter(layer["bias"].float()) if "bias" in layer else None
