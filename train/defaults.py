"""The settings that wait for the network to be built: the learning rate, and whether BatchNorm learns."""

import math
from dataclasses import replace

from torch import nn

from ..core.card import Card
from ..models.backbones import FAMILIES
from .settings import Settings

_FEW_IMAGES = 2000
_RATE_WHEN_FROZEN = 0.6


def for_network(settings: Settings, network: nn.Module, card: Card, images: int) -> Settings:
    """`images` is the number of labelled training images."""
    batch_norm = settings.batch_norm or ("frozen" if _gains_by_freezing(settings, card, images) else "trained")
    settings = replace(settings, batch_norm=batch_norm)
    return replace(settings, lr=settings.lr or _rate(network, settings, images))


def _gains_by_freezing(settings: Settings, card: Card, images: int) -> bool:
    """A few small batches give worse statistics than ImageNet's, as long as the network starts as ImageNet left it.

    Frozen layers no longer absorb large steps, so a rate that the user chose keeps them learning.
    """
    activations, colours = card.architecture.activations, [band.colour for band in card.inputs.bands]
    return (
        images < _FEW_IMAGES
        and settings.model in FAMILIES["resnet"]
        and not settings.stages
        and (settings.weights, settings.optimizer, settings.lr) == ("imagenet", "adamw", None)
        and (card.inputs.dtype, colours) == ("uint8", ["red", "green", "blue"])
        and (not activations or ("relu" in activations and settings.maf_init == "identity"))
    )


def _rate(network: nn.Module, settings: Settings, images: int) -> float:
    """Depthwise networks and untrained ones take larger steps, and those without BatchNorm smaller ones.

    With few `images`, pretrained weights are worth more than what replaces them, and are moved less.
    """
    modules = list(network.modules())
    if not any(isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) for module in modules):
        rate = 1e-4
    elif settings.weights == "none" or any(isinstance(module, nn.Conv2d) and module.groups > 1 for module in modules):
        rate = 3e-3
    else:
        rate = 7e-4
    if settings.weights != "none":
        rate *= min(1, max(0.4, (images / 16_000) ** 0.35))
    if settings.batch_norm == "frozen":
        rate *= _RATE_WHEN_FROZEN
    return float(
        f"{rate * math.sqrt((settings.batch_size or 64) / 64) * (10 if settings.optimizer == 'sgd' else 1):.2g}"
    )
