"""The optimiser, and its rate over a run."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..models.backbones import head_of
from ..models.network import Network
from ..models.patching import sites
from .options import Recipe


def set_rate(optimizer: torch.optim.Optimizer, step: int, steps: int, warmup: float) -> None:
    rate = _warm_up_then_cosine(step, steps, warmup)
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(group["peak"] * rate)
        else:
            group["lr"] = group["peak"] * rate


def _warm_up_then_cosine(step: int, steps: int, warmup: float) -> float:
    """The share of the peak rate."""
    climbing = warmup * steps
    if step < climbing:
        return (step + 1) / (climbing + 1)
    return (1 + math.cos(math.pi * (step - climbing) / (steps - climbing))) / 2


def optimizer_for(network: Network, recipe: Recipe, lr: float, device: torch.device) -> torch.optim.Optimizer:
    blends = {site.weights for site in sites(network).values()}
    if recipe.maf_lr == 0:
        for blend in blends:
            blend.requires_grad_(False)
    head = set(network.get_submodule(head_of(network)).parameters())
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in network.parameters():
        peak = recipe.maf_lr if parameter in blends else lr * (3 if parameter in head else 1)
        if parameter.requires_grad:
            groups.setdefault((peak, recipe.weight_decay if parameter.ndim > 1 else 0), []).append(parameter)
    listed: list[dict[str, Any]] = [
        {"params": parameters, "peak": peak, "weight_decay": decay} for (peak, decay), parameters in groups.items()
    ]
    on_gpu = device.type == "cuda"
    for group in listed:  # A recorded step reads its rate from the device.
        group["lr"] = torch.zeros((), device=device) if on_gpu else 0.0
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(listed, fused=True, capturable=on_gpu)
    optimizer = torch.optim.SGD(listed, momentum=0.9, fused=True)
    for parameters in groups.values():  # If FP16's scaler skips the first step, fused SGD leaves these uninitialised.
        for parameter in parameters:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer
