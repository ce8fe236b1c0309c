"""The settings that wait for the data and the network: `ScheduleOptions` with every value decided."""

import math
from dataclasses import dataclass

from torch import nn

from ..core.card import Card
from ..models.backbones import FAMILIES
from .options import BatchNorm, TrainOptions

_FEW_IMAGES = 2000
_FEWEST_EPOCHS, _MOST_EPOCHS = 8, 30
_RATE_WHEN_FROZEN = 0.6


@dataclass(frozen=True)
class Schedule:
    epochs: int
    image_size: int
    batch_size: int
    lr: float
    batch_norm: BatchNorm


def resolve_schedule(options: TrainOptions, network: nn.Module, card: Card, images: int) -> Schedule:
    """`images` is the number of labelled training images."""
    asked, size = options.schedule, card.inputs.size
    epochs = asked.epochs or _epochs(images, starts_fitted=bool(asked.freeze))
    batch_size = asked.batch_size or _batch_size(images, size)
    batch_norm = asked.batch_norm or ("frozen" if _gains_by_freezing(options, card, images) else "trained")
    rate = _base_rate(network, options.network.is_pretrained, images)
    if batch_norm == "frozen":
        rate *= _RATE_WHEN_FROZEN
    rate *= math.sqrt(batch_size / 64) * (10 if options.recipe.optimizer == "sgd" else 1)
    return Schedule(epochs, size, batch_size, asked.lr or float(f"{rate:.2g}"), batch_norm)


def _epochs(images: int, starts_fitted: bool) -> int:
    if starts_fitted:
        return min(max(round(180 / math.sqrt(images)), _FEWEST_EPOCHS // 2), _MOST_EPOCHS // 2)
    return min(max(round(700 / math.sqrt(images)), _FEWEST_EPOCHS), _MOST_EPOCHS)


def _batch_size(images: int, size: int) -> int:
    if images < 500:
        return 16
    return 32 if images < 4000 or size > 128 else 64


def _gains_by_freezing(options: TrainOptions, card: Card, images: int) -> bool:
    """A few small batches give worse statistics than ImageNet's, as long as the network starts as ImageNet left it.

    Frozen layers no longer absorb large steps, so a rate that the user chose keeps them learning.
    """
    network, activations = options.network, card.architecture.activations
    is_whole_resnet = network.model in FAMILIES["resnet"] and not network.stages and network.weights == "imagenet"
    starts_unchanged = not activations or ("relu" in activations and network.maf_init == "identity")
    takes_usual_steps = options.recipe.optimizer == "adamw" and options.schedule.lr is None
    return images < _FEW_IMAGES and all((is_whole_resnet, starts_unchanged, takes_usual_steps, card.inputs.is_rgb))


def _base_rate(network: nn.Module, is_pretrained: bool, images: int) -> float:
    """Depthwise networks and untrained ones take larger steps, and those without BatchNorm smaller ones.

    With few `images`, pretrained weights are worth more than what replaces them, and are moved less.
    """
    modules = list(network.modules())
    if not any(isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) for module in modules):
        rate = 1e-4
    elif not is_pretrained or any(isinstance(module, nn.Conv2d) and module.groups > 1 for module in modules):
        rate = 3e-3
    else:
        rate = 7e-4
    return rate * min(1, max(0.4, (images / 16_000) ** 0.35)) if is_pretrained else rate
