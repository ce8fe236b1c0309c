"""Pruning: the hidden channels go that do least for the time that they take, and the others make up for them.

Within a layer, that is the method of Hassibi and Stork (1993) on whole channels. Layers are compared by a trial.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from ..core.card import Card
from ..core.errors import UsageError
from ..models.narrowing import Hidden, hidden_channels, keep_channels
from ..models.network import Network
from .options import Recipe
from .views import Augmenter

_STEP = 16  # Kernels work on so many channels at once.
_DAMPING = 1e-3
_MACS, _IMAGES, _IMAGES_AT_ONCE = 10**11, (64, 1024), 32
# In INT8 on a CPU, as multiply-adds of a dense layer: one of a depthwise layer, and the writing of a value.
_DEPTHWISE_MAC, _WRITING = 4, 20


@dataclass
class _Layer:
    """`order` has its channels, the least needed first, and `harm` what the loss of each in turn does to the logits."""

    hidden: Hidden
    count: int = 0
    sums: Tensor = field(default_factory=lambda: torch.zeros(()))
    products: Tensor = field(default_factory=lambda: torch.zeros(()))
    work_a_channel: float = 0
    order: list[int] = field(default_factory=list)
    harm: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def add_inputs(self, _: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].transpose(0, 1).flatten(1)
        self.count += values.shape[1]
        self.sums, self.products = self.sums + values.sum(1).double(), self.products + (values @ values.T).double()

    def add_work(self, conv: nn.Module, _: object, output: Tensor) -> None:
        weight, positions = conv.get_parameter("weight"), output[0, 0].numel()
        if conv is self.hidden.reader:
            self.work_a_channel += positions * weight[:, 0].numel()
        else:
            self.work_a_channel += positions * (
                weight[0].numel() * (_DEPTHWISE_MAC if conv.groups != 1 else 1) + _WRITING
            )

    def moments(self) -> tuple[Tensor, Tensor]:
        mean = self.sums / self.count
        covariance = self.products / self.count - mean.outer(mean)
        return mean, covariance + (_DAMPING * covariance.diagonal().mean() + 1e-12) * torch.eye(len(mean)).to(mean)

    def rank(self) -> None:
        norm = self.hidden.norm
        gains = norm.weight / (norm.get_buffer("running_var") + norm.eps).sqrt()
        weights = (self.hidden.reader.weight * gains[:, None, None, None]).transpose(0, 1).flatten(1).double()
        inverse, harm = self.moments()[1].inverse(), []
        for _ in range(len(weights) - 1):
            errors = weights.square().sum(1) / inverse.diagonal()
            errors[self.order] = torch.inf
            self.order.append(least := int(errors.argmin()))
            harm.append(float(errors[least]))
            shares = inverse[:, least] / inverse[least, least]
            weights, inverse = weights - shares.outer(weights[least]), inverse - shares.outer(inverse[least])
        self.harm = np.array(harm) + 1e-20

    def without(self, lost: int) -> tuple[Tensor, Tensor, Tensor]:
        """The channels that are kept, the reader's weights that then serve best, and the mean that they miss."""
        (mean, covariance), weights = self.moments(), self.hidden.reader.weight.double()
        kept = torch.tensor(sorted(set(range(len(mean))) - set(self.order[:lost])), device=mean.device)
        from_kept = torch.linalg.solve(covariance[kept][:, kept], covariance[kept])
        refitted = torch.zeros_like(weights)
        refitted[:, kept] = torch.einsum("kc,ocyx->okyx", from_kept, weights)
        return kept, refitted.float(), ((weights - refitted).sum((2, 3)) @ mean).float()


def sample_for(card: Card, read: Callable[[np.ndarray], Tensor], rows: np.ndarray, recipe: Recipe) -> Tensor:
    """Training images to judge the channels by, as the network will be shown them. `read` takes some `rows`."""
    torch.manual_seed(recipe.seed)
    count = int(np.clip(_MACS // max(card.macs, 1), *_IMAGES))
    pixels = read(np.random.default_rng(recipe.seed).permutation(rows)[:count])
    return Augmenter(card.inputs, recipe, "flips", pixels.device).without_targets(pixels)


@torch.no_grad()
def prune(network: Network, pixels: Tensor, share: float) -> None:
    """In place, by a `share` of the work on hidden channels. `pixels` are images like those of its training."""
    layers = [_Layer(each) for each in hidden_channels(network.eval().body) if each.reader.in_channels > _STEP]
    if not layers:
        raise UsageError("This network has no hidden channels that --prune could remove. Leave it out.")
    expected = _observe(network, layers, pixels)
    for layer in layers:
        layer.rank()
        _try_without_half(network, layer, pixels[: 1 + len(pixels) // 4], expected)
    chosen = [layer.without(lost) for layer, lost in zip(layers, _channels_to_lose(layers, share), strict=True)]
    for layer, (_, weights, missed) in zip(layers, chosen, strict=True):
        _set_reader(layer.hidden, weights, missed)
    for layer, (kept, _, _) in zip(layers, chosen, strict=True):
        keep_channels(layer.hidden, kept)


def _logits(network: Network, pixels: Tensor) -> Tensor:
    logits = torch.cat([network.logits(network.normalise(batch)) for batch in pixels.split(_IMAGES_AT_ONCE)])
    return logits - logits.mean(1, keepdim=True)


def _observe(network: Network, layers: Sequence[_Layer], pixels: Tensor) -> Tensor:
    """Gives each layer its work and the moments of its channels, and returns the logits."""
    with ExitStack() as hooks:
        for layer in layers:
            for conv in (*layer.hidden.layers, layer.hidden.reader):
                if isinstance(conv, nn.Conv2d):
                    hooks.enter_context(conv.register_forward_hook(layer.add_work))
            hooks.enter_context(layer.hidden.reader.register_forward_pre_hook(layer.add_inputs))
        return _logits(network, pixels)


def _try_without_half(network: Network, layer: _Layer, pixels: Tensor, expected: Tensor) -> None:
    """Brings its `harm` from the reader's output to the logits."""
    lost, before = len(layer.order) // 2, layer.hidden.reader.weight.clone()
    _, weights, missed = layer.without(lost)
    _set_reader(layer.hidden, weights, missed)
    error = (_logits(network, pixels) - expected[: len(pixels)]).square().mean()
    _set_reader(layer.hidden, before, -missed)
    layer.harm *= float(error) / layer.harm[:lost].sum()


def _set_reader(hidden: Hidden, weights: Tensor, missed: Tensor) -> None:
    hidden.reader.weight.copy_(weights)
    hidden.norm.get_buffer("running_mean").sub_(missed)


def _channels_to_lose(layers: Sequence[_Layer], share: float) -> list[int]:
    def steps(place: int) -> Iterator[tuple[float, int, int]]:
        layer, lost, price = layers[place], 0, 0.0
        channels = layer.hidden.reader.in_channels
        for left in range((channels - 1) // _STEP * _STEP, 0, -_STEP):
            price = max(price, layer.harm[lost : channels - left].mean() / layer.work_a_channel)
            yield price, place, (lost := channels - left)

    to_save = share * sum(layer.work_a_channel * layer.hidden.reader.in_channels for layer in layers)
    losses = [0] * len(layers)
    for _, place, lost in sorted(step for each in range(len(layers)) for step in steps(each)):
        if to_save > 0:
            to_save -= (lost - losses[place]) * layers[place].work_a_channel
            losses[place] = lost
    return losses
