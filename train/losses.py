"""Losses over soft targets (batch, classes), one value an image, and the temperature that calibrates the result."""

import bisect

import torch
from torch import Tensor

from ..core.tasks import Task

_DISTILLATION_TEMPERATURE = 2.0


def distillation(task: Task, logits: Tensor, teacher: Tensor) -> Tensor:
    """How far the softened outputs are from the teacher's: their Kullback-Leibler divergence."""
    t = _DISTILLATION_TEMPERATURE
    taught = task.activate(teacher / t)
    return (task.loss(logits / t, taught) - task.loss(teacher / t, taught)) * t * t


def _log_t(u: Tensor, t: float) -> Tensor:
    return u.log() if t == 1 else (u ** (1 - t) - 1) / (1 - t)


def tempered_softmax(logits: Tensor, t: float) -> Tensor:
    """`exp_t(logits − λ)`, with the λ that makes it sum to 1. For t > 1 its tails are heavier than softmax's."""
    if t == 1:
        return logits.softmax(1)
    shifted = logits - logits.detach().amax(1, keepdim=True)
    normaliser = torch.zeros_like(shifted[:, :1])
    for _ in range(12):  # Newton's method, on a transform of the sum that is nearly linear in λ.
        p = (1 + (t - 1) * (normaliser - shifted)) ** (1 / (1 - t))
        total = p.sum(1, keepdim=True)
        normaliser = normaliser + _log_t(total, t) * total**t / (p**t).sum(1, keepdim=True)
    return (1 + (t - 1) * (normaliser - shifted)) ** (1 / (1 - t))


def bi_tempered(logits: Tensor, targets: Tensor, t1: float, t2: float) -> Tensor:
    """Amid, Warmuth, Anil and Koren (2019). With t1 < 1 it is bounded, so a wrong label cannot dominate."""
    p, y = tempered_softmax(logits, t2).clamp(min=1e-20), targets.clamp(min=1e-20)
    return (targets * (_log_t(y, t1) - _log_t(p, t1)) - (y ** (2 - t1) - p ** (2 - t1)) / (2 - t1)).sum(1)


def best_temperature(task: Task, logits: Tensor, soft_targets: Tensor) -> float:
    """The divisor of the logits that makes the labels likeliest.

    As in Platt scaling, one error is assumed among the images: without it a faultless sample would ask for certainty.
    """
    candidates = torch.logspace(-1, 0.7, 120).tolist()
    targets = task.smoothed(soft_targets, 1 / (len(logits) + 2))

    def is_past_the_best(place: int) -> bool:  # The loss falls, and then rises.
        here, further = (task.loss(logits / t, targets).mean() for t in candidates[place : place + 2])
        return bool(here <= further)

    return round(candidates[bisect.bisect_left(range(len(candidates) - 1), True, key=is_past_the_best)], 4)
