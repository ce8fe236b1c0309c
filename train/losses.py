"""Losses over soft targets (batch, classes), one value an image, and the temperature that calibrates the result."""

import torch
import torch.nn.functional as F
from torch import Tensor

_DISTILLATION_TEMPERATURE = 2.0


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits, targets, reduction="none")


def distillation(logits: Tensor, teacher: Tensor) -> Tensor:
    t = _DISTILLATION_TEMPERATURE
    return F.kl_div(F.log_softmax(logits / t, 1), F.softmax(teacher / t, 1), reduction="none").sum(1) * t * t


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


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor of the logits that makes the labels likeliest.

    As in Platt scaling, one error is assumed among the images: without it a faultless sample would ask for certainty.
    """
    candidates = torch.logspace(-1, 0.7, 120)
    losses = [F.cross_entropy(logits / t, labels, label_smoothing=1 / (len(labels) + 2)) for t in candidates]
    return round(float(candidates[torch.stack(losses).argmin()]), 4)
