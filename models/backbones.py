"""Networks by name, and the three changes that adapt one to a task: its first layer, its depth and its head."""

import difflib
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import fx, nn

from ..core.errors import UsageError
from .rewrite import rewrite, trace

FAMILIES = {
    "alexnet": ("alexnet",),
    "vgg": ("vgg11", "vgg13", "vgg16", "vgg19"),
    "resnet": ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152"),
    "densenet": ("densenet121", "densenet161", "densenet169", "densenet201"),
    "googlenet": ("googlenet",),
}
FROM_TORCHVISION = {name for family in FAMILIES.values() for name in family} | {f"{n}_bn" for n in FAMILIES["vgg"]}
_PROBE_SIZE = 256


def create(name: str) -> nn.Module:
    """The paper's families come from torchvision and any other name from timm, with 3 bands and ImageNet's head."""
    if name in FROM_TORCHVISION:
        # The auxiliary heads only help training from scratch, and the model's own normalisation replaces the transform.
        options: dict[str, Any] = {"aux_logits": False, "transform_input": False, "init_weights": False}
        return torchvision.models.get_model(name, **(options if name == "googlenet" else {}))
    return from_timm(name)


def from_timm(name: str) -> nn.Module:
    import timm

    if ":" in name or not timm.is_model(name):
        others = "alexnet", "googlenet", "compact", "mlp", "sparse-coding", "pixel"
        close = difflib.get_close_matches(name, [*timm.list_models(), *others])
        raise UsageError(f"There is no model {name}." + (f" Did you mean {' or '.join(close)}?" if close else ""))
    try:
        return timm.create_model(name)
    except RuntimeError as error:
        raise UsageError(f"There is no model {name}: {error}") from error


def split_norm_and_activation(network: nn.Module) -> None:
    """timm joins the two in one class, which hides the BatchNorm from tracing and from folding."""
    for name, module in list(network.named_modules()):
        if type(module).__name__ == "BatchNormAct2d" and isinstance(module, nn.BatchNorm2d):
            norm = nn.BatchNorm2d(module.num_features, module.eps, module.momentum)
            norm.load_state_dict(module.state_dict(), strict=False)
            network.set_submodule(name, nn.Sequential(OrderedDict(norm=norm, act=module.get_submodule("act"))))


def stem_of(network: nn.Module) -> tuple[str, nn.Conv2d]:
    return next((name, module) for name, module in network.named_modules() if isinstance(module, nn.Conv2d))


def adapt_stem(network: nn.Module, colours: Sequence[str | None]) -> None:
    """Give the first convolution a filter for each band. RGB filters go to the bands of their colour."""
    stem = stem_of(network)[1]
    if stem.in_channels != 3:  # Weights that were trained on these bands.
        return
    rgb: dict[str, torch.Tensor] = dict(zip(("red", "green", "blue"), stem.weight.detach().unbind(1), strict=True))
    if set(colours) >= rgb.keys():
        filters = [rgb.get(colour or "", torch.zeros_like(rgb["red"])) for colour in colours]
    elif len(colours) == 3:
        filters = list(rgb.values())
    else:  # Each band gets an equal share of the response to grey.
        filters = [stem.weight.detach().sum(1) / len(colours)] * len(colours)
    stem.weight, stem.in_channels = nn.Parameter(torch.stack(filters, 1)), len(colours)


def new_head(features: int, classes: int) -> nn.Linear:
    head = nn.Linear(features, classes)
    nn.init.kaiming_normal_(head.weight, nonlinearity="linear")
    head.weight.data /= 4  # Small first logits spare the pretrained layers a shock.
    nn.init.zeros_(head.bias)
    return head


def head_of(network: nn.Module) -> str:
    """The name of the layer that gives the logits."""
    return [name for name, module in network.named_modules() if isinstance(module, nn.Linear | nn.Conv2d)][-1]


def replace_head(network: nn.Module, classes: int) -> None:
    head = network.get_submodule(head_of(network))
    if isinstance(head, nn.Linear) and head.out_features >= 1000:
        network.set_submodule(head_of(network), new_head(head.in_features, classes))
    else:
        network.reset_classifier(classes)  # type: ignore[operator]


def cut(network: nn.Module, stages: int, bands: int, classes: int) -> None:
    """End the network after `stages` stages, with a pooled head. Stage 1 works at 1/4 of the input's size, 2 at 1/8.

    The cut is the last tensor of that size through which everything flows, so it needs no table of networks.
    """
    probe = fx.Interpreter(network.eval(), garbage_collect_values=False, graph=trace(network))
    with torch.no_grad():
        probe.run(torch.zeros(1, bands, _PROBE_SIZE, _PROBE_SIZE))
    end, channels, live = None, 0, set()
    for node, value in probe.env.items():
        live = {other for other in (*live, node) if any(user > node for user in other.users)}
        large = (
            isinstance(value, torch.Tensor)
            and value.ndim == 4
            and value.shape[2] > _PROBE_SIZE / 2 ** (stages + 2) * 1.4
        )
        if live == {node} and large:
            end, channels = node.name, value.shape[1]
    if end is None:
        raise UsageError(f"{type(network).__name__} cannot be cut after {stages} stages. Leave --stages out.")
    network.add_module("pooled_head", new_head(channels, classes))
    used = set()

    def edit(graph: fx.Graph) -> None:
        last = next(node for node in graph.nodes if node.name == end)
        for node in reversed([node for node in graph.nodes if node > last]):
            graph.erase_node(node)
        pooled = graph.call_function(torch.flatten, (graph.call_function(F.adaptive_avg_pool2d, (last, 1)), 1))
        graph.output(graph.call_module("pooled_head", (pooled,)))
        used.update(str(node.target) for node in graph.nodes if node.op in ("call_module", "get_attr"))

    rewrite(network, edit)
    for name, module in list(network.named_modules()):
        needed = any(target == name or target.startswith(f"{name}.") for target in used)
        if name and not needed and not list(module.children()):
            network.set_submodule(name, nn.Identity())
