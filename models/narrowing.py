"""Hidden channels: those that one convolution makes and one other reads. A network can lose some and keep its form."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, fx, nn

from .activation import MAF
from .rewrite import trace

_KEEP_CHANNELS_APART = (MAF, nn.BatchNorm2d, nn.Identity, nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.SiLU, nn.Hardswish)


class Hidden(NamedTuple):
    """`layers` make the channels and work on each alone. `reader` mixes them, and `norm` follows it."""

    layers: list[nn.Module]
    reader: nn.Conv2d
    norm: nn.BatchNorm2d


def hidden_channels(network: nn.Module) -> Iterator[Hidden]:
    def module_of(node: fx.Node) -> nn.Module | None:
        return network.get_submodule(str(node.target)) if node.op == "call_module" else None

    def following(node: fx.Node) -> Iterator[nn.Module | None]:
        """Up to where the graph branches."""
        while len(node.users) == 1:
            yield module_of(node := next(iter(node.users)))

    for node in trace(network).nodes:
        if not _mixes(maker := module_of(node)):
            continue
        layers, later = [maker], following(node)
        while isinstance(layer := next(later, None), _KEEP_CHANNELS_APART) or _is_depthwise(layer):
            layers.append(layer)
        if _mixes(layer) and isinstance(norm := next(later, None), nn.BatchNorm2d):
            yield Hidden(layers, layer, norm)  # type: ignore[arg-type]


def _mixes(module: nn.Module | None) -> bool:
    return isinstance(module, nn.Conv2d) and module.groups == 1


def _is_depthwise(module: nn.Module | None) -> bool:
    return isinstance(module, nn.Conv2d) and 1 < module.groups == module.in_channels == module.out_channels


def keep_channels(hidden: Hidden, kept: Tensor) -> None:
    for layer in hidden.layers:
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
            _replace_tensors(layer, {name: each[kept] for name, each in layer.state_dict().items() if each.ndim})
    _replace_tensors(hidden.reader, {"weight": hidden.reader.weight.detach()[:, kept]})


def narrow_like(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Leave it as many hidden channels as these stored `tensors` of it have, so that they can be loaded."""
    names = {module: name for name, module in network.named_modules()}
    for hidden in list(hidden_channels(network)):
        stored = tensors.get(f"{names[hidden.layers[0]]}.weight")
        if stored is not None and len(stored) < hidden.reader.in_channels:
            keep_channels(hidden, torch.arange(len(stored)))


def _replace_tensors(layer: nn.Conv2d | nn.BatchNorm2d, tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        setattr(layer, name, nn.Parameter(tensor) if isinstance(getattr(layer, name), nn.Parameter) else tensor)
    if isinstance(layer, nn.BatchNorm2d):
        layer.num_features = len(layer.weight)
        return
    layer.out_channels = len(layer.weight)
    layer.groups = layer.out_channels if layer.groups > 1 else 1
    layer.in_channels = layer.groups * layer.weight.shape[1]
