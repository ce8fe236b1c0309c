"""Augmentation of whole batches, on the device that trains."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms import v2

from ..core.card import Inputs

_SMALLEST_CROP = 0.7
_JITTER = 0.1


def augment(x: Tensor, kind: str, strong: bool) -> Tensor:
    """`x` is normalised (batch, bands, rows, columns).

    Each image is flipped at random, and "overhead" ones get quarter turns too, since they have no up. If `strong`,
    half are cropped, and contrast and brightness move a little: in all bands alike, so a spectrum keeps its shape.
    """
    if kind == "none":
        return x
    count = len(x)
    zoom = torch.where(
        torch.rand(count, 1) < (0.5 if strong else 1), 1, torch.empty(count, 2).uniform_(_SMALLEST_CROP, 1)
    )
    signs = torch.randint(2, (count, 2)) * 2 - 1
    if kind == "photo":
        signs[:, 1] = 1
    linear = torch.diag_embed(zoom * signs)
    if kind == "overhead":
        linear = torch.where(torch.rand(count, 1, 1) < 0.5, linear, linear.flip(2))
    shift = (1 - zoom) * torch.empty(count, 2).uniform_(-1, 1)
    grid = F.affine_grid(torch.cat([linear, shift[..., None]], 2).to(x.device), list(x.shape), align_corners=False)
    gain, lift = torch.empty(2, count, 1, 1, 1).uniform_(-_JITTER, _JITTER).to(x.device)
    x = F.grid_sample(x, grid, padding_mode="border", align_corners=False)
    return x.mul_(1 + gain).add_(lift) if strong else x


def dehaze(pixels: Tensor, inputs: Inputs, chance: float) -> Tensor:
    """A share `chance` of the images (batch, rows, columns, bands) as other products would show them.

    Atmospheric correction takes away up to each band's darkest value, and true colour is then stretched brighter.
    """
    count, _, _, bands = pixels.shape
    removed = (3 * torch.rand(count, 1) - 1).clamp(0, 1.1)
    gain = (torch.empty(count, 1).uniform_(-0.35, 0.2) + 0.5 * removed + 0.04 * torch.randn(count, bands)).exp()
    dark = removed * torch.tensor([band.quantiles[0] for band in inputs.bands])
    gain, dark, chosen = (each[:, None, None].to(pixels.device) for each in (gain, dark, torch.rand(count, 1) < chance))
    changed = (pixels - dark) * gain
    return torch.where(chosen, changed.clamp(0, 255) if inputs.dtype == "uint8" else changed, pixels)


def mix(x: Tensor, targets: Tensor, chance: float, cut: bool) -> tuple[Tensor, Tensor]:
    """Mixup or, if `cut` allows, CutMix, for a share `chance` of batches. `targets` is (batch, classes)."""
    if torch.rand(()) >= chance:
        return x, targets
    return (v2.MixUp(alpha=0.4) if torch.rand(()) < 0.5 or not cut else v2.CutMix(alpha=1.0))(x, targets)
