"""A quick start from pretrained weights: the first stages stay as they are, and the head is fitted before the rest.

A random head would send its errors back through features that are good already (Kumar et al., 2022).
"""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..models.backbones import head_of
from ..models.network import Network
from .loading import Split
from .store import Store

_PROBE_SIZE = 256
_MOST_IMAGES, _IMAGES_AT_ONCE = 2000, 32
_RIDGE, _ITERATIONS = 0.01, 40


@torch.no_grad()
def freeze(network: Network, stages: int, bands: int) -> None:
    """All that runs before the first convolution of a later stage. Stage 1 works at 1/4 of the input's size."""
    ran: list[tuple[nn.Module, Any]] = []
    with ExitStack() as hooks:
        for module in network.body.modules():
            if list(module.parameters(recurse=False)):
                hooks.enter_context(module.register_forward_hook(lambda each, _, output: ran.append((each, output))))
        network.eval().body(network.mean.new_zeros(1, bands, _PROBE_SIZE, _PROBE_SIZE))
    head = network.body.get_submodule(head_of(network.body))
    for module, output in ran:
        is_map = isinstance(module, nn.Conv2d) and output.shape[2] > 1  # A gate's convolution has one position.
        if module is head or (is_map and output.shape[2] < 1.4 * _PROBE_SIZE / 2 ** (stages + 2)):
            break
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)


def fit_head(network: Network, store: Store, training: Split, smoothing: float, seed: int) -> None:
    """To the features of training images, as they are."""
    head = network.body.get_submodule(head_of(network.body))
    chosen = np.random.default_rng(seed).permutation(len(training.rows))[:_MOST_IMAGES]
    features = _inputs_of(head, network, store, training.rows[chosen])
    targets = network.task.soft_targets(torch.tensor(training.targets[chosen], device=features.device))
    targets = network.task.smoothed(targets, smoothing)
    mean = features.mean(0)
    spread = (features - mean).std() + 1e-6
    standard = (features - mean) / spread
    weight = features.new_zeros(features.shape[1], targets.shape[1], requires_grad=True)
    bias = features.new_zeros(targets.shape[1], requires_grad=True)
    solver = torch.optim.LBFGS([weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        solver.zero_grad()
        value = network.task.loss(standard @ weight + bias, targets).mean() + _RIDGE * weight.square().sum()
        value.backward()
        return value

    solver.step(loss)
    with torch.no_grad():
        head.get_parameter("weight").copy_((weight.T / spread).view_as(head.get_parameter("weight")))
        head.get_parameter("bias").copy_(bias - mean / spread @ weight)


@torch.no_grad()
def _inputs_of(head: nn.Module, network: Network, store: Store, rows: np.ndarray) -> Tensor:
    taken: list[Tensor] = []
    with head.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0].flatten(1))):
        for batch in np.array_split(rows, math.ceil(len(rows) / _IMAGES_AT_ONCE)):
            network.eval().body(network.normalise(store.batch(batch)))
    return torch.cat(taken)
